"""The settings that are worth trying on an engine, and which of them fit a verdict's cause."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from perfwatch.backends import backend_named
from perfwatch.engine.derive import Engine
from perfwatch.gate.experiment.findings import spelled
from perfwatch.gate.experiment.io_formats import formats_without_reformats
from perfwatch.gate.explain.lint import Located, locate_findings
from perfwatch.gate.explain.precisions import asked_precisions, is_quantized
from perfwatch.gate.explain.ranking import CauseGroup, is_only_tactics, shown_causes, total_ms
from perfwatch.gate.matching.dataflow import Dataflow, is_product
from perfwatch.gate.verdict import Cause, Result
from perfwatch.metrics import rules_of
from perfwatch.settings.conflicts import (
    PRECISIONS_SINCE,
    TILING_SINCE,
    Release,
    has_precision_flags,
    release_of,
)

MOST_CAUSES = 5
_MOST_THREADS = 4
_AUX_STREAMS = 4
_BUILDS = 5
_MOST_NAMED = 2
_FAIR_SHARE = 0.2
_BF16_CAPABILITY = (8, 0)
_OF_WORK: tuple[Cause, ...] = ("precision", "tensor_cores_lost", "more_work", "layer_added")
_OF_SEARCH: tuple[Cause, ...] = ("fusion_lost", "reformat_added", "tensor_cores_lost", "tactic")
_WIDE_FINDINGS = ("precision_fallback", "wider_than_asked", "no_tensor_cores", "unfused_attention")


class Remedy(NamedTuple):
    key: str
    value: Any
    why: str
    fits: Callable[[CauseGroup], bool] = lambda group: False


def remedies_for(engine: Engine, causes: Sequence[CauseGroup] = (), cores: int = 1) -> list[Remedy]:
    """Those that fit `causes` come first, in their order."""
    flow = Dataflow(engine)

    def first_fit(remedy: Remedy) -> int:
        return next((rank for rank, cause in enumerate(causes) if remedy.fits(cause)), len(causes))

    return sorted(_on_cpu(flow, cores) if flow.on_cpu else _on_gpu(flow), key=first_fit)


def arguments_for(result: Result, head: Engine) -> list[str] | None:
    """Those of `try` that fit the first cause that costs time. None where none does."""
    causes = [cause for cause in shown_causes(result, MOST_CAUSES) if (cause.delta_ms or 0) >= 0]
    failed = {check.rule for check in result.checks if check.status == "fail"}
    if not causes or backend_named(result.backend_name).is_program or failed <= rules_of("outputs"):
        return None
    if is_only_tactics(result):
        return ["--builds", str(_BUILDS)]
    fitting = [remedy for remedy in remedies_for(head) if remedy.fits(causes[0])][:_MOST_NAMED]
    return [word for remedy in fitting for word in ("--vary", spelled({remedy.key: remedy.value}))] or None


def _with_cause(*causes: Cause) -> Callable[[CauseGroup], bool]:
    return lambda group: group.cause in causes


def _in_layers(positions: Collection[int]) -> Callable[[CauseGroup], bool]:
    """Fits a cause if these layers make a fair part of what it costs."""

    def fits(group: CauseGroup) -> bool:
        among = [change for change in group.changes if not set(change.head_positions).isdisjoint(positions)]
        return bool(among) and (total_ms(among) or 0) >= _FAIR_SHARE * (group.delta_ms or 0)

    return fits


def _of_search(flow: Dataflow) -> Callable[[CauseGroup], bool]:
    """No longer search undoes an edit to the model, or moves a layer to another type."""

    def fits(group: CauseGroup) -> bool:
        if group.root_cause or group.cause not in _OF_SEARCH:
            return False
        layers = [flow.layers[position] for position in group.changes[0].head_positions]
        types = {tensor.dtype for layer in layers for tensor in (*layer.inputs[:1], *layer.outputs[:1])}
        return len(types) <= 1

    return fits


def _on_cpu(flow: Dataflow, cores: int) -> Iterator[Remedy]:
    options, mode = flow.engine.measurement.build.options, flow.engine.measurement.mode
    reorders = [at for at, layer in enumerate(flow.layers) if (layer.type or "").startswith("Reorder")]
    if "graph_optimization_level" in options:
        why = "the graph is not fully optimised"
        yield Remedy("graph_optimization_level", "all", why, _with_cause(*_OF_SEARCH, *_OF_WORK))
    elif reorders:
        why = "it does without the blocked layout and its reformats"
        yield Remedy("graph_optimization_level", "extended", why, _in_layers(reorders))
    else:
        yield Remedy("graph_optimization_level", "basic", "a fused kernel is not always the quicker")
    # It leaves convolutions as they are, so a convolutional model's classifier is no reason to try it.
    wide = {
        at for at, layer in enumerate(flow.layers) if layer.kind == "matmul" and layer.precision == "FP32"
    }
    wide_macs = sum(flow.layers[at].macs or 0 for at in wide)
    if (
        wide
        and wide_macs >= _FAIR_SHARE * (flow.engine.totals.macs or 0)
        and "dynamic_quantization" not in options
    ):
        yield Remedy("dynamic_quantization", True, "matrix products run in FP32", _in_layers(wide))
    if (threads := min(cores, _MOST_THREADS)) > int(mode.get("threads", 1)):
        yield Remedy("threads", threads, f"this machine has {cores} cores")


def _on_gpu(flow: Dataflow) -> Iterator[Remedy]:
    measured, findings = flow.engine.measurement, locate_findings(flow)
    options, release = measured.build.options, release_of(measured.tools.get("TensorRT") or "10.0")
    if measured.timing and measured.timing.enqueue_bound_ms and measured.mode.get("cuda_graph") == "off":
        yield Remedy(
            "cuda_graph", True, "the host cannot enqueue as fast as the GPU runs", _with_cause("same_kernel")
        )
    for key, formats, positions in formats_without_reformats(flow, release):
        why = f"the network's {key.partition('_')[0]} is reformatted"
        yield Remedy(key, formats, why, _in_layers(positions))
    narrower = list(_narrower(flow.engine, release, findings))
    yield from narrower[:1]
    if options.get("tf32") == "off":
        yield Remedy("tf32", True, "FP32 layers cannot use Tensor Cores", _with_cause(*_OF_WORK))
    if options.get("optimization_level") != "5":
        yield Remedy("optimization_level", 5, "the builder can search more kernels", _of_search(flow))
    if release >= TILING_SINCE and options.get("tiling_optimization_level", "0") == "0":
        yield Remedy("tiling_optimization_level", 2, "tiling can keep activations in the L2 cache")
    if "max_aux_streams" not in options and _has_branches(flow):
        yield Remedy("max_aux_streams", _AUX_STREAMS, "the network has branches that can run side by side")
    yield from narrower[1:]


def _narrower(engine: Engine, release: Release, findings: Sequence[Located]) -> Iterator[Remedy]:
    """FP16, and then BF16. Never INT8, whose scales must come from the user's data."""
    build, used = engine.measurement.build, set(engine.macs_by_type)
    has_flags = has_precision_flags(release)
    asked = asked_precisions(build.options)
    if not (has_flags and build.options_hash):  # the ONNX file decides, or the flags were not recorded
        asked |= used - {"FP32"}
    if "FP16" in asked or "strongly_typed" in build.options or (asked and not has_flags):
        return
    wide = [located for located in findings if located.finding.rule in _WIDE_FINDINGS]
    why = f"`lint` finds {wide[0].finding.rule}" if wide else "FP16 is not allowed yet"
    kept = sorted(dtype.lower() for dtype in asked)
    causes = (*_OF_WORK, "fusion_lost") if any(map(is_quantized, asked)) or wide else _OF_WORK
    yield Remedy("precision", ["fp16", *kept] if kept else "fp16", why, _with_cause(*causes))
    capability = release_of(str(engine.measurement.device.properties.get("Compute Capability", "")))
    if not asked and release >= PRECISIONS_SINCE["bf16"] and capability >= _BF16_CAPABILITY:
        yield Remedy("precision", "bf16", "it has FP32's range, where FP16 overflows")


def _has_branches(flow: Dataflow) -> bool:
    return any(
        sum(is_product(flow.layers[reader]) for reader in set(flow.consumers(position))) > 1
        for position in flow.working
    )
