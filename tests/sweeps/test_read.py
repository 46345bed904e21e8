import bz2
import gzip
import json
import lzma
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.perf_logs import FOOTER, HEADER, opening, perf_log, row
from treering import InputError, read_perf_log
from treering.core.errors import InputWarning
from treering.core.vocabulary import collectives
from treering.sweeps.collect import SweepLog, collect_measurements
from treering.sweeps.identify import identify_collective
from treering.sweeps.read import read_runs

POINTS = [(1024, 12.5), (2**20, 80.0), (2**30, 25000.0)]
LOG = perf_log(POINTS)
INFO = "node-a:41:41 [0] NCCL INFO AllReduce: opCount 0 count 16 datatype 7\n"


def points(path):
    table = read_perf_log(path)
    return list(zip(table.size_bytes, table.time_us, strict=True))


def each_line(change):
    return "".join(map(change, LOG.splitlines(keepends=True)))


def test_every_public_log_gives_its_facts(expected):
    files = expected("nccl-tests")
    assert len(files) == 28
    for path, facts in files.items():
        runs = read_runs(path)
        if facts["runs"] is None:
            assert [run.copies for run in runs] == [facts["interleaved_copies"]]
            continue
        for run, own in zip(runs, facts["runs"], strict=True):
            assert (run.world_size, run.nodes, len(run.rows), run.complete) == (
                own["n_ranks"],
                own["n_hosts"],
                own["rows"],
                own["complete"],
            ), path
            assert sum(r.half.time_us for r in run.rows) == pytest.approx(own["sum_oop_time_us"])
            assert run.out_of_bounds == (own["out_of_bounds"] or 0)
            assert (run.defect() is None) == (own["complete"] and not own["out_of_bounds"])
            # With two ranks and no validation, all_reduce prints what sendrecv prints.
            if run.rows and "k80" not in path.name:
                assert identify_collective(run, run.world_size) == collectives.get(
                    own["collective"]
                )


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(LOG.encode()),
        LOG.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + LOG).encode(),
        each_line(lambda line: f"[1,0]<stdout>:{line}"),
        each_line(lambda line: f"  0: {line}"),
        each_line(lambda line: f"2026-01-31T12:00:00.123Z stdout F {line}"),
        each_line(lambda line: f"\x1b[32m{line.rstrip()}\x1b[0m\n"),
        LOG.encode().replace(b"\n", b"\xff\x00\n"),
        LOG.replace("      0\n", "      0 2026-01-31 12:00:00\n"),
        LOG.replace("      -1", f"      -1{INFO}{INFO}"),
        LOG.replace("      -1", "      -1\nnode-a:41:41 [0] init.cc:1 NCCL WARN slow\n"),
        LOG.replace("25000.00", "2.5e+04"),
        LOG.rstrip("#\n"),
    ],
    ids=range(13),
)
def test_what_surrounds_a_table_does_not_change_it(write, content):
    assert points(write(content)) == POINTS


