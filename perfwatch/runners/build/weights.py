"""A few figures for each weight of a model, by which the gate tells retraining from a change of the graph."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfwatch.engine.outputs import Weight
from perfwatch.engine.tensors.fill import SMALLEST_FILL
from perfwatch.engine.tensors.training import Probe, marks_of, probed_places
from perfwatch.readers.onnx.file import stored_tensors
from perfwatch.readers.wrappers.deployed import Span
from perfwatch.runners.build.source import read_blocks
from perfwatch.runners.input_data import from_bytes
from perfwatch.runs.run import digest

_FRACTION_BITS = {"float": 23, "double": 23, "float16": 10, "bfloat16": 7, "int8": 23, "uint8": 23}
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_PRODUCTS = ("MatMul", "Gemm", "Conv")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_MOST_CONSTANTS = 4  # a scale or a mean for each colour belongs to the graph
_MOST_WHOLE_NUMBERS = 256  # more are quantised weights
_LOOK_UPS = ("Gather", "Slice", "RotaryEmbedding", "GroupQueryAttention")
_SIGNED_COUNTS = range(32, 2**26)  # fewer signs may agree by chance, and more would fill the memory
_ROWS_TO_MIRROR = 64
_FIRST_BYTES_A_COLUMN = 64  # of a table: its first 16 rows in FP32
_MOST_OUTPUTS = 64  # to keep a hash for
_IDLE_OPERATORS = ("Constant", "Identity")  # their number depends on which weights happen to be equal


class Weights(NamedTuple):
    hash: str  # of the values alone, in any order and under any names
    each: tuple[Weight, ...]
    operators_hash: str
    by_output: dict[str, str]  # the hash of those that reach each
    probes: list[Probe]


def read_weights(path: Path) -> Weights:
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    hashes, each, offsets = [], [], _offsets_and_scales(model.graph) | _never_trained(model.graph)
    probes, foldable = [], _foldable(model.graph)
    by_name, tables, lone = {}, _looked_up(model.graph), _lone_matrix(model.graph)
    for tensor in (*stored_tensors(model), *_in_attributes(model.graph)):
        count, dtype = math.prod(tensor.dims), onnx.TensorProto.DataType.Name(tensor.data_type).lower()
        if count <= 1 or dtype == "int64":
            continue
        is_weight = (
            (count > _MOST_CONSTANTS or tensor.name in lone)
            and dtype in _FRACTION_BITS
            and tensor.name not in offsets
        )
        hashed, total, squares, low, high = hashlib.sha256(), 0.0, 0.0, 0.0, 0.0
        is_matrix, is_filter, signs, first_rows = len(tensor.dims) > 1, False, [], None
        places, probed, marks, start = probed_places(tensor.dims, count), [], [], 0
        is_counting = count <= _MOST_WHOLE_NUMBERS and "int" not in dtype  # as YOLO's bins are
        for block in _blocks(tensor, path.parent):
            hashed.update(block)
            if tensor.name in tables and not first_rows:
                first_rows = digest(block[: _FIRST_BYTES_A_COLUMN * math.prod(tensor.dims[1:])])[:10]
            if is_weight:
                values = from_bytes(np.frombuffer(block, np.uint8), dtype)
                values = values if values.itemsize >= 4 else values.astype(np.float32)
                total += float(values.sum(dtype=np.float64))
                squares += float(np.einsum("i,i", values, values, dtype=np.float64))
                low, high = min(low, float(values.min())), max(high, float(values.max()))
                probed.append(values[places[(places >= start) & (places < start + len(values))] - start])
                marks.append(marks_of(values, count))
                start += len(values)
                is_counting = is_counting and not (values % 1).any()
                if is_matrix and count in _SIGNED_COUNTS:
                    signs.append(np.signbit(values))
                if is_matrix and len(values) == count:
                    is_filter = _is_designed_filter(values.reshape(tensor.dims))
        hashes.append(hashed.digest())
        is_mask = low <= -SMALLEST_FILL or (low == 0 and high <= 1 and total == squares)
        is_sinusoid = tensor.name in tables and 0.999 < max(-low, high) <= 1  # as rotary positions are
        if is_weight and math.isfinite(squares) and not (is_mask or is_sinusoid or is_counting or is_filter):
            norm = float(f"{math.sqrt(squares):.8g}")
            pattern = _hash_signs(np.concatenate(signs).reshape(tensor.dims[0], -1)) if signs else None
            by_name[tensor.name] = f"{count} {total:.6g} {norm}"  # the same in any order
            each.append(
                Weight(
                    count=count,
                    total=float(f"{total:.10g}"),
                    norm=norm,
                    bits=_FRACTION_BITS[dtype],
                    is_matrix=is_matrix,
                    signs=pattern,
                    first_rows=first_rows,
                    is_foldable=tensor.name in foldable,
                )
            )
            if is_matrix and start == count:
                bits = None if "int" in dtype else _FRACTION_BITS[dtype]
                crossings = np.concatenate(probed).reshape(places.shape)
                probes.append(Probe(hashed.hexdigest(), count, bits, crossings, np.concatenate(marks)))
    operators = Counter(node.op_type for node in model.graph.node if node.op_type not in _IDLE_OPERATORS)
    return Weights(
        hashlib.sha256(b"".join(sorted(hashes))).hexdigest()[:32],
        tuple(each),
        digest(dict(operators)),
        _by_output(model, by_name),
        probes,
    )


def _by_output(model: Any, figures: Mapping[str, str]) -> dict[str, str]:
    """Empty where the nodes' inputs do not name all the weights."""
    graph = model.graph
    has_subgraphs = any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)
    has_attribute_weights = any(node.domain == "ai.onnx.ml" for node in graph.node)
    is_opaque = has_subgraphs or has_attribute_weights or model.functions or graph.sparse_initializer
    if is_opaque or len(graph.output) > _MOST_OUTPUTS:
        return {}
    found = {}
    for output in graph.output:
        reached = {output.name}
        for node in reversed(graph.node):
            if not reached.isdisjoint(node.output):
                reached.update(node.input)
        found[output.name] = digest(sorted({figures[name] for name in reached & figures.keys()}))[:16]
    return found


