"""The output shapes of ONNX Runtime's and TensorRT's own attention operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from perfwatch.engine.model_graph import Dims

_OperandShapes = Sequence[Dims | None]
_Attributes = Mapping[str, Any]


def attention_shape(op: str, inputs: _OperandShapes, attributes: _Attributes) -> Dims | None:
    """Of its first output. None for another operator; raises where a shape that it needs is unknown."""
    return _RULES[op](inputs, attributes) if op in _RULES else None


def _known(inputs: _OperandShapes, position: int) -> Dims:
    if (dims := inputs[position]) is None:
        raise LookupError("a shape is unknown")
    return dims


def _is_given(inputs: _OperandShapes, position: int) -> bool:
    return position < len(inputs) and bool(inputs[position])


def _as_the_query(inputs: _OperandShapes, attributes: _Attributes) -> Dims:
    return _known(inputs, 0)


def _projecting(inputs: _OperandShapes, attributes: _Attributes) -> Dims:
    """One matrix makes the queries, the keys and the values."""
    widths = attributes.get("qkv_hidden_sizes") or [_known(inputs, 1)[1] // 3]
    return (*_known(inputs, 0)[:-1], widths[-1])


def _projecting_apart(inputs: _OperandShapes, attributes: _Attributes) -> Dims:
    return (*_known(inputs, 0)[:-1], _known(inputs, 7)[1])


def _multi_head(inputs: _OperandShapes, attributes: _Attributes) -> Dims:
    query = _known(inputs, 0)
    if len(query) > 3:  # heads x 3 x their width: packed with the keys and the values
        return (*query[:-3], query[-3] * query[-1])
    if _is_given(inputs, 2):
        values = _known(inputs, 2)
        return (*query[:-1], values[1] * values[3] if len(values) == 4 else values[-1])
    return query if _is_given(inputs, 1) else (*query[:-1], query[-1] // 3)


def _grouped(inputs: _OperandShapes, attributes: _Attributes) -> Dims:
    *leading, width = _known(inputs, 0)
    heads = attributes["num_heads"]
    if value_head := attributes.get("v_head_size"):
        return (*leading, heads * value_head)
    is_packed = not _is_given(inputs, 1)
    return (*leading, width * heads // (heads + 2 * attributes["kv_num_heads"]) if is_packed else width)


def _linear(inputs: _OperandShapes, attributes: _Attributes) -> Dims:
    key_heads = attributes["kv_num_heads"]
    heads = max(attributes["q_num_heads"], key_heads)
    return (*_known(inputs, 0)[:-1], _known(inputs, 2)[-1] // key_heads * heads)


def _as_onnxs_own(inputs: _OperandShapes, attributes: _Attributes) -> Dims:
    query, keys, values = (_known(inputs, position) for position in range(3))
    return (*query[:-1], query[-1] * values[-1] // keys[-1])


_RULES: dict[str, Callable[[_OperandShapes, _Attributes], Dims]] = {
    **dict.fromkeys(
        ("Attention", "QAttention", "PackedAttention", "DecoderMaskedSelfAttention"), _projecting
    ),
    "QOrderedAttention": _projecting_apart,
    **dict.fromkeys(
        ("MultiHeadAttention", "PackedMultiHeadAttention", "DecoderMaskedMultiHeadAttention"), _multi_head
    ),
    **dict.fromkeys(("GroupQueryAttention", "PagedAttention", "SparsePagedAttention"), _grouped),
    **dict.fromkeys(("SparseAttention", "DynamicSparseAttention"), _grouped),
    **dict.fromkeys(("LongformerAttention", "QOrderedLongformerAttention"), _as_the_query),
    **dict.fromkeys(("DecoderAttention", "DisentangledAttention_TRT"), _as_the_query),
    "LinearAttention": _linear,
    **dict.fromkeys(("TRT_Attention", "TRT_QuantizedAttention"), _as_onnxs_own),
}
