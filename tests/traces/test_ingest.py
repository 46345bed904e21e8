import gzip
import json

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.traces import collective, comm_args, event, launched, matmul, shapes, trace
from treering import InputError, ingest_trace
from treering.core.errors import InputWarning
from treering.core.streams import zstd
from treering.core.tables import rows_of
from treering.traces import stream
from treering.traces.ingest import TABLES, ingest
from treering.traces.process_groups import expand_ranks

EVENTS = [
    event("user_annotation", "ProfilerStep#3", 0, 100),
    event("cpu_op", "aten::linear", 9, 20, **shapes([8, 8], [8, 8])),
    *matmul(10, 40, 7),
    *launched("bias", 20, 50, 2),
    event("python_function", 'odd },{"ph": "X" ] é', 1, 1, nested=[{"a": 1}, {"ph": "X"}]),
    {"ph": "M", "name": "thread_name", "pid": "Spans", "tid": 0, "args": {"name": "x"}},
    *collective(60, 9),
]
TEXT = trace(EVENTS, indent=2, baseTimeNanoseconds=10**18, traceName="a]b")


@pytest.fixture
def read(write, tmp_path):
    def read(content, table=None):
        problems = ingest(
            write(content if isinstance(content, str | bytes) else trace(content)), tmp_path / "out"
        )
        if table:
            return rows_of(pd.read_parquet(tmp_path / f"out/{table}.parquet"))
        return json.loads((tmp_path / "out/ingested.json").read_text()), problems

    return read


def test_every_public_trace_gives_its_facts(expected, tmp_path):
    files = expected("traces")
    assert len(files) == 23
    for path, facts in files.items():
        ingest_trace(path, tmp_path)
        info = json.loads((tmp_path / "ingested.json").read_text())
        kernels = pd.read_parquet(tmp_path / "events.parquet").query("category == 'kernel'")
        nccl = pd.read_parquet(tmp_path / "collectives.parquet").query("backend == 'nccl'")
        assert [info[key] for key in ("rank", "world_size", "total_events")] == [
            facts[key] for key in ("rank", "world_size", "total_events")
        ]
        assert (len(kernels), len(nccl)) == (
            facts["kernel_count"],
            facts["collective_kernel_count"],
        ), path
        assert kernels.duration_us.sum() == pytest.approx(facts["kernel_dur_us"], abs=0.01)
        assert nccl.duration_us.sum() == pytest.approx(facts["collective_kernel_dur_us"], abs=0.01)
        assert (
            nccl.collective.value_counts().to_dict() == facts["collectives_via_launch_annotation"]
        )
        assert (nccl.size_bytes > 0).sum() == facts["sized_collective_kernel_count"]


@given(
    st.integers(1, 3000),
    st.sampled_from([None, 0, 1, "\t", " \r\n "]),
    st.sampled_from([(",", ":"), (" , ", " : ")]),
    st.booleans(),
)
def test_chunk_size_and_whitespace_never_change_the_tables(
    tmp_path_factory, chunk_bytes, indent, separators, sort_keys
):
    folder = tmp_path_factory.getbasetemp()
    tables = []
    for text, size in (
        (TEXT, 1 << 20),
        (
            json.dumps(
                json.loads(TEXT),
                indent=indent,
                separators=separators,
                sort_keys=sort_keys,
                ensure_ascii=sort_keys,
            ),
            chunk_bytes,
        ),
    ):
        (folder / "t.json").write_bytes(text.encode())
        assert ingest(folder / "t.json", folder / "out", chunk_bytes=size) == []
        tables.append(
            [pq.read_table(folder / f"out/{name}.parquet").to_pylist() for name in TABLES]
        )
    assert tables[0] == tables[1]
    assert len(tables[0][0]) == len(EVENTS) - 1


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        zstd.compress,
        lambda data: data.decode().encode("utf-16"),
        lambda data: b"\xef\xbb\xbf" + data,
    ],
)
def test_keys_after_the_events_are_read_in_any_packing(read, pack):
    assert read(pack(TEXT.encode()), "collectives")[0]["start_ns"] == 10**18 + 60_000


