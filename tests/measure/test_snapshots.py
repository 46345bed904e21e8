"""Finished measurements are kept, and unfinished ones are not."""

import shutil

import pytest

from treering.core.errors import MeasurementError
from treering.measure import snapshots
from treering.measure.launches import RECEIPT_FILE


def write_files(folder, launch, text):
    for name in (*launch.files, RECEIPT_FILE):
        (folder / name).write_text(text)


def test_the_newest_snapshot_is_restored(quick_launch, raw_dir):
    launch = quick_launch()
    for text in ("older", "newer"):
        with snapshots.new_snapshot(raw_dir, launch) as folder:
            write_files(folder, launch, text)
    assert not snapshots.restore(raw_dir, launch)

    output_dir = snapshots.launch_dir(raw_dir, launch)
    shutil.rmtree(output_dir)
    assert snapshots.restore(raw_dir, launch)
    assert (output_dir / "perf.log").read_text() == "newer"


def test_a_failed_launch_leaves_no_snapshot(quick_launch, raw_dir):
    launch = quick_launch()
    with pytest.raises(MeasurementError), snapshots.new_snapshot(raw_dir, launch) as folder:
        write_files(folder, launch, "unfinished")
        raise MeasurementError("the launch failed")
    assert not folder.exists()
    assert not snapshots.restore(raw_dir, launch)
    assert not snapshots.is_measured(raw_dir, launch)
