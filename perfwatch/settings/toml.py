"""TOML: read a file into a typed record, with errors that say how to fix it, and write lines of one."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from perfwatch.errors import InputError
from perfwatch.textfile import read_text

T = TypeVar("T")


def toml_key(*names: str) -> str:
    """Dotted, and quoted where TOML asks for it."""
    return ".".join(name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name) for name in names)


def toml_value(value: object) -> str:
    """On one line, so that a comment can follow it. A table leaves out what is None."""
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(toml_lines(value))} }}"
    if isinstance(value, datetime):
        return value.isoformat()
    # JSON's strings, finite numbers and booleans are TOML's too, but for DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_lines(values: Mapping[str, object], under: Sequence[str] = ()) -> list[str]:
    return [
        f"{toml_key(*under, key)} = {toml_value(value)}" for key, value in values.items() if value is not None
    ]


def read_toml(path: Path, record_type: type[T]) -> T:
    return parse_toml(read_text(path), record_type, source=str(path))


def parse_toml(text: str, record_type: type[T], source: str) -> T:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        pasted = re.search("[\u201c\u201d\u2018\u2019\u00a0]", text)
        hint = " Use straight quotes and plain spaces, not curly or no-break ones." if pasted else ""
        raise InputError(
            f"{source}: not valid TOML: {error}{_table_around(text, error)}. Correct that line.{hint}"
        ) from error
    try:
        return msgspec.convert(table, record_type)
    except msgspec.ValidationError as error:
        from perfwatch.settings.mistakes import explain_mistake

        raise InputError(f"{source}: {explain_mistake(table, record_type)}") from error


def _table_around(text: str, error: Exception) -> str:
    line = re.search(r"at line (\d+)", str(error))
    before = text.split("\n")[: int(line[1]) if line else None]
    headers = re.findall(r"^[ \t]*(\[[^=\n]+\])[ \t]*(?:#.*|\r)?$", "\n".join(before), re.MULTILINE)
    return f", under {headers[-1]}" if headers else ""