@given(
    st.lists(st.tuples(st.integers(1, 2**32), st.floats(1, 1e6)), min_size=1, max_size=8),
    st.sampled_from(["node-a", "7f3a", "0"]),
)
def test_info_lines_inside_rows_lose_nothing(tmp_path_factory, drawn, host):
    wanted = [(4 * count, round(time, 2)) for count, time in drawn]
    info = INFO.replace("node-a", host)
    halves = [
        (text := row(*point)[:-1], (len(text) - text.index("-1") - 2) // 2) for point in wanted
    ]
    rows = "".join(
        f"{text[: -2 * half]}{info}{text[-2 * half : -half]}{info}{text[-half:]}\n"
        for text, half in halves
    )
    path = tmp_path_factory.getbasetemp() / "glued.log"
    path.write_text(opening([host, host]) + HEADER + rows + FOOTER)
    assert points(path) == wanted


@given(st.integers(0, len(LOG)))
def test_a_log_cut_anywhere_never_passes_for_whole(tmp_path_factory, length):
    path = tmp_path_factory.getbasetemp() / "cut.log"
    path.write_text(LOG[:length])
    measurements, _, problems = collect_measurements([SweepLog(path=str(path))])
    assert list(measurements.time_us) == ([] if problems else [time for _, time in POINTS])


def test_the_first_release_printed_milliseconds(write):
    log = (
        "nThread 1 nGpus 2 minBytes 1 maxBytes 1 step: 2(factor) warmup iters: 5 iters: "
        "20 validation: 1\n"
        "#   Rank  0 on  a device  0 [0x05] K80\n#   Rank  1 on  a device  1 [0x06] K80\n"
        "#      bytes        N    type    root     time  algbw  busbw      res\n"
        "     4000000  1000000   float       0    2.000   2.00   2.00    0e+00\n"
        " Out of bounds values : 0 OK\n"
    )
    table = read_perf_log(write(log))
    assert (table.collective[0], table.time_us[0], table.in_place_time_us.isna()[0]) == (
        "broadcast",
        2000,
        True,
    )


def test_per_iteration_columns_are_not_taken_for_the_second_half(write):
    header = HEADER.replace("#wrong", "#wrong i_min i_max i_p99 i_cv%")
    line = (
        "1000000 250000 float sum -1 100.0 10.00 10.00 0 98 103 102 1.5 50.0 20.00 20.00 N/A 49 "
        "51 51 0.5\n"
    )
    table = read_perf_log(write(opening() + header + line + FOOTER))
    assert (table.time_us[0], table.in_place_time_us[0], table.in_place_wrong.isna()[0]) == (
        100,
        50,
        True,
    )


def test_rccl_tests_with_one_half_and_named_channels(write):
    header = (
        "#        in-place\n"
        "#  size count type redop root time algbw busbw #wrong algo proto nchannels\n"
    )
    log = (
        "rccl-tests: Version develop:abc\n"
        + opening()
        + header
        + "1000000 250000 float sum -1 100.0 10.00 10.00 0 RING LL 4\n"
        + FOOTER
    )
    found = collect_measurements([SweepLog(path=str(write(log)))]).measurements.iloc[0]
    assert (found.backend, found["mode"], found.in_place_time_us, found.channels_used) == (
        "rccl",
        "in place",
        100,
        4,
    )


def test_json_is_read_without_its_secrets(write):
    half = {"time": 80.0, "alg_bw": 13.1, "bus_bw": 19.7, "nwrong": 0}
    document = {
        "args": ["./build/all_reduce_perf"],
        "env": ["HF_TOKEN=secret", "NCCL_ALGO=Tree"],
        "nccl_version": 22703,
        "config": {
            "nthreads": 1,
            "ngpus": 2,
            "devices": [{"hostname": h, "device_info": "H100"} for h in "ab"],
        },
        "results": [
            {
                "size": 2**20,
                "count": 2**18,
                "type": "float",
                "redop": "sum",
                "root": "   -1",
                "out_of_place": half,
                "in_place": half,
            }
        ],
        "out_of_bounds": {"count": 0, "okay": "true"},
        "errors": ["a warning that the run got past"],
    }
    measurements, runs, _ = collect_measurements([SweepLog(path=str(write(json.dumps(document))))])
    assert measurements[
        ["collective", "world_size", "nodes", "algorithm", "time_us"]
    ].to_numpy().tolist() == [["all_reduce", 4, 2, "Tree", 80]]
    assert "secret" not in measurements.to_csv() + runs.to_csv()
    with pytest.raises(InputError, match="unfinished"):
        read_perf_log(write(json.dumps(document)[:-60]))


def test_runs_and_cycles_are_counted(write):
    table = read_perf_log(
        write(perf_log(POINTS[:1] * 2) + "$ next\n" + perf_log(POINTS[:1]).replace(FOOTER, ""))
    )
    assert table[["run", "cycle", "run_complete"]].to_numpy().tolist() == [
        [0, 0, True],
        [0, 1, True],
        [1, 0, False],
    ]


def test_a_row_whose_cells_do_not_add_up_is_left_out_aloud(write):
    with pytest.warns(InputWarning, match=r"input.log:11: this row is left out"):
        assert points(
            write(LOG.replace("    80.00", "     8.00", 1).replace("     8.00", "     0.80"))
        ) == [POINTS[0], POINTS[2]]


@pytest.mark.parametrize(
    ("collective", "ranks"), [("all_reduce", 4), ("all_gather", 4), ("broadcast", 2)]
)
def test_an_unnamed_collective_is_inferred_where_the_rows_settle_it(write, collective, ranks):
    assert (
        read_perf_log(write(perf_log(POINTS, "a" * ranks, collective, named=False))).collective[0]
        == collective
    )


UNCHECKED = perf_log(POINTS, named=False).replace("      0", "    N/A")


@pytest.mark.parametrize(
    ("content", "stated", "cause"),
    [
        ("", {}, "is empty"),
        ("hello\n", {}, "holds no nccl-tests table"),
        (LOG.replace(FOOTER, ""), {}, "unfinished"),
        (LOG.replace(FOOTER, "a: Test NCCL failure x.cu:1 'remote error'\n"), {}, "'remote error'"),
        (opening() + HEADER + row(64, 9, wrong=3) + FOOTER, {}, "wrong values"),
        (LOG.replace("values : 0 OK", "values : 2 FAILED"), {}, "wrong values"),
        (opening("a") * 2 + HEADER + row(64, 9) * 2 + FOOTER * 2, {}, "2 interleaved copies"),
        (LOG.replace(" time ", " cputime "), {}, "enqueue times"),
        (UNCHECKED, {}, "fit all_reduce and send_recv; name it"),
        (UNCHECKED, {"collective": "all_gather"}, "the config states all_gather"),
        (
            perf_log(POINTS, collective="broadcast"),
            {"algorithm": "Tree"},
            "Tree exists only for all_reduce",
        ),
        (
            LOG.replace("# Using", "a:1:1 [0] NCCL INFO NCCL_ALGO set by environment to Ring\n#"),
            {"algorithm": "Tree"},
            "it ran with Ring",
        ),
        (gzip.compress(LOG.encode())[:-40], {}, "unfinished"),
        (perf_log(POINTS, "abc").replace("on c device", "on c\ndevice"), {}, "list is torn"),
    ],
    ids=range(14),
)
def test_an_unusable_run_is_named_and_enters_no_statistic(write, content, stated, cause):
    measurements, _, problems = collect_measurements([SweepLog(path=str(write(content)), **stated)])
    assert measurements.empty
    assert [cause in problem.problem for problem in problems] == [True]


def test_a_stated_collective_settles_an_ambiguous_log(write):
    found = collect_measurements([SweepLog(path=str(write(UNCHECKED)), collective="send_recv")])
    assert set(found.measurements.collective) == {"send_recv"}


def test_a_log_saved_twice_counts_once_and_a_telling_name_is_queried(write):
    log = perf_log(POINTS * 2)
    found = collect_measurements(
        [SweepLog(path=str(write(log, name))) for name in ("a_tree.log", "copy.log")]
    )
    assert len(found.measurements) == 6
    assert [
        "its name says tree" in found.problems[0].problem,
        "is a copy" in found.problems[1].problem,
    ] == [True, True]


def collected(write, content, name="input.log", **stated):
    found = collect_measurements([SweepLog(path=str(write(content, name)), **stated)])
    return found.measurements, " ".join(problem.problem for problem in found.problems)


@pytest.mark.parametrize(
    "content",
    [
        bz2.compress(LOG.encode(), 1),
        lzma.compress(LOG.encode()),
        '{"event": "start"}\n' + LOG,
        each_line(lambda line: json.dumps({"log": line}, separators=(",", ":")) + "\n"),
        each_line(lambda line: f"job 7 12 worker {line}"),
        LOG.replace("      -1", "      -1\nnode-a:41:41 [0] a.cc:1 (f) NCCL WARN x 1 2 3 4\n"),
        LOG.replace("      -1", "      -1node-a:41:41 [0] int f(char**):12 NCCL WARN slow\n"),
    ],
    ids=range(7),
)
def test_other_packings_and_wrappers_do_not_change_a_table(write, content):
    assert points(write(content)) == POINTS


def test_a_pipe_loses_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[LOG], daemon=True).start()
    assert points(pipe) == POINTS


