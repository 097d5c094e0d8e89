"""A few figures for each weight of a model, by which the gate tells retraining from a change of the graph."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from perfwatch.engine.outputs import Weight
from perfwatch.engine.tensors.training import Probe
from perfwatch.readers.onnx.file import stored_tensors
from perfwatch.readers.onnx.weight_roles import WeightRoles
from perfwatch.readers.wrappers.deployed import Span
from perfwatch.runners.build.source import read_blocks
from perfwatch.runners.build.weight_scan import FRACTION_BITS, WeightScan
from perfwatch.runners.input_data import from_bytes
from perfwatch.runs.run import digest

_MOST_CONSTANTS = 4  # a scale or a mean for each colour belongs to the graph
_FIRST_BYTES_A_COLUMN = 64  # of a table: its first 16 rows in FP32
_MOST_OUTPUTS = 64  # to keep a hash for
_IDLE_OPERATORS = ("Constant", "Identity")  # their number depends on which weights happen to be equal


class Weights(NamedTuple):
    hash: str  # of the values alone, in any order and under any names
    each: tuple[Weight, ...]
    operators_hash: str
    by_output: dict[str, str]  # the hash of those that reach each
    probes: list[Probe]


class _Stored(NamedTuple):
    name: str
    hash: bytes
    weight: Weight | None = None  # None for a constant that is not trained
    probe: Probe | None = None


def read_weights(path: Path) -> Weights:
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    roles = WeightRoles.in_graph(model.graph)
    stored = [
        _read(tensor, path.parent, roles)
        for tensor in (*stored_tensors(model), *_in_attributes(model.graph))
        if math.prod(tensor.dims) > 1 and tensor.data_type != onnx.TensorProto.INT64
    ]
    operators = Counter(node.op_type for node in model.graph.node if node.op_type not in _IDLE_OPERATORS)
    return Weights(
        hashlib.sha256(b"".join(sorted(own.hash for own in stored))).hexdigest()[:32],
        tuple(own.weight for own in stored if own.weight),
        digest(dict(operators)),
        _by_output(model, {own.name: _in_any_order(own.weight) for own in stored if own.weight}),
        [own.probe for own in stored if own.probe],
    )


def _read(tensor: Any, folder: Path, roles: WeightRoles) -> _Stored:
    name, dtype = tensor.name, tensor.DataType.Name(tensor.data_type).lower()
    is_large = math.prod(tensor.dims) > _MOST_CONSTANTS or name in roles.lone
    is_weight = is_large and dtype in FRACTION_BITS and name not in roles.fixed
    hashed, scan, first_rows = hashlib.sha256(), WeightScan(tensor.dims, dtype), None
    for block in _blocks(tensor, folder):
        hashed.update(block)
        if name in roles.tables and not first_rows:
            first_rows = digest(block[: _FIRST_BYTES_A_COLUMN * math.prod(tensor.dims[1:])])[:10]
        if is_weight:
            scan.add(from_bytes(np.frombuffer(block, np.uint8), dtype))
    if not (is_weight and scan.may_be_trained(name in roles.tables)):
        return _Stored(name, hashed.digest())
    weight = scan.weight(first_rows, name in roles.foldable)
    return _Stored(name, hashed.digest(), weight, scan.probe(hashed.hexdigest()))


def _in_any_order(weight: Weight) -> str:
    return f"{weight.count} {weight.total:.6g} {weight.norm}"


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
