"""Time a whole ONNX Runtime session on the execution providers that the settings name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from perfwatch.errors import UnavailableError
from perfwatch.runners.machine.platforms import cpu_platform, gpu_platform
from perfwatch.runners.ort.optimization import LEVELS
from perfwatch.runners.ort.partitions import read_partitions
from perfwatch.runners.ort.runner import (
    PROFILE_WARM_UP,
    OnnxRuntimeSession,
    failing,
    import_onnxruntime,
    model_to_build,
    session_options,
)
from perfwatch.runners.protocol import Inspection, Job, Reporter, ShapeRange, Shapes

_TENSORRT = "TensorrtExecutionProvider"
_ON_GPU = (_TENSORRT, "CUDAExecutionProvider", "NvTensorRTRTXExecutionProvider")
_INSTALL = "Install the ONNX Runtime that has it, such as onnxruntime-gpu, or correct `providers`."


class ProvidersRunner:
    """What a provider compiles cannot be saved as a graph, so its engine is the model itself."""

    def __init__(self, job: Job, reporter: Reporter) -> None:
        self._ort = import_onnxruntime()
        available = self._ort.get_available_providers()
        for name in job.model.providers:
            if name not in available:
                raise UnavailableError(
                    f"this ONNX Runtime has no {name}, only {', '.join(available)}. {_INSTALL}"
                )
        tools = {"onnxruntime": self._ort.__version__}
        if any(name in _ON_GPU for name in job.model.providers):
            self.platform = gpu_platform(job, "onnxruntime", tools)
        else:
            self.platform = cpu_platform("onnxruntime", tools)

    def build(self, job: Job, ranges: Mapping[str, ShapeRange], engine: Path, timing_cache: Path) -> None:
        with model_to_build(job) as (source, is_large):
            model = onnx.load(source, format="protobuf")
        _name_nodes(model.graph)
        onnx.save(model, engine, format="protobuf", save_as_external_data=is_large, location="weights")
        with failing(f"ONNX Runtime cannot build {job.model.onnx}", "Check `provider_options`."):
            _open(self._ort, job, engine, session_options(self._ort, job.model.threads))

    @contextmanager
    def load(self, job: Job, engine: Path, shapes: Shapes) -> Iterator["_ProviderSession"]:
        with failing("ONNX Runtime cannot run the model", "Check `shapes` and `input_data`."):
            yield _ProviderSession(self._ort, job, engine, shapes)


class _ProviderSession(OnnxRuntimeSession):
    def open_session(self, options: Any) -> Any:
        return _open(self._ort, self._job, self._engine, options)

    def read_profile(self, graph: Any, session: Any, events: list[dict[str, Any]]) -> Inspection:
        # Before 1.24 it does not tell which nodes a partition holds.
        assigned: list[Any] = getattr(session, "get_provider_graph_assignment_info", list)()
        nodes = [(part.ep_name, [node.name for node in part.get_nodes()]) for part in assigned]
        return Inspection(*read_partitions(graph, events, nodes, PROFILE_WARM_UP))


def _name_nodes(graph: Any) -> None:
    """The profiler tells nodes apart by name alone. TensorRT gives a nameless one the same name."""
    for node in graph.node:
        node.name = node.name or f"node_of_{node.output[0]}"


def _open(ort: Any, job: Job, engine: Path, options: Any) -> Any:
    model = job.model
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.graph_optimization_level = getattr(
        ort.GraphOptimizationLevel, LEVELS[model.graph_optimization_level]
    )
    session = ort.InferenceSession(
        str(engine),
        options,
        providers=model.providers,
        provider_options=[_provider_options(job, name, engine) for name in model.providers],
        enable_fallback=0,
    )
    # One that cannot start only logs a warning, and the session runs without it.
    for name in model.providers:
        if name not in session.get_providers():
            raise UnavailableError(
                f"{name} did not start, so the model would run without it. "
                "Check its `provider_options`, and that its libraries and its device can be found."
            )
    return session


def _provider_options(job: Job, provider: str, engine: Path) -> dict[str, object]:
    options: dict[str, object] = dict(job.model.provider_options.get(provider, {}))
    if provider in _ON_GPU:
        options["device_id"] = job.machine.device
    if provider == _TENSORRT:
        # Beside this model alone: in a folder that commits share, the provider may load another's engine.
        options |= {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(engine.parent)}
    return options
