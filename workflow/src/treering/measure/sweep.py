"""Measure one combination of a sweep."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from treering.core.errors import MeasurementError
from treering.core.vocabulary import DEFAULT
from treering.measure.checks import check_timings, confirm_settings
from treering.measure.fabric_sweep import simulate_sweep
from treering.measure.launches import DEBUG_FILE, PERF_FILE, SweepLaunch
from treering.measure.machine import git_commit
from treering.measure.nccl_tests import Build
from treering.measure.session import Session, explain_exit
from treering.sweeps.runs import Run

_PROBE_SIZE_STEP = 4  # The debug run takes every fourth size.


def measure_sweep(session: Session, launch: SweepLaunch) -> dict[str, Any]:
    """Write perf.log and debug.log, and return what the receipt should say about them."""
    perf_log = session.take / PERF_FILE
    facts: dict[str, Any] = {}
    if launch.runner == "fabric":
        perf_log.write_text(simulate_sweep(launch))
        runs = check_timings(launch, perf_log)
    elif launch.runner == "torch":
        runs = _time(session, launch, [session.rank_program("sweep")], perf_log)
        if runs[0].backend != "gloo" and launch.replicate == 1:
            facts = _probe(session, launch, session.rank_program("sweep", _shortened(launch)))
    else:
        build = Build.probe(session, launch)
        if launch.replicate == 1:  # First, so that a wrong setting costs no long run.
            facts = _probe(session, launch, build.commands(_shortened(launch))[0])
        runs = _time(session, launch, build.commands(launch), perf_log)
        facts["benchmark_commit"] = git_commit(Path(build.program).resolve().parents[1])
    _join_debug_logs(session)
    return {
        "backend": runs[0].backend,
        "device": runs[0].device_name,
        "hosts": runs[0].hosts,
        "benchmark_version": runs[0].benchmark_version,
        "library_version": runs[0].library_version,
        **facts,
    }


def _variables(launch: SweepLaunch) -> dict[str, str | None]:
    channels = str(launch.channels) if launch.channels else None
    return {
        "NCCL_ALGO": None if launch.algorithm == DEFAULT else launch.algorithm,
        "NCCL_PROTO": None if launch.protocol == DEFAULT else launch.protocol,
        "NCCL_MIN_NCHANNELS": channels,
        "NCCL_MAX_NCHANNELS": channels,
        **(launch.env or {}),
    }


def _time(
    session: Session, launch: SweepLaunch, programs: list[list[str]], perf_log: Path
) -> list[Run]:
    for program in programs:
        # Warnings cost nothing while all is well, and are NCCL's only account of a failure.
        if status := session.run(program, perf_log, {**_variables(launch), "NCCL_DEBUG": "WARN"}):
            raise _failure(launch, status, perf_log)
    return check_timings(launch, perf_log)


def _failure(launch: SweepLaunch, status: int, output: Path) -> MeasurementError:
    try:
        check_timings(launch, output)
    except MeasurementError as error:
        if str(error).startswith(("the run failed", "wrong values")):
            return error
    return explain_exit(status, output)


def _shortened(launch: SweepLaunch) -> SweepLaunch:
    sizes = launch.sizes[::_PROBE_SIZE_STEP] if len(launch.sizes) > 8 else launch.sizes
    return replace(launch, sizes=sizes, cycles=1, iterations=1, warmup=0)


def _probe(session: Session, launch: SweepLaunch, program: list[str]) -> dict[str, Any]:
    """Debug output slows NCCL and tears rows apart, so it gets a short run of its own."""
    debug = {
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,ENV,GRAPH,TUNING",
        "NCCL_DEBUG_FILE": f"{str(session.scratch).replace('%', '%%')}/debug.%h.%p",
    }
    output = session.scratch / "probe"
    status = session.run(program, output, {**_variables(launch), **debug})
    debug_log = _join_debug_logs(session)
    if status:
        warnings = [
            line for line in debug_log.read_text(errors="replace").splitlines() if " WARN " in line
        ]
        reason = f" (NCCL WARN {warnings[0].partition(' WARN ')[2]})" if warnings else ""
        raise MeasurementError(f"{_failure(launch, status, output)}{reason}")
    return confirm_settings(launch, debug_log)


def _join_debug_logs(session: Session) -> Path:
    joined = session.take / DEBUG_FILE
    with joined.open("wb") as target:
        for part in sorted(session.scratch.glob("debug.*")):
            with part.open("rb") as source:
                shutil.copyfileobj(source, target)
    return joined
