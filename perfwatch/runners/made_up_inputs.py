"""Values for an input that has no `input_data`: valid for the model, and varied enough to show a fault."""

import re
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfwatch.engine.model_graph import Dims
from perfwatch.runners.build.shapes import DeclaredInput

VERSION = 3  # raise it when the values change, so that outputs of the old ones are not taken for theirs
_FLOATS = ("float", "float16", "double", "bfloat16")
_FP8_ONE = 0x38
_MASK = re.compile("mask", re.IGNORECASE)
_MARKS_PADDING = re.compile("pad(ding)?_?mask", re.IGNORECASE)  # PyTorch's are true where a token is hidden
_OF_TOKENS = re.compile(r"(att\w*|input|src|pad\w*)_?mask|^mask$", re.IGNORECASE)
_POSITIONS = re.compile(r"position|pos_?ids|_pos\b", re.IGNORECASE)
_TOKEN_TYPES = re.compile("token_?type|segment_?id", re.IGNORECASE)
_TOKENS = re.compile(r"(input|token|word)_?ids|^tokens?\b|^ids\b", re.IGNORECASE)
_SIZES = re.compile(r"size|shape|dims|hw|wh", re.IGNORECASE)
_UNEQUAL_SIDES = (3, 4)
_SMALLEST_VOCABULARY = 25  # an alphabet
_WHOLLY_REACHED = 64  # rows
_PATCHES = (4, 16)  # along each side of a picture
_SMALLEST_PICTURE = 32


def made_up(
    name: str, declared: DeclaredInput, dims: Dims, is_padded: bool = True, batch: int = 0
) -> NDArray[Any]:
    """The same on every run, and others for each name and batch. Floats are FP32, whatever its type."""
    random = np.random.default_rng(zlib.crc32(name.encode(errors="replace"), batch))
    dtype, rows = declared.dtype, declared.table_rows
    if dtype == "float8e4m3fn":
        return np.array(random.integers(0, _FP8_ONE, dims), np.uint8)
    if is_mask(name) or (dtype == "bool" and len(dims) > 1):
        mask = _mask(dims) if is_padded else np.ones(dims, bool)
        return np.array(~mask if _MARKS_PADDING.search(name) else mask)
    if dtype in _FLOATS:
        if not declared.value_range:
            return _noise(random, dims)
        low, high = (np.array(end, np.float32).squeeze() for end in declared.value_range)
        return np.array(low + (_noise(random, dims) + 1) * ((high - low) / 2), np.float32)
    if dtype in ("int8", "uint8") and rows is None:
        return np.array((_noise(random, dims) + 1) * 127.5 - (128 if dtype == "int8" else 0), dtype)
    if dtype == "bool" or rows == 0:
        return np.ones(dims, dtype)
    length = dims[-1] if dims else 1
    if _TOKEN_TYPES.search(name):  # RoBERTa and its kin have no type 1
        return _along_rows(np.arange(length) >= (length / 2 if (rows or 0) > 1 else length), dims)
    if _POSITIONS.search(name):
        positions = np.arange(length) if length > 1 else np.ones(1, int)  # position 0 rotates nothing
        return _along_rows(positions % (rows or length + 1), dims)
    if rows or _TOKENS.search(name):
        return np.array(
            random.integers(0, min(_reached(rows or _SMALLEST_VOCABULARY), np.iinfo(dtype).max), dims)
        )
    if length == 2 and len(dims) > 1 and _SIZES.search(name):  # an engine's shape tensor is built for ones
        return _along_rows(np.array(_UNEQUAL_SIDES), dims)
    return np.ones(dims, dtype)  # valid as an index, a length and a divisor


def neutral(name: str, declared: DeclaredInput, dims: Dims) -> NDArray[Any] | None:
    """What a model assumes if it is not given this input. None where the name does not tell."""
    if _TOKEN_TYPES.search(name):
        return np.zeros(dims, np.int64)
    return (
        made_up(name, declared, dims, is_padded=False) if is_mask(name) or _POSITIONS.search(name) else None
    )


def padding_in(name: str, values: NDArray[Any]) -> NDArray[Any] | None:
    """True at the tokens that an attention mask hides. None for any other input."""
    if values.ndim != 2 or not _OF_TOKENS.search(name) or not np.isin(values, (0, 1)).all():
        return None
    return np.array(values == bool(_MARKS_PADDING.search(name)))


def is_mask(name: str) -> bool:
    return bool(_MASK.search(name))


def _reached(rows: int) -> int:
    """All but a sixteenth of a large table. A baseline with a few tokens fewer must take the same ids."""
    if rows <= _WHOLLY_REACHED:
        return rows
    step: int = 2 ** ((rows - 1).bit_length() - 5)
    return (rows - 1) // step * step


def _along_rows(row: NDArray[Any], dims: Dims) -> NDArray[Any]:
    return np.array(np.broadcast_to(row, dims or (1,)), np.int64).reshape(dims)


def _mask(dims: Dims) -> NDArray[Any]:
    """The last quarter is padding. At the end it leaves a causal model's every token something to see."""
    length = dims[-1] if dims else 1
    return _along_rows(np.arange(length) < length - length // 4, dims).astype(bool)


def _noise(random: np.random.Generator, dims: Dims) -> NDArray[Any]:
    """From -1 to 1. A picture has patches too, since a network averages fine noise away."""
    values = np.array(random.random(dims, np.float32))
    sides = [axis for axis in range(1, len(dims)) if dims[axis] >= _SMALLEST_PICTURE]
    if len(dims) > 3 and len(sides) > 1:
        values *= 0.2
        for count in _PATCHES:
            patches = random.random([count if axis in sides else size for axis, size in enumerate(dims)])
            patches = (0.4 * patches).astype(np.float32)
            for axis in reversed(sides):
                patches = patches.take(np.arange(dims[axis]) * count // dims[axis], axis)
            values += patches
    values *= 2
    values -= 1
    return values
