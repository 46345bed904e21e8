"""An export from a log service gives the same result as the job's own output."""

import html
import json

import pandas as pd
import pytest

from support.debug_logs import debug_log, prefix
from treering import read_topology_log

LINES = [
    f"{prefix(0, 2)}NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:192.0.2.1<0>",
    f"{prefix(0, 2)}Using network IB",
    *debug_log(details=True).splitlines(),
    'node0:1000:2000 [0] init.cc:9 NCCL WARN Missing "iommu=pt" from kernel command line, sorry',
]
WRAPPERS = {
    "console paste": lambda time, line: f"  | {time}{line} | {line}",
    "console paste with tabs": lambda time, line: f"\t{time}{line[:60]}\t{line}",
    "unfolded row": lambda time, line: f"{time} {line}\n{line}",
    "glued time": lambda time, line: f"{time}{line}",
    "table": lambda time, line: f"| {time} | {line} | stream-1 |",
    "json": lambda time, line: json.dumps({"time": time, "textPayload": f"{line}\n", "pod": "a"}),
    "json from go": lambda time, line: json.dumps({"line": line}).replace(">", "\\u003e"),
    "json in json": lambda time, line: json.dumps({"message": json.dumps({"log": line})}) + ",",
    "quoted csv": lambda time, line: '{},"{}",stream-1'.format(time, line.replace('"', '""')),
    "csv": lambda time, line: f"{time},{line},stream-1",
    "tsv": lambda time, line: f"{time}\t{line}\tstream-1",
    "logfmt": lambda time, line: f"ts={time} msg={json.dumps(line)} pod=a",
    "kubernetes": lambda time, line: f"{time} stdout F {line}",
    "html": lambda time, line: html.escape(line, quote=False),
}


def wrapped(wrapper):
    times = (f"2026-02-11T09:15:{second:02}.310Z" for second in range(len(LINES)))
    return [wrapper(time, line) for time, line in zip(times, LINES, strict=True)]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "job.log"
    path.write_text("\n".join(LINES) + "\n")
    return read_topology_log(path)


def assert_same_tables(plain, write, lines):
    exported = read_topology_log(write("\n".join(lines) + "\n"))
    assert not exported.problems
    for table in ("communicators", "hosts", "links", "trees", "warnings"):
        expected = getattr(plain, table).drop(columns=["file", "line"], errors="ignore")
        pd.testing.assert_frame_equal(getattr(exported, table)[expected.columns], expected)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapped_log_gives_the_same_tables(plain, write, name):
    assert_same_tables(plain, write, wrapped(WRAPPERS[name]))


def test_a_log_that_is_newest_first_gives_the_same_tables(plain, write):
    assert_same_tables(plain, write, wrapped(WRAPPERS["json"])[::-1])
