"""The results in a trtexec log: its performance summary, profile table and layer dump."""

import re
from collections.abc import Sequence
from itertools import takewhile

from perfwatch.engine.layer_info import MAX_LAYERS
from perfwatch.engine.measurement import Profile, Timing
from perfwatch.readers.trtexec import layer_info_text
from perfwatch.readers.trtexec.log_lines import LogLine

_NUMBER = r"(\d{1,12}(?:\.\d+)?(?:e-\d+|e\+0\d)?)"
_STATISTIC = re.compile(rf"\b(min|max|mean|median|percentile\(\d+%\))(?: =|:) {_NUMBER} ?ms")
_OLD_FIGURE = re.compile("(?:min|max|mean|median|percentile):")
_OLD_PERCENTILE = re.compile(rf"percentile: {_NUMBER} ms at (\d+%)")
_ENQUEUE_BOUND = 0.8  # of the compute time, above which trtexec warns
_TABLE_TITLE = re.compile(r"=== Profile \((\d{1,18}) iterations ?\) ===")
_CELL = re.compile(r"\d{1,15}\.\d+|-?nan(?:\(ind\))?")


def _figures(messages: Sequence[str], label: str, old_title: str) -> dict[str, float] | None:
    """TensorRT 8 and later give a time's figures on one line; 7 gives a title and a line for each."""
    for at, text in enumerate(messages):
        if text == old_title:
            text = " ".join(takewhile(_OLD_FIGURE.match, messages[at + 1 : at + 6]))
        elif not text.startswith(f"{label}:"):
            continue
        figures = {name: float(value) for name, value in _STATISTIC.findall(text)}
        return figures | {f"percentile({share})": float(ms) for ms, share in _OLD_PERCENTILE.findall(text)}
    return None


def timing_in(messages: Sequence[str]) -> Timing | None:
    figures = _figures(messages, "GPU Compute Time", "GPU Compute")
    if figures is None:
        return None
    if "median" not in figures:
        raise ValueError("its GPU compute time has no median")
    host_ms = (_figures(messages, "Latency", "Host Latency") or {}).get("median", 0)
    enqueue_ms = (_figures(messages, "Enqueue Time", "Enqueue Time") or {}).get("median", 0)
    count = _first(messages, r"Timing trace has (\d{1,18}) queries")
    return Timing(
        median_ms=figures["median"],
        mean_ms=figures.get("mean"),
        min_ms=figures.get("min"),
        max_ms=figures.get("max"),
        p90_ms=figures.get("percentile(90%)"),
        p99_ms=figures.get("percentile(99%)"),
        count=int(count) if count else None,
        throughput_qps=_first(messages, rf"[Tt]hroughput: {_NUMBER} qps") or None,
        host_median_ms=host_ms if host_ms > figures["median"] else None,
        enqueue_bound_ms=enqueue_bound(enqueue_ms, figures["median"]),
    )


def enqueue_bound(enqueue_ms: float, compute_ms: float) -> float | None:
    """The median time to enqueue an inference, if it is so long that the GPU may have waited for it."""
    return enqueue_ms if enqueue_ms > _ENQUEUE_BOUND * compute_ms else None


def _first(messages: Sequence[str], pattern: str) -> float | None:
    return next((float(found[1]) for found in map(re.compile(pattern).match, messages) if found), None)


def sizes_in(messages: Sequence[str], has_built: bool) -> dict[str, int | float]:
    """Fields of `Build`. TensorRT 8 says "Engine built" of one that it only loaded."""

    def mebibytes(label: str) -> float | None:
        found = _first(messages, rf"{label}: {_NUMBER} Mi?B")
        return found and round(found * 2**20)

    memory = mebibytes("Created execution context with device memory size")
    if (
        memory is None
        and (total := _first(messages, r"\[TRT\] Total Activation Memory: (\d{1,18})")) is not None
    ):
        memory = round(total)
    build_s = _first(messages, rf"Engine built in {_NUMBER} sec") if has_built else None
    cache_bytes = _first(messages, r"(?:\[TRT\] )?Loaded (\d{1,18}) bytes of (?:timing )?cache")
    sizes = {
        "engine_bytes": mebibytes("Created engine with size")
        or mebibytes(r"\[TRT\] Loaded engine size")
        or None,
        "device_memory_bytes": memory,
        "build_s": build_s,
        "had_timing_cache": None if build_s is None else bool(cache_bytes),
    }
    return {field: value for field, value in sizes.items() if value is not None}


