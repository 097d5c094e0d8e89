"""How wide the types that layers compute in are."""

from collections.abc import Mapping, Sequence

from perfwatch.engine.layer import Layer
from perfwatch.engine.precision_mix import bits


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
