"""The rule on the latency that a caller sees: the copy to the GPU, the compute time and the copy back."""

from perfwatch.engine.derive import Engine
from perfwatch.engine.network import unmarked
from perfwatch.gate.rules.case import Case, Layers, against, skipped
from perfwatch.gate.rules.latency import machine_factor
from perfwatch.gate.series.baseline import noise_factor
from perfwatch.gate.series.points import Point
from perfwatch.gate.verdict import Check
from perfwatch.metrics import Rule

# A small tensor's copy takes some microseconds, and that much more or less from run to run.
_JITTER_MS = 0.02


def check_host_latency(rule: Rule, case: Case, layers: Layers) -> Check:
    """Growth in compute time is allowed for, since `latency` judges that."""
    base, head = case.base.run.totals, case.head.run.totals
    if case.timed_total != "latency_ms" or not (base.host_latency_ms and head.host_latency_ms):
        return skipped(rule, "needs copies in both runs, on one stream")
    paired_host, paired_compute = case.paired_total("host_latency_ms"), case.paired_total("latency_ms")
    if paired_host and paired_compute:
        (base_ms, head_ms), (base_compute_ms, head_compute_ms), machine = paired_host, paired_compute, 1.0
    else:
        base_ms, head_ms, machine = base.host_latency_ms, head.host_latency_ms, machine_factor(case)
        base_compute_ms, head_compute_ms = base.latency_ms or 0, head.latency_ms or 0
    copies_ms = max(base_ms - base_compute_ms, 0)
    noise = max(noise_factor([ms for point in case.earlier if (ms := _copies_ms(point))]), 1) * max(
        machine, 1
    )
    room_ms = max(rule.threshold * base_ms, _JITTER_MS, (noise - 1) * copies_ms)
    limit_ms = base_ms + max(head_compute_ms - base_compute_ms, 0) + room_ms
    note = f"copies take {max(head_ms - head_compute_ms, 0):.4f} ms, and took {copies_ms:.4f} ms"
    before, after = _copied_bytes(layers.base), _copied_bytes(layers.head)
    has_grown = bool(before and after and after > before)
    if head_ms > limit_ms and has_grown:
        note += f": the inputs and outputs grew from {before:,} to {after:,} bytes"
    elif head_ms > limit_ms:
        note += ": look for larger inputs or outputs, or wider types"
    return against(rule if has_grown else rule.leniently, base_ms, head_ms, limit_ms, note)


def _copies_ms(point: Point) -> float:
    totals = point.run.totals
    return max((totals.host_latency_ms or 0) - (totals.latency_ms or 0), 0)


def _copied_bytes(engine: Engine) -> int | None:
    """Of the network's inputs and outputs, as far as its layers show their sizes."""
    names = {*engine.input_names, *engine.output_names}
    sizes = {
        unmarked(tensor.name): tensor.size_bytes or 0
        for layer in engine.layers
        for tensor in layer.inputs + layer.outputs
        if unmarked(tensor.name) in names
    }
    return sum(sizes.values()) or None
