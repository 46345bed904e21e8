"""The flags of `treering doctor`."""

from argparse import ArgumentParser

HELP = "try out a config's launchers, GPUs and programs before a long run"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--configfile", metavar="FILE", help="the config (default: config/config.yaml)"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=45,
        metavar="SECONDS",
        help="the deadline of each command (default: %(default)s)",
    )
