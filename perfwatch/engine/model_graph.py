"""An ONNX model at the measured shapes, without its weights' values."""

from msgspec import Struct


class ModelGraph(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is kept of an ONNX model, so that its costs can be counted again by a later release."""
