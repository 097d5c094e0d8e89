"""How one model is built and measured."""

from typing import Annotated, Literal

from msgspec import Meta

from perfwatch.backends import BACKENDS, DEFAULT_BACKEND, BackendName
from perfwatch.settings.rules import Budgets, Rules, Scope

Precision = Literal["fp32", "fp16", "bf16", "fp8", "int8", "int4"]
WrittenShapes = dict[str, str | int]  # an input's dimensions, or a named dimension's size


class ModelSettings(Budgets, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `[models.NAME]` table. Paths are relative to the settings file."""

    onnx: str | None = None
    engine: str | None = None  # measured as it is; `onnx` then only gives the costs
    prepare: str | None = None  # a shell command that makes the files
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
    input_data: str | dict[str, str] | list[str | dict[str, str]] = {}
    cuda_graph: bool = True
    data_transfers: bool = False  # copy inputs and outputs with each inference
    inference_streams: Annotated[int, Meta(gt=0, le=256)] = 1

    # Of the onnxruntime backend.
    threads: Annotated[int, Meta(gt=0, le=1024)] = 1
    graph_optimization_level: Literal["none", "basic", "extended", "all"] = "all"
    dynamic_quantization: bool = False

    reference: str | bool = False  # an ONNX file that gives the right outputs; true for `onnx` itself
    evaluate: str | None = None  # a shell command that prints the engine's score
    lower_score_is_better: bool = False

    rules: Rules = Rules()
    gpus: list[str] | None = None  # each must have a run; overrides the top-level list
    on: dict[str, Scope] = {}  # by GPU name

    @property
    def prebuilt_engine(self) -> str | None:
        """`engine`, where the backend measures that instead of building from `onnx`."""
        return self.engine if BACKENDS[self.backend].runs_plans else None

    @property
    def reduced_precisions(self) -> list[str]:
        """What the builder may use besides FP32."""
        named = [self.precision] if isinstance(self.precision, str) else self.precision
        return sorted(name for name in set(named) if name != "fp32")
