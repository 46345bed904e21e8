"""The command of the measuring rules. They have no script, whose every edit would repeat them."""

import argparse
import json
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path

from treering.core.errors import MeasurementError
from treering.measure.launches import LAUNCH_TYPES
from treering.measure.processes import die_with_parent
from treering.measure.run import measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m treering.measure", description=__doc__)
    parser.add_argument("settings", type=json.loads)
    parser.add_argument("output", type=Path, help="RAW/KIND/HASH")
    parser.add_argument("log", type=Path)
    parser.add_argument("timeout_s", type=float)
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    die_with_parent(signal.SIGTERM)
    launch = LAUNCH_TYPES[arguments.output.parent.name](**arguments.settings)
    try:
        with arguments.log.open("w") as log, redirect_stdout(log):
            try:
                receipt = measure(launch, arguments.output.parents[1], arguments.timeout_s)
            except MeasurementError as error:
                print(f"Error: {error}")
                raise
    except (MeasurementError, OSError) as error:
        sys.exit(f"Error: {error}. The output is in {arguments.log}")
    verb = "Simulated" if receipt["backend"] == "fabric" else "Measured"
    print(f"{verb} with {receipt['backend']} on {receipt['device']}.", file=sys.stderr)


if __name__ == "__main__":
    main()
