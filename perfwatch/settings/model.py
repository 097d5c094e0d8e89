"""How one model is built and measured."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import force_setattr, replace

from perfwatch.backends import BACKENDS, DEFAULT_BACKEND, PROGRAM_BACKEND, BackendName
from perfwatch.settings.rules import Budgets, Rules, Scope

Precision = Literal["fp32", "fp16", "bf16", "fp8", "int8", "int4"]
OutputKindSetting = Literal["values", "probabilities", "detections", "picture", "labels", "ignored"]
WrittenShapes = dict[str, str | int]  # an input's dimensions, or a named dimension's size
InputData = str | dict[str, str] | list[str | dict[str, str]]
Arrivals = Literal["even", "poisson"]
_Rate = Annotated[float, Meta(ge=0.01, le=1e6)]
_Streams = Annotated[int, Meta(gt=0, le=256)]
_Threads = Annotated[int, Meta(gt=0, le=1024)]
_Name = Annotated[str, Meta(min_length=1)]


class Workload(Budgets, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `[models.NAME.workloads.WORKLOAD]` table: one way to run the model. What is unset is the model's."""

    shapes: WrittenShapes | list[WrittenShapes] | None = None
    input_data: InputData | None = None
    cuda_graph: bool | None = None
    data_transfers: bool | None = None
    inference_streams: _Streams | None = None
    threads: _Threads | None = None
    rate_hz: _Rate | None = None
    arrivals: Arrivals | None = None
    command: _Name | None = None

    rules: Rules = Rules()
    on: dict[str, Scope] = {}  # by GPU name

    @property
    def run_settings(self) -> dict[str, object]:
        names = (name for name in self.__struct_fields__ if name not in (*Scope.__struct_fields__, "on"))
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class ModelSettings(Budgets, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `[models.NAME]` table. Paths are relative to the settings file."""

    onnx: str | None = None
    engine: str | None = None  # measured as it is; `onnx` then only gives the costs
    command: _Name | None = None  # a shell command: a program to time, in place of an engine
    prepare: str | None = None  # a shell command that makes the files
    sources: list[_Name] = []  # what decides those files. If none of them changed, `prepare` is not run
    backend: BackendName = DEFAULT_BACKEND.name
    shapes: WrittenShapes | list[WrittenShapes] = {}  # a list measures several, a series each
    min_shapes: WrittenShapes = {}
    opt_shapes: WrittenShapes = {}
    max_shapes: WrittenShapes = {}

    precision: Precision | list[Precision] = "fp32"
    tf32: bool = True
    strongly_typed: bool = False
    input_formats: list[str] = []  # as trtexec's: one for all inputs, or one each
    output_formats: list[str] = []
    workspace_mib: Annotated[int, Meta(gt=0, le=2**30)] | None = None
    optimization_level: Annotated[int, Meta(ge=0, le=5)] | None = None
    tiling_optimization_level: Annotated[int, Meta(ge=0, le=3)] | None = None
    max_aux_streams: Annotated[int, Meta(ge=0, le=256)] | None = None
    sparsity: bool = False  # use sparse kernels for weights that are already pruned
    timing_cache: str | None = None  # a file that each build starts from, and never writes
    plugins: list[str] = []
    dla_core: Annotated[int, Meta(ge=0, le=255)] | None = None
    trtexec_args: list[str] = []

    # An .npz, .npy or Polygraphy's .json file, or an .npy file by input name; or a list, for several shapes.
    input_data: InputData = {}
    cuda_graph: bool = True
    data_transfers: bool = False  # copy inputs and outputs with each inference
    inference_streams: _Streams = 1
    rate_hz: _Rate | None = None  # inferences fall due at this rate, instead of running flat out
    arrivals: Arrivals = "even"
    workloads: dict[_Name, Workload] = {}

    # Of the onnxruntime backend.
    threads: _Threads = 1
    graph_optimization_level: Literal["none", "basic", "extended", "all"] = "all"
    dynamic_quantization: bool = False
    providers: list[_Name] = []  # the first is the one that should run the whole model
    provider_options: dict[str, dict[str, str | bool | int | float]] = {}

    # An ONNX file that gives the right outputs, or true for `onnx` itself; or an .npz of them for each
    # entry of `input_data`.
    reference: str | bool | list[str] = False
    output_kinds: dict[
        str, OutputKindSetting
    ] = {}  # by name, where perfwatch takes an output for the wrong thing
    evaluate: str | None = None  # a shell command that prints the engine's score
    lower_score_is_better: bool = False

    rules: Rules = Rules()
    gpus: list[str] | None = None  # each must have a run; overrides the top-level list
    on: dict[str, Scope] = {}  # by GPU name

    def __post_init__(self) -> None:
        commands = [self.command, *(workload.command for workload in self.workloads.values())]
        if any(commands) and self.backend == DEFAULT_BACKEND.name:
            force_setattr(self, "backend", PROGRAM_BACKEND.name)

    @property
    def is_program(self) -> bool:
        return BACKENDS[self.backend].is_program

    @property
    def is_measured(self) -> bool:
        """Else the table only holds rules, for runs that are ingested."""
        return bool(self.onnx or self.engine or self.is_program)

    def for_workload(self, name: str) -> "ModelSettings":
        """It keeps all workloads, each with its shapes, since one engine is built to serve them all."""
        workloads = {
            other: replace(workload, shapes=self.shapes if workload.shapes is None else workload.shapes)
            for other, workload in self.workloads.items()
        }
        return replace(self, workloads=workloads, **workloads[name].run_settings)

    @property
    def prebuilt_engine(self) -> str | None:
        """`engine`, where the backend measures that instead of building from `onnx`."""
        return self.engine if BACKENDS[self.backend].runs_plans else None

    @property
    def reduced_precisions(self) -> list[str]:
        """What the builder may use besides FP32."""
        named = [self.precision] if isinstance(self.precision, str) else self.precision
        return sorted(name for name in set(named) if name != "fp32")
