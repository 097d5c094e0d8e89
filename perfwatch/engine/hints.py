"""What a measurement lacks or is weak in, and how to get it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from perfwatch.backends import backend_named
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.model_graph import ModelGraph, Node
from perfwatch.engine.outputs import remarks
from perfwatch.engine.structure import Structure
from perfwatch.metrics import Totals

# A layer's mean this far above its median, by this share of all layers' time.
_SPIKE, _SPIKE_SHARE = 1.5, 0.02
_LONG_QUEUE = 5  # inferences that are due and not yet answered
EXPORT_FOR_INFERENCE = (
    "Call model.eval() before the export: training mode is slower, and its outputs are wrong."
)


def hints_for(measurement: Measurement, structure: Structure, totals: Totals) -> Iterator[str]:
    layers, profile, graph = structure.layers, measurement.profile, measurement.model_graph
    if graph is not None and not (measurement.layer_info or profile or measurement.timing):
        yield from _model_hints(graph, totals)  # a model alone is complete as it is
        return
    yield from caveats(measurement)
    yield from layer_caveats(measurement)
    yield from remarks(measurement.outputs)
    if measurement.profile_failure or backend_named(measurement.backend).is_program:
        return
    if measurement.layer_info is None:
        yield (
            "No layer info, so no layer types or tensors of the engine: build with "
            "--profilingVerbosity=detailed, and add --exportLayerInfo=FILE."
        )
    elif all(layer.type is None for layer in layers):
        yield "The layer info has names only: build with --profilingVerbosity=detailed for types and costs."
    if profile is None:
        yield "No layer times: add --exportProfile=FILE --separateProfileRun to trtexec."
    elif totals.layer_sum_ms is None:
        yield "Every layer in the profile took 0 ms, so it measured nothing: profile the engine again."
    if measurement.timing is None:
        yield "No latency: add --exportTimes=FILE --separateProfileRun to trtexec."
    if structure.joined.never_ran:
        yield f"Unmeasured, in branches that never ran: {structure.joined.never_ran} of {len(layers)} layers."
    if not structure.names_model:
        yield "No layer names a node of the ONNX model: check that the engine was built from it."
    if graph is not None:
        yield from _model_hints(graph, totals)
    elif any(layer.type for layer in layers):
        if totals.cost_coverage != 1:
            is_open = not measurement.inputs and any(
                -1 in tensor.dims for layer in layers for tensor in layer.outputs
            )
            yield (
                "The shapes are dynamic, so some costs are unknown: add trtexec's log to the files, "
                "or use `perfwatch summary --shapes NAME:DIMS`."
                if is_open
                else "Some layers hide their work: give the model with --onnx FILE to count it all."
            )
        elif not structure.all_params_known:
            yield "The layer info leaves out some weights or biases: give --onnx FILE to count them all."


def caveats(measurement: Measurement, subject: str = "The run") -> Iterator[str]:
    """What makes its times mean less than they seem to. A verdict repeats these."""
    timing = measurement.timing
    if measurement.profile_failure:
        yield f"{subject} is stored without layers, since profiling failed: {measurement.profile_failure}."
    if nodes := measurement.model_graph and measurement.model_graph.training_nodes:
        yield f"{subject} is of a model that was {in_training_mode(nodes)}. {EXPORT_FOR_INFERENCE}"
    if timing and timing.enqueue_bound_ms:
        in_graph = measurement.mode.get("cuda_graph") == "on"
        yield (
            f"{subject} was bound by the host's enqueue time ({timing.enqueue_bound_ms:.3g} ms, beside "
            f"{timing.median_ms:.3g} ms of GPU compute), so its latency measures the CPU. "
            + ("Try a larger batch." if in_graph else "Time it with --useCudaGraph (`cuda_graph = true`).")
        )
    rate_hz = float(measurement.mode.get("rate_hz", 0))
    if timing and timing.throughput_qps and timing.median_ms * rate_hz / 1000 > _LONG_QUEUE:
        yield (
            f"{subject} gave {timing.throughput_qps:.3g} answers a second, at {rate_hz:g} Hz. "
            "Most of its latency is the wait in the queue, which grows for as long as it falls behind."
        )
    if measurement.mode.get("layer_times") == "summed":
        yield (
            f"{subject} has a trace that adds up all inferences and gives no count, so it compares only "
            'with one of as many. Profile with profile_format="trex" for times an inference.'
        )


def layer_caveats(measurement: Measurement, subject: str = "The run") -> Iterator[str]:
    """The same of single layers' times. A verdict repeats these only where it explains a change."""
    profile = measurement.profile
    if profile and profile.median_ms:
        rows = zip(profile.names, profile.mean_ms, profile.median_ms, strict=True)
        name, mean, median = max(rows, key=lambda row: row[1] - row[2] if row[1] > _SPIKE * row[2] else 0)
        if mean > _SPIKE * median > 0 and mean - median > _SPIKE_SHARE * sum(profile.mean_ms):
            yield (
                f"{subject} has a mean for {name[:120]} ({mean:.3g} ms) far above its median "
                f"({median:.3g} ms): a few slow iterations, such as the warm-up's, lifted it. Profile again."
            )


def has_caveats(measurement: Measurement) -> bool:
    return any(caveats(measurement)) or any(layer_caveats(measurement))


def in_training_mode(nodes: Sequence[Node]) -> str:
    counts = Counter(node.op for node in nodes)
    return f"exported in training mode ({', '.join(f'{count} {op}' for op, count in counts.items())})"


def _model_hints(graph: ModelGraph, totals: Totals) -> Iterator[str]:
    if totals.cost_coverage == 1:
        return
    if dynamic := [name for name, dims in graph.inputs.items() if -1 in dims]:
        wanted = ",".join(f"{name}:DIMS" for name in dynamic)
        yield (
            "The model's inputs are dynamic, so its MACs are unknown: "
            f"use `perfwatch summary --shapes {wanted}`."
        )
    else:
        yield "Some of the model's MACs are unknown: they are in custom operators, or depend on the data."
