"""`treering estimate`: ask a stored estimator for the time of one collective."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict

from treering.core.errors import TreeringError
from treering.core.phrases import duration, listed
from treering.estimators.estimate import Estimate
from treering.estimators.estimator import Estimator


def main(arguments: Namespace) -> int:
    """Print the estimate. The exit code is 1 if the collective was never measured."""
    estimator = Estimator.load(arguments.directory)
    try:
        estimate = estimator.collectives.predict(
            arguments.collective,
            world_size=arguments.world_size,
            size_bytes=arguments.size,
            nodes=arguments.nodes,
        )
    except ValueError as error:
        raise TreeringError(str(error)) from None
    if estimate is None:
        print(_explain_no_estimate(arguments.collective, estimator), file=sys.stderr)
        return 1
    if arguments.json:
        print(json.dumps({**asdict(estimate), "origin": estimator.origin}))
    else:
        print(_format_estimate(estimate, estimator.origin))
    return 0


def _explain_no_estimate(collective: str, estimator: Estimator) -> str:
    measured = listed(sorted({curve.collective for curve in estimator.collectives.curves}))
    return (
        f"No estimate: {collective} was not measured. "
        f"The estimator has times for {measured or 'ops only'}."
    )


def _format_estimate(estimate: Estimate, origin: str) -> str:
    interval = f"{duration(estimate.low_us)} to {duration(estimate.high_us)}"
    lines = [
        f"{duration(estimate.time_us)} (90%: {interval})",
        estimate.source,
        f"tables: {origin}",
    ]
    return "\n".join(lines)
