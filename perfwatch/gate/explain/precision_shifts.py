"""Layers that moved to another precision together, and the fusions that went with it."""

from collections.abc import Iterator
from typing import NamedTuple

from perfwatch.engine.precision_mix import bits
from perfwatch.gate.explain.matched import Matched, RootCause
from perfwatch.gate.explain.operators import is_quantizer, joined, missing_from, operator_name, operators
from perfwatch.gate.explain.precisions import is_quantized, main_position, unfused_attention_advice, written
from perfwatch.gate.matching.dataflow import Dataflow, is_product

_NEARLY_ALL = 0.9  # of the multiply-accumulates
_MOST = 0.5


class _PrecisionShift(NamedTuple):
    was: str
    now: str

    @property
    def widens(self) -> bool:
        return bits(self.now) > bits(self.was)


def precision_shifts(matched: Matched) -> Iterator[RootCause]:
    # By change, the head's layer that runs in the new type.
    shifts: dict[_PrecisionShift, dict[int, int]] = {}
    for index in matched.changed:
        if found := _shift(matched, index):
            shifts.setdefault(found[0], {})[index] = found[1]
    others = sorted(set(matched.changed).difference(*shifts.values()))
    for shift, shifted in shifts.items():
        members = [*shifted, *(index for index in others if _follows(matched, index, shift, shifted))]
        yield RootCause(*_words(matched, shift, shifted), members)


def _shift(matched: Matched, index: int) -> tuple[_PrecisionShift, int] | None:
    base, head, change = matched.base.flow, matched.head.flow, matched.changes[index]
    if change.cause == "more_work" or not (change.base_positions and change.head_positions):
        return None
    old = base.layers[main_position(base.layers, change.base_positions)]
    position = main_position(head.layers, change.head_positions)
    if old.is_reformat or not bits(old.precision):
        return None
    if change.cause == "fusion_lost" and head.layers[position].precision == old.precision:
        # One part in a wider type, such as a softmax, splits a fusion too.
        fused = [word for at in change.base_positions for word in operators(base, at)]
        parts = [at for at in change.head_positions if not missing_from(operators(head, at), fused)]
        if parts and not is_quantized(old.precision):
            position = max(parts, key=lambda at: bits(head.layers[at].precision))
    was, now = old.precision, head.layers[position].precision
    # A quantized model mixes INT8 and UINT8, which are one choice of precision.
    shift = _PrecisionShift(*((dtype or "").removeprefix("U") for dtype in (was, now)))
    return (shift, position) if bits(shift.now) and shift.was != shift.now else None


def _follows(matched: Matched, index: int, shift: _PrecisionShift, shifted: dict[int, int]) -> bool:
    """A layer at the edge that writes the new type, or a quantizer that came or went."""
    cause, side = matched.changes[index].cause, matched.side_of(index)
    layer = side.flow.layers[side.positions[index][-1]]
    if cause == "precision":
        return written(layer) == shift.now and any(other in shifted for other in side.neighbours(index))
    is_one_sided = cause in ("layer_added", "layer_removed")
    return is_one_sided and any(map(is_quantized, shift)) and is_quantizer(layer.type or "")


def _words(matched: Matched, shift: _PrecisionShift, shifted: dict[int, int]) -> tuple[str, str | None]:
    head = matched.head.flow
    fused = [
        sum(side.flow.layers[at].kind == "attention" for index in shifted for at in side.positions[index])
        for side in (matched.base, matched.head)
    ]
    causes = {matched.changes[index].cause for index in shifted}
    unfused = fused[1] < fused[0]
    if fused[0] != fused[1]:
        result = ", so attention is not fused" if unfused else ", so attention is fused"
    elif "fusion_lost" in causes and "fusion_gained" not in causes:
        result = ", so fewer operators are fused"
    else:
        result = ""
    subject = _subject(head, [matched.changes[index].head_positions for index in shifted], shifted)
    headline = f"{subject} runs in {shift.now} instead of {shift.was}{result}"
    if unfused and not head.on_cpu:
        return headline, f"{unfused_attention_advice(shift.now, is_new=True)} {_where_to_look(head, shift)}"
    if shift.widens or "fusion_lost" in causes:
        return headline, f"Run {subject} in {shift.was} again. {_where_to_look(head, shift)}"
    return headline, None


def _subject(head: Dataflow, groups: list[tuple[int, ...]], shifted: dict[int, int]) -> str:
    """The whole that moved, else its operators."""
    layers = head.layers
    moved = {
        at
        for group, position in zip(groups, shifted.values(), strict=True)
        for at in group
        if layers[at].precision == layers[position].precision
    }

    def share(*kinds: str) -> float:
        work = {
            at: layer.macs or 1
            for at, layer in enumerate(layers)
            if is_product(layer) and layer.kind in kinds
        }
        return sum(macs for at, macs in work.items() if at in moved) / max(sum(work.values()), 1)

    whole = "model" if head.on_cpu else "engine"
    if head.attentions and share("matmul", "attention") > _MOST:
        return "the transformer"
    if len(groups) > 1 and (of_all := share("matmul", "attention", "convolution", "deconvolution")) > _MOST:
        return f"the {whole}" if of_all > _NEARLY_ALL else f"most of the {whole}"
    attention = {at for positions in head.attentions if moved.issuperset(positions) for at in positions}
    dearest_first = sorted(shifted.values(), key=lambda at: -(layers[at].latency_ms or 0))
    names = ("attention" if at in attention else operator_name(head, [at]) for at in dearest_first)
    return joined(word for name in names for word in (name or "a layer").split(" + ") if word != "…")


def _where_to_look(head: Dataflow, shift: _PrecisionShift) -> str:
    if not shift.widens:
        return "The narrower type costs more here than it saves."
    if head.on_cpu:
        made = "quantized" if is_quantized(shift.was) else f"converted to {shift.was}"
        return f"Check that the model is still {made} when it is exported."
    if is_quantized(shift.was):
        return "Check the build's precision flags, and that the export kept its Q/DQ nodes."
    if any(is_product(layer) and layer.precision == shift.was for layer in head.layers):
        return (
            f"Other layers still use {shift.was}, so check the types that the model was exported in, "
            "and the precision constraints."
        )
    return "Check the build's precision flags, and the type that the model was exported in."
