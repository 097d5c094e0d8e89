"""A `tensorrt` module made of the real bindings. Only the classes that need a GPU are stand-ins.

Those take their members and signatures from the real ones, and replay a recording.
"""

import ctypes
import json
import math
import os
import signal
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.runners.standins import cuda
from tests.runners.standins.strict import Strict, checked
from tests.runners.standins.world import current as world
from tests.runners.standins.world import recording

trt = None  # the real bindings
_SIZES = {"FLOAT": 4, "HALF": 2, "INT8": 1, "INT32": 4, "INT64": 8, "BOOL": 1}
_LAYERS = '{"Layers": [{"Name": "all", "LayerType": "Myelin", "Inputs": [], "Outputs": []}]}'


def _strict(fake):
    return Strict(getattr(trt, type(fake).__name__), fake)


def _error(logger, message):
    logger.log(trt.ILogger.Severity.ERROR, message)


class ITensor:
    def __init__(self, name, dims, dtype="FLOAT", is_shape_tensor=False):
        self.name, self.shape, self.is_shape_tensor = name, trt.Dims(dims), is_shape_tensor
        self.dtype = getattr(trt.DataType, dtype, trt.DataType.INT32)  # 8.6 narrows INT64
        self.allowed_formats, self.range = 1 << int(trt.TensorFormat.LINEAR), None

    def set_dynamic_range(self, low, high):
        self.range = [low, high]
        return True

    def described(self):
        formats = trt.TensorFormat.__members__.items()
        layout = next(name for name, bit in formats if self.allowed_formats >> int(bit) & 1)
        return {
            "dims": list(self.shape),
            "dtype": self.dtype.name,
            "layout": layout,
            "host": self.is_shape_tensor,
            "range": self.range,
        }


class ILayer:
    def __init__(self, op_type, inputs, outputs):
        self.type = trt.LayerType.QUANTIZE if op_type == "QuantizeLinear" else trt.LayerType.CONVOLUTION
        self.num_inputs, self.num_outputs = len(inputs), len(outputs)
        self.get_input, self.get_output = inputs.__getitem__, outputs.__getitem__


class INetworkDefinition:
    def __init__(self, flags):
        members = trt.NetworkDefinitionCreationFlag.__members__.items()
        self.flags = [name for name, bit in members if flags >> int(bit) & 1]
        assert "EXPLICIT_BATCH" in self.flags or not trt.__version__.startswith("8.")

    def fill(self, inputs, outputs, layers):
        self.inputs, self.outputs = inputs, outputs
        self.num_inputs, self.num_outputs, self.num_layers = map(len, (inputs, outputs, layers))
        self.get_input, self.get_output, self.get_layer = (
            layer.__getitem__ for layer in (inputs, outputs, layers)
        )


class OnnxParser:
    def __init__(self, network, logger):
        self.network, self.errors = network.fake, []

    def parse_from_file(self, path):
        import onnx

        if world.crashes_on == Path(path).name:
            os.kill(os.getpid(), signal.SIGSEGV)
        graph = onnx.load(path).graph
        self.errors = [
            f"Plugin not found: {node.op_type}" for node in graph.node if node.op_type == "Unheard"
        ]
        self.num_errors, self.get_error = len(self.errors), self.errors.__getitem__
        shape_tensors = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
        tensors = {}
        for value in graph.input:
            dims = [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
            dtype = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)
            tensors[value.name] = _strict(ITensor(value.name, dims, dtype, value.name in shape_tensors))
        inputs, layers = list(tensors.values()), []
        for node in graph.node:
            dims = [-1, 4] if world.growing_output else [2, 10, 1, 1]
            tensors |= {name: _strict(ITensor(name, dims)) for name in node.output}
            if node.op_type == "Shape":
                tensors[node.output[0]] = _strict(ITensor(node.output[0], [2], "INT32", is_shape_tensor=True))
            sides = ([tensors.get(name) for name in names] for names in (node.input, node.output))
            layers.append(_strict(ILayer(node.op_type, *sides)))
        self.network.fill(inputs, [tensors[value.name] for value in graph.output], layers)
        world.builds.append({"recording": world.recording})
        return not self.errors


class IOptimizationProfile:
    def __init__(self):
        self.shapes, self.values = {}, {}

    def set_shape(self, name, *bounds):
        self.shapes[name] = list(map(list, bounds))

    def set_shape_input(self, name, *bounds):
        self.values[name] = list(bounds)


class ITimingCache:
    def __init__(self, content):
        self.content = content

    def serialize(self):
        return self.content + b"timed;"


