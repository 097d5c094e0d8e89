"""What to make of layers that run the same kernels as before, and take longer."""

from collections.abc import Iterator, Sequence
from math import fsum

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.hints import has_caveats
from perfwatch.gate.explain.matched import Matched, RootCause
from perfwatch.gate.explain.provenance import compare_provenance
from perfwatch.gate.verdict import Change

_MACHINE_ADVICE = "The same kernels ran slower: check the machine's clocks, temperature and other load."
_LEAST_SLOWDOWN = 1.05
_BEYOND_ANY_CHANGE = 3  # no edit to other layers makes a kernel take so many times as long
_IN_STEP = 1.25  # a rebuild moves the layers whose kernels it changes by about so much
_NEGLIGIBLE_SHARE = 0.02


def with_machine_blamed(base: Engine, head: Engine, changes: list[Change]) -> list[Change]:
    """For two engines in which no layer changed."""
    advice = _blamed(base, head)
    return [
        replace(change, advice=advice)
        if change.cause == "same_kernel" and (change.delta_ms or 0) > 0
        else change
        for change in changes
    ]


def common_slowdown(matched: Matched) -> Iterator[RootCause]:
    """Each rebuild draws some other tactics. Those that only slowed in step with the rest are no cause."""
    base, head = matched.base.flow.engine, matched.head.flow.engine
    same_ms, same_growth_ms = _times(
        base, [change for change in matched.changes if change.cause == "same_kernel"]
    )
    changed_ms, growth_ms = _times(base, [matched.changes[index] for index in matched.changed])
    slowdown = 1 + same_growth_ms / same_ms if same_ms else 0
    most_ms = _IN_STEP * slowdown * changed_ms + _NEGLIGIBLE_SHARE * same_growth_ms
    if slowdown < _LEAST_SLOWDOWN or same_ms < changed_ms or changed_ms + growth_ms > most_ms:
        return
    if slowdown > _BEYOND_ANY_CHANGE or all(
        _may_come_from_a_rebuild(matched, index) for index in matched.changed
    ):
        members = [
            at for at, change in enumerate(matched.changes) if change.cause in ("same_kernel", "tactic", None)
        ]
        headline = f"the layers slowed together: unchanged kernels take {slowdown:.2f} times as long"
        yield RootCause(headline, _blamed(base, head), members)


def _may_come_from_a_rebuild(matched: Matched, index: int) -> bool:
    side = matched.side_of(index)
    layer = side.flow.layers[side.positions[index][0]]
    if side.flow.on_cpu:  # it has one kernel for an operator
        return False
    if matched.changes[index].cause in ("reformat_added", "reformat_removed"):
        return not layer.onnx_nodes
    return layer.is_reformat or matched.changes[index].cause == "tactic"


def _times(base: Engine, changes: Sequence[Change]) -> tuple[float, float]:
    before = (
        base.layers[position].latency_ms or 0 for change in changes for position in change.base_positions
    )
    return fsum(before), fsum(change.delta_ms or 0 for change in changes)


def _blamed(base: Engine, head: Engine) -> str | None:
    if has_caveats(head.measurement):
        return None  # the verdict's notes name a likelier cause
    changed = [change.what for change in compare_provenance(base.measurement, head.measurement)[0]]
    # New weights, or options that drew the same kernels, cannot slow those.
    if others := [what for what in changed if what not in ("model", "build options")]:
        return f"The same kernels ran slower. Measure again with the baseline's {', '.join(others)}."
    return _MACHINE_ADVICE
