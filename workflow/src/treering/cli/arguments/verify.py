"""The flags of `treering verify`."""

from argparse import ArgumentParser

HELP = "check a results folder against its manifest"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", nargs="?", default="results")
