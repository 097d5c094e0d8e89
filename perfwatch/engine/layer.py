"""An engine's layers and tensors, the same for every TensorRT version and backend."""

import re
from typing import Any, Literal

from msgspec import Struct

from perfwatch.engine.formats import byte_size

Kind = Literal[
    "convolution",  # also when an activation, a residual or a pooling is fused into it
    "deconvolution",
    "matmul",
    "attention",
    "pooling",
    "reformat",
    "constant",
    "noop",  # launches nothing: NoOp, shape_call, signal, wait
    "plugin",
    "opaque",  # a whole subgraph: Myelin, a DLA node
    "stage",  # a part of a program
    "other",
    "unknown",  # the export gives no types
]
_INDEX_TYPES = (None, "BOOL", "INT32", "INT64")
# ONNX Runtime's, which read FP32 or UINT8.
_INT8_PRODUCT = re.compile(
    r"DynamicQuantizeMatMul|(MatMul|Conv)Integer.*|QLinear(Conv|MatMul)|QGemm|QAttention"
)


class Tensor(Struct, frozen=True, gc=False):
    name: str
    dims: tuple[int, ...]  # -1 where dynamic
    dtype: str | None  # FP32, FP16, BF16, FP8, FP4, INT64, INT32, INT8, UINT8, INT4, BOOL, ...
    layout: str | None  # NCHW (linear, at any rank), NHWC, NHWC8, NC/32HW32, ...
    size_bytes: int | None  # with a vectorised layout's padding


class Layer(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    type: str | None  # `LayerType`, as exported
    kind: Kind
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    constants: tuple[Tensor, ...] = ()
    tactic: str | None = None  # `TacticName`
    tactic_value: str | None = None
    onnx_nodes: tuple[str, ...] = ()  # the source nodes that `Metadata` names
    params: int | None = None
    macs: int | None = None  # 0 for a layer known to multiply nothing
    hides_params: bool = False  # it has weights or biases beyond `params`
    weight_bytes: int | None = None
    latency_ms: float | None = None  # the mean; None if it never ran or there is no profile
    profile_row: int | None = None  # where `latency_ms` stands in the measurement's profile
    exported: dict[str, Any] = {}  # the layer's object in the layer info, unknown keys included

    @property
    def flops(self) -> int | None:
        return None if self.macs is None else 2 * self.macs

    @property
    def is_reformat(self) -> bool:
        return self.kind == "reformat"

    @property
    def precision(self) -> str | None:
        """The type that it computes in. A product's residual may be wider, and may be listed first."""
        read: list[str | None] = [tensor.dtype for tensor in self.inputs if tensor.dtype not in _INDEX_TYPES]
        if self.kind in ("convolution", "deconvolution", "matmul", "attention"):
            if _INT8_PRODUCT.fullmatch(self.type or ""):
                return "INT8"
            read.sort(key=lambda dtype: byte_size(2, dtype) or 0)
        if not read:
            read = [tensor.dtype for tensor in self.outputs if tensor.dtype not in _INDEX_TYPES]
        return next(filter(None, read or [tensor.dtype for tensor in self.inputs + self.outputs]), None)

    @property
    def io_bytes(self) -> int | None:
        sizes = [tensor.size_bytes for tensor in self.inputs + self.outputs]
        return None if not sizes or None in sizes else sum(filter(None, sizes))

    @property
    def bytes_moved(self) -> int | None:
        """Inputs, outputs and weights: the least that the layer reads and writes."""
        return None if (io_bytes := self.io_bytes) is None else io_bytes + (self.weight_bytes or 0)