def profile_in(messages: Sequence[str]) -> Profile | None:
    """Raises ValueError if rows are missing, which the table's own total shows."""
    titles = ((at, found) for at, text in enumerate(messages) if (found := _TABLE_TITLE.match(text)))
    start, title = next(titles, (0, None))
    if title is None:
        return None
    iterations, header = int(title[1]), "".join(messages[start + 1 : start + 2])
    columns, name_first = 4 if "Median" in header else 3, header.startswith("Layer")
    rows = []
    for text in messages[start + 2 :]:
        cells = text.rsplit(None, columns) if name_first else text.split(None, columns)
        name = cells.pop(0 if name_first else -1) if len(cells) > columns else None
        if name is not None and all(map(_CELL.fullmatch, cells)):
            rows.append((name, cells))
            if (name, cells[-1]) == ("Total", "100.0"):
                break
    if not rows or rows[-1][0] != "Total":
        raise ValueError("its profile table is cut off before the total")
    total_ms = float(rows.pop()[1][0])
    if not rows:
        return None
    if len(rows) > MAX_LAYERS:
        raise ValueError(f"it has {len(rows):,} layers, over the limit of {MAX_LAYERS:,}")
    sums = [float(cells[0]) for _, cells in rows]
    # Each row is rounded to 0.01, and trtexec adds in single precision.
    if not abs(sum(sums) - total_ms) <= 0.005 * (len(rows) + 1) + 0.002 * total_ms:
        raise ValueError(
            f"its profile table has lost rows: they add up to {sum(sums):.2f} of {total_ms:.2f} ms"
        )
    return Profile(
        names=tuple(name for name, _ in rows),
        mean_ms=tuple(_mean_ms(cells[0], cells[1], iterations) for _, cells in rows),
        median_ms=tuple(float(cells[2]) for _, cells in rows) if columns == 4 else None,
        iterations=iterations,
        omits_idle_layers=True,
    )


def _mean_ms(total: str, mean: str, iterations: int) -> float:
    """The mean is printed to 0.0001 ms, and by TensorRT 7 to 0.01. A long run's total has more digits."""
    step = 10.0 ** -len(mean.partition(".")[2])
    is_finer = iterations * step > 0.01 and abs(float(total) / iterations - float(mean)) <= step
    return float(total) / iterations if is_finer else float(mean)


def layer_info_in(lines: Sequence[LogLine]) -> str | None:
    """What --dumpLayerInfo or the inspector printed: `Layers:`, a line each, then `Bindings:`."""
    start = next((at for at, line in enumerate(lines) if line.text.strip() == "Layers:"), None)
    if start is None:
        return None
    layers: list[str] = []
    bindings: list[str] | None = None
    # A message's later lines have no level, unless the logger repeats it on each.
    level = lines[start + 1].level if start + 1 < len(lines) and lines[start + 1].level == "I" else ""
    for line in lines[start + 1 :]:
        text = line.text.strip(" ")
        if bindings is not None and (not text or line.level != level):
            break
        if line.level != level or not text:
            continue
        if text in ("Bindings:", "I/O Tensors:"):
            bindings = []
        else:
            (layers if bindings is None else bindings).append(text)
    if bindings is None:
        raise ValueError("its list of layers is cut off before `Bindings:`")
    return layer_info_text.from_lines(layers, bindings)
