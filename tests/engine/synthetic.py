"""Made-up exports, laid out as TensorRT writes them."""

import json

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Measurement, Profile

NHWC = "(NHWC) Channel major format"


def tensor(name, dims, spelling="Row major linear FP32"):
    return {"Name": name, "Dimensions": list(dims), "Format/Datatype": spelling}


def tensor_11(name, dims, dtype="Half", layout="(Linear) Row major linear format"):
    return {"Name": name, "Dimensions": list(dims), "Datatype": dtype, "Format": layout}


def layer(name, layer_type, inputs=(), outputs=(), nodes=(), **keys):
    metadata = "\x1f".join(f"[ONNX Layer: {node}]" for node in nodes)
    common = {"Name": name, "LayerType": layer_type, "Inputs": list(inputs), "Outputs": list(outputs)}
    return common | keys | {"Metadata": metadata}


def step(name, layer_type, source, target, dims=(1, 8, 4, 4), **keys):
    return layer(name, layer_type, [tensor(source, dims)], [tensor(target, dims)], **keys)


def weights(count, dtype="Float"):
    return {"Type": dtype, "Count": count}


def layer_info(layers, bindings=("x", "y")):
    return json.dumps({"Layers": layers, "Bindings": list(bindings)}, indent=2)


def engine_of(layers, rows=None, bindings=("x", "y"), **fields):
    """`rows` are the profile's (name, ms) pairs."""
    if rows is not None:
        fields["profile"] = Profile(
            names=tuple(name for name, _ in rows), mean_ms=tuple(ms for _, ms in rows)
        )
    return derive(Measurement(layer_info=layer_info(layers, bindings), **fields))


def profile_text(rows, count=10):
    """Names are not escaped, as trtexec does not escape them."""
    total = sum(ms for _, ms in rows)
    lines = [
        f', {{ "name" : "{name}", "timeMs" : {ms * count:g}, "averageMs" : {ms:g}, "medianMs" : {ms:g}, '
        f'"percentage" : {f"{100 * ms / total:g}" if total else "-nan"} }}\n'
        for name, ms in rows
    ]
    return f'[\n  {{ "count" : {count} }}\n{"".join(lines)}]\n'


def log_text(body, version=" [TensorRT v110100] [b7]", flags="--loadEngine=m.plan", result="PASSED"):
    """Each line of `body` is an info message, unless it names its own level."""
    banner = f"TensorRT.trtexec{version} # trtexec {flags}\n"
    lines = [
        line if line.startswith(("[W]", "[E]")) else f"[I] {line}" for line in body.strip("\n").split("\n")
    ]
    stamped = "".join(f"[01/02/2026-03:04:05] {line}\n" for line in lines)
    return f"&&&& RUNNING {banner}{stamped}" + (f"&&&& {result} {banner}" if result else "")
