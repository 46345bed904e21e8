"""The flags of `treering compare`."""

from argparse import ArgumentParser

from treering.cli.arguments.values import add_communication_kernel, at_least, collective

HELP = "whether a sweep or a traced job is worse than an earlier one; exits with 1 if so"


def add_arguments(parser: ArgumentParser) -> None:
    for side in ("old", "new"):
        parser.add_argument(
            side,
            metavar=side.upper(),
            help="a results folder, a NAME's folder, or logs or traces: a file, folder or pattern",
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
    parser.add_argument(
        "--allow-missing", action="store_true", help="pass even if NEW lacks curves that OLD has"
    )
    add_communication_kernel(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--junit", metavar="FILE", help="also write JUnit XML, for CI")
