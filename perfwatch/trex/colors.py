"""Colours by layer type and by precision, the same as in the graph and the report."""

from perfwatch.views.palette import KIND_COLORS, PRECISION_COLORS, UNKNOWN_COLOR

__all__ = ["layer_colormap", "precision_colormap"]


class _ColorsWithDefault(dict[str | None, str]):
    def __missing__(self, key: str | None) -> str:
        return UNKNOWN_COLOR


precision_colormap = _ColorsWithDefault(PRECISION_COLORS.items())

layer_colormap = _ColorsWithDefault(
    {
        "Convolution": KIND_COLORS["convolution"],
        "ConvActPool": "#6699CC",
        "Deconvolution": KIND_COLORS["deconvolution"],
        "MatrixMultiply": KIND_COLORS["matmul"],
        "gemm": KIND_COLORS["matmul"],
        "Pooling": KIND_COLORS["pooling"],
        "Reformat": KIND_COLORS["reformat"],
        "PluginV2": KIND_COLORS["plugin"],
        "PluginV3": KIND_COLORS["plugin"],
        "Myelin": KIND_COLORS["opaque"],
        "Constant": KIND_COLORS["constant"],
        "NoOp": KIND_COLORS["noop"],
        "kgen": KIND_COLORS["other"],
        "PointWise": "#999933",
        "ElementWise": "#117733",
        "Scale": "#99DDCC",
        "Shuffle": "#FFAABB",
        "Slice": "#AA4499",
        "SoftMax": "#CC79A7",
        "Resize": "#E69F00",
    }
)
