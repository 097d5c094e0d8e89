"""Why a group of layers takes another time than before, and what to try."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from perfwatch.engine.layer import Layer
from perfwatch.engine.precision_mix import bits
from perfwatch.gate.explain.growth import window_size
from perfwatch.gate.explain.operators import computing, joined, missing_from, operator_name, surely_alike
from perfwatch.gate.explain.precisions import is_quantized, main_position, uses_tensor_cores, written
from perfwatch.gate.explain.reformats import conversion, describe_reformat
from perfwatch.gate.matching.alignment import equal_run
from perfwatch.gate.matching.dataflow import Dataflow, elements, is_pass_through, is_product
from perfwatch.gate.matching.names import operations
from perfwatch.gate.verdict import Cause

_ADVICE: dict[Cause, str] = {
    "fusion_lost": "Look for what now stands between these layers or reads the tensor between them: "
    "a Cast, a Q/DQ node, a second reader or a new network output.",
    "precision": "Check the build's precision flags, and the model's Cast and Q/DQ nodes at this layer.",
    "tensor_cores_lost": "Keep channel counts multiples of 8 (16 for INT8), and leave TF32 on for FP32.",
    "tactic": "Build with the baseline's timing cache (--timingCacheFile) on an idle GPU, "
    "and check the workspace limit.",
    "more_work": "Check that the model was meant to grow here.",
}
_PRECISION_SPLIT_ADVICE = (
    "Give these layers one precision so that they can fuse: quantize every reader of their output, "
    "skip connections included."
)
_ORT_ADVICE: dict[Cause, str] = {
    **_ADVICE,
    "precision": "Check the model's Cast and Q/DQ nodes at this layer.",
    "tactic": "Check whether the model's operator changed here, `graph_optimization_level`, "
    "or ONNX Runtime's version.",
}
_KERNEL = attrgetter("type", "tactic", "tactic_value", "macs", "params")
_FORMAT = attrgetter("dims", "dtype", "layout")


class Explanation(NamedTuple):
    cause: Cause | None
    detail: str | None = None
    advice: str | None = None


_NOTHING_TO_SAY = Explanation(None)
_SAME_KERNEL = Explanation("same_kernel")


def find_cause(base: Dataflow, head: Dataflow, old: Sequence[int], new: Sequence[int]) -> Explanation:
    """The first cause that holds for a group. The detail names the others too."""
    advice = _ORT_ADVICE if head.on_cpu else _ADVICE
    before, after = [base.layers[at] for at in old], [head.layers[at] for at in new]
    if all(map(_launches_nothing, before + after)):
        return _NOTHING_TO_SAY
    if not old:
        if after[0].is_reformat:
            reformat = describe_reformat(head, new[0])
            return Explanation("reformat_added", reformat.detail, reformat.advice)
        added = operator_name(head, new) or "layer"
        return Explanation(
            "layer_added",
            _summary(head, new[0]),
            f"Check that the model was meant to gain this {added}, and that the export did not add it.",
        )
    if not new:
        if before[0].is_reformat:
            return Explanation("reformat_removed", describe_reformat(base, old[0]).detail)
        return Explanation("layer_removed", _summary(base, old[0]))
    if len(old) != len(new) and (base.is_chain or head.is_chain) and not _share_an_operation(before, after):
        return Explanation(None, "their names alone do not tell which of these layers belong together")
    found = (
        {}
        if len(old) == len(new) == 1 and _is_unchanged(before[0], after[0])
        else dict(_differences(before, after)) or _other_kernel(before, after)
    )
    if not found and len(old) == 1:
        found = _other_operators(base, head, old[0], new[0]) or _other_window(base, head, before[0], after[0])
    if not found and head.on_cpu and len(old) == 1:
        found = _other_layout(before[0], after[0])
    if not found:
        if any(layer.kind == "opaque" for layer in after):
            return Explanation(None, "TensorRT does not list the kernels inside this subgraph")
        # ONNX Runtime has one kernel for an operator in a layout.
        named = head.on_cpu or all(layer.tactic or layer.tactic_value for layer in before + after)
        return _SAME_KERNEL if named else _NOTHING_TO_SAY
    cause = next(iter(found))
    detail = "; ".join(found.values())
    if cause == "fusion_lost" and _leaves_quantization(before, after):
        return Explanation(cause, detail, _PRECISION_SPLIT_ADVICE)
    return Explanation(cause, detail, advice.get(cause))


def _is_unchanged(old: Layer, new: Layer) -> bool:
    """In all that a cause is read from, as a quick way past most layers."""
    return (
        _KERNEL(old) == _KERNEL(new)
        and [*map(_FORMAT, old.inputs[:1])] == [*map(_FORMAT, new.inputs[:1])]
        and [*map(_FORMAT, old.outputs[:1])] == [*map(_FORMAT, new.outputs[:1])]
    )


def _launches_nothing(layer: Layer) -> bool:
    return is_pass_through(layer) and not layer.is_reformat


def _share_an_operation(before: list[Layer], after: list[Layer]) -> bool:
    words = {word for layer in before for word in operations(layer)}
    return min(len(before), len(after)) == 1 and any(
        not words.isdisjoint(operations(layer)) for layer in after
    )


def _summary(flow: Dataflow, position: int) -> str | None:
    layer = flow.layers[position]
    cost = f" with {layer.macs:,} MACs" if layer.macs else ""
    if flow.on_cpu:  # ONNX Runtime's types, such as QuickGelu, name its kernels and not the model's operators
        return f"a layer that runs {operator_name(flow, [position])}{cost}"
    return f"a layer of type {layer.type}{cost}" if layer.type else None


def _differences(before: list[Layer], after: list[Layer]) -> Iterator[tuple[Cause, str]]:
    """In the order in which causes outrank each other."""
    if len(after) > len(before):
        yield "fusion_lost", f"now {len(after)} layers: {_names(after)}"
    elif len(after) < len(before):
        yield "fusion_gained", f"was {len(before)} layers: {_names(before)}"
    old, new = _main(before), _main(after)
    is_slower = sum(layer.latency_ms or 0 for layer in after) > sum(layer.latency_ms or 0 for layer in before)
    if is_slower and bits(new.precision) < bits(old.precision):
        # A narrower type is not why a layer that has also grown takes longer.
        yield from (change for change in _work_change(before, after) if change[0] == "more_work")
    if change := _precision_change(old, new, before[-1], after[-1]):
        yield "precision", change
    if old.tactic != new.tactic and uses_tensor_cores(old) and uses_tensor_cores(new) is False:
        yield "tensor_cores_lost", f"uses no Tensor Cores: {new.tactic}"
    yield from _work_change(before, after)


def _other_kernel(before: list[Layer], after: list[Layer]) -> dict[Cause, str]:
    """Another fusion, precision or size brings another kernel, so this is a cause only by itself."""
    changes = filter(None, map(_kernel_change, before, after))
    return {"tactic": change} if (change := next(changes, None)) else {}


def _other_operators(base: Dataflow, head: Dataflow, old: int, new: int) -> dict[Cause, str]:
    """One kernel's name serves many activations."""
    before, after = base.layers[old], head.layers[new]
    if before.kind == "opaque" or surely_alike(base, head, old, new):
        return {}
    was, now = computing(base, [old]), computing(head, [new])
    lost, gained = joined(missing_from(was, now)), joined(missing_from(now, was))
    if lost and gained:
        return {"tactic": f"runs {gained}, was {lost}"}
    # Another exporter lists other nodes for the same work.
    if not (lost or gained) or set(before.onnx_nodes).isdisjoint(after.onnx_nodes):
        return {}
    return {"more_work": f"also runs {gained}"} if gained else {"less_work": f"no longer runs {lost}"}


