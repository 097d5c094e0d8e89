"""Find what is wasteful in one engine."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import fsum
from typing import Literal, NamedTuple

from msgspec import Struct

from perfwatch.engine.derive import Engine
from perfwatch.engine.hints import EXPORT_FOR_INFERENCE, in_training_mode
from perfwatch.engine.layer import Layer
from perfwatch.engine.precision_mix import bits
from perfwatch.gate.explain.precisions import (
    asked_precisions,
    could_use_tensor_cores,
    is_quantized,
    unfused_attention_advice,
    uses_tensor_cores,
    written,
)
from perfwatch.gate.explain.reformats import describe_reformat
from perfwatch.gate.matching.dataflow import Dataflow, is_pass_through, is_product

LintRule = Literal[
    "reformat",
    "standalone_qdq",
    "no_tensor_cores",
    "precision_fallback",
    "unquantized_output",
    "channel_alignment",
    "unfused_attention",
    "wider_than_asked",
    "training_mode",
]

_MOST_IN_FLOAT = 3  # layers between a DequantizeLinear and a QuantizeLinear; more look intended
_IMAGE_CHANNELS = 4  # TensorRT has kernels made for so few


class _Hazard(NamedTuple):
    rule: LintRule
    detail: str
    advice: str
    topic: str | None = None


class Finding(Struct, frozen=True, kw_only=True):
    rule: LintRule
    layers: tuple[str, ...]
    cost_ms: float | None  # the layers' time, and so the most that a remedy can save
    advice: str
    detail: str


class Located(NamedTuple):
    finding: Finding
    position: int  # of its first layer
    topic: str  # the same for all findings with one remedy


def lint(engine: Engine) -> tuple[Finding, ...]:
    """A finding for each layer and rule that it breaks, the costliest first."""
    return tuple(found.finding for found in locate_findings(Dataflow(engine)))


def locate_findings(flow: Dataflow) -> list[Located]:
    usual = _usual_precision(flow.engine)
    hazards: list[tuple[Sequence[int], _Hazard]] = [
        ((position,), hazard)
        for position in range(len(flow.layers))
        for hazard in _hazards(flow, position, usual)
    ]
    if flow.on_cpu:
        hazards += _unquantized_on_cpu(flow)
    else:
        hazards += [*_wider_than_asked(flow), *_unfused_attention(flow)]
    found = []
    for positions, (rule, detail, advice, topic) in hazards:
        layers = [flow.layers[position] for position in positions]
        times = [layer.latency_ms for layer in layers if layer.latency_ms is not None]
        names, cost_ms = tuple(layer.name for layer in layers), fsum(times) if times else None
        finding = Finding(rule=rule, layers=names, cost_ms=cost_ms, advice=advice, detail=detail)
        found.append(Located(finding, positions[0], topic or advice))
    found += _training_mode(flow)
    return sorted(found, key=lambda located: -(located.finding.cost_ms or 0))


def _training_mode(flow: Dataflow) -> Iterator[Located]:
    """It names the model's nodes, since a builder spreads each over layers of other names."""
    graph = flow.engine.measurement.model_graph
    if graph and flow.layers and (nodes := graph.training_nodes):
        finding = Finding(
            rule="training_mode",
            layers=tuple(node.name for node in nodes),
            cost_ms=None,
            advice=EXPORT_FOR_INFERENCE,
            detail=f"the model was {in_training_mode(nodes)}",
        )
        yield Located(finding, 0, finding.advice)


def _unquantized_on_cpu(flow: Dataflow) -> Iterator[tuple[Sequence[int], _Hazard]]:
    """ONNX Runtime's Q/DQ nodes are layers, not reformats. At the model's edges they are needed."""
    for first, layer in enumerate(flow.layers):
        if layer.type != "DequantizeLinear" or not flow.producers(first):
            continue
        between: list[int] = []
        at = first
        while len(onward := set(flow.consumers(at))) == 1 and len(between) <= _MOST_IN_FLOAT:
            at = onward.pop()
            if flow.layers[at].type == "QuantizeLinear":
                operators = " and ".join(
                    dict.fromkeys(flow.layers[inner].type or "a layer" for inner in between)
                )
                detail = f"dequantizes{f' for {operators}' if between else ''}, and then quantizes again"
                advice = (
                    f"Quantize {operators} too, or use an operator that ONNX Runtime has an 8-bit kernel for."
                    if between
                    else "Give both nodes one scale and zero point, so that ONNX Runtime can drop them."
                )
                yield (*between, first, at), _Hazard("standalone_qdq", detail, advice)
                break
            between.append(at)


