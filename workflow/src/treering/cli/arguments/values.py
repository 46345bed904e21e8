"""Kinds of values that the flags of several commands take."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

from treering.core import vocabulary

Value = TypeVar("Value")


def argument_type(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Have argparse show the message of a parser's ValueError."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


def at_least(least: float, parse: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        value = parse(text.rstrip("%"))
        if not value >= least:  # Also true for NaN.
            raise ValueError(f"must be at least {least}")
        return value

    return argument_type(convert)


collective = argument_type(vocabulary.collectives.parse)


def add_communication_kernel(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--communication-kernel",
        action="append",
        default=[],
        metavar="REGEX",
        help="in traces, count kernels with such a name as communication; may be repeated",
    )