def test_own_and_inclusive_time_and_duckdb(read, tmp_path):
    linear, mm = read(TEXT, "ops")
    assert [(op["own_time_us"], op["inclusive_time_us"], op["step"]) for op in (linear, mm)] == [
        (2, 9, 3),
        (7, 7, 3),
    ]
    assert (mm["parent_event"], mm["shapes"], mm["dtypes"]) == (
        linear["event"],
        "[[8,8],[8,8]]",
        '["float32","float32"]',
    )
    assert duckdb.sql(
        f"select sum(duration_us) from '{tmp_path}/out/events.parquet' where category = 'kernel'"
    ).fetchall() == [(18,)]


def test_the_schema_of_2021_and_the_misleading_ids_of_2022(read):
    old = [
        event(
            "Operator",
            "aten::mm",
            0,
            9,
            tid="1",
            **{"External id": 5, "Input dims": [[2, 2]], "Input type": []},
        ),
        event("Runtime", "cudaLaunchKernel", 1, 1, tid="1", correlation=9),
        event("Kernel", "gemm", 20, 4, tid="stream 7", pid=0, correlation=9, **{"external id": 5}),
    ]
    assert [(op["own_time_us"], op["shapes"]) for op in read(old, "ops")] == [(4, "[[2,2]]")]
    misleading = [
        event("cpu_op", "aten::add", 0, 9, **{"External id": 9}),
        event("kernel", "k", 20, 4, pid=0, correlation=9, **{"External id": 9}),
    ]
    assert read(misleading, "kernels")[0]["link"] == "no_launch"


def test_each_kernel_says_why_it_found_no_op(read):
    events = [
        *matmul(0, 100, 1),
        event("cpu_op", "aten::add", 10, 5),
        *launched("a", 11, 110, 2),
        event("cpu_op", "Torch-Compiled Region", 20, 5, **shapes([1])),
        *launched("b", 21, 120, 4, launch="hipGraphLaunch"),
        *launched("c", 30, 130, 8),
        event("kernel", "d", 140, 16, pid=0, correlation=10**9),
    ]
    info, _ = read(events)
    assert [
        info[f"{why}_us"] for why in ("linked", "no_shapes", "graph_replay", "no_op", "no_launch")
    ] == [1, 2, 4, 8, 16]


def test_a_cpu_trace_keeps_cpu_time_and_says_so(read):
    events = [event("cpu_op", "aten::linear", 0, 10), event("cpu_op", "aten::mm", 1, 7)]
    assert [
        (op["time_kind"], op["own_time_us"], op["inclusive_time_us"]) for op in read(events, "ops")
    ] == [("cpu", 3, 10), ("cpu", 7, 7)]
    assert (
        "ProfilerActivity.CUDA"
        in read([*events, event("cuda_runtime", "cudaLaunchKernel", 2, 1)])[1][0].problem
    )


def annotated(op, dims, annotation, own, at=0):
    return [
        event("cpu_op", f"c10d::{op}", at, 9, **shapes(*dims)),
        event("user_annotation", f"nccl:{annotation}", at + 1, 7, **shapes(own)),
        *launched("ncclKernel_SendRecv", at + 2, at + 50, 5),
    ]


def test_a_size_is_the_larger_buffer_and_a_smaller_group_forbids_assuming_the_world(read):
    reduce, gather = (
        annotated("allreduce_", [], "all_reduce", [10]),
        annotated("_allgather_base_", [[40], [10]], "_all_gather_base", [10], 20),
    )
    keys = ("collective", "size_bytes", "group", "group_size", "group_source")
    assert [
        tuple(map(row.get, keys)) for row in read(trace(reduce, world_size=8), "collectives")
    ] == [("all_reduce", 40, "0..7", 8, "assumed")]
    rows = read(trace(reduce + gather, world_size=8), "collectives")
    assert [(row["size_bytes"], row["group"]) for row in rows] == [(40, None), (160, None)]
    assert rows[1]["group_size"] == 4


