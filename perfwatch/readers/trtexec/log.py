"""trtexec's console log, of TensorRT 7 to 11. Errors are ValueErrors."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from perfwatch.engine.model_graph import Dims
from perfwatch.engine.outputs import RANDOM
from perfwatch.errors import InputError
from perfwatch.readers.parts import Parts
from perfwatch.readers.trtexec.log_lines import LogLine, log_lines
from perfwatch.readers.trtexec.log_results import layer_info_in, profile_in, sizes_in, timing_in
from perfwatch.readers.trtexec.settings import build_of, device_of, first_number, mode_of, shape_setting

_BANNER = re.compile(r"&&&& (RUNNING|PASSED|FAILED)\b")
_SECTION = re.compile(r"=== (.*) ===")
_INPUT = re.compile(
    r"(?:Created input|Input) binding for (.+) with dimensions "
    r"((?:\d{1,18}(?:x\d{1,18}){0,63}|scalar)?)(?: |$)"
)
_INFERENCE_ERROR = re.compile(r"enqueue|execut", re.IGNORECASE)
_FED = re.compile(r"Using (?:random values|values loaded from (?:.*[/\\])?(.+?)) for input ")
_DUMP_MARKS = ("Dump output: Enabled", "Output Tensors:")
_DUMPED = re.compile(r"(?!\[TRT\])(.+): \(((?:-?\d+(?:x-?\d+)*|scalar)?)\)")
_NO_GRAPH = "without using CUDA graph"
_VARIATION = re.compile(r"coefficient of variance = (\d{1,9}(?:\.\d+)?)%")


class FailedRunError(InputError, ValueError):
    """The log is of a run that failed. `outside` has trtexec's first error."""


class _LoggedRun(NamedTuple):
    lines: list[LogLine]
    result: str | None  # PASSED or FAILED


def parse_log(text: str) -> list[Parts]:
    """What each run in the log holds: one, or a build and then its measurement.

    Raises ValueError for a run that failed or was cut off, and for a log of several measurements.
    """
    lines = log_lines(text)
    runs = list(_runs(lines))
    if not runs:
        layer_info = layer_info_in(lines)
        if layer_info is None or any("=== Model Options ===" in line.text for line in lines):
            raise ValueError("it is cut off: it has no `&&&& PASSED` line")
        return [Parts(layer_info=layer_info)]
    runs = [run for run in runs if not _is_help(run)]
    if not runs:
        raise ValueError("it is trtexec's --help output, not the log of a run")
    for run in runs:
        _check_passed(run)
    parts = [_parts(run.lines) for run in runs]
    if max(sum(bool(part.timing) for part in parts), sum(bool(part.profile) for part in parts)) > 1:
        raise ValueError(f"it holds {len(runs)} runs of trtexec, and a log must hold one measurement")
    return parts


