"""The flags of `treering examples`."""

from argparse import ArgumentParser

HELP = "copy small recorded logs, traces and configs to try the guides with"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "directory", nargs="?", default="examples", help="a new folder (default: examples)"
    )
