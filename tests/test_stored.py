"""What a release stored opens in every later one. The files hold made-up times. Never edit them."""

from pathlib import Path

import pytest

from treering import Estimator, compare_graphs
from treering.estimators.schemas import COLLECTIVE_POINTS
from treering.graphs.format import read_graph
from treering.sweeps.schemas import MEASUREMENTS
from treering.traces import schemas as traces

pytestmark = pytest.mark.parametrize(
    "release", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name
)


def test_an_estimator_answers_for_a_graph_as_it_did(release):
    estimator = Estimator.load(release / "estimator")
    answer = estimator.collectives.predict("all_reduce", world_size=2, size_bytes=64)
    (matmul,) = [node.call for node in read_graph(release / "graph.json").nodes if node.call]
    assert (answer.time_us, estimator.price(matmul).time_us) == pytest.approx((20, 7), rel=0.02)
    assert compare_graphs([release / "graph.json"]).ok


@pytest.mark.parametrize(
    ("table", "file", "rows"),
    [
        (MEASUREMENTS, "measurements.parquet", 2),
        (COLLECTIVE_POINTS, "estimator/collectives.parquet", 13),
        (traces.EVENTS, "trace/events.parquet", 5),
        (traces.OPS, "trace/ops.parquet", 1),
        (traces.KERNELS, "trace/kernels.parquet", 2),
        (traces.COLLECTIVES, "trace/collectives.parquet", 1),
    ],
)
def test_a_table_opens_whole(release, table, file, rows):
    assert table.read(release / file).shape == (rows, len(table.columns))