def test_a_coalesced_kernel_takes_the_calls_before_it(read):
    calls = [
        event("cpu_op", "record_param_comms", at, 2, **comm_args(name, count, Rank=1))
        for at, name, count in ((0, "send", 10), (3, "send", 20), (6, "recv", 25))
    ]
    (row,) = read(
        [
            *calls,
            event("user_annotation", "nccl:coalesced", 10, 5),
            *launched("ncclDevKernel_SendRecv", 11, 30, 5),
        ],
        "collectives",
    )
    assert (row["collective"], row["size_bytes"], row["coalesced"]) == ("send_recv", 120, 3)


def test_a_call_captured_into_a_graph_does_not_size_a_later_kernel(read):
    events = [
        event("cpu_op", "record_param_comms", 0, 5, **comm_args()),
        event("cuda_driver", "cuLaunchKernelEx", 1, 1, correlation=10**9),
        *launched("ncclDevKernel_AllGather", 11, 30, 5),
    ]
    assert [row["size_bytes"] for row in read(events, "collectives")] == [None]


@pytest.mark.parametrize("peer", [{"Dst Rank": 6}, {"Rank": 1}, {"Dst Rank": 6, "Rank": 1}])
def test_the_peer_of_a_send_is_a_rank_of_the_world(read, peer):
    events = collective(10, 5, name="send", ranks=(2, 6, 10), **peer)
    assert read(trace(events, rank=2, world_size=12), "collectives")[0]["peer"] == 6


def test_a_kernel_without_its_peer_takes_that_of_its_record(read):
    record = event("cpu_op", "record_param_comms", 7, 4, **comm_args("send", Rank=1))
    (row,) = read([record, *collective(10, 5, name="send")], "collectives")
    assert (row["peer"], row["described_by"]) == (1, "kernel")


def test_the_range_of_a_scatter_holds_one_part(read):
    events = annotated("scatter_", [], "scatter", [10])
    assert read(events, "collectives")[0]["size_bytes"] == 80


def test_gloo_names_its_peer_splits_a_list_and_runs_for_a_group_of_one(read):
    def on_gloo(at, op, inputs, name, *parts):
        ranges = [event("user_annotation", name, at + 2, 3, tid=2, **shapes(p)) for p in parts]
        return [event("cpu_op", f"c10d::{op}", at, 1, **inputs), *ranges]

    send = shapes([5]) | {"Concrete Inputs": ["", "", "1", "0"]}
    events = [
        *on_gloo(0, "send", send, "gloo:send", [5]),
        *on_gloo(10, "reduce_scatter_", shapes([7]), "gloo:all_reduce", [7], [7]),
        *on_gloo(20, "_allgather_base_", shapes([9], [9]), "gloo:all_gather", [9]),
    ]
    keys = ("collective", "size_bytes", "group_size", "peer")
    assert [tuple(map(row.get, keys)) for row in read(events, "collectives")] == [
        ("send_recv", 20, 2, 1),
        ("all_reduce", 28, 2, None),
        ("all_reduce", 28, 2, None),
        ("all_gather", 36, 1, None),
    ]


def test_an_inductor_kernel_named_after_a_collective_is_compute(read):
    events = launched("triton_poi_fused_one_shot_all_reduce_0", 1, 9, 3)
    assert read(events, "collectives") == []


def test_symmetric_memory_is_a_collective(read):
    events = [
        event(
            "cpu_op", "symm_mem::one_shot_all_reduce", 0, 9, **shapes([100], dtype="c10::BFloat16")
        ),
        *launched("k", 1, 20, 3),
    ]
    assert [
        (row["collective"], row["size_bytes"], row["backend"])
        for row in read(events, "collectives")
    ] == [("all_reduce", 200, "symm_mem")]


def test_a_shortened_rank_list_is_extended_only_if_it_adds_up():
    shown = ", ".join(map(str, range(0, 58, 2)))
    assert expand_ranks(f"[{shown}, ..., 126]", 64) == list(range(0, 128, 2))
    assert expand_ranks(f"[{shown}, ..., 127]", 64) is None


