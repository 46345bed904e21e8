"""`treering check`: print a verdict on a user's files."""

import json
import signal
import sys
import traceback
from argparse import Namespace

from treering.cli.main import ERROR_STATUS
from treering.cli.output import print_text
from treering.core.errors import TreeringError
from treering.core.verdict import Outcome
from treering.orchestration.check import check
from treering.report.console import format_verdict


def main(arguments: Namespace) -> int:
    """Returns 1 if there is an error among the findings, and else 0."""
    # Slurm ends a job with SIGTERM. As an exit, it still removes what was unpacked.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        verdict = check(
            *arguments.paths,
            cluster=arguments.cluster,
            min_busbw_GBs=arguments.min_busbw,
            report=arguments.report,
            communication_kernels=arguments.communication_kernel,
        )
    except (TreeringError, OSError):
        raise
    except Exception:
        # Python would exit with 1, which scripts take for a faulty cluster.
        traceback.print_exc()
        return ERROR_STATUS
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    print_text(json.dumps(verdict, indent=2) if arguments.json else format_verdict(verdict))
    if arguments.report:
        print(f"Wrote {arguments.report}.", file=sys.stderr)
    return 1 if verdict.verdict == Outcome.FAIL else 0
