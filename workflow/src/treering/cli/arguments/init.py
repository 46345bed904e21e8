"""The flags of `treering init`."""

from argparse import ArgumentParser

HELP = "write config/config.yaml, for your files or as a demo"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="LOGS_OR_TRACES", help="files, folders or patterns"
    )
    parser.add_argument("--force", action="store_true", help="replace an existing config")
