"""trtexec's outputs: the file of --exportOutput, which is not quite JSON, and a log's --dumpOutput.

Errors are ValueErrors.
"""

import math
import re
import warnings
from collections.abc import Sequence

import msgspec
import numpy as np

from perfwatch.engine.network import unmarked
from perfwatch.engine.tensors.inferred import Array
from perfwatch.readers import json_text

_FINAL_SHAPE = r"Final shape is (.*?) reported by the output allocator\."
_VALUES = re.compile(rf'"values"\s*:\s*\[\s*(?:{_FINAL_SHAPE})?([^\]"]*)\]?')
_WINDOWS_NAN = re.compile(r"\((?:ind|snan)\)")
_LIST_START = re.compile(
    rb'"dimensions" : "([-\dx]*)"\r?\n  , "values" : \[ (?:%b\r?\n)?' % _FINAL_SHAPE.encode()
)
_LIST_END = re.compile(rb" \]\r?\n  \}")


class _OutputEntry(msgspec.Struct):
    name: str
    dimensions: str
    values: int  # which of the lists that were cut out


def with_bytes_as_numbers(content: bytes) -> bytes:
    """Before 10.16, trtexec writes each uint8 as the byte itself, which makes the file no text."""
    parts, done = [], 0
    for found in _LIST_START.finditer(content):
        count, start = math.prod(_shape((found[2] or found[1]).decode())), found.end()
        end = start + 3 * count - 2
        if count > 0 and start >= done and _LIST_END.match(content, end):
            written = content[start:end]
            is_list = written[1::3] == b"," * (count - 1) and written[2::3] == b" " * (count - 1)
            if is_list and not written[::3].isdigit():
                parts += [content[done:start], ",".join(map(str, written[::3])).encode()]
                done = end
    return b"".join([*parts, content[done:]])


def parse_outputs(text: str) -> dict[str, Array | None]:
    """None for an output whose values trtexec left out."""
    lists: list[re.Match[str]] = []

    def cut_out(found: re.Match[str]) -> str:
        lists.append(found)
        return f'"values": {len(lists) - 1}'

    rest = _VALUES.sub(cut_out, text)
    json_text.check_limits(rest)
    tensors = {}
    for entry in msgspec.convert(json_text.decode(rest), list[_OutputEntry]):
        if not 0 <= entry.values < len(lists):
            raise ValueError(f"the values of {entry.name!r} are not a list")
        final_shape, written = lists[entry.values].groups()
        tensors[unmarked(entry.name)] = _tensor(entry.name, final_shape or entry.dimensions, written, ",")
    return dict(sorted(tensors.items()))


def parse_dumped(dumped: Sequence[tuple[str, str, Sequence[str]]]) -> dict[str, Array | None]:
    """From each output's name, its dimensions and the two lines of the log after them."""
    tensors: dict[str, Array | None] = {}
    for name, dimensions, lines in dumped:
        final_shape = re.match(_FINAL_SHAPE, lines[0])
        written = lines[-1] if final_shape else lines[0]
        try:
            tensors[unmarked(name)] = _tensor(
                name, final_shape[1] if final_shape else dimensions, written, " "
            )
        except ValueError:  # a uint8's bytes, or a line that CI cut short
            tensors[unmarked(name)] = None
    return dict(sorted(tensors.items()))


def _shape(written: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d{1,18}", written)))


def _tensor(name: str, dimensions: str, written: str, separator: str) -> Array | None:
    shape, values = _shape(dimensions), _numbers(written, separator, name)
    if min(shape, default=0) < 0:  # before 10.4, a size that depends on the data
        return values.reshape(shape) if values.size and shape.count(-1) == 1 else None
    if values.size != math.prod(shape):
        raise ValueError(f"{name!r} has {values.size:,} values, but the shape {dimensions}")
    return values.reshape(shape)


def _numbers(written: str, separator: str, name: str) -> Array:
    """jq, if the file went through it, has made null of each NaN."""
    written = _WINDOWS_NAN.sub("", written).replace("null", "nan").strip()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # older NumPy only warns of what it cannot read
            return np.fromstring(written, sep=separator) if written else np.zeros(0)
    except (ValueError, DeprecationWarning) as error:
        raise ValueError(f"the values of {name!r} are not all numbers") from error
