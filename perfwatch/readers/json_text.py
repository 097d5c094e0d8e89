"""Limits on JSON, and the repair of what TensorRT writes that is not quite JSON. Errors are ValueErrors."""

import re
from typing import Any

import msgspec

MAX_DEPTH = 100
# 100,000 layers hold up to 12 million values, of which 3 million are lists and objects.
MAX_VALUES = 30_000_000
MAX_CONTAINERS = 6_000_000
CUT_OFF = "it is cut off"
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_SQUARE = bytes.maketrans(b"{}", b"[]")
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*){0,9999}"?'
_NOT_A_NUMBER = re.compile(rf"({_STRING})|[-+]?\b(?:nan(?:\(\w+\))?|inf(?:inity)?)(?!\w)", re.IGNORECASE)
# TensorRT writes one string to a line, so a line's last quote ends the string whatever it holds.
_STRING_LINE = re.compile(
    r'^( *"[\w/ ]+": "|,"|\{"(?:Layers|Bindings)": \["|"Bindings": \[")(.*)(",?)$', re.MULTILINE
)


def check_limits(text: str) -> None:
    """Refuse what would take too much memory or stack to parse."""
    structure = text.encode(errors="replace").translate(_SQUARE, _NOT_STRUCTURE)
    if structure.count(b",") + structure.count(b"[") > MAX_VALUES:
        raise ValueError(f"it is too large: over the limit of {MAX_VALUES:,} JSON values")
    if structure.count(b"]") > MAX_CONTAINERS:
        raise ValueError(f"it is too large: over the limit of {MAX_CONTAINERS:,} JSON lists and objects")
    if _is_too_deep(structure):  # names may hold brackets, so make sure
        bare = re.sub(_STRING, "", text).encode(errors="replace").translate(_SQUARE, _NOT_STRUCTURE)
        if _is_too_deep(bare):
            raise ValueError(f"it is nested too deeply: over the limit of {MAX_DEPTH} levels")


def _is_too_deep(structure: bytes) -> bool:
    brackets = structure.translate(None, b",")
    if b"[" * (MAX_DEPTH + 1) in brackets:
        return True
    for _ in range(MAX_DEPTH):  # each pass takes off the innermost level
        if b"[]" not in brackets:
            return len(brackets) > MAX_DEPTH and b"[" * MAX_DEPTH in brackets
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def decode(text: str) -> Any:
    """Parse JSON, with `nan` as None, and with raw quotes and control characters in its strings."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return _decode_leniently(text)


def _decode_leniently(text: str) -> Any:
    import json

    def without_nan(source: str) -> str:
        return _NOT_A_NUMBER.sub(lambda found: found[1] or "null", source)

    def escaped(found: re.Match[str]) -> str:
        is_valid = re.fullmatch(r'[^"\\]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\]*){0,9999}', found[2])
        return found[0] if is_valid else found[1] + json.dumps(found[2])[1:-1] + found[3]

    try:
        try:
            document = json.loads(without_nan(text), strict=False)
        except json.JSONDecodeError:
            document = json.loads(without_nan(_STRING_LINE.sub(escaped, text)), strict=False)
        if re.search(r"\\u[dD][89a-fA-F]", text):  # half a surrogate pair could not be stored
            return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
        return document
    except RecursionError as error:
        raise ValueError(f"it is nested too deeply: over the limit of {MAX_DEPTH} levels") from error
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise ValueError(
                f"more follows its JSON at line {error.lineno}, perhaps a second export"
            ) from error
        if (
            error.pos >= len(error.doc.rstrip())
            or "Unterminated" in error.msg
            or not text.endswith(("}", "]"))
        ):
            raise ValueError(f"{CUT_OFF}: its JSON breaks off at line {error.lineno}") from error
        raise ValueError(f"it is not valid JSON: {error.msg.lower()} at line {error.lineno}") from error
