"""Banners on the layers that differ from a baseline's."""

from collections.abc import Sequence
from typing import NamedTuple

from perfwatch.gate.explain.ranking import total_ms
from perfwatch.gate.verdict import Change
from perfwatch.views.graph.markup import cell
from perfwatch.views.palette import FASTER_COLOR, SLOWER_COLOR
from perfwatch.views.text import milliseconds, short_names, shorten

# A rebuild moves every layer's time a little, so time alone marks a layer only beyond this share of the sum.
_NOTABLE_SHARE = 0.01
_MOST_LISTED = 5


class ChangeMark(NamedTuple):
    banner: str  # a label's cell
    notes: list[str]  # for the tooltip


def mark_layers(changes: Sequence[Change], layer_sum_ms: float | None) -> dict[int, ChangeMark]:
    """By position. A group's time stands once, on its first layer."""
    marks = {}
    for change in changes:
        if _is_notable(change, layer_sum_ms):
            was = [f"was: {shorten(' | '.join(change.base), 300)}"] if change.base else []
            notes = [*was, *filter(None, (change.detail, change.advice))]
            for index, position in enumerate(change.head_positions):
                marks[position] = ChangeMark(_banner(change, timed=index == 0), notes)
    return marks


def baseline_captions(changes: Sequence[Change], layer_sum_ms: float | None) -> list[str]:
    """The sum of the changes, and the baseline's layers that have no place in the picture."""
    notable = [change for change in changes if _is_notable(change, layer_sum_ms)]
    delta_ms = total_ms(changes)
    total = "" if delta_ms is None else f", {milliseconds(delta_ms, signed=True)} ms in all"
    captions = [f"Against the baseline: {len(notable)} change{'' if len(notable) == 1 else 's'}{total}"]
    gone = sorted((change for change in notable if not change.head), key=lambda change: change.delta_ms or 0)
    names = short_names((" | ".join(change.base) for change in gone), 60)
    for change in gone[:_MOST_LISTED]:
        saved = "" if change.delta_ms is None else f" ({milliseconds(change.delta_ms, signed=True)} ms)"
        captions.append(f"gone: {names[' | '.join(change.base)]}{saved}")
    if len(gone) > _MOST_LISTED:
        captions.append(f"and {len(gone) - _MOST_LISTED} more gone")
    return captions


def _is_notable(change: Change, layer_sum_ms: float | None) -> bool:
    if change.cause not in (None, "same_kernel"):
        return True
    return abs(change.delta_ms or 0) > _NOTABLE_SHARE * (layer_sum_ms or 0)


def _banner(change: Change, timed: bool) -> str:
    words = "tactic changed" if change.cause == "tactic" else (change.cause or "changed").replace("_", " ")
    if not change.delta_ms:
        return cell(f"● {words}", bold=True, fill="#FFFFFF", ink="#000000")
    arrow, ink = ("▲", SLOWER_COLOR) if change.delta_ms > 0 else ("▼", FASTER_COLOR)
    if timed:
        words += f" {milliseconds(change.delta_ms, signed=True)} ms"
        words += f" over {len(change.head)} layers" if len(change.head) > 1 else ""
    return cell(f"{arrow} {words}", bold=True, fill="#FFFFFF", ink=ink)
