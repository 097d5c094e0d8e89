"""From the shapes in the settings to the ones that are measured, and the range that is built for."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from perfwatch.engine.model_graph import Dims
from perfwatch.errors import InputError
from perfwatch.readers.shapes import Axes, format_dims, inferred_shapes, parse_dims
from perfwatch.runners.protocol import ShapeRange, Shapes
from perfwatch.settings.model import ModelSettings


class DeclaredInput(NamedTuple):
    dims: Dims | None  # -1 where dynamic; None where even the rank is open
    dtype: str  # ONNX's name, in lower case
    axes: Axes = ()  # `dims` with their names, which only an ONNX model has
    table_rows: int | None = None  # for an index, how many values are valid; 0 where the data decide
    # For floats, where the model shows one. Each end is one value, or one for each place on the last axis.
    value_range: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    @property
    def is_dynamic(self) -> bool:
        return self.dims is None or -1 in self.dims

    def holds_shape(self, given: Dims) -> bool:
        """Whether `given` is this input's value. As with trtexec, that is how a shape tensor is set."""
        if self.dims is None or self.is_dynamic or len(self.dims) > 1 or self.dtype not in ("int32", "int64"):
            return False
        return given != self.dims and len(given) == math.prod(self.dims)


class ShapePlan(NamedTuple):
    """Both leave out the inputs that the model fixes."""

    measured: list[dict[str, Dims]]
    ranges: dict[str, ShapeRange]


def _pattern(dims: Dims) -> str:
    return format_dims(dims).replace("-1", "N")


def format_shapes(shapes: Shapes) -> str:
    return ",".join(f"{name}:{format_dims(dims)}" for name, dims in shapes.items())


def written_shapes(
    model: ModelSettings, inputs: Mapping[str, DeclaredInput] | None = None
) -> list[dict[str, Dims]]:
    """For a built engine, which has defaults of its own. Its model's `inputs` explain dimension names."""
    sets = [_parse(shapes) for shapes in (model.shapes if isinstance(model.shapes, list) else [model.shapes])]
    names = {axis for declared in (inputs or {}).values() for axis in declared.axes}
    return [
        _complete(_inferred(shapes, inputs), inputs) if inputs and not names.isdisjoint(shapes) else shapes
        for shapes in sets
    ] or [{}]


def plan_shapes(model: ModelSettings, inputs: Mapping[str, DeclaredInput]) -> ShapePlan:
    low, best, high = (
        _inferred(_parse(written), inputs)
        for written in (model.min_shapes, model.opt_shapes, model.max_shapes)
    )

    def completed(written: Shapes) -> dict[str, Dims]:
        shapes = _inferred(written, inputs)
        for fallback in (best, high, low):
            shapes |= {name: _filled(shapes.get(name), dims) for name, dims in fallback.items()}
        return _complete(shapes, inputs)

    measured = list(map(completed, written_shapes(model)))
    # One engine serves all workloads, so each of them must give the same ranges.
    served = [
        completed(written) for name in model.workloads for written in written_shapes(model.for_workload(name))
    ]
    served += [shapes for shapes in measured if shapes not in served]
    _reject_twins(measured, inputs)
    if any(inputs and all(0 in dims for dims in input_dims(shapes, inputs).values()) for shapes in measured):
        raise InputError("every input has a size of 0, so there is nothing to time. Correct the shapes.")
    ranges = {}
    for name in measured[0]:
        used = [shapes[name] for shapes in served if name in shapes]
        used += [_filled(best[name], used[0])] if name in best else []
        bounds = ShapeRange(
            _filled(low.get(name), tuple(map(min, zip(*used, strict=False)))),
            used[-1] if name in best else used[0],
            _filled(high.get(name), tuple(map(max, zip(*used, strict=False)))),
        )
        for dims in used:
            _check_within(name, dims, bounds)
        ranges[name] = bounds
    return ShapePlan(measured, ranges)


