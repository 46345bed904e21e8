"""`treering estimate`."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict

from treering.core.errors import TreeringError
from treering.core.phrases import duration, listed
from treering.estimators.estimator import Estimator


def main(arguments: Namespace) -> int:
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
        known = listed(sorted({curve.collective for curve in estimator.collectives.curves}))
        print(
            f"No estimate: {arguments.collective} was not measured. "
            f"It knows {known or 'no collective'}.",
            file=sys.stderr,
        )
        return 1
    if arguments.json:
        print(json.dumps({**asdict(estimate), "origin": estimator.origin}))
    else:
        print(
            f"{duration(estimate.time_us)} (90%: "
            f"{duration(estimate.low_us)} to {duration(estimate.high_us)})"
        )
        print(f"{estimate.source}\ntables: {estimator.origin}")
    return 0
