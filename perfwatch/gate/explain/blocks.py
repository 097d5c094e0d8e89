"""Which of a model's repeated blocks each layer belongs to."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise

from perfwatch.engine.layer import Layer
from perfwatch.gate.matching.dataflow import Dataflow, elements

# `/encoder/layer.3` in `/encoder/layer.3/output/Add`
_NUMBERED_MODULE = re.compile(r"[\w/.]*?(?:[._/]|block)\d+(?=[/.])")


class Blocks:
    """A transformer has a block for each attention. Other models are told by their modules' names."""

    def __init__(self, flow: Dataflow) -> None:
        self._layers = flow.layers
        self._by_attention = _by_attention(flow)

    def of(self, position: int) -> str | None:
        if position in self._by_attention:
            return self._by_attention[position]
        layer = self._layers[position]
        name = layer.onnx_nodes[0] if layer.onnx_nodes else layer.name.rpartition(" to ")[2]
        found = None if self._by_attention else _NUMBERED_MODULE.match(name)
        return found[0] if found else None


def _by_attention(flow: Dataflow) -> dict[int, str]:
    """Generated kernels keep no module's name, and newer exporters give the nodes none."""
    layers = flow.layers
    starts = [positions[0] for positions in flow.attentions]
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    blocks: dict[int, str] = {}
    lead = 0
    for number, start in enumerate(starts if gaps else ()):
        # Between two stacks of blocks lie other layers, so the nearer neighbour gives a block's length.
        period = min(gaps[max(number - 1, 0) : number + 1])
        is_last = number == len(gaps) or gaps[number] > 2 * period
        if not is_last and (number == 0 or gaps[number - 1] > 2 * period):
            lead = _shared_lead(layers, start, starts[number + 1])
        end = start + (period if is_last else gaps[number])
        blocks.update(dict.fromkeys(range(start - lead, end - lead), f"block {number + 1}"))
    return blocks


def _shared_lead(layers: Sequence[Layer], start: int, next_start: int) -> int:
    """How many layers before a stack's first attention are found before its second too."""
    most = min(start, next_start - start - 1)
    pairs = ((layers[start - back], layers[next_start - back]) for back in range(1, most + 1))
    return next(
        (count for count, (first, second) in enumerate(pairs) if _outline(first) != _outline(second)), most
    )


def _outline(layer: Layer) -> Hashable:
    return layer.kind, layer.macs, elements(layer.outputs)
