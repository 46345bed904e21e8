"""The JSON that nccl-tests writes with `-J`."""

import json
import re
from typing import Any

from treering.core.errors import InputError, StrPath
from treering.core.streams import read_text
from treering.core.vocabulary import dtypes
from treering.sweeps.identify import named_collective
from treering.sweeps.runs import SETTING_NAMES, Device, Half, Layout, Row, Run
from treering.sweeps.text_log import decode_version


def read_json_run(path: StrPath) -> Run:
    text = read_text(path)
    try:
        document = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        if not re.search(r'"nccl_version"|"nthreads"', text):
            raise InputError(path, f"is not valid JSON: {error.msg}", error.lineno) from None
        cause = f"the run is unfinished or its JSON is damaged: {error.msg}"
        raise InputError(path, cause, error.lineno) from None
    if "config" not in document or "results" not in document:
        raise InputError(path, "is JSON, but not from nccl-tests -J: it lacks config or results")
    try:
        return _run(document)
    except KeyError as error:
        raise InputError(path, f"its nccl-tests JSON lacks the key {error}") from None
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(path, f"its nccl-tests JSON has an unexpected value: {error}") from None


def _run(document: dict[str, Any]) -> Run:
    config, results = document["config"], document["results"]
    cpu_time = any("cpu_time" in (result.get("out_of_place") or {}) for result in results)
    run = Run(
        line=None,
        printed_collective=named_collective((document.get("args") or [""])[0]),
        devices=_devices(config),
        layout=Layout(cpu_time=cpu_time),
        settings=_settings(document.get("env") or []),
        graph_launches=int(config.get("graph") or 0),
        aggregated=int(config.get("aggregated_iterations") or 1),
        blocking=str(config.get("blocking_collectives")).lower() not in ("none", "false", "0"),
    )
    if str(document.get("nccl_version")).isdecimal():
        run.library_version = decode_version(int(document["nccl_version"]))
    for row in map(_row, results):
        if not (row.out_of_place or row.in_place) or (row.size_bytes and not row.half.time_us > 0):
            run.unreadable_rows.append((None, f"the result for {row.size_bytes} bytes has no time"))
        else:
            run.rows.append(row)
    if "out_of_bounds" in document:
        run.footers, run.out_of_bounds = 1, int(document["out_of_bounds"]["count"])
    elif errors := [str(error) for error in document.get("errors") or [] if error]:
        # It is NCCL's last warning, which a run that finished may have too.
        run.failure = (None, errors[0])
    return run


def _devices(config: dict[str, Any]) -> list[Device]:
    """The file lists processes, and each of them drives threads × GPUs ranks."""
    per_process = int(config["nthreads"]) * int(config["ngpus"])
    return [
        Device(
            index * per_process + local,
            int(process.get("group") or 0),
            str(process["hostname"]),
            str(process.get("device_info") or "").strip(),
        )
        for index, process in enumerate(config["devices"])
        for local in range(per_process)
    ]


def _settings(environment: list[str] | dict[str, str]) -> dict[str, str]:
    """The file holds the whole environment, secrets included. Only these few are kept."""
    if not isinstance(environment, dict):
        environment = dict(entry.partition("=")[::2] for entry in environment)
    return {name: str(environment[name]) for name in SETTING_NAMES if environment.get(name)}


def _row(result: dict[str, Any]) -> Row:
    root, redop = (
        int(str(result.get("root", "")).strip() or -1),
        str(result.get("redop", "")).strip(),
    )
    return Row(
        None,
        int(result["size"]),
        int(result["count"]),
        dtypes.get(result["type"]) or result["type"],
        None if redop in ("", "none") else redop,
        None if root < 0 else root,
        _half(result.get("out_of_place")),
        _half(result.get("in_place")),
    )


def _half(half: dict[str, Any] | None) -> Half | None:
    if not half:
        return None
    time_us = half["cpu_time"] if "cpu_time" in half else half["time"]
    wrong = None if half.get("nwrong") is None else float(half["nwrong"])
    return Half(float(time_us), float(half["alg_bw"]), float(half["bus_bw"]), wrong)
