import json
from typing import NamedTuple

import pandas as pd
import pytest

from support.traces import trace
from treering.core.tables import rows_of
from treering.traces.dataset import gather_batches, ingest_batch
from treering.traces.ingest import ingest


class Ingested(NamedTuple):
    info: dict
    problems: list
    ops: list
    kernels: list
    collectives: list


@pytest.fixture
def read(write, tmp_path):
    """Ingest a list of events, or the content of a file, into tmp_path/out."""

    def read(content, **options):
        if isinstance(content, list):
            content = trace(content)
        out = tmp_path / "out"
        problems = ingest(write(content), out, **options)
        return Ingested(
            info=json.loads((out / "ingested.json").read_text()),
            problems=problems,
            ops=rows_of(pd.read_parquet(out / "ops.parquet")),
            kernels=rows_of(pd.read_parquet(out / "kernels.parquet")),
            collectives=rows_of(pd.read_parquet(out / "collectives.parquet")),
        )

    return read


@pytest.fixture
def gather(tmp_path):
    """Ingest trace files, and join them in tmp_path/job."""

    def gather(files):
        ingest_batch(map(str, files), tmp_path / "batch")
        return gather_batches([tmp_path / "batch"], tmp_path / "job", origin="imported")

    return gather
