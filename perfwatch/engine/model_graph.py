"""An ONNX model at the measured shapes, without its weights' values."""

from msgspec import Struct
from msgspec.structs import replace

Dims = tuple[int, ...]  # -1 where unknown
TRAINING_MODE = "training_mode"  # the attribute of a node that was exported so


class ModelWeight(Struct, frozen=True, array_like=True, gc=False):
    """A stored tensor."""

    dims: Dims
    dtype: str | None


class Node(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    name: str
    op: str  # outside ONNX's own domain, with that domain before it: `com.microsoft.Attention`
    inputs: tuple[Dims | None, ...] = ()  # None where left out, or of unknown rank
    outputs: tuple[Dims | None, ...] = ()
    # (input's position, index in `ModelGraph.weights`), seen through casts, transposes and Q/DQ
    weights: tuple[tuple[int, int], ...] = ()
    attributes: dict[str, int | str] = {}
    caller: str | None = None  # the top-level node whose function or subgraph holds this one
    conditional: bool = False  # the data decide how often it runs


class Authoring(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What lets a verdict speak of a model as its author does. Both are by node name."""

    attributes: dict[str, dict[str, str]] = {}  # such as `kernel_shape`: `[3, 3]`
    activations: dict[str, str] = {}  # `SiLU`, for the Sigmoid and the Mul that make one up


class ModelGraph(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is kept of an ONNX model, so that its costs can be counted again by a later release."""

    inputs: dict[str, Dims] = {}
    outputs: tuple[str, ...] = ()
    nodes: tuple[Node, ...] = ()  # in execution order, less those that only prepare constants or shapes
    weights: tuple[ModelWeight, ...] = ()
    dimensions: dict[str, int] = {}  # the inputs' dynamic dimensions, where the model names them all
    opset: int | None = None  # of ONNX's own domain
    authoring: Authoring | None = None  # earlier releases kept none

    @property
    def label(self) -> str | None:
        """`batch_size=8, sequence_length=128`."""
        return ", ".join(f"{name}={size}" for name, size in sorted(self.dimensions.items())) or None

    @property
    def training_nodes(self) -> list[Node]:
        """Those that show an export in training mode. Before opset 14, a batch norm's extra outputs do."""
        return [
            node
            for node in self.nodes
            if TRAINING_MODE in node.attributes or (node.op == "BatchNormalization" and len(node.outputs) > 1)
        ]

    def unlabelled(self) -> "ModelGraph":
        """What decides whether two graphs are one: earlier releases kept none of these."""
        return replace(self, dimensions={}, opset=None, authoring=None)

    def operator_of(self, node: Node) -> str:
        """In its author's words."""
        activation = self.authoring.activations.get(node.name) if self.authoring else None
        return activation or node.op.rpartition(".")[2]
