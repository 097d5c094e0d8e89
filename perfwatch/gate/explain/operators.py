"""Which of the model's operators a layer runs, in the words of the model's author."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from perfwatch.engine.kinds import MULTIPLYING, is_generated, kind_of_type, multiplies_nothing
from perfwatch.gate.matching.dataflow import Dataflow, is_pass_through, is_product
from perfwatch.gate.matching.names import spelt_operations

_MOST_NAMED = 3
# ONNX Runtime runs an operator that it has no kernel for as the steps of its definition, named like this.
_INLINED = re.compile(r"_inlfunc_([A-Za-z0-9]+)_")
_GELU_PARTS = ("div", "erf", "add", "mul")  # as it is exported before opset 20
# Exporters add and drop these freely, so they say little about a layer.
_PLUMBING = (
    *("cast", "reshape", "transpose", "squeeze", "unsqueeze", "flatten", "identity", "expand", "shuffle"),
    *("shape", "constant", "concat", "slice", "split", "gather", "select", "copy", "dropout"),
)


def operators(flow: Dataflow, position: int) -> list[str]:
    """From the ONNX model where it is known, else from the nodes' names. Empty where neither tells."""
    layer = flow.layers[position]
    known = flow.operator_of_node
    if found := [known[node] for node in layer.onnx_nodes if node in known]:
        return found
    if layer.is_reformat and not layer.onnx_nodes:  # it is named after the layer that it serves
        return []
    if inlined := _INLINED.search(layer.name):
        return [inlined[1]]
    return [word for word in spelt_operations(layer) if _is_operator(word)]


def operator_name(flow: Dataflow, positions: Sequence[int]) -> str | None:
    """`Softplus`, `Conv + Relu` or `attention`; the layer's type where nothing better is known."""
    first = flow.layers[positions[0]]
    if any(flow.layers[position].kind == "attention" for position in positions):
        return "attention"
    if first.kind == "opaque":
        return first.type
    found = [word for position in positions for word in operators(flow, position)]
    # For a long formula, such as a norm that is written out, ONNX Runtime's name says more than its parts.
    is_one_kernel = flow.on_cpu and len(positions) == 1 and not is_product(first)
    if is_one_kernel and not 0 < len(_distinct(found)) <= _MOST_NAMED:
        return first.type
    found = found or [word for node in first.onnx_nodes if _is_operator(word := node.rpartition("/")[2])]
    if first.kind in MULTIPLYING and flow.on_cpu and not any(map(multiplies, found)):
        return first.kind  # a quantized product's nodes are the quantizer's, and not the author's
    if found:
        return joined([word for word in found if not is_plumbing(word)] or found)
    return first.kind if first.kind in MULTIPLYING else None if is_generated(first.type) else first.type


def surely_alike(base: Dataflow, head: Dataflow, old: int, new: int) -> bool:
    """A quick way past the many layers whose operators did not change."""
    return _endings(base, old) == _endings(head, new)


def _endings(flow: Dataflow, position: int) -> list[str]:
    layer, known = flow.layers[position], flow.operator_of_node
    return [known.get(name) or name.rpartition("/")[2] for name in layer.onnx_nodes or (layer.name,)]


def is_replaced(base: Dataflow, head: Dataflow, old: int, new: int) -> bool:
    """Layers of one size are matched, though they may run different operators."""
    if surely_alike(base, head, old, new):
        return False
    if any(is_product(layer) or is_pass_through(layer) for layer in (base.layers[old], head.layers[new])):
        return False
    was, now = computing(base, [old]), computing(head, [new])
    return bool(was and now) and missing_from(was, now) == was


def computing(flow: Dataflow, positions: Sequence[int]) -> list[str]:
    """The operators that neither multiply matrices nor only move data."""
    words = (word for position in positions for word in operators(flow, position))
    return [word for word in words if not (is_plumbing(word) or multiplies(word))]


def joined(words: Iterable[str]) -> str:
    distinct = _distinct(words)
    return " + ".join([*distinct[:_MOST_NAMED], "…"] if len(distinct) > _MOST_NAMED else distinct)


def _distinct(words: Iterable[str]) -> list[str]:
    """Each operator once, however it is spelt."""
    spellings: dict[str, str] = {}
    for word in words:
        spellings.setdefault(_plain(word), word)
    is_gelu = {"erf", "mul"} <= spellings.keys()
    named = ("Gelu" if is_gelu and plain in _GELU_PARTS else word for plain, word in spellings.items())
    return list(dict.fromkeys(named))


def missing_from(words: Iterable[str], others: Iterable[str]) -> list[str]:
    theirs = set(map(_plain, others))
    return [word for word in words if _plain(word) not in theirs]


@lru_cache(maxsize=1024)
def is_plumbing(word: str) -> bool:
    return _plain(word).startswith(_PLUMBING) or is_quantizer(word)


def is_quantizer(word: str) -> bool:
    return word.lower().endswith("quantizelinear")


def multiplies(word: str) -> bool:
    return kind_of_type(word) in MULTIPLYING


@lru_cache(maxsize=1024)
def _plain(word: str) -> str:
    """Exporters spell one operator `layer_norm` or `LayerNormalization`, `max_pool2d` or `MaxPool`."""
    return re.sub("_|alization$|[123]d$", "", word.lower())


@lru_cache(maxsize=1024)
def _is_operator(word: str) -> bool:
    plain = _plain(word)
    return plain.isalnum() and (multiplies(plain) or multiplies_nothing(plain) or plain == "silu")
