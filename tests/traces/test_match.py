import pytest

from support.traces import collective, comm_args, event, launched, matmul, trace
from treering.core.tables import rows_of
from treering.traces.dataset import gather_batches, ingest_batch, top_ops
from treering.traces.findings import wait_findings
from treering.traces.match import match_ranks
from treering.traces.schemas import COLLECTIVES


@pytest.fixture
def gather(tmp_path):
    def gather(files):
        ingest_batch(map(str, files), tmp_path / "batch")
        return gather_batches([tmp_path / "batch"], tmp_path / "job", origin="imported")

    return gather


@pytest.fixture
def match(gather, write, tmp_path):
    def match(*ranks, files=None):
        gather(
            files
            or [write(trace(events, rank), f"{rank}.json") for rank, events in enumerate(ranks)]
        )
        return match_ranks(COLLECTIVES.read(tmp_path / "job/collectives"))

    return match


def calls(spans, shift=0, **options):
    return [e for start, end in spans for e in collective(start + shift, end - start, **options)]


EARLY = [(10, 5000), (10_000, 15_000), (20_000, 25_000)]
LATE = [(4900, 5000), (14_900, 15_000), (24_900, 25_000)]


def test_the_shortest_kernel_is_the_transfer_and_its_rank_is_the_late_one(match):
    instances, _, waits, problems = match(calls(EARLY), calls(LATE))
    assert instances[
        ["transfer_us", "last_rank", "complete"]
    ].drop_duplicates().to_numpy().tolist() == [[100, 1, True]]
    assert (list(waits.wait_us), list(waits.caused_wait_us), problems) == (
        [14_690, 0],
        [0, 14_690],
        [],
    )


def test_clocks_that_differ_are_bridged_and_reported(match):
    instances, _, _, (problem,) = match(calls(EARLY), calls(LATE, shift=200_000))
    assert (len(instances), "200 ms apart" in problem.problem) == (3, True)


def test_a_recording_that_began_later_is_aligned_at_its_end(match):
    instances, _, _, (problem,) = match(calls(EARLY), calls(LATE[1:]))
    assert (list(instances.max_wait_us), "1 of 5 collective calls" in problem.problem) == (
        [4900, 4900],
        True,
    )


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (calls(LATE, elements=7), "differ in kind, dtype or size"),
        (calls(LATE, shift=10**9), "did not run at the same time"),
    ],
)
def test_pairings_that_do_not_hold_are_refused(match, other, cause):
    instances, _, _, (problem,) = match(calls(EARLY), other)
    assert instances.empty
    assert cause in problem.problem


def test_sequence_numbers_pair_what_order_would_not(match):
    def numbered(spans, numbers):
        return [e for n in numbers for e in calls([spans[n]], Seq=n)]

    instances = match(numbered(EARLY, [0, 1]), numbered(LATE, [1, 2])).instances
    assert instances[["matched_by", "max_wait_us"]].to_numpy().tolist() == [["sequence", 4900]]


def test_a_send_pairs_with_its_receive(match):
    (instance,) = rows_of(
        match(
            calls([(10, 130)], name="send", **{"Dst Rank": 1}),
            calls([(100, 140)], name="recv", **{"Src Rank": 0}),
        ).instances
    )
    assert (instance["collective"], instance["transfer_us"], instance["max_wait_us"]) == (
        "send_recv",
        40,
        90,
    )


def test_calls_pair_in_the_order_of_issue_whichever_stream_starts_first(match):
    def two(*starts):
        return [
            e
            for n, start in enumerate(starts)
            for e in launched("nccl", n, start, 500 - start, stream=n, **comm_args(elements=n + 1))
        ]

    instances, _, _, problems = match(two(100, 200), two(200, 100))
    assert (sorted(instances.size_bytes), problems) == ([4, 8], [])


def test_a_scatter_takes_its_size_from_the_root(match):
    root = calls([(10, 50)], name="scatter", elements=20, out=10)
    leaf = calls([(20, 50)], name="scatter", dtype=None)
    assert list(match(leaf, root).instances.size_bytes) == [80]


def test_of_two_alignments_the_closer_in_time_is_taken(match):
    instances = match(calls(EARLY, name="broadcast"), calls(LATE[1:], name="broadcast")).instances
    assert list(instances.end_spread_us) == [0, 0]


def test_kernels_of_unknown_kind_pair_only_if_they_ran_together(match):
    def bare(*starts):
        return [e for start in starts for e in launched("nccl", start - 2, start, 50)]

    assert match(bare(10, 9000), bare(3000, 50_000)).instances.empty
    assert len(match(bare(10, 9000), bare(20, 9010)).instances) == 2


def test_a_trace_without_a_rank_says_why_it_is_not_paired(match, gather, write):
    files = [write(trace(calls(EARLY), rank=None))]
    instances, _, waits, _ = match(files=files)
    finding = next(wait_findings(gather(files).traces, instances, waits)).finding
    assert "rank is missing from 1 trace" in finding


def test_the_public_dlrm_ranks_mostly_wait_for_rank_7(match, gather, corpus):
    files = sorted((corpus / "traces/v100_dlrm_8ranks_2023").iterdir())
    instances, arrivals, waits, problems = match(files=files)
    assert (len(instances), set(instances.ranks), problems) == (8, {8}, [])
    assert (
        arrivals.duration_us / arrivals.instance.map(instances.transfer_us)
    ).median() == pytest.approx(24, abs=1.5)
    assert "wait for rank 7" in next(wait_findings(gather(files).traces, instances, waits)).finding


def test_the_public_sampled_ranks_are_refused(match, corpus):
    instances, _, _, problems = match(
        files=sorted((corpus / "traces/ws128_sampled_2023").iterdir())
    )
    assert instances.empty
    assert "20 of 20" in problems[0].problem


def test_a_step_splits_into_states_that_add_up(gather, write):
    events = [
        event("user_annotation", "ProfilerStep#1", 0, 1000),
        *matmul(1, 100, 30),
        *collective(120, 50),
        *launched("Memcpy", 150, 180, 20, cat="gpu_memcpy"),
    ]
    (step,) = rows_of(gather([write(trace(events))]).steps)
    states = (
        "span",
        "compute",
        "overlapped_communication",
        "exposed_communication",
        "copy",
        "idle",
    )
    assert [step[f"{state}_us"] for state in states] == [100, 20, 10, 40, 20, 10]


def test_compiled_cpu_code_is_compute_and_a_wait_is_not(gather, write, tmp_path):
    events = [
        event("cpu_op", "CompiledFunction", 0, 100),
        event("cpu_op", "aten::mm", 10, 20),
        event("cpu_op", "_c10d_functional::wait_tensor", 50, 30),
        event("user_annotation", "gloo:all_reduce", 45, 35, tid=2),
    ]
    (step,) = rows_of(gather([write(trace(events))]).steps)
    states = ("compute", "overlapped_communication", "exposed_communication", "idle")
    assert [step[f"{state}_us"] for state in states] == [65, 5, 30, 0]
    assert list(top_ops(tmp_path / "job/ops").name) == ["CompiledFunction", "aten::mm"]


def test_a_bad_file_and_a_copy_are_left_out_of_the_job(gather, write, tmp_path):
    text = trace(calls(EARLY))
    found = gather(
        [write(text, "a/rank0.json"), write(text, "b/rank0.json"), write("no", "c.json")]
    )
    assert (
        len(found.traces),
        len(found.problems),
        len(list((tmp_path / "job/events").iterdir())),
    ) == (1, 2, 1)
