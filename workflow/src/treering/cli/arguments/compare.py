"""The flags of `treering compare`."""

from argparse import ArgumentParser

from treering.cli.arguments.values import at_least, collective

HELP = "how two sweeps differ; exits with 1 on a regression"


def add_arguments(parser: ArgumentParser) -> None:
    for side in ("old", "new"):
        parser.add_argument(
            side,
            metavar=side.upper(),
            help="results/sweeps/NAME, or logs: a file, folder or pattern",
        )
    parser.add_argument(
        "--threshold", type=at_least(0, float), default=5.0, metavar="PERCENT", help="default: 5"
    )
    parser.add_argument("--collective", type=collective, help="for logs that do not name theirs")
    parser.add_argument(
        "--out",
        default="comparison",
        metavar="STEM",
        help="writes STEM.csv, STEM.png and STEM.svg (default: comparison)",
    )
