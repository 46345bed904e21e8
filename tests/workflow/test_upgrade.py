"""A run in a folder that an earlier release made."""

import shutil

import pandas as pd
import pytest

from support.workflow import ROOT, Workflow
from treering.cli.main import main

ANALYSIS_RULES = (
    "parse_sweep parse_topology summarize_double_trees ingest_traces export_workload summarize_hops"
)
# Their cells are sentences, which may be reworded.
TEXT_COLUMNS = ["problem", "detail", "mend", "source", "not_run", "evidence"]
# A refitted estimator may predict otherwise. test_stored.py holds stored ones to their answers.
PREDICTIONS = ("next_sizes.csv", "validation.parquet", "accuracy.csv")


def raw_files(results):
    files = (results / "raw").rglob("[!.]*")
    return {file.relative_to(results): file.read_bytes() for file in files if file.is_file()}


def read_table(file):
    return pd.read_csv(file) if file.suffix == ".csv" else pd.read_parquet(file)


@pytest.mark.parametrize(
    "release", sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name
)
def test_an_upgrade_measures_nothing_and_gives_the_same_tables(release, tmp_path):
    stored = release / "study/results"
    workflow = Workflow(shutil.copytree(release / "study", tmp_path / "study"))
    # What Snakemake remembers of the measuring jobs, from which it decides to repeat them.
    shutil.copytree(workflow.folder / "snakemake_metadata", workflow.folder / ".snakemake/metadata")
    assert main(["verify", str(workflow.results)]) == 0

    console = workflow.run("all", "--forcerun", *ANALYSIS_RULES.split())

    assert "Measured with" not in console
    assert raw_files(workflow.results) == raw_files(stored)
    assert main(["verify", str(workflow.results)]) == 0
    # Workloads are left out, since their gaps are filled only on the CPU that was measured.
    for stage in ("sweeps", "topology", "traces", "estimators", "hops"):
        for file in (stored / stage).rglob("*"):
            if file.suffix in (".csv", ".parquet") and file.name != "findings.csv":
                before = read_table(file).drop(columns=TEXT_COLUMNS, errors="ignore")
                after = read_table(workflow.results / file.relative_to(stored))
                if file.name in PREDICTIONS:
                    assert set(before.columns) <= set(after.columns)
                    continue
                pd.testing.assert_frame_equal(
                    after[before.columns], before, obj=str(file), rtol=1e-3
                )
