"""Why a group of layers takes another time than before, and what to try."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfwatch.engine.layer import Layer
from perfwatch.gate.dataflow import Dataflow, is_product
from perfwatch.gate.pairing import volume
from perfwatch.gate.reformats import conversion, describe_reformat
from perfwatch.gate.tensor_cores import uses_tensor_cores
from perfwatch.gate.verdict import Cause

_BITS = {"FP4": 4, "INT4": 4, "FP8": 8, "INT8": 8, "UINT8": 8, "FP16": 16, "BF16": 16, "FP32": 32}

_ADVICE: dict[Cause, str] = {
    "fusion_lost": "Look for what now stands between these layers or reads the tensor between them: "
    "a Cast, a Q/DQ node, a second reader or a new network output.",
    "precision": "Check the build's precision flags, and the model's Cast and Q/DQ nodes at this layer.",
    "tensor_cores_lost": "Keep channel counts multiples of 8 (16 for INT8), and leave TF32 on for FP32.",
    "tactic": "Build with the baseline's timing cache (--timingCacheFile) on an idle GPU, "
    "and check the workspace limit.",
    "more_work": "Check that the model was meant to grow here.",
    "layer_added": "Check that the model was meant to gain this layer, and that the export did not add it.",
    "same_kernel": "The same kernels ran slower: check the machine's clocks, temperature and other load.",
}
_PRECISION_SPLIT_ADVICE = (
    "Give these layers one precision so that they can fuse: quantize every reader of their output, "
    "skip connections included."
)
_ORT_ADVICE: dict[Cause, str] = {
    **_ADVICE,
    "precision": "Check the model's Cast and Q/DQ nodes at this layer.",
    "tactic": "ONNX Runtime chose another operator: check its version, and this layer's channel counts.",
}


class Finding(NamedTuple):
    cause: Cause | None
    detail: str | None = None
    advice: str | None = None


def find_cause(base: Dataflow, head: Dataflow, old: Sequence[int], new: Sequence[int]) -> Finding:
    """The first cause that holds for a group. The detail names the others too."""
    on_cpu = head.engine.measurement.backend == "onnxruntime"
    advice = _ORT_ADVICE if on_cpu else _ADVICE
    if not old:
        return _added(head, new[0], advice)
    if not new:
        return _removed(base, old[0])
    before, after = [base.layers[at] for at in old], [head.layers[at] for at in new]
    found = list(_differences(before, after))
    if not found:
        if all(_kernel_is_known(layer, on_cpu) for layer in before + after):
            return Finding("same_kernel", None, advice["same_kernel"])
        return Finding(None)
    causes = [cause for cause, _ in found]
    # Another fusion, precision or instruction is always another kernel, which would add nothing.
    detail = "; ".join(text for cause, text in found if cause != "tactic" or causes[0] == "tactic")
    if causes[0] == "fusion_lost" and _leaves_quantization(before, after):
        return Finding("fusion_lost", detail, _PRECISION_SPLIT_ADVICE)
    # The builder must choose again for a larger layer, so no timing cache would help.
    return Finding(causes[0], detail, advice.get("more_work" if causes == _GREW else causes[0]))


_GREW = ["tactic", "more_work"]


def _added(head: Dataflow, position: int, advice: dict[Cause, str]) -> Finding:
    layer = head.layers[position]
    if layer.is_reformat:
        reformat = describe_reformat(head, position)
        return Finding("reformat_added", reformat.detail, reformat.advice)
    if _is_free(layer):
        return Finding(None)
    return Finding("layer_added", _summary(layer), advice["layer_added"])


def _removed(base: Dataflow, position: int) -> Finding:
    layer = base.layers[position]
    if layer.is_reformat:
        return Finding("reformat_removed", describe_reformat(base, position).detail)
    return Finding(None) if _is_free(layer) else Finding("layer_removed", _summary(layer))


def _is_free(layer: Layer) -> bool:
    return layer.kind in ("noop", "constant") and not layer.latency_ms


def _summary(layer: Layer) -> str | None:
    return f"{layer.type} with {layer.macs:,} MACs" if layer.type and layer.macs else layer.type


def _differences(before: list[Layer], after: list[Layer]) -> Iterator[tuple[Cause, str]]:
    """In the order in which causes outrank each other."""
    if len(after) > len(before):
        yield "fusion_lost", f"{_layers(before)} became {_layers(after)}: {_names(after)}"
    elif len(after) < len(before):
        yield "fusion_gained", f"{_layers(before)} became {_layers(after)}, from {_names(before)}"
    old, new = _main(before), _main(after)
    if change := _precision_change(old, new, before[-1], after[-1]):
        yield "precision", change
    if old.tactic != new.tactic and uses_tensor_cores(old) and uses_tensor_cores(new) is False:
        yield "tensor_cores_lost", f"runs {new.tactic}, which uses no Tensor Cores"
    for one, other in zip(before, after, strict=True) if len(before) == len(after) else ():
        if change := _kernel_change(one, other):
            yield "tactic", change
            break
    yield from _work_change(before, after)


def _layers(layers: list[Layer]) -> str:
    return "1 layer" if len(layers) == 1 else f"{len(layers)} layers"


def _names(layers: list[Layer]) -> str:
    return ", ".join(layer.name for layer in layers[:3]) + (", …" if len(layers) > 3 else "")


def _main(layers: list[Layer]) -> Layer:
    return layers[0] if len(layers) == 1 else max(layers, key=lambda layer: layer.macs or 0)


def _written(layer: Layer) -> str | None:
    return layer.outputs[0].dtype if layer.outputs else None


def _precision_change(old: Layer, new: Layer, old_last: Layer, new_last: Layer) -> str | None:
    for verb, was, now in (
        ("reads" if new.is_reformat else "runs in", old.precision, new.precision),
        ("writes", _written(old_last), _written(new_last)),
    ):
        if was != now and was in _BITS and now in _BITS:
            return f"{verb} {now}, was {was}"
    return None


def _leaves_quantization(before: list[Layer], after: list[Layer]) -> bool:
    def quantized(layer: Layer) -> bool:
        return _BITS.get(_written(layer) or "", 32) <= 8

    return all(map(quantized, before)) and not all(map(quantized, after))


def _kernel_change(old: Layer, new: Layer) -> str | None:
    if new.is_reformat and conversion(old) and conversion(new) and conversion(old) != conversion(new):
        return f"now {conversion(new)}; the baseline's {conversion(old)}"
    for was, now in ((old.tactic, new.tactic), (old.type, new.type), (old.tactic_value, new.tactic_value)):
        if was and now and was != now:
            return f"runs {now}, was {was}"
    return None


def _kernel_is_known(layer: Layer, on_cpu: bool) -> bool:
    """An opaque layer's kernels can change unseen. ONNX Runtime has one kernel for an operator."""
    if layer.kind in ("opaque", "noop", "constant", "unknown"):
        return False
    return on_cpu or bool(layer.tactic or layer.tactic_value)


def _work_change(before: list[Layer], after: list[Layer]) -> Iterator[tuple[Cause, str]]:
    sizes: list[tuple[str, int | None, int | None]] = [("MACs", _macs(before), _macs(after))]
    if not (sizes[0][1] and sizes[0][2]) and len(before) == len(after) == 1:
        old, new = before[0], after[0]
        if is_product(old) and is_product(new):
            sizes.append(("parameters", old.params, new.params))
        sizes.append(("output elements", volume(old.outputs), volume(new.outputs)))
        sizes.append(("input elements", volume(old.inputs), volume(new.inputs)))
    for unit, was, now in sizes:
        if was and now and was != now:
            yield "more_work" if now > was else "less_work", f"{now:,} {unit}, was {was:,}"
            return


def _macs(layers: list[Layer]) -> int | None:
    counts = [layer.macs for layer in layers]
    return None if None in counts else sum(count or 0 for count in counts)