def _unfused_attention(flow: Dataflow) -> Iterator[tuple[Sequence[int], _Hazard]]:
    for positions in flow.attentions:
        if len(positions) > 1:
            # Reformats have findings of their own.
            parts = [position for position in positions if not is_pass_through(flow.layers[position])]
            precision = max((flow.layers[position].precision for position in parts), key=bits)
            detail = f"attention runs as {len(parts)} kernels" + (f", in {precision}" if precision else "")
            yield parts, _Hazard("unfused_attention", detail, unfused_attention_advice(precision))


def _wider_than_asked(flow: Dataflow) -> Iterator[tuple[Sequence[int], _Hazard]]:
    products = {
        at: layer for at, layer in enumerate(flow.layers) if is_product(layer) and bits(layer.precision)
    }
    flags = asked_precisions(flow.engine.measurement.build.options)
    # An export does not hold the flags, but no layer runs in a narrow type unasked.
    narrow = flags or {layer.precision or "" for layer in products.values() if bits(layer.precision) < 32}
    asked = max(sorted(narrow), key=bits, default=None)
    wide = {at: layer for at, layer in products.items() if asked and bits(layer.precision) > bits(asked)}
    work, whole = (sum(layer.macs or 1 for layer in some.values()) for some in (wide, products))
    if 2 * work > whole:
        used = " or ".join(sorted({layer.precision or "" for layer in wide.values()}))
        why = f"the build asked for {asked}" if flags else f"other layers run in {asked}"
        advice = (
            "Add Q/DQ nodes, or a calibration, for these layers: the flag alone only allows the type."
            if is_quantized(asked)
            else f"Export the model in {asked}, and drop needless precision constraints: "
            "the flag alone only allows the type."
        )
        detail = f"{work / whole:.0%} of the multiply-accumulates run in {used}, though {why}"
        yield list(wide), _Hazard("wider_than_asked", detail, advice)


def _usual_precision(engine: Engine) -> str | None:
    """The one in which most multiply-accumulates run."""
    work: Counter[str | None] = Counter()
    for layer in filter(is_product, engine.layers):
        work[layer.precision] += layer.macs or 1
    return work.most_common(1)[0][0] if work else None


def _hazards(flow: Dataflow, position: int, usual: str | None) -> Iterator[_Hazard]:
    layer = flow.layers[position]
    if layer.is_reformat:
        reason, *words = describe_reformat(flow, position)
        yield _Hazard("standalone_qdq" if reason == "qdq" else "reformat", *words)
    elif is_product(layer) and not flow.on_cpu:
        is_last = not flow.consumers(position)
        if uses_tensor_cores(layer) is False and could_use_tensor_cores(
            layer, flow.engine.measurement.device
        ):
            yield _no_tensor_cores(layer)
        if 0 < bits(usual) < bits(layer.precision):
            yield _Hazard(
                "precision_fallback",
                f"runs in {layer.precision}, while most of the engine runs in {usual}",
                "Unless accuracy needs it, remove this layer's Cast or precision constraint, "
                "or add its missing Q/DQ nodes.",
            )
        if is_quantized(layer.precision) and bits(written(layer)) > 8 and not is_last:
            yield _Hazard(
                "unquantized_output",
                f"reads {layer.precision} but writes {written(layer)}",
                "Quantize every reader of this layer's output, skip connections included.",
            )
        yield from _misaligned(layer, is_last)


def _no_tensor_cores(layer: Layer) -> _Hazard:
    advice = (
        "Run it in FP16, or leave TF32 on (Ampere and later)."
        if layer.precision == "FP32"
        else "Keep its channel counts multiples of 8 (16 for INT8), and its output in its own precision."
    )
    return _Hazard("no_tensor_cores", f"runs {layer.tactic}", advice)


def _misaligned(layer: Layer, is_last: bool) -> Iterator[_Hazard]:
    """An image's channels and the last layer's outputs are the task's, and cannot be chosen."""
    multiple = {8: 16, 16: 8}.get(bits(layer.precision))
    if not (multiple and layer.kind == "convolution" and layer.exported.get("Groups") == 1):
        return
    read, wrote = (
        tensors[0].dims[1] if tensors and len(tensors[0].dims) > 3 else -1
        for tensors in (layer.inputs, layer.outputs)
    )
    counts = [f"{read} input"] if read > _IMAGE_CHANNELS and read % multiple else []
    counts += [f"{wrote} output"] if wrote > 0 and wrote % multiple and not is_last else []
    if counts:
        yield _Hazard(
            "channel_alignment",
            f"has {' and '.join(counts)} channels, which {layer.precision} pads to a multiple of {multiple}",
            "Use channel counts that are multiples of 8 (16 for INT8): the padding is computed anyway.",
        )
