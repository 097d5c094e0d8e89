"""One engine at a glance: its totals, where its time goes, and its layers or its tactics."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from perfwatch.backends import backend_named
from perfwatch.engine.derive import Engine
from perfwatch.engine.layer import Layer
from perfwatch.engine.work import work_of
from perfwatch.metrics import METRICS, Totals
from perfwatch.views.text import UNKNOWN, count, milliseconds, printable, table

SortKey = Literal["count", "latency", "id"]
_NO_TACTIC = "TensorRT"  # TREx's label for layers that name none
_MOST_LISTED = 20
_ROOM_FOR_TYPES = 100  # columns
_UNKNOWN_GROUP = "unknown"


class LayerRow(Struct, frozen=True, gc=False):
    name: str
    type: str | None
    latency_ms: float | None
    params: int | None
    macs: int | None
    flops: int | None
    precision: str | None


class TacticRow(Struct, frozen=True):
    id: int  # its rank by name
    tactic: str
    latency_percent: float | None
    count: int


class Summary(Struct, frozen=True, kw_only=True):
    """Encoded as JSON, this is what `summary --format json` prints."""

    gpu: str | None
    totals: Totals
    layers: list[LayerRow]
    tactics: list[TacticRow] | UnsetType = UNSET


def summary_of(engine: Engine, tactics: list[TacticRow] | None = None) -> Summary:
    return Summary(
        gpu=engine.measurement.device.name,
        totals=engine.totals,
        layers=[
            LayerRow(
                layer.name,
                layer.type,
                layer.latency_ms,
                layer.params,
                layer.macs,
                layer.flops,
                layer.precision,
            )
            for layer in engine.layers
        ],
        tactics=UNSET if tactics is None else tactics,
    )


def tactic_rows(engine: Engine, sort_key: SortKey = "count", grouped: bool = False) -> list[TacticRow]:
    """The layers that launch a kernel, by tactic. Grouping drops the hash that ends a generated name."""
    groups: dict[str, list[Layer]] = {}
    for layer in engine.layers:
        if layer.kind not in ("noop", "constant"):
            tactic = layer.tactic or _NO_TACTIC
            groups.setdefault(tactic.partition("_0x")[0] if grouped else tactic, []).append(layer)
    total_ms = engine.totals.layer_sum_ms
    rows = []
    for rank, (tactic, layers) in enumerate(sorted(groups.items())):
        times = [layer.latency_ms for layer in layers if layer.latency_ms is not None]
        rows.append(
            TacticRow(rank, tactic, 100 * sum(times) / total_ms if total_ms and times else None, len(layers))
        )
    if sort_key != "id":
        rows.sort(key=lambda row: -(row.count if sort_key == "count" else row.latency_percent or 0))
    return rows


def render_summary(engine: Engine, width: int, all_layers: bool = False) -> str:
    layers, total_ms = engine.layers, engine.totals.layer_sum_ms
    parts = [
        _totals(engine),
        _breakdown("Precision", [layer.precision or _UNKNOWN_GROUP for layer in layers], engine),
        _breakdown("Work", work_of(layers), engine),
    ]
    if not all_layers:
        costliest = sorted(layers, key=lambda layer: (_cost([layer]), layer.params or 0), reverse=True)
        layers = tuple(costliest[:_MOST_LISTED])
    if layers:
        parts.append(_layer_table(layers, total_ms, width))
    if len(layers) < len(engine.layers):
        share = f", with {_share(_time(layers), total_ms)} of the layer sum" if total_ms else ""
        time_ms, macs = _cost(layers)
        which = "slowest" if time_ms else "costliest" if macs else "largest" if layers[0].params else "first"
        parts.append(
            f"The {which} {len(layers)} of {len(engine.layers):,} layers{share}. --all lists every one."
        )
    return "\n\n".join(filter(None, parts))


def render_tactics(engine: Engine, tactics: Sequence[TacticRow]) -> str:
    """The table comes first, as in TREx."""
    return "\n\n".join(filter(None, (_tactic_table(tactics) if tactics else "", _totals(engine))))


def _cost(layers: Sequence[Layer]) -> tuple[float, int]:
    return _time(layers) or 0, sum(layer.macs or 0 for layer in layers)


def _time(layers: Sequence[Layer]) -> float | None:
    times = [layer.latency_ms for layer in layers if layer.latency_ms is not None]
    return math.fsum(times) if times else None


def _share(time_ms: float | None, total_ms: float | None) -> str:
    return f"{time_ms / total_ms:.1%}" if total_ms and time_ms is not None else UNKNOWN


def _breakdown(title: str, labels: Sequence[str], engine: Engine) -> str:
    groups: dict[str, list[Layer]] = {}
    for label, layer in zip(labels, engine.layers, strict=True):
        groups.setdefault(label, []).append(layer)
    if groups.keys() <= {_UNKNOWN_GROUP}:
        return ""
    groups = dict(sorted(groups.items(), key=lambda item: _cost(item[1]), reverse=True))
    times = [_time(layers) for layers in groups.values()]
    columns = {
        title: list(groups),
        "Layers": [count(len(layers)) for layers in groups.values()],
        "ms": [milliseconds(time_ms) for time_ms in times],
        "Share": [_share(time_ms, engine.totals.layer_sum_ms) for time_ms in times],
        "MACs": [_summed_macs(layers) for layers in groups.values()],
    }
    return _known_columns(columns, text_columns=(title,))


def _summed_macs(layers: Sequence[Layer]) -> str:
    known = sum(layer.macs or 0 for layer in layers)
    if all(layer.macs is not None for layer in layers):
        return count(known)
    return f"≥ {count(known)}" if known else UNKNOWN


def _tactic_table(tactics: Sequence[TacticRow]) -> str:
    """Tactics differ in the middle of their long names, so these are never cut."""
    rows = [
        (
            str(row.id),
            UNKNOWN if row.latency_percent is None else f"{row.latency_percent:.6g}",
            str(row.count),
            row.tactic,
        )
        for row in tactics
    ]
    return table(("id", "latency %", "count", "tactic"), rows, right=(0, 1, 2))


def _layer_table(layers: Sequence[Layer], total_ms: float | None, width: int) -> str:
    columns = {
        "Layer": [layer.name for layer in layers],
        "Type": [layer.type or ("(reformat)" if layer.is_reformat else UNKNOWN) for layer in layers],
        "Precision": [layer.precision or UNKNOWN for layer in layers],
        "ms": [milliseconds(layer.latency_ms) for layer in layers],
        "Share": [_share(layer.latency_ms, total_ms) for layer in layers],
        "Parameters": [
            f"≥ {count(layer.params)}" if layer.params and layer.hides_params else count(layer.params)
            for layer in layers
        ],
        "MACs": [count(layer.macs) for layer in layers],
    }
    if width < _ROOM_FOR_TYPES:  # the names say more
        del columns["Type"]
    return _known_columns(columns, ("Layer", "Type", "Precision"), width)


def _known_columns(
    columns: dict[str, list[str]], text_columns: Sequence[str], width: int | None = None
) -> str:
    shown = [
        title
        for title, cells in columns.items()
        if title == text_columns[0] or cells.count(UNKNOWN) < len(cells)
    ]
    right = [index for index, title in enumerate(shown) if title not in text_columns]
    return table(shown, list(zip(*(columns[title] for title in shown), strict=True)), right, width)


def _totals(engine: Engine) -> str:
    totals, measurement = engine.totals, engine.measurement
    reformats = count(totals.reformat_count)
    if totals.reformat_ms is not None and totals.layer_sum_ms:
        reformats += (
            f" ({_ms(totals.reformat_ms)}, {totals.reformat_ms / totals.layer_sum_ms:.1%} of the layer sum)"
        )
    lines = {
        backend_named(measurement.backend).device: measurement.device.name,
        "TensorRT": measurement.tools.get("TensorRT"),
        "ONNX Runtime": measurement.tools.get("onnxruntime"),
        "Input shapes": measurement.shapes,
        "Dimensions": measurement.model_graph.label if measurement.model_graph else None,
        "Latency": _ms(totals.latency_ms),
        **{
            METRICS[name].title: _ms(time_ms)
            for name in ("host_latency_ms", "interval_ms")
            if (time_ms := getattr(totals, name))
        },
        "Layer sum": _ms(totals.layer_sum_ms),
        "Layers": count(totals.layers),
        "Reformats": reformats,
        "Parameters": _bounded(totals, "params"),
        "MACs": _bounded(totals, "macs"),
        "FLOPs": _bounded(totals, "flops"),
        # Rounded down, so that a lower bound never stands beside 100%.
        "Cost coverage": None
        if totals.cost_coverage is None
        else f"{int(totals.cost_coverage * 1000) / 10:g}%",
    }
    shown = {label: printable(value) for label, value in lines.items() if value}
    width = max(map(len, shown)) + 2
    return "\n".join(label.ljust(width) + value for label, value in shown.items())


def _ms(value: float | None) -> str:
    return UNKNOWN if value is None else f"{milliseconds(value)} ms"


def _bounded(totals: Totals, name: str) -> str:
    text = UNKNOWN if (value := getattr(totals, name)) is None else f"{value:,}"
    return f"at least {text} (a lower bound)" if totals.is_lower_bound(name) else text
