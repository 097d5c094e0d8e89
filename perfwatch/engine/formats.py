"""Tensor types and layouts: TensorRT's many spellings, as one short label each."""

import math
import re
from functools import lru_cache

LINEAR = "NCHW"
MAX_NUMBER = 2**63

# The first that matches wins, so a spelling stands before any that it contains.
_DTYPES = (
    ("BF16", 16, r"bf16|bfloat16"),
    ("E8M0", 8, r"u?e8m0|float8e8m0"),
    ("FP8", 8, r"fp8\w*|float8\w*|e4m3\w*|e5m2\w*"),
    ("FP4", 4, r"(?:nv)?fp4\w*|float4\w*|e2m1"),
    ("FP16", 16, r"fp16|half|float16"),
    ("FP64", 64, r"fp64|double|float64"),
    ("FP32", 32, r"fp32|tf32|float32|float"),
    ("INT64", 64, r"int64"),
    ("INT32", 32, r"int32"),
    ("INT16", 16, r"int16"),
    ("INT8", 8, r"int8"),
    ("INT4", 4, r"int4"),
    ("UINT64", 64, r"uint64"),
    ("UINT32", 32, r"uint32"),
    ("UINT16", 16, r"uint16"),
    ("UINT8", 8, r"uint8"),
    ("UINT4", 4, r"uint4"),
    ("BOOL", 8, r"bool|boolean"),
)
_BITS = {label: bits for label, bits, _ in _DTYPES}
_WIDTHS = {"two": 2, "four": 4, "eight": 8, "sixteen": 16, "thirty-two": 32, "sixty-four": 64}


@lru_cache(maxsize=512)
def dtype_label(text: str) -> str | None:
    """`Half`, `kHALF` and `Row major linear FP16 format` are all FP16."""
    words = re.findall(r"[a-z0-9_]+", text.lower())
    spellings = words + [word[1:] for word in words if word.startswith("k")]
    for label, _, pattern in _DTYPES:
        if any(re.fullmatch(pattern, word) for word in spellings):
            return label
    return None


@lru_cache(maxsize=512)
def layout_label(text: str) -> str | None:
    """NCHW, NHWC, NHWC8, NC/32HW32 and so on; None where the text names no layout."""
    lower = text[:200].lower()
    if "dla" in lower:
        return "DLA_HWC4" if "hwc" in lower or "channel major" in lower else "DLA_LINEAR"
    if found := re.search(r"([\w-]+) wide channel vectorized", lower):
        width = found[1] if found[1].isdigit() else _WIDTHS.get(found[1])
        return f"NC/{width}HW{width}" if width else None
    if "channel major" in lower:
        found = re.search(r"% ?(\d+)", lower) or re.search(r"hwc(\d+)", lower)
        return f"NHWC{found[1] if found else ''}"
    if found := re.search(r"\b(?:[kn]?cd?hw|nc/?\d+d?hw)(\d+)\b", lower):
        return f"NC/{found[1]}HW{found[1]}"
    if found := re.search(r"\b[kn]?d?hwc(\d*)\b", lower):
        return f"NHWC{found[1]}"
    if found := re.search("transposed|arbitrary", lower):
        return found[0].title()
    return LINEAR if re.search(r"linear|row major|\b[kn]?cd?hw\b", lower) else None


@lru_cache(maxsize=64)
def vector_width(layout: str | None) -> int:
    """The multiple to which a layout pads the channels."""
    found = re.search(r"\d{1,4}$", layout or "")
    return max(int(found[0]), 1) if found else 1


def volume(dims: tuple[int, ...]) -> int | None:
    """The number of elements; None where a dimension is dynamic, or the number is past belief."""
    elements = math.prod(dims)
    return None if elements >= MAX_NUMBER or (dims and min(dims) < 0) else elements


def byte_size(elements: int, dtype: str | None) -> int | None:
    bits = _BITS.get(dtype or "")
    return None if bits is None else (elements * bits + 7) // 8


def padded_size(dims: tuple[int, ...], dtype: str | None, layout: str | None) -> int | None:
    """A tensor's bytes, with its channels rounded up to the layout's vector width."""
    elements = volume(dims)
    if elements is None:
        return None
    width = vector_width(layout)
    if width > 1 and elements and dims:
        channels = dims[1] if len(dims) > 3 or len(dims) == 2 else dims[0]
        elements = elements // channels * -(-channels // width) * width
    return byte_size(elements, dtype)
