"""An ONNX file to the facts that its costs are counted from."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfwatch.engine.formats import volume
from perfwatch.engine.model_graph import Dims, ModelGraph
from perfwatch.errors import InputError
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.shapes import Axes, declared_axes, format_dims, inferred_shapes, named_sizes

_MADE_UP_NAME = re.compile(r"unk__\d+|[su]\d+|.*_dynamic_axes_\d+|.*_dim_\d+|\W*")  # by exporters


def read_input_shapes(path: Path, shapes: Mapping[str, Dims]) -> dict[str, Dims]:
    """The inputs whose shapes follow in full from those given by input or by dimension name."""
    axes = {
        name: declared_axes(input_type.tensor_type)
        for name, input_type in _input_types(load_without_weights(path)).items()
    }
    _sizes(path, shapes, axes)
    return {name: dims for name, dims in inferred_shapes(shapes, axes).items() if -1 not in dims}


def has_open_inputs(path: Path) -> bool:
    types = _input_types(load_without_weights(path)).values()
    axes = (axis for declared in types for axis in declared_axes(declared.tensor_type))
    return any(isinstance(axis, str) or axis == -1 for axis in axes)


def read_model_graph(
    path: Path,
    shapes: Mapping[str, Dims] | None = None,
    measured: Mapping[str, Dims] | None = None,
    seen: Mapping[str, Dims] | None = None,
) -> ModelGraph:
    """Work out every node's shapes, and read no weights. Dynamic dimensions with no shape given stay -1.

    `shapes` name the model's inputs or dimensions. `measured` are an engine's inputs, and fill in for them.
    So, last, do `seen`: tensors that its layers read, where they fit an input of the same name.
    """
    from perfwatch.readers.onnx.authoring import read_authoring
    from perfwatch.readers.onnx.shapes import value_of_type
    from perfwatch.readers.onnx.walk import Walk

    model = load_without_weights(path)
    types = _input_types(model)
    axes = {name: declared_axes(input_type.tensor_type) for name, input_type in types.items()}
    declared = {name: value_of_type(declared).dims for name, declared in types.items()}
    given = {
        name: dims
        for name, dims in (seen or {}).items()
        if name in declared and -1 not in dims and _fits(declared[name], dims)
    }
    given |= _engine_shapes(path, declared, measured or {}) | dict(shapes or {})
    named = {name: given.pop(name) for name in list(given) if name not in declared}
    _check(path, declared, given)
    symbols = _sizes(path, given | named, axes)
    inputs = {name: value_of_type(declared, symbols) for name, declared in types.items()}
    inputs.update((name, inputs[name]._replace(dims=tuple(dims))) for name, dims in given.items())
    walk = Walk(model, path.parent, symbols)
    try:
        walk.run(inputs)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot be counted: {error}. Check the model with onnx.checker.") from error
    if walk.misfit and shapes:  # at its own shapes an engine has run, whatever we make of its model
        at = ", ".join(f"{name}:{format_dims(value.dims or ())}" for name, value in inputs.items())
        raise InputError(
            f"{path}: cannot run at {at}: {walk.misfit}. Check the sizes in --shapes, and their order."
        )
    used = {index: None for node in walk.nodes for _, index in node.weights}
    renumbered = {index: position for position, index in enumerate(used)}
    return ModelGraph(
        inputs={str(name): (-1,) if value.dims is None else value.dims for name, value in inputs.items()},
        outputs=tuple(str(output.name) for output in model.graph.output),
        nodes=tuple(
            replace(node, weights=tuple((position, renumbered[index]) for position, index in node.weights))
            for node in walk.nodes
        ),
        weights=tuple(walk.weights[index] for index in used),
        dimensions=symbols if None not in declared.values() and _tell_all(symbols, axes) else {},
        opset=next(
            (imported.version for imported in model.opset_import if imported.domain in ("", "ai.onnx")), None
        ),
        authoring=read_authoring(model.graph),
    )


def _input_types(model: Any) -> dict[str, Any]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return {info.name: info.type for info in model.graph.input if info.name not in stored}


def _sizes(path: Path, given: Mapping[str, Dims], axes: Mapping[str, Axes]) -> dict[str, int]:
    try:
        return named_sizes(given, axes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _tell_all(sizes: Mapping[str, int], inputs: Mapping[str, Axes]) -> bool:
    """Whether these names tell a reader all that was chosen."""
    return all(
        axis in sizes and not _MADE_UP_NAME.fullmatch(axis) if isinstance(axis, str) else axis != -1
        for axes in inputs.values()
        for axis in axes
    )


def _fits(declared: Dims | None, dims: Dims) -> bool:
    if declared is None:
        return True
    return len(declared) == len(dims) and all(
        fixed in (-1, dim) for fixed, dim in zip(declared, dims, strict=True)
    )


def _engine_shapes(
    path: Path, declared: Mapping[str, Dims | None], measured: Mapping[str, Dims]
) -> dict[str, Dims]:
    if len(declared) == len(measured) == 1:
        measured = dict(zip(declared, measured.values(), strict=True))
    fitting = {}
    for name in (name for name in declared if name in measured):
        own, dims = declared[name], measured[name]
        if _fits(own, dims):
            fitting[name] = dims
        elif own is not None and volume(own) not in (
            None,
            volume(dims),
        ):  # else the engine shows a view of it
            raise InputError(
                f"{path}: is not this engine's model: its input {name!r} is {format_dims(own)}, and the "
                f"engine's is {format_dims(dims)}. Give the model that the engine was built from."
            )
    return fitting


def _check(path: Path, declared: Mapping[str, Dims | None], shapes: Mapping[str, Dims]) -> None:
    for name, dims in shapes.items():
        if not _fits(declared[name], dims):
            raise InputError(
                f"{path}: the input {name!r} is {format_dims(declared[name] or ())}, so it cannot be "
                f"{format_dims(dims)}. Only a dimension of -1 can be chosen."
            )
