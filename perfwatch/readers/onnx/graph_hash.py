"""Hash what an ONNX file computes. Exporters also write stack traces and paths, which change for nothing."""

import hashlib
from pathlib import Path
from typing import Any

_METADATA = ("doc_string", "metadata_props")
_MODEL_METADATA = ("producer_name", "producer_version", "domain", "model_version")


def hash_without_metadata(path: Path) -> str:
    """Of the file alone, without its external data."""
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    for field in _MODEL_METADATA:
        model.ClearField(field)  # type: ignore[arg-type, unused-ignore]
    model.graph.ClearField("name")
    _clear_metadata(model)
    return hashlib.sha256(model.SerializeToString(deterministic=True)).hexdigest()[:32]


def _clear_metadata(message: Any) -> None:
    if message.DESCRIPTOR.name == "TensorProto":  # listing its fields would copy its data
        for name in set(_METADATA).intersection(message.DESCRIPTOR.fields_by_name):
            message.ClearField(name)
        return
    for field, value in message.ListFields():
        if field.name in _METADATA:
            message.ClearField(field.name)
        elif field.message_type and field.name != "type":
            for inner in [value] if hasattr(value, "DESCRIPTOR") else value:
                _clear_metadata(inner)
