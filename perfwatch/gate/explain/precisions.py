"""How layers compute: how wide their types are, and whether on Tensor Cores."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from perfwatch.engine.layer import Layer
from perfwatch.engine.measurement import Device
from perfwatch.engine.precision_mix import bits

# The shape of a matrix instruction (`tensor16x8x16`, `h16816`, `s1688`, `i8816`, `h884`), or its name.
# `xmma` is a kernel library with both sorts in it, so it tells nothing.
_TENSOR_CORES = re.compile(
    r"tensor\d+x\d+x\d+|tensorop|(?<![a-z0-9])[hsid](884|1688|16816|16832|8816|8832)(?!\d)|[hiq]g?mma|[wg]mma"
)
# Scalar multiply-adds, and the cuDNN and cuBLAS families without an instruction shape in their names.
_CUDA_CORES = re.compile(r"(?<![a-z0-9])(ffma|simt|dp4a|[shi]cudnn|[sh]gemm)(?![a-z])")

# Kernels of GPUs from before Tensor Cores, and of products too thin to fill a matrix instruction.
_NOTHING_TO_GAIN = re.compile("maxwell|pascal|small_batch|depthwise")
_FIRST_WITH_TENSOR_CORES = 7  # compute capability


def is_quantized(dtype: str | None) -> bool:
    return 0 < bits(dtype) <= 8


def written(layer: Layer) -> str | None:
    return layer.outputs[0].dtype if layer.outputs else None


def main_position(layers: Sequence[Layer], positions: Sequence[int]) -> int:
    """The layer whose type a group is said to run in."""
    return max(positions, key=lambda position: layers[position].macs or 0)


def asked_precisions(options: Mapping[str, str]) -> set[str]:
    """The types narrower than FP32 in a build's options: trtexec's `FP32+FP16`, or the settings' own."""
    flags = (flag[2:] for flag in options.get("trtexec_args", "").split() if flag.startswith("--"))
    named = f"{options.get('Precision', '')} {options.get('precision', '')}".replace("+", " ").split()
    words = {word.upper() for word in (*named, *flags)}
    return {word for word in words if 0 < bits(word) < 32} | ({"FP16", "INT8"} if "BEST" in words else set())


def unfused_attention_advice(precision: str | None, is_new: bool = False) -> str:
    runs = f"Attention now runs in {precision}" if is_new else f"Attention runs in {precision}"
    if bits(precision) > 16:
        return (
            f"{runs}, and TensorRT has fused attention kernels only for narrower "
            "types: run it in FP16 or BF16."
        )
    if is_quantized(precision):
        return (
            f"{runs}, where it fuses only with Q/DQ nodes on the inputs of both "
            "its products: add those, or leave it in FP16."
        )
    return (
        "Export attention as MatMul, Softmax and MatMul in one type, with no other reader of the scores, "
        "and check that this TensorRT fuses its head size and mask on this GPU."
    )


def could_use_tensor_cores(layer: Layer, device: Device) -> bool:
    major = str(device.properties.get("Compute Capability", "")).partition(".")[0]
    if major.isdecimal() and int(major) < _FIRST_WITH_TENSOR_CORES:
        return False
    groups = layer.exported.get("Groups", 1)
    is_depthwise = groups != 1 and groups == layer.exported.get("OutMaps")
    return not (is_depthwise or _NOTHING_TO_GAIN.search(layer.tactic or ""))


def uses_tensor_cores(layer: Layer) -> bool | None:
    """None for a kernel whose name is missing or tells neither."""
    return _from_name(layer.tactic) if layer.tactic else None


@lru_cache(maxsize=1024)
def _from_name(tactic: str) -> bool | None:
    name = tactic.lower()
    if _TENSOR_CORES.search(name):
        return True
    return False if _CUDA_CORES.search(name) else None
