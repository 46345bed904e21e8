import json

import pytest

from treering.cli.main import main
from treering.plans.schemas import LAYOUTS

PLAN = ["plan", "llama3-8b", "--gpus", "16", "--global-batch", "32", "--seq-len", "8192"]
NARROW = ["--gpu", "h100_sxm", "--tp", "1,2", "--cp", "1", "--pp", "1,2"]


def test_it_prints_a_labelled_prediction_and_writes_its_folder(capsys, tmp_path):
    assert main([*PLAN, *NARROW, "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("Predicted, not measured: llama3-8b")
    assert f"Best: {LAYOUTS.read(tmp_path / 'layouts.csv').layout[0]}" in printed
    assert "--parallelism.data_parallel_shard_degree" in printed
    assert "--tensor-model-parallel-size" in printed
    assert (tmp_path / "plan.txt").read_text() == printed
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    assert {"optimizer", "layer backward"} <= {event["name"] for event in events}
    figures = {file.stem for file in (tmp_path / "figures").glob("*.png")}
    assert figures == {"breakdown", "speed_and_memory", "scaling"}


def test_flags_override_the_cluster_file(capsys, write):
    cluster = write("cluster:\n  gpu: a100_sxm\n", "cluster.yaml")
    assert main([*PLAN, *NARROW, "--cluster", str(cluster), "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["layouts"][0]["origin"] == "predicted, torchtitan on h100_sxm"
    assert set(answer["flags"]) == {"torchtitan", "megatron"}


def test_it_exits_with_1_if_nothing_fits(capsys):
    assert main([*PLAN, *NARROW, "--gpu", "t4", "--checkpointing", "none"]) == 1
    assert "No layout of llama3-8b" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name the GPU"),
        (["--gpu", "h100_sxm", "--gpus", "1e30"], "gpus: should be"),
        (["--gpu", "h100_sxm", "--framework", "megatrn"], "did you mean 'megatron'"),
    ],
)
def test_bad_flags_are_named(capsys, words, cause):
    assert main([*PLAN, *words]) == 2
    assert cause in capsys.readouterr().err


def test_a_bad_measured_run_is_named_with_its_line(capsys, write):
    runs = write("measured:\n  - seq_len: 8192\n    step_s: fast\n", "runs.yaml")
    assert main([*PLAN, *NARROW, "--measured", str(runs)]) == 2
    assert "runs.yaml:3: measured[0].step_s" in capsys.readouterr().err


@pytest.mark.parametrize(("step_s", "is_doubted"), [(2.2, False), (5, True)])
def test_it_says_how_a_measured_run_was_read(capsys, write, step_s, is_doubted):
    runs = write(f"measured: [{{dp_shard: 8, grad_accum: 2, seq_len: 8192, step_s: {step_s}}}]")
    assert main([*PLAN, *NARROW, "--measured", str(runs)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert f"Your run of {step_s} s was read as fsdp 8, microbatch 1, recompute ops." in printed
    assert ("a fault may be the cause" in printed) == is_doubted
