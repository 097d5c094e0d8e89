"""The times that a program reports: perfwatch's result file, or pytest-benchmark's JSON."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from perfwatch.backends import PROGRAM_BACKEND
from perfwatch.engine.derive import Engine, derive
from perfwatch.engine.measurement import Device, Measurement, Timing
from perfwatch.engine.stages import stages_as_layers
from perfwatch.errors import InputError
from perfwatch.program.stages import MAX_STAGES, NO_STAGE
from perfwatch.readers import json_text
from perfwatch.readers.pytest_names import names_of
from perfwatch.textfile import peek_text, read_text

_MARKS = re.compile(
    r'\A(?:\s*(?:#|//|```).*\n)*\s*\{(?s:.*?)"(?:latency_ms|stages|machine_info|benchmarks)"\s*:'
)
_EXAMPLE = '{"latency_ms": [12.1, 12.0], "stages": {"preprocess": [3.1, 3.0]}}'
_LONGEST_MS = 7 * 24 * 3600 * 1000
_OVERRUN = 1.5  # a stage may be timed in other calls than the whole, but cannot be so much longer


class Times(NamedTuple):
    """Of one program, or of one test."""

    samples_ms: list[float]
    stages_ms: Mapping[str, list[float]] = {}  # the time in no stage is the last
    summary: Timing | None = None  # where the file has figures in place of each time; they give one sample

    def measurement(self, device: str | None = None) -> Measurement:
        layer_info, profile = stages_as_layers(self.stages_ms) if self.stages_ms else (None, None)
        throughput_qps = 1000 * len(self.samples_ms) / math.fsum(self.samples_ms)
        return Measurement(
            backend=PROGRAM_BACKEND.name,
            timing=self.summary or Timing.from_samples(self.samples_ms, throughput_qps),
            layer_info=layer_info,
            profile=profile,
            device=Device(name=device),
        )


class Results(NamedTuple):
    by_test: dict[str | None, Times]  # a result file has one, under None
    cpu: str | None = None  # pytest-benchmark names it
    test_ids: Mapping[str, str] = {}  # by which pytest knows each test


def looks_like_results(path: Path) -> bool:
    return path.is_file() and bool(_MARKS.match(peek_text(path) or ""))


def read_programs(paths: Sequence[Path]) -> dict[str | None, Engine]:
    """By test, as `Results` has them."""
    if len(paths) > 1:
        raise InputError(
            f"{' and '.join(map(str, paths))}: a program's results are whole in one file. Give one."
        )
    try:
        by_test, cpu, _ = parse_results(read_text(paths[0]))
    except ValueError as error:
        raise InputError(f"{paths[0]}: {error}.") from error
    return {test: derive(times.measurement(cpu)) for test, times in by_test.items()}


def parse_results(text: str) -> Results:
    """Raises ValueError, with the cause and the remedy."""
    if not text.strip():
        raise ValueError(f"it is empty. Write the times into it, like {_EXAMPLE}")
    if text.lstrip().startswith(("#", "//", "```")):
        raise ValueError("it starts with a comment or a code fence, which JSON does not allow. Take that out")
    json_text.check_limits(text)
    document = json_text.decode(text.strip())
    if isinstance(document, dict) and "benchmarks" in document:
        return _from_pytest(document)
    if not isinstance(document, dict) or "latency_ms" not in document:
        raise ValueError(f"it has no `latency_ms`. Write it like {_EXAMPLE}, or give pytest-benchmark's JSON")
    samples_ms = _latencies(document["latency_ms"], "`latency_ms`")
    stages = document.get("stages") or {}
    if not isinstance(stages, dict) or "" in stages:
        raise ValueError(f"`stages` must give times by name, like {_EXAMPLE}")
    if len(stages) > MAX_STAGES:
        raise ValueError(f"it has {len(stages):,} stages, over the limit of {MAX_STAGES:,}. Merge some")
    stages_ms = {name: _times(times, f"the stage {name[:80]!r}") for name, times in stages.items()}
    return Results({None: Times(samples_ms, _with_rest(stages_ms, samples_ms))})


def _times(value: Any, what: str, unit_ms: float = 1) -> list[float]:
    values = value if isinstance(value, list) else [value]
    # `type`, since true and false are ints too.
    if not values or not all(type(ms) in (int, float) and 0 <= ms < _LONGEST_MS / unit_ms for ms in values):
        raise ValueError(f"{what} must be a time or a list of times: numbers, not negative, and under a week")
    return [float(ms) * unit_ms for ms in values]


def _latencies(value: object, what: str, unit_ms: float = 1) -> list[float]:
    samples_ms = _times(value, what, unit_ms)
    if not median(samples_ms):
        raise ValueError(f"{what} is 0, so nothing was timed. Use a finer clock, and write the fraction too")
    return samples_ms


def _with_rest(stages_ms: dict[str, list[float]], samples_ms: list[float]) -> dict[str, list[float]]:
    stages_ms.pop(NO_STAGE, None)
    if not stages_ms:
        return {}
    whole_ms = median(samples_ms)
    for name, times_ms in stages_ms.items():
        if median(times_ms) > _OVERRUN * whole_ms:
            raise ValueError(
                f"the stage {name[:80]!r} takes {median(times_ms):g} ms, and the whole only {whole_ms:g} ms. "
                "Give both in milliseconds, for one inference"
            )
    if all(len(times_ms) == len(samples_ms) for times_ms in stages_ms.values()):
        calls = zip(samples_ms, *stages_ms.values(), strict=True)
        rest_ms = [call_ms - math.fsum(parts_ms) for call_ms, *parts_ms in calls]
    else:
        rest_ms = [whole_ms - math.fsum(map(median, stages_ms.values()))]
    return stages_ms | {NO_STAGE: [max(ms, 0.0) for ms in rest_ms]}


def _from_pytest(document: dict[str, Any]) -> Results:
    try:
        tests = list(document["benchmarks"])
        names, ids = names_of(tests), [str(test["name"]) for test in tests]
        by_test: dict[str | None, Times] = {
            name: _of_test(name, test["stats"]) for name, test in zip(names, tests, strict=True)
        }
        cpu = ((document.get("machine_info") or {}).get("cpu") or {}).get("brand_raw")
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(
            "its `benchmarks` are not pytest-benchmark's. Write it with pytest --benchmark-json=FILE"
        ) from error
    if not tests:
        raise ValueError("it lists no test. Check that pytest selects some, and that benchmarks are enabled")
    if len(by_test) < len(tests):
        raise ValueError("it lists one test twice. Run each test once")
    cpu = " ".join(cpu.split()) if isinstance(cpu, str) else None
    return Results(by_test, cpu, dict(zip(names, ids, strict=True)))


def _of_test(name: str, stats: dict[str, Any]) -> Times:
    """pytest-benchmark counts in seconds, and saves each round's time only when asked to."""
    what = f"the time of {name[:80]!r}"
    if stats.get("data"):
        return Times(_latencies(stats["data"], what, unit_ms=1000))
    [median_ms] = _latencies([stats["median"]], what, unit_ms=1000)
    mean_ms, min_ms, max_ms = _times([stats["mean"], stats["min"], stats["max"]], what, unit_ms=1000)
    qps = 1000 / mean_ms if mean_ms else None
    summary = Timing(median_ms=median_ms, mean_ms=mean_ms, min_ms=min_ms, max_ms=max_ms, throughput_qps=qps)
    return Times([median_ms], summary=summary)
