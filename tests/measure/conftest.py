import pytest

from treering.config.sweeps import MeasuredSweep
from treering.measure import snapshots
from treering.measure.expand import expand_sweep
from treering.measure.run import measure

QUICK_SWEEP = {
    "sizes": {"min": 4, "max": "2MiB", "factor": 81},  # 4 B, 324 B and 26,244 B.
    "cycles": 2,
    "iterations": 1,
    "warmup": 0,
    "replicates": 1,
}


@pytest.fixture
def quick_launch():
    """Make the only launch of a short sweep, from keys of the config."""

    def make(**settings):
        sweep = MeasuredSweep(**(QUICK_SWEEP | settings))
        (launch,) = expand_sweep(sweep, lambda _launch: None).launches
        return launch

    return make


@pytest.fixture
def raw_dir(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def run_launch(raw_dir):
    """Run a launch, and return its output folder."""

    def run(launch, timeout_s=120):
        measure(launch, raw_dir, timeout_s)
        return snapshots.launch_dir(raw_dir, launch)

    return run