def _is_designed_filter(kernel: NDArray[Any]) -> bool:
    """Training gives neither a mirror image, as a blur or a Fourier basis is, nor a mel bank's few humps."""
    kernel = kernel.squeeze()
    if kernel.dtype.kind != "f" or kernel.ndim < 2:
        return False
    if kernel.min() == 0 and np.count_nonzero(kernel) < kernel.size / 2:
        return True
    return _has_mirrored_rows(kernel) or (kernel.ndim == 2 and _has_mirrored_rows(kernel.T))


def _has_mirrored_rows(kernel: NDArray[Any]) -> bool:
    rows = np.abs(kernel.reshape(-1, kernel.shape[-1])[:_ROWS_TO_MIRROR])
    if rows.shape[1] < 3 or not np.ptp(rows, axis=1).any():
        return False
    periodic = rows[:, 1:]  # such a window mirrors around its middle without its first value
    return any(np.abs(part - part[:, ::-1]).max() <= 1e-3 * rows.max() for part in (rows, periodic))


def _hash_signs(signs: NDArray[np.bool_]) -> str | None:
    """The same after transposing, and whatever factors the rows and columns get. None if all are alike."""
    signs ^= signs[:, :1].copy()
    signs ^= signs[:1].copy()
    if not signs.any():
        return None
    counts = (signs.sum(axis, dtype=np.int32).tobytes() for axis in (0, 1))
    return digest(sorted(counts))[:10]


def _offsets_and_scales(graph: Any) -> set[str]:
    """What is only added or multiplied, as a normalisation or a grid is. Training moves other weights too."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            node.attribute[0].t.name = node.output[0]
            tensors[node.output[0]] = node.attribute[0].t
    vectors = {name for name, tensor in tensors.items() if sum(size > 1 for size in tensor.dims) <= 1}
    others = {name for node in graph.node if node.op_type not in _ELEMENTWISE for name in node.input}
    if vectors == tensors.keys():
        return set()
    has_other_matrices = not others.isdisjoint(tensors.keys() - vectors)
    return (set(tensors) if has_other_matrices else vectors) - others


def _never_trained(graph: Any) -> set[str]:
    """The scales that calibration finds, the angles of rotary positions, and a change of colour space."""
    scales = (name for node in graph.node if node.op_type in _QUANTIZERS for name in node.input[1:])
    angles = (node.input[0] for node in graph.node if node.op_type in ("Sin", "Cos"))
    return {*scales, *angles, *_colour_matrices(graph)}


def _colour_matrices(graph: Any) -> set[str]:
    """Three by three, in a network that has learnt far more."""
    is_large = any(math.prod(tensor.dims) > _MOST_WHOLE_NUMBERS for tensor in graph.initializer)
    small = {tensor.name for tensor in graph.initializer if list(tensor.dims) in ([3, 3], [3, 3, 1, 1])}
    return small if is_large else set()


def _foldable(graph: Any) -> set[str]:
    """What reaches a product of constants, as the learnt query of an attention pool does."""
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    for node in graph.node:
        if node.op_type == "Shape" or constants.issuperset(node.input):
            constants.update(node.output)
    found: set[str] = set()
    for node in reversed(graph.node):
        is_product = node.op_type in _PRODUCTS and constants.issuperset(node.input)
        if node.op_type != "Shape" and (is_product or not found.isdisjoint(node.output)):
            found.update(node.input)
    return found


def _lone_matrix(graph: Any) -> set[str]:
    """All that a linear model of a few features has learnt."""
    products = [node for node in graph.node if node.op_type in _PRODUCTS]
    return set(products[0].input[1:2]) if len(products) == 1 else set()


def _looked_up(graph: Any) -> set[str]:
    return {name for node in graph.node if node.op_type in _LOOK_UPS for name in node.input}


def _in_attributes(graph: Any) -> Iterator[Any]:
    """The operators of ai.onnx.ml, such as scikit-learn's exports have, keep what they learnt there."""
    from onnx import numpy_helper

    for node in graph.node:
        if node.domain == "ai.onnx.ml":
            values = [value for attribute in node.attribute for value in attribute.floats]
            # The padding lets the smallest model count too.
            yield numpy_helper.from_array(np.array([*values, *[0] * _MOST_CONSTANTS], np.float32))


def _blocks(tensor: Any, folder: Path) -> Iterator[bytes]:
    import onnx

    if tensor.data_location != tensor.EXTERNAL:
        return iter([tensor.raw_data or onnx.numpy_helper.to_array(tensor).tobytes()])
    entry = {pair.key: pair.value for pair in tensor.external_data}
    file, start = folder / entry["location"], int(entry.get("offset", 0))
    return read_blocks(file, Span(start, int(entry.get("length", file.stat().st_size - start))))
