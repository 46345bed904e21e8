"""The flags of `treering check`."""

from argparse import ArgumentParser

from treering.cli.arguments.values import add_communication_kernel, add_report

HELP = "judge logs, traces and dumps; exits with 1 on an error, and 2 if nothing can be judged"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="files, folders, patterns, or tar or zip archives"
    )
    parser.add_argument(
        "--cluster", metavar="FILE", help="YAML that describes the hardware, to judge against it"
    )
    parser.add_argument(
        "--min-busbw",
        type=float,
        metavar="GB/S",
        help="fail a curve whose bus bandwidth levels off below this",
    )
    add_communication_kernel(parser)
    parser.add_argument("--json", action="store_true", help="print the whole verdict as JSON")
    add_report(parser)