@pytest.mark.parametrize("chunk_bytes", [50, 1 << 20])
@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (b'"bias"', b'"say "hi" now"', 'say "hi" now'),
        (b'"bias"', b'"C:\\Users\\new\\x.py"', "C:\\Users\\new\\x.py"),
        (b'"bias"', b'"a\x01b"', "a\x01b"),
        (b'"bias"', b'"a\xffb"', "a\ufffdb"),
        (b'"Group size"', b'"Process Group Description": , "Group size"', "bias"),
        (b'"Group size"', b'"memory bandwidth (GB/s)": N/A, "x": inf, "Group size"', "bias"),
    ],
)
def test_what_the_profiler_really_writes_is_mended(write, tmp_path, old, new, name, chunk_bytes):
    (problem,) = ingest(write(TEXT.encode().replace(old, new)), tmp_path, chunk_bytes=chunk_bytes)
    assert problem.problem.startswith("mended 1 invalid event")
    assert 0 <= TEXT[: TEXT.index(old.decode())].count("\n") + 1 - problem.line < 16
    assert list(pd.read_parquet(tmp_path / "kernels.parquet").name) == [
        "gemm",
        name,
        "ncclDevKernel_Generic",
    ]


def test_an_argument_of_an_unexpected_type_does_not_cost_the_event(read):
    info, (problem,) = read(collective(10, 5, Rank="n/a"))
    assert (info["sized_collectives"], problem.problem[:8]) == (1, "mended 1")


def test_an_event_beyond_repair_costs_only_itself(read):
    info, (problem,) = read(TEXT.replace('"name": "bias",', '"name": "bias" ??? ,'))
    assert (info["kernels"], info["skipped_events"], info["total_events"]) == (2, 1, len(EVENTS))
    assert "skipped 1 invalid event" in problem.problem


@example(TEXT.index('"ph"', TEXT.index("nested")) + 4)
@given(st.integers(TEXT.index("aten::linear"), len(TEXT) - 1))
def test_a_file_cut_anywhere_yields_its_whole_events(tmp_path_factory, length):
    folder = tmp_path_factory.getbasetemp()
    (folder / "cut.json").write_text(TEXT[:length])
    with pytest.warns(InputWarning) as caught:
        ingest_trace(folder / "cut.json", folder / "cut")
    assert "truncated" in str(caught[0].message)
    info = json.loads((folder / "cut/ingested.json").read_text())
    assert (info["truncated"], info["total_events"]) == (
        True,
        TEXT[:length].partition("traceEvents")[2].count("\n    }"),
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("step 1 loss 0.3", "does not start with a JSON object"),
        ('{"name": "a package"}', "has no traceEvents"),
        ('{"traceEvents": []}', "no timed event"),
        ('{"traceEvents": [{"name": "' + "x" * (17 << 20), "larger than 16 MiB"),
        ('{"traceEvents": [{"ph": "X", "x": ' + "[" * 5000 + "]" * 5000 + "}]}", "nested deeper"),
        (b"PK\x03\x04", "zip archive"),
    ],
    ids=range(7),
)
def test_a_refused_file_says_why_and_leaves_nothing(write, tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        ingest_trace(write(content), tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_a_compression_bomb_is_refused(write, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_RATIO_FLOOR_BYTES", 1 << 20)
    with pytest.raises(InputError, match="unpacks to over 500 times"):
        ingest_trace(write(zstd.compress(b'{"traceEvents": [' + b" " * (64 << 20))), tmp_path)


def test_an_interrupted_job_leaves_no_parquet(write, tmp_path, monkeypatch):
    def interrupt(scan):
        raise KeyboardInterrupt

    monkeypatch.setattr("treering.traces.ingest.link_events", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ingest_trace(write(TEXT), tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_a_trace_survives_being_ingested_into_its_own_folder(write, tmp_path):
    ingest_trace(path := write(TEXT, "trace.json"), tmp_path)
    assert path.read_text() == TEXT
    with pytest.raises(InputError, match="would be overwritten"):
        ingest_trace(path := write(TEXT, "ingested.json"), tmp_path)
    assert path.read_text() == TEXT