class IBuilderConfig:
    has_profile = False

    def __init__(self):
        self.flags, self.pools, self.profile, self.cache = {"TF32"}, {}, IOptimizationProfile(), None

    def set_flag(self, flag):
        self.flags.add(flag.name)

    def clear_flag(self, flag):
        self.flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, size):
        self.pools[pool.name] = size

    def add_optimization_profile(self, profile):
        self.profile, self.has_profile = profile.fake, True
        return 0

    def create_timing_cache(self, content):
        return _strict(ITimingCache(content)) if not content.replace(b"timed;", b"") else None

    def set_timing_cache(self, cache, ignore_mismatch):
        self.cache = cache
        return True

    def get_timing_cache(self):
        return self.cache


class Builder:
    def __init__(self, logger):
        assert world.has_context
        self.logger, self.num_DLA_cores = logger, world.dla_cores

    def create_network(self, flags):
        return _strict(INetworkDefinition(flags))

    def create_builder_config(self):
        return _strict(IBuilderConfig())

    def create_optimization_profile(self):
        return _strict(IOptimizationProfile())

    def build_serialized_network(self, network, config):
        network, config = network.fake, config.fake
        if world.build_error:
            return _error(self.logger, world.build_error)
        for tensor in network.inputs:
            assert not tensor.is_shape_tensor or tensor.name in config.profile.values
            assert -1 not in tensor.shape or tensor.name in config.profile.shapes
        settings = {name: getattr(value, "name", value) for name, value in vars(config).items()}
        world.builds[-1] |= settings | {
            "version": [trt.__version__, world.build_number],
            "has_profile": config.has_profile,
            "flags": sorted(config.flags),
            "network_flags": network.flags,
            "profile": vars(config.profile),
            "cache": config.cache.fake.content.decode(),
            "inputs": {tensor.name: tensor.fake.described() for tensor in network.inputs},
            "outputs": {tensor.name: tensor.fake.described() for tensor in network.outputs},
        }
        return json.dumps(world.builds[-1]).encode()


class Runtime:
    def __init__(self, logger):
        self.logger = logger

    def deserialize_cuda_engine(self, content):
        plan = json.loads(content) if content.startswith(b"{") else {}
        if plan.get("version") != [trt.__version__, world.build_number]:
            return _error(self.logger, "Serialization assertion failed. Version tag does not match.")
        return _strict(ICudaEngine(plan, self.logger))


class ICudaEngine:
    device_memory_size = device_memory_size_v2 = 51_380_224

    def __init__(self, plan, logger):
        self.plan, self.logger, self.tensors = plan, logger, plan["inputs"] | plan["outputs"]
        self.num_optimization_profiles = world.optimization_profiles
        self.num_io_tensors, self.get_tensor_name = len(self.tensors), list(self.tensors).__getitem__
        if folder := plan["recording"]:
            self.layer_info, self.rows, self.times = recording(folder)
        else:
            self.layer_info, self.rows, self.times = (
                _LAYERS,
                [("all", world.inference_ms)],
                [world.inference_ms],
            )

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self.plan["inputs"] else trt.TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return trt.Dims(self.tensors[name]["dims"])

    def get_tensor_dtype(self, name):
        return getattr(trt.DataType, self.tensors[name]["dtype"])

    def get_tensor_location(self, name):
        return trt.TensorLocation.HOST if self.tensors[name]["host"] else trt.TensorLocation.DEVICE

    def is_shape_inference_io(self, name):
        return self.tensors[name]["host"]

    def get_tensor_format(self, name):
        return getattr(trt.TensorFormat, self.tensors[name]["layout"])

    def get_tensor_vectorized_dim(self, name):
        return -1 if self.tensors[name]["layout"] in ("LINEAR", "HWC") else 1

    def get_tensor_components_per_element(self, name):
        return {"HWC8": 8, "CHW4": 4}.get(self.tensors[name]["layout"], -1)

    def get_aliased_input_tensor(self, name):
        return world.aliases.get(name)

    def get_tensor_profile_shape(self, name, index):
        return list(map(trt.Dims, self.plan["profile"]["shapes"][name]))

    def create_execution_context(self):
        return _strict(IExecutionContext(self))

    def create_engine_inspector(self):
        return _strict(EngineInspector(self))


class EngineInspector:
    def __init__(self, engine):
        self.engine = engine

    def get_engine_information(self, form):
        assert form == trt.LayerInformationFormat.JSON
        assert self.engine.plan["profiling_verbosity"] == "DETAILED"
        assert not self.execution_context.infer_shapes()
        return self.engine.layer_info