def _other_window(base: Dataflow, head: Dataflow, old: Layer, new: Layer) -> dict[Cause, str]:
    """A pooling has no MACs, and padding can keep its output the same size."""
    if new.kind != "pooling":
        return {}
    was, now = window_size(base, old), window_size(head, new)
    if not (was and now) or was == now:
        return {}
    return {"more_work" if now > was else "less_work": f"a window of {now:,} elements, was {was:,}"}


def _other_layout(old: Layer, new: Layer) -> dict[Cause, str]:
    """ONNX Runtime's blocked and plain kernels share a type's name. Pointwise ones serve both layouts."""
    if new.kind not in ("convolution", "pooling") or not (old.outputs and new.outputs):
        return {}
    was, now = old.outputs[0].layout, new.outputs[0].layout
    return {"tactic": f"runs the kernel for {now}, was {was}"} if was and now and was != now else {}


def _names(layers: list[Layer]) -> str:
    return ", ".join(layer.name for layer in layers[:3]) + (", …" if len(layers) > 3 else "")


def _main(layers: list[Layer]) -> Layer:
    return layers[0] if len(layers) == 1 else layers[main_position(layers, range(len(layers)))]


def _precision_change(old: Layer, new: Layer, old_last: Layer, new_last: Layer) -> str | None:
    for verb, was, now in (
        ("reads" if new.is_reformat else "runs in", old.precision, new.precision),
        ("writes", written(old_last), written(new_last)),
    ):
        if was != now and bits(was) and bits(now):
            return f"{verb} {now}, was {was}"
    return None


def _leaves_quantization(before: list[Layer], after: list[Layer]) -> bool:
    was, now = (all(is_quantized(written(layer)) for layer in side) for side in (before, after))
    return was and not now


def _kernel_change(old: Layer, new: Layer) -> str | None:
    if new.is_reformat and conversion(old) and conversion(new) and conversion(old) != conversion(new):
        return f"{conversion(new)}, where the baseline {conversion(old)}"
    for was, now in ((old.tactic, new.tactic), (old.type, new.type), (old.tactic_value, new.tactic_value)):
        if was and now and was != now:
            return _contrast(was, now)
    return None


def _contrast(was: str, now: str) -> str:
    """Kernel names run to 150 characters, so leave out the words that they begin or end with alike."""
    old, new = was.split("_"), now.split("_")
    start = equal_run(old[:-1], new[:-1])
    end = equal_run(old[:start:-1], new[:start:-1])
    opening, closing = "…" if start else "", "…" if end else ""
    was, now = (opening + "_".join(name[start : len(name) - end]) + closing for name in (old, new))
    return f"runs {now}, was {was}"


def _work_change(before: list[Layer], after: list[Layer]) -> Iterator[tuple[Cause, str]]:
    sizes: list[tuple[str, int | None, int | None]] = [("MACs", _macs(before), _macs(after))]
    if not (sizes[0][1] and sizes[0][2]) and len(before) == len(after) == 1:
        old, new = before[0], after[0]
        if is_product(old) and is_product(new):
            sizes.append(("parameters", old.params, new.params))
        sizes.append(("output elements", elements(old.outputs), elements(new.outputs)))
        sizes.append(("input elements", elements(old.inputs), elements(new.inputs)))
    for unit, was, now in sizes:
        if was and now and was != now:
            yield "more_work" if now > was else "less_work", f"{now:,} {unit}, was {was:,}"
            return


def _macs(layers: list[Layer]) -> int | None:
    counts = [layer.macs for layer in layers]
    return None if None in counts else sum(count or 0 for count in counts)