def test_a_row_that_lost_its_start_is_missed_aloud(write):
    measurements, problems = collected(write, LOG.replace("262144     float", "26#"))
    assert (len(measurements), "they have no size" in problems) == (2, True)


def test_a_command_that_fails_after_the_last_table_is_named(write):
    assert "'no device'" in collected(write, LOG + "a: Test CUDA failure x.cu:1 'no device'\n")[1]
    assert not collected(write, LOG + "bash: set: -q: invalid option\n")[1]


def test_a_device_list_that_lost_its_end_is_doubted(write):
    log = perf_log(POINTS, "abcd").replace(opening("abcd"), opening("ab"))
    with pytest.warns(InputWarning, match="does not fit all_reduce over 2 ranks"):
        read_perf_log(write(log))
    assert "check the collective and the device list" in collected(write, log)[1]


@pytest.mark.parametrize("name", ["all_reduce_perf_cuda12", "bin/all_reduce_perf", "bench"])
def test_a_renamed_binary_is_still_its_collective(write, name):
    log = perf_log(POINTS, "abcd").replace("all_reduce_perf", name)
    assert set(collected(write, log)[0].collective) == {"all_reduce"}


def test_an_unknown_test_gets_no_guessed_bus_bandwidth(write):
    log = perf_log(POINTS, "abcd").replace("all_reduce_perf", "all_reduce_bias_perf")
    measurements, problems = collected(write, log)
    assert (len(measurements), "how all_reduce_bias counts" in problems) == (0, True)


def test_an_echoed_command_names_the_algorithm_and_an_export_is_queried(write):
    log = "".join(f"+ mpirun -x NCCL_ALGO={a} all_reduce_perf\n{LOG}" for a in ("Ring", "tree"))
    measurements, problems = collected(write, log)
    assert (list(measurements.algorithm.unique()), problems) == (["Ring", "Tree"], "")
    measurements, problems = collected(write, f"+ export NCCL_PROTO=LL\n{LOG}")
    assert (set(measurements.protocol), "echoes NCCL_PROTO=LL" in problems) == ({"default"}, True)


def test_blocking_runs_are_not_pooled_with_plain_ones(write):
    log = LOG.replace("# Using", "# Blocking Enabled: wait after each\n# Using")
    assert set(collected(write, log)[0]["mode"]) == {"blocking"}