class IExecutionContext:
    profiler, enqueue_emits_profile = None, True

    def __init__(self, engine):
        self.engine, self.addresses, self.allocators = engine, {}, {}
        self.dims = {name: tensor["dims"] for name, tensor in engine.tensors.items()}
        self.inferences, self.unreported = 0, False
        world.contexts.append(0)

    def set_optimization_profile_async(self, index, stream):
        assert not self.addresses, "shapes and addresses are set after the profile"
        world.contexts[-1] = index
        return True

    def set_input_shape(self, name, dims):
        low, _, high = self.engine.plan["profile"]["shapes"][name]
        if not all(a <= b <= c for a, b, c in zip(low, dims, high, strict=True)):
            return bool(_error(self.engine.logger, "Set dimensions do not satisfy any optimization profile."))
        self.dims[name] = list(dims)
        return True

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return name in self.engine.tensors and address != 0

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator
        return True

    def infer_shapes(self):
        inputs = self.engine.plan["inputs"].items()
        return [
            name
            for name, one in inputs
            if -1 in self.dims[name] or (one["host"] and name not in self.addresses)
        ]

    def get_tensor_shape(self, name):
        assert not self.infer_shapes()
        return trt.Dims(
            [-1, 4] if world.growing_output and name in self.engine.plan["outputs"] else self.dims[name]
        )

    def get_tensor_strides(self, name):
        """In vectors, as NVIDIA's description of each format gives them."""
        _, c, h, w = self.dims[name]
        vectors = math.ceil(c / abs(self.engine.get_tensor_components_per_element(name)))
        if self.engine.tensors[name]["layout"].startswith("HWC"):
            return trt.Dims([h * w * vectors, 1, w * vectors, vectors])
        return trt.Dims([vectors * h * w, h * w, w, 1])

    def _check_memory(self):
        for output, aliased in world.aliases.items():  # `IKVCacheUpdateLayer` in NvInfer.h
            assert self.addresses[output] == self.addresses[aliased], f"{output} must lie on {aliased}"
        for name, tensor in self.engine.tensors.items():
            dims, size = list(self.dims[name]), _SIZES[tensor["dtype"]]
            if name in self.allocators:
                address = self.allocators[name].reallocate_output(name, 0, 1000, 512)
                self.allocators[name].notify_shape(name, trt.Dims([7, 4]))
                assert address % 512 == 0
                assert cuda.room_at(address) >= 1000
            elif tensor["host"] and name in self.engine.plan["outputs"]:
                ctypes.memmove(self.addresses[name], np.array([4, 6], np.int32).tobytes(), 8)
            elif tensor["host"]:
                values = np.frombuffer(
                    ctypes.string_at(self.addresses[name], dims[0] * size), f"i{size}"
                ).tolist()
                low, _, high = self.engine.plan["profile"]["values"][name]
                assert low <= values <= high
            else:
                if tensor["layout"] != "LINEAR":
                    dims[1] += -dims[1] % abs(self.engine.get_tensor_components_per_element(name))
                assert cuda.room_at(self.addresses[name]) >= math.prod(dims) * size, f"{name} overflows"

    def execute_async_v3(self, stream):
        assert stream in world.live, "the default stream synchronises"
        assert self.nvtx_verbosity == trt.ProfilingVerbosity.LAYER_NAMES_ONLY  # trtexec's, in sampleOptions.h
        capturing, profiled = cuda.gpu.capture is not None, self.profiler is not None
        assert self.inferences or not capturing, "enqueue once before capturing"
        if capturing and (not world.capturable or (profiled and self.enqueue_emits_profile)):
            cuda.spoil_capture()
            return bool(_error(self.engine.logger, "operation not permitted when stream is capturing"))
        if not self.inferences:
            self._check_memory()

        def work():
            self.inferences += 1
            self.unreported = profiled and (world.profiles_graphs or not capturing)
            return self.engine.times[self.inferences % len(self.engine.times)] * (1.5 if profiled else 1)

        if not capturing:
            cuda.gpu.host_ms += world.enqueue_ms
        cuda.submit(work)
        return True

    def report_to_profiler(self):
        reported, self.unreported = self.unreported, False
        if world.profiler_fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        for name, ms in self.engine.rows if reported and world.profiler_fault != "silent" else ():
            self.profiler.report_layer_time("stranger" if world.profiler_fault else name, ms)
        return reported


def _constructor(fake):
    real = getattr(trt, fake.__name__)
    return checked(real.__init__, lambda *arguments: _strict(fake(*arguments)), first=(Strict(real, None),))


def install(bindings, libraries):
    """`libraries` holds empty ones under TensorRT's names, which the bindings need in order to load."""
    global trt
    for library in Path(libraries).glob("*.so.*"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    sys.path.append(str(bindings))
    import tensorrt_bindings as trt

    module = sys.modules["tensorrt"] = ModuleType("tensorrt")
    vars(module).update({name: value for name, value in vars(trt).items() if name[0] != "_"})
    module.__version__, module.__spec__ = trt.__version__, trt.__spec__
    for fake in (Builder, OnnxParser, Runtime):
        setattr(module, fake.__name__, _constructor(fake))
    module.init_libnvinfer_plugins = checked(trt.init_libnvinfer_plugins, lambda logger, namespace: True)
    registry = Strict(trt.IPluginRegistry, SimpleNamespace(load_library=_load_library))
    module.get_plugin_registry = checked(trt.get_plugin_registry, lambda: registry)


def _load_library(path):
    world.plugins.append(Path(path).name)
