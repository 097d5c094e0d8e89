"""Shapes as trtexec writes them: `input:1x3x224x224,mask:1x128`."""

import re

from perfwatch.errors import InputError

_DIMS = re.compile(r"[0-9]{1,18}(?:[xX][0-9]{1,18}){0,63}")


def parse_dims(text: str) -> tuple[int, ...]:
    text = text.strip()
    if text == "scalar":
        return ()
    if not _DIMS.fullmatch(text):
        raise InputError(f"{text!r} is not a shape. Write whole numbers joined by x, such as 1x3x224x224.")
    return tuple(map(int, text.lower().split("x")))


def parse_shapes(text: str) -> dict[str, tuple[int, ...]]:
    """A name may hold colons, and may stand in single quotes."""
    shapes: dict[str, tuple[int, ...]] = {}
    for item in text.split(","):
        name, _, dims = item.strip().rpartition(":")
        name = name.strip().strip("'")
        if not name:
            raise InputError(f"{item!r} names no input. Write NAME:DIMS, such as input:1x3x224x224.")
        if name in shapes:
            raise InputError(f"the input {name!r} is given two shapes. Keep one.")
        shapes[name] = parse_dims(dims)
    return shapes


def format_dims(dims: tuple[int, ...]) -> str:
    return "x".join(map(str, dims)) or "scalar"
