"""Synthetic engines in TensorRT's export schema, and real ones with their names replaced."""

import json
import math
import random
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Measurement, Profile

FP32 = "Row major linear FP32"
FP16 = "Row major linear FP16 format"
NHWC8 = "Channel major FP16 format where channel % 8 == 0"
INT8 = "Thirty-two wide channel vectorized row major Int8 format"
TENSOR_CORES = "sm80_xmma_fprop_implicit_gemm_f16f16_f16f16_f16_tilesize128x128x32_g1_tensor16x8x16"
CUDA_CORES = "sm80_xmma_fprop_implicit_gemm_f32f32_f32f32_f32_tilesize32x32x8_g1_ffma_t1r3s3"


class Step(NamedTuple):
    """A layer in a chain. What it leaves unset stays as the layer before it wrote."""

    name: str
    type: str
    ms: float = 0.01
    channels: int | None = None
    side: int | None = None
    format: str | None = None
    kernel: int | None = None
    extra: dict | None = None


def conv(name, kernel=3, tactic=TENSOR_CORES, activation="NONE", **more):
    return Step(
        name, "CaskConvolution", kernel=kernel, extra={"TacticName": tactic, "Activation": activation}, **more
    )


def pointwise(name, **more):
    return Step(name, "PointWiseV2", extra={"TacticValue": "0x1"}, **more)


def pool(name, **more):
    return Step(name, "CaskPooling", extra={"TacticValue": "0x2"}, **more)


def reformat(name, to, origin="REFORMAT", **more):
    return Step(name, "Reformat", format=to, extra={"Origin": origin, "TacticValue": "0x0"}, **more)


def chain(steps, format=NHWC8, channels=64, timed=True):
    tensor = {"Name": "t0", "Dimensions": [1, channels, 32, 32], "Format/Datatype": format}
    layers = []
    for number, step in enumerate(steps, 1):
        _, channels, side, _ = tensor["Dimensions"]
        dims = [1, step.channels or channels, step.side or side, step.side or side]
        format = step.format or format
        output = {"Name": f"t{number}", "Dimensions": dims, "Format/Datatype": format}
        layer = {"Name": step.name, "LayerType": step.type, "Inputs": [tensor], "Outputs": [output]}
        if step.kernel:
            layer |= {
                "ParameterType": "Convolution",
                "Kernel": [step.kernel] * 2,
                "Stride": [1, 1],
                "Groups": 1,
                "OutMaps": dims[1],
                "Weights": {"Type": "Half", "Count": dims[1] * channels * step.kernel**2},
                "Bias": {"Type": "Half", "Count": dims[1]},
            }
        layers.append(layer | (step.extra or {}))
        tensor = output
    times = [step.ms for step in steps] if timed else None
    return engine_of({"Layers": layers, "Bindings": ["t0", tensor["Name"]]}, times)


def engine_of(layer_info, times=None):
    names = tuple(layer if isinstance(layer, str) else layer["Name"] for layer in layer_info["Layers"])
    profile = times and Profile(names=names, mean_ms=tuple(times))
    return derive(Measurement(layer_info=json.dumps(layer_info), profile=profile))


def generated(name, type, inputs, outputs, constants=(), nodes=(), tactic=None):
    """A layer as TensorRT 11 lists it. A tensor is (name, dims) or (name, dims, type, format)."""

    def tensor(name, dims, dtype="Half", format="(NHWC) Channel major format"):
        return {"Name": name, "Dimensions": dims, "Datatype": dtype, "Format": format}

    return {
        "Name": name,
        "LayerType": type,
        "Inputs": [tensor(*given) for given in inputs],
        "Constants": [tensor(*given) for given in constants],
        "Outputs": [tensor(*given) for given in outputs],
        "TacticName": tactic or name.rpartition("_myl")[0],
        "Metadata": "\x1f".join(f"[ONNX Layer: {node}]" for node in nodes),
    }


def anonymous(engine, seed):
    """The same engine, with every layer name, tensor name and `Metadata` replaced by noise."""
    noise, aliases = random.Random(seed), {}

    def alias(name):
        return aliases.setdefault(name, f"{noise.getrandbits(48):012x}")

    measurement = engine.measurement
    info = json.loads(measurement.layer_info, strict=False)
    for layer in info["Layers"]:
        layer["Name"] = alias(layer["Name"])
        layer["Metadata"] = f"[ONNX Layer: {alias(noise.random())}]"
        for tensor in layer["Inputs"] + layer["Outputs"]:
            tensor["Name"] = alias(tensor["Name"])
    info["Bindings"] = [alias(name) for name in info.get("Bindings", ())]
    profile = measurement.profile
    profile = profile and replace(profile, names=tuple(map(alias, profile.names)))
    return derive(replace(measurement, layer_info=json.dumps(info), profile=profile))


def assert_accounts_for_everything(base, head, changes):
    for engine, side in ((base, "base"), (head, "head")):
        positions = [at for change in changes for at in getattr(change, f"{side}_positions")]
        assert sorted(positions) == list(range(len(engine.layers)))
        names = [name for change in changes for name in getattr(change, side)]
        assert names == [engine.layers[at].name for at in positions]
    deltas = [change.delta_ms for change in changes]
    if base.totals.layer_sum_ms is None or head.totals.layer_sum_ms is None:
        assert set(deltas) == {None}
    else:
        growth_ms = head.totals.layer_sum_ms - base.totals.layer_sum_ms
        assert math.isclose(math.fsum(deltas), growth_ms, abs_tol=1e-9)
        assert deltas == sorted(deltas, reverse=True)