def tensorrt_version(text: str) -> str | None:
    """From a banner's `[TensorRT v101601]`, else from a `TensorRT version:` line."""
    found = re.search(r"\[TensorRT v(\d{4,6})\]", text) or re.search(r"TensorRT version: (\d[\d.]*)", text)
    if found is None or not re.fullmatch(r"\d{4,6}", found[1]):
        return found[1] if found else None
    major, rest = divmod(int(found[1]), 1000 if len(found[1]) == 4 else 10_000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _runs(lines: Sequence[LogLine]) -> Iterator[_LoggedRun]:
    current: list[LogLine] = []
    is_running = False
    for line in lines:
        banner = _BANNER.search(line.text) if "&&&&" in line.text else None
        if banner and banner[1] == "RUNNING":
            if is_running:
                yield _LoggedRun(current, None)
            current, is_running = [], True
        current.append(line)
        if banner and banner[1] != "RUNNING":
            yield _LoggedRun(current, banner[1])
            current, is_running = [], False
    if is_running:
        yield _LoggedRun(current, None)


def _is_help(run: _LoggedRun) -> bool:
    return run.result != "FAILED" and bool(re.search(r" (?:--help|-h)(?: |$)", run.lines[0].text))


def _check_passed(run: _LoggedRun) -> None:
    if run.result != "PASSED":
        first_error = next((line.text[:200] for line in run.lines if line.level in ("E", "F")), "")
        raise FailedRunError(
            "trtexec FAILED" if run.result else "it is cut off: it has no `&&&& PASSED` line", first_error
        )
    # Older releases ignore a failed inference, time it, and pass.
    is_timing = False
    errors: list[str] = []
    latest: list[str] = []
    for line in run.lines:
        if line.level == "I" and line.text.startswith(("Starting inference", "Warmup completed")):
            is_timing = line.text.startswith("Starting")
            if is_timing:
                errors, latest = errors + latest, []
        elif is_timing and line.level in ("E", "F") and _INFERENCE_ERROR.search(line.text):
            latest.append(line.text)
        elif line.level == "W" and _NO_GRAPH in line.text:
            # These came from capturing a graph, after which trtexec goes on without one.
            latest = [] if is_timing else [text for text in latest if "captur" not in text]
    if errors := errors + latest:
        raise FailedRunError("an inference FAILED, though trtexec passed", errors[0][:200])


def _parts(lines: Sequence[LogLine]) -> Parts:
    messages = [line.text.strip(" ") for line in lines if line.level == "I"]
    warnings = "\n".join(line.text for line in lines if line.level == "W")
    sections = _sections(messages)
    build, inference = sections.get("Build Options", {}), sections.get("Inference Options", {})
    profile, timing = profile_in(messages), timing_in(messages)
    # TensorRT 7 reports a time even when the profiler slowed every inference.
    if "GPU Compute" in messages and _was_profiled_throughout(lines[-1].text):
        timing = None
    has_run = bool(profile or timing) or "Starting inference" in messages
    mode = mode_of(inference) if has_run else {}
    if mode and _NO_GRAPH in warnings:
        mode["cuda_graph"] = "off"
    dla_core = first_number(sections.get("System Options", {}).get("DLACore"))
    device = next((labels for labels in sections.values() if "Selected Device" in labels), {})
    index = first_number(inference.get("Optimization Profile Index"))
    versions = [line.text for line in lines if "TensorRT v" in line.text]
    version = tensorrt_version("\n".join(versions))
    variation = _VARIATION.search(warnings)
    built = build_of(build) if sections.get("Model Options", {}).get("Format") != "*" else None
    fed = sorted({found[1] or RANDOM for found in map(_FED.match, messages) if found})
    return Parts(
        layer_info=layer_info_in(lines),
        profile=profile,
        timing=timing,
        device=device_of(device, None if dla_core is None else int(dla_core)),
        build=built,
        outputs=_dumped_outputs(lines),
        fed=", ".join(fed) or None,
        sizes=sizes_in(messages, has_built=built is not None),
        optimization_profile=int(index) if has_run and index is not None else None,
        inputs=_inputs(messages, first_number(inference.get("Batch"))),
        requested_shapes={
            name: dims
            for text in messages
            if has_run and text.startswith("Input inference shape")
            for name, dims in shape_setting(text.partition(": ")[2]).items()
        },
        tools={"TensorRT": version} if version else {},
        mode=mode,
        readings={"compute_time_variation_percent": float(variation[1])} if variation else {},
        engine_name=_engine_name(lines),
    )


def _dumped_outputs(lines: Sequence[LogLine]) -> dict[str, Any]:
    """With --dumpOutput: `NAME: (DIMS)`, and then a line of values."""
    if not any("--dumpOutput" in line.text or line.text.startswith(_DUMP_MARKS) for line in lines):
        return {}
    texts = [line.text for line in lines if line.level in ("I", "")] + ["", ""]
    dumped = [
        (found[1], found[2], texts[at + 1 : at + 3])
        for at, text in enumerate(texts)
        if text.rstrip().endswith(")") and (found := _DUMPED.fullmatch(text.strip()))
    ]
    if not dumped:
        return {}
    from perfwatch.readers.trtexec.outputs import parse_dumped

    return parse_dumped(dumped)


def _was_profiled_throughout(command: str) -> bool:
    return bool(re.search("--(?:dump|export)Profile", command)) and "--separateProfileRun" not in command


def _sections(messages: Sequence[str]) -> dict[str, dict[str, str]]:
    """A label that repeats, as `Input build shape` does, keeps all its values."""
    values: dict[str, list[str]] = {}
    sections = {"": values}
    for text in messages:
        if title := _SECTION.fullmatch(text):
            values = sections.setdefault(title[1], {})
        elif ":" in text and not text.startswith("[TRT]"):
            label, _, value = text.partition(":")
            values.setdefault(label.strip(), []).append(value.strip())
    return {
        title: {label: ", ".join(sorted(set(found))) for label, found in labels.items()}
        for title, labels in sections.items()
    }


def _inputs(messages: Sequence[str], batch: float | None) -> dict[str, Dims]:
    # An implicit batch, up to TensorRT 8, is not among a binding's dimensions.
    leading = (int(batch),) if batch and batch > 1 else ()
    return {
        found[1]: leading + tuple(map(int, re.findall(r"\d+", found[2])))
        for found in map(_INPUT.match, messages)
        if found
    }


def _engine_name(lines: Sequence[LogLine]) -> str | None:
    command = lines[-1].text
    found = re.search(r"--(?:load|save)Engine=(\S+)", command) or re.search(r"--onnx=(\S+)", command)
    return re.split(r"[/\\]", found[1])[-1].strip("'\"") if found else None
