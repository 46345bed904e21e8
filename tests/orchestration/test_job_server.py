"""Jobs share their imports and nothing else."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from treering.orchestration.job_server import JobServer


@pytest.fixture
def run(write, tmp_path):
    server = JobServer()
    yield lambda source, name="job.py": server.run(str(write(source, name)), str(tmp_path))
    server.stop()


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("assert __name__ == '__main__'", 0),
        ("raise SystemExit(3)", 3),
        ("from no_such_module import name", 1),
        ("not Python", 1),
        ("import os; os.kill(os.getpid(), 9)", -signal.SIGKILL),
    ],
)
def test_a_job_ends_as_it_would_alone_and_the_next_one_runs(run, source, status):
    assert run(source) == status
    assert run("") == 0


def test_a_module_is_imported_once_and_a_job_cannot_change_it_for_the_next(
    run, write, tmp_path, monkeypatch, capfd
):
    write("print('imported', flush=True)\nITEMS = []", "shared.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    for _ in range(2):
        run("from shared import ITEMS\nITEMS.append(1)\nprint(ITEMS)")
    assert capfd.readouterr().out.split() == ["imported", "[1]", "[1]"]


def test_a_jobs_exit_handlers_run(run, capfd):
    run("import atexit; atexit.register(print, 'bye')")
    assert capfd.readouterr().out == "bye\n"


def test_pytorch_is_imported_only_after_the_fork(run, write, tmp_path, monkeypatch):
    write("import os\nIMPORTER = os.getpid()", "torch.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert run("import os\nfrom torch import IMPORTER\nassert IMPORTER == os.getpid()") == 0


def test_jobs_run_side_by_side(run, tmp_path):
    pipe = str(tmp_path / "pipe")
    run(f"import os; os.mkfifo({pipe!r})")
    sources = [f"open({pipe!r}, 'w').write('a')", f"assert open({pipe!r}).read() == 'a'"]
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(run, sources, ["writer.py", "reader.py"])) == [0, 0]


def test_a_dead_server_fails_its_job_and_is_replaced(run):
    assert run("import os; os.kill(os.getppid(), 9)") == -signal.SIGKILL
    assert run("") == 0
