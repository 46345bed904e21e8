"""The flags of `treering docs`."""

from argparse import ArgumentParser

HELP = "print a page of the manual, or list its pages"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("page", nargs="?", help="its name or its file, such as find-a-hang")
