"""Give an execution context its shapes, its input values and room for its outputs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfwatch.engine.model_graph import Dims
from perfwatch.engine.tensors.inferred import Tensors
from perfwatch.errors import InputError
from perfwatch.runners.build.shapes import DeclaredInput, open_shapes
from perfwatch.runners.input_data import from_bytes, in_types, make_inputs, with_valid_values
from perfwatch.runners.protocol import Job, Shapes
from perfwatch.runners.trt.cuda import Stream
from perfwatch.runners.trt.library import Library

# TensorRT's types by ONNX's names, where they differ, and by size, where that is over a byte.
_ONNX_NAMES = {"HALF": "float16", "BF16": "bfloat16", "FP8": "float8e4m3fn"}
_BYTES = {"INT64": 8, "FLOAT": 4, "INT32": 4, "HALF": 2, "BF16": 2}
_SHAPE_ADVICE = "Keep `shapes` within the range that the engine was built for."


class Buffers:
    """Holds what TensorRT knows only by address, so it must live as long as the context."""

    def __init__(
        self, lib: Library, job: Job, engine: Any, context: Any, stream: Stream, shapes: Shapes
    ) -> None:
        self._lib, self._engine, self._context, self._stream = lib, engine, context, stream
        self._kept: list[object] = []
        self._on_device: dict[str, tuple[int, Dims]] = {}
        self._on_host: dict[str, tuple[NDArray[Any], Dims]] = {}  # outputs
        self._growing: dict[str, Any] = {}
        names = [engine.get_tensor_name(at) for at in range(engine.num_io_tensors)]
        declared = {
            name: DeclaredInput(tuple(engine.get_tensor_shape(name)), self._onnx_type(name))
            for name in names
            if engine.get_tensor_mode(name) == lib.trt.TensorIOMode.INPUT
        }
        chosen = open_shapes(shapes, declared)
        for at, name in enumerate(declared):
            if declared[name].is_dynamic:
                _, optimal, _ = engine.get_tensor_profile_shape(name, job.optimization_profile)
                leading = () if at else job.leading_dims
                dims = chosen.setdefault(name, leading + tuple(optimal)[len(leading) :])
                if not context.set_input_shape(name, dims):
                    raise lib.failure(f"the engine refuses the shape of {name!r}", _SHAPE_ADVICE)
        self.declared = with_valid_values(job, declared)
        arrays = make_inputs(job, self.declared, chosen)
        self._host_inputs: dict[str, NDArray[Any]] = {}
        self.inputs: dict[str, Dims] = {name: array.shape for name, array in arrays.items()}
        # Some inputs hold shapes, which decide every other size. TensorRT reads those on the host.
        for name, array in arrays.items():
            if engine.is_shape_inference_io(name) or self._is_on_host(name):
                self._host_inputs[name] = array
                self._bind(name, self._keep(array))
        try:
            unset = context.infer_shapes()
        except RuntimeError as error:
            raise lib.failure("the engine refuses these shapes", _SHAPE_ADVICE) from error
        if unset:
            raise lib.failure(f"the engine needs a shape for {', '.join(unset)}", "Add it to `shapes`.")
        for name, array in arrays.items():
            if not self._is_on_host(name):
                self._on_device[name] = stream.upload(self._laid_out(name, array)), array.shape
                self._bind(name, self._on_device[name][0])
        for name in names:
            if name not in declared:
                self._make_room(name)

    @property
    def has_growing_outputs(self) -> bool:
        return bool(self._growing)

    def add_copies(self) -> None:
        """Call it after an inference, which settles the sizes that depend on the data."""
        for name, (address, dims) in self._placed().items():
            self._stream.copy_with_each_launch(address, self._bytes(name, dims), name in self.inputs)

    def feed(self, feed: Tensors) -> None:
        """New values, in the memory that the context already has."""
        for name, array in in_types(feed, self.declared).items():
            held = self._host_inputs.get(name)
            is_shape = held is not None and self._engine.is_shape_inference_io(name)
            if array.shape != self.inputs[name] or (is_shape and (array != held).any()):
                raise InputError(
                    f"input {name!r} would change the measured shapes. Give all samples the same."
                )
            if held is None:
                self._stream.overwrite(self._on_device[name][0], self._laid_out(name, array))
            else:
                held[...] = array

    def outputs(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """Each one's name and values, as the last inference left them."""
        for name, (raw, dims) in self._on_host.items():
            yield self._read(name, raw[:-1].copy(), dims)
        for name, (address, dims) in self._placed().items():
            if name not in self.inputs:
                raw = np.zeros(self._bytes(name, dims), np.uint8)
                if raw.size:
                    self._stream.download(address, raw)
                yield self._read(name, raw, dims)

    def _read(self, name: str, raw: NDArray[Any], dims: Dims) -> tuple[str, NDArray[Any]]:
        values, places = from_bytes(raw, self._onnx_type(name)), self._places(name, dims)
        return name, values.reshape(dims) if places is None else values[places]

    def _placed(self) -> dict[str, tuple[int, Dims]]:
        grown = {name: (allocator.aligned, allocator.dims) for name, allocator in self._growing.items()}
        return self._on_device | grown

    def _onnx_type(self, name: str) -> str:
        dtype: str = self._engine.get_tensor_dtype(name).name
        return _ONNX_NAMES.get(dtype, dtype.lower())

    def _is_on_host(self, name: str) -> bool:
        return bool(self._engine.get_tensor_location(name) == self._lib.trt.TensorLocation.HOST)

    def _keep(self, array: NDArray[Any]) -> int:
        self._kept.append(array)
        return int(array.ctypes.data)

    def _bind(self, name: str, address: int) -> None:
        if not self._context.set_tensor_address(name, address):
            raise self._lib.failure(f"the engine refuses the memory for {name!r}", "Please report it.")

    def _aliased_input(self, name: str) -> str | None:
        """The input that this output is written over, such as a KV cache. From TensorRT 10.15."""
        if not hasattr(self._engine, "get_aliased_input_tensor"):
            return None
        aliased: str | None = self._engine.get_aliased_input_tensor(name)
        return aliased

    def _make_room(self, name: str) -> None:
        if aliased := self._aliased_input(name):
            self._on_device[name] = self._on_device[aliased]
            self._bind(name, self._on_device[name][0])
            return
        dims = tuple(self._context.get_tensor_shape(name))
        if -1 in dims:
            self._growing[name] = _allocator(self._lib.trt, self._stream)
            self._context.set_output_allocator(name, self._growing[name])
            return
        size = self._bytes(name, dims)
        if self._is_on_host(name):
            self._on_host[name] = np.zeros(size + 1, np.uint8), dims
            self._bind(name, self._keep(self._on_host[name][0]))
        else:
            self._on_device[name] = self._stream.allocate(size), dims
            self._bind(name, self._on_device[name][0])

    def _bytes(self, name: str, dims: Dims) -> int:
        return self._elements(name, dims) * _BYTES.get(self._engine.get_tensor_dtype(name).name, 1)

    def _layout(self, name: str) -> tuple[Dims, int, int] | None:
        """Strides in vectors, the axis that is split into vectors or -1, and their width. None if linear."""
        engine = self._engine
        if engine.get_tensor_format(name) == self._lib.trt.TensorFormat.LINEAR:
            return None
        axis = engine.get_tensor_vectorized_dim(name)
        width = engine.get_tensor_components_per_element(name) if axis >= 0 else 1
        return tuple(self._context.get_tensor_strides(name)), axis, width

    def _elements(self, name: str, dims: Dims) -> int:
        """With a layout's padding."""
        layout = self._layout(name)
        if layout is None or 0 in dims:
            return math.prod(dims)
        strides, axis, width = layout
        counts = [math.ceil(size / width) if at == axis else size for at, size in enumerate(dims)]
        return width * max((count * stride for count, stride in zip(counts, strides, strict=True)), default=1)

    def _places(self, name: str, dims: Dims) -> Any:
        """Where each value lies in memory. None if linear."""
        layout = self._layout(name)
        if layout is None:
            return None
        strides, axis, width = layout
        places: Any = 0
        indices: Any = np.indices(dims, sparse=True)
        for at, index in enumerate(indices):
            step = strides[at] * width
            places = places + (index // width * step + index % width if at == axis else index * step)
        return places

    def _laid_out(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        places = self._places(name, array.shape)
        if places is None:
            return array
        padded = np.zeros(self._elements(name, array.shape), array.dtype)
        padded[places] = array
        return padded


def _allocator(trt: Any, stream: Stream) -> Any:
    """For an output whose size depends on the data. The same data comes each time, so it grows once."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        address, aligned, room = 0, 0, -1
        dims: Dims = (0,)

        # Where `reallocate_output_async` is not defined, TensorRT 10 and later call this.
        def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
            if size > self.room:
                self.address, self.room = stream.allocate(size + alignment), size
            self.aligned = self.address + -self.address % max(alignment, 1)
            return self.aligned

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            self.dims = tuple(shape)

    return Allocator()
