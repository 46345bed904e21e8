"""`treering verify`."""

from argparse import Namespace
from pathlib import Path

from treering.core.phrases import counted, listed
from treering.report.manifest import verify_results


def main(arguments: Namespace) -> int:
    checked, faults, absent = verify_results(Path(arguments.directory))
    for fault in faults:
        print(fault)
    if absent:
        print(f"Not checked, since they are not on this machine: {listed(absent, 3)}.")
    print(
        f"Checked {counted(checked, 'file')}: "
        f"{counted(len(faults), 'fault') if faults else 'all match'}."
    )
    return int(bool(faults))
