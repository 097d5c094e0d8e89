"""Whether a kernel runs on Tensor Cores, as far as its name tells."""

import re
from functools import lru_cache

from perfwatch.engine.layer import Layer

# The shape of a matrix instruction (`tensor16x8x16`, `h16816`, `s1688`, `i8816`, `h884`), or its name.
# `xmma` is a kernel library with both sorts in it, so it tells nothing.
_TENSOR_CORES = re.compile(
    r"tensor\d+x\d+x\d+|tensorop|(?<![a-z0-9])[hsid](884|1688|16816|16832|8816|8832)(?!\d)|[hiq]g?mma|[wg]mma"
)
# Scalar multiply-adds, and the cuDNN and cuBLAS families without an instruction shape in their names.
_CUDA_CORES = re.compile(r"(?<![a-z0-9])(ffma|simt|idp|dp4a|[shi]cudnn|[sh]gemm)(?![a-z])")


def uses_tensor_cores(layer: Layer) -> bool | None:
    """None for a kernel whose name is missing or tells neither."""
    return _from_name(layer.tactic) if layer.tactic else None


@lru_cache(maxsize=1024)
def _from_name(tactic: str) -> bool | None:
    name = tactic.lower()
    if _TENSOR_CORES.search(name):
        return True
    return False if _CUDA_CORES.search(name) else None
