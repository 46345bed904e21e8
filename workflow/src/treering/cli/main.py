"""Parse the command line. Each command loads its own code, so that quick questions stay quick."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module, metadata
from typing import TypeVar

from treering.core import vocabulary
from treering.core.errors import TreeringError
from treering.core.sizes import parse_size

Value = TypeVar("Value")
ERROR_STATUS = 2  # 1 is an answer: a regression, a changed file, or no estimate.


def _argument_type(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Have argparse show the message of a parser's ValueError."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _at_least(least: float, parse: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        value = parse(text.rstrip("%"))
        if not value >= least:  # Also true for NaN.
            raise ValueError(f"must be at least {least}")
        return value

    return _argument_type(convert)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="treering", description="Measure, check and predict the collectives of a GPU cluster."
    )
    parser.add_argument("--version", action="version", version=metadata.version("treering"))
    commands = parser.add_subparsers(dest="command", required=True)
    collective = _argument_type(vocabulary.collectives.parse)

    init = commands.add_parser("init", help="write config/config.yaml, for your files or as a demo")
    init.add_argument(
        "paths", nargs="*", metavar="LOGS_OR_TRACES", help="files, folders or patterns"
    )
    init.add_argument("--force", action="store_true", help="replace an existing config")

    commands.add_parser(
        "run", help="run the workflow; all arguments go to Snakemake", add_help=False
    )

    estimate = commands.add_parser("estimate", help="the time of one collective")
    estimate.add_argument("directory", help="results/estimators/NAME")
    estimate.add_argument("collective", type=collective)
    estimate.add_argument("--world-size", type=_at_least(1, int), required=True)
    estimate.add_argument(
        "--size",
        type=_argument_type(parse_size),
        required=True,
        help="of the larger buffer, such as 64MiB",
    )
    estimate.add_argument("--nodes", type=_at_least(1, int))
    estimate.add_argument("--json", action="store_true", help="print JSON, for scripts")

    compare = commands.add_parser(
        "compare", help="how two sweeps differ; exits with 1 on a regression"
    )
    for side in ("old", "new"):
        compare.add_argument(
            side,
            metavar=side.upper(),
            help="results/sweeps/NAME, or logs: a file, folder or pattern",
        )
    compare.add_argument(
        "--threshold", type=_at_least(0, float), default=5.0, metavar="PERCENT", help="default: 5"
    )
    compare.add_argument("--collective", type=collective, help="for logs that do not name theirs")
    compare.add_argument(
        "--out",
        default="comparison",
        metavar="STEM",
        help="writes STEM.csv, STEM.png and STEM.svg (default: comparison)",
    )

    verify = commands.add_parser("verify", help="check a results folder against its manifest")
    verify.add_argument("directory", nargs="?", default="results")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["run"]:  # Its arguments are Snakemake's, which argparse must not touch.
        arguments = argparse.Namespace(command="run", words=words[1:])
    else:
        arguments = _parser().parse_args(words)
    command = import_module(f"treering.cli.{arguments.command}")
    try:
        return int(command.main(arguments))
    except (TreeringError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return ERROR_STATUS
