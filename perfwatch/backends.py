"""The table of backends: what each honours, and how to speak of it. No other code tests a backend's name."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

# Of a model's settings. `trtexec` is the one that stands under [runner].
_SHAPES = frozenset({"shapes", "opt_shapes", "input_data"})
_RUNNING_A_PLAN = frozenset(
    {"engine", "plugins", "dla_core", "cuda_graph", "data_transfers", "inference_streams"}
)
_BUILDING_A_PLAN = frozenset(
    {
        *("onnx", "min_shapes", "max_shapes", "precision", "tf32", "strongly_typed", "sparsity"),
        *("input_formats", "output_formats", "workspace_mib", "max_aux_streams", "timing_cache"),
        *("optimization_level", "tiling_optimization_level"),
    }
)
_TENSORRT = _SHAPES | _RUNNING_A_PLAN | _BUILDING_A_PLAN
_ONNX_RUNTIME = _SHAPES | {"onnx", "threads", "graph_optimization_level", "dynamic_quantization"}
_PROVIDERS = frozenset({"providers", "provider_options"})
_RATE = frozenset({"rate_hz", "arrivals"})


class Backend(NamedTuple):
    name: str
    runner: str  # `module:class`, imported only when it is chosen
    honours: frozenset[str]  # the settings that change what it builds or how it runs
    needs: tuple[str, ...]  # the checks of `doctor` that it cannot do without
    title: str = "TensorRT"
    built: str = "engine"  # what it measures, in a sentence
    device: Literal["GPU", "CPU"] = "GPU"
    has_tactics: bool = True  # its builder chooses kernels by timing them, so two builds can differ
    is_in_process: bool = True  # else each round is a launch of another program
    instead_of: Mapping[str, str] = {}  # its own setting, for one that it ignores

    @property
    def runs_plans(self) -> bool:
        """Whether it takes an engine that TensorRT built."""
        return "engine" in self.honours

    @property
    def is_program(self) -> bool:
        """Whether it times the user's own command, which has stages in place of layers, and no build."""
        return "command" in self.honours


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend(
            "tensorrt", "perfwatch.runners.trt.runner:TensorRTRunner", _TENSORRT | _RATE, ("GPU", "TensorRT")
        ),
        Backend(
            "trtexec",
            "perfwatch.runners.trtexec.runner:TrtexecRunner",
            _TENSORRT | {"trtexec", "trtexec_args"},
            ("trtexec",),
            is_in_process=False,
        ),
        Backend(
            "onnxruntime",
            "perfwatch.runners.ort.runner:OnnxRuntimeRunner",
            _ONNX_RUNTIME | _PROVIDERS | _RATE,
            ("ONNX Runtime",),
            title="ONNX Runtime",
            built="model",
            device="CPU",
            has_tactics=False,
            instead_of={
                "precision": "dynamic_quantization",
                "optimization_level": "graph_optimization_level",
            },
        ),
        Backend(
            "command",
            "perfwatch.runners.command.runner:CommandRunner",
            _RATE | {"command"},
            (),
            title="A program",
            built="program",
            has_tactics=False,
        ),
    )
}
DEFAULT_BACKEND = BACKENDS["tensorrt"]
PROGRAM_BACKEND = BACKENDS["command"]
EXPORTS_BACKEND = BACKENDS["trtexec"]  # whose files `ingest` reads

if TYPE_CHECKING:
    BackendName = str
else:
    BackendName = Literal[tuple(BACKENDS)]


def backend_named(name: str | None) -> Backend:
    """For a stored name, which may be missing or of a later release. That is spoken of as TensorRT is."""
    return BACKENDS.get(name or "", DEFAULT_BACKEND)