def open_shapes(given: Shapes, inputs: Mapping[str, DeclaredInput]) -> dict[str, Dims]:
    """Check shapes against the model, and drop those that only repeat what it fixes."""
    for name, dims in given.items():
        if name not in inputs:
            raise InputError(
                f"the engine has no input {name!r}. Give shapes for: {', '.join(inputs)}. "
                "For names of dimensions, set `onnx` beside `engine`."
            )
        declared = inputs[name].dims
        if declared is None or inputs[name].holds_shape(dims):
            continue
        if len(declared) != len(dims) or any(a not in (-1, b) for a, b in zip(declared, dims, strict=True)):
            raise InputError(
                f"input {name!r} is {_pattern(declared)} in the model, so it cannot be "
                f"{format_dims(dims)}. Change the shape, or export the model with dynamic axes."
            )
    return {name: dims for name, dims in given.items() if dims != inputs[name].dims}


def input_dims(shapes: Shapes, inputs: Mapping[str, DeclaredInput]) -> dict[str, Dims]:
    """Every input's dimensions."""
    return {
        name: shapes[name] if declared.is_dynamic else declared.dims or ()
        for name, declared in inputs.items()
    }


def _parse(written: Mapping[str, str | int]) -> dict[str, Dims]:
    return {name: parse_dims(str(dims)) for name, dims in written.items()}


def _inferred(given: Shapes, inputs: Mapping[str, DeclaredInput]) -> dict[str, Dims]:
    """By input, with -1 for what stays open."""
    open_shapes({name: dims for name, dims in given.items() if name in inputs}, inputs)
    shapes = inferred_shapes(given, {name: declared.axes for name, declared in inputs.items()})
    return {name: dims for name, dims in shapes.items() if dims != inputs[name].dims}


def _filled(dims: Dims | None, fallback: Dims) -> Dims:
    if dims is None or -1 not in dims:
        return fallback if dims is None else dims
    return tuple(other if dim == -1 else dim for dim, other in zip(dims, fallback, strict=True))


def _complete(given: dict[str, Dims], inputs: Mapping[str, DeclaredInput]) -> dict[str, Dims]:
    """An open batch size is 1. Any other open dimension has no sensible default."""
    shapes = {}
    for name, declared in inputs.items():
        dims = given.get(name, declared.dims)
        if dims is None or -1 in dims[1:]:
            names = [axis for axis, dim in zip(declared.axes, dims or (), strict=False) if dim == -1]
            by_name = ",".join(f"{axis}=N" for axis in dict.fromkeys(names))
            remedy = f"{name}:{_pattern(declared.dims or (-1, -1))}"
            raise InputError(
                f"input {name!r} has dynamic dimensions. Pass --shapes {remedy} "
                f"{f'or --shapes {by_name} ' if names and -1 not in names else ''}"
                "with a size for each N, or set `shapes`."
            )
        if name in given or declared.is_dynamic:
            shapes[name] = tuple(map(abs, dims))
    return shapes


def _reject_twins(measured: list[dict[str, Dims]], inputs: Mapping[str, DeclaredInput]) -> None:
    if len({tuple(sorted(input_dims(shapes, inputs).values())) for shapes in measured}) < len(measured):
        raise InputError(
            "two entries of `shapes` have the same dimensions, so they would be stored as one series. "
            "Remove one, or make it a model of its own."
        )
    if any(shapes.keys() != measured[0].keys() for shapes in measured):
        raise InputError("an input is set in only some entries of `shapes`. Set it in each.")


def _check_within(name: str, dims: Dims, bounds: ShapeRange) -> None:
    same_rank = len(bounds.min) == len(dims) == len(bounds.max)
    if not same_rank or not all(a <= b <= c for a, b, c in zip(bounds.min, dims, bounds.max, strict=True)):
        raise InputError(
            f"input {name!r}: {format_dims(dims)} is outside the range {format_dims(bounds.min)} to "
            f"{format_dims(bounds.max)}. Widen `min_shapes` or `max_shapes`."
        )


def fits(written: Shapes, inputs: Shapes) -> bool:
    """Whether a run with these inputs is at those shapes. A name that is no input's is a dimension's."""
    sizes = {size for dims in inputs.values() for size in dims}
    return all(
        inputs[name] == dims if name in inputs else sizes >= set(dims) for name, dims in written.items()
    )
