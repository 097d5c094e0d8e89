"""Read a TOML file into a typed record, with errors that say how to mend it."""

import re
import sys
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from perfwatch.errors import InputError
from perfwatch.textfile import read_text

T = TypeVar("T")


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
        curly = (
            " Use straight quotes, not curly ones." if re.search("[\u201c\u201d\u2018\u2019]", text) else ""
        )
        raise InputError(f"{source}: not valid TOML: {error}. Correct that line.{curly}") from error
    try:
        return msgspec.convert(table, record_type)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {_explain(table, record_type, error)}") from error


def _explain(table: dict[str, Any], record_type: type, error: msgspec.ValidationError) -> str:
    import msgspec.inspect

    misspelt = _first_unknown_key(table, msgspec.inspect.type_info(record_type), "")
    if misspelt:
        return misspelt
    cause, _, where = str(error).partition(" - at `$.")
    place = where.rstrip("`").replace("[...]", ".*")
    advice = ' Write a percentage in quotes, such as "5%".' if place.endswith("threshold") else ""
    return f"{place + ': ' if place else ''}{cause}.{advice or ' See docs/settings.md for the valid values.'}"


def _first_unknown_key(value: object, expected: "msgspec.inspect.Type", prefix: str) -> str | None:
    from difflib import get_close_matches

    from msgspec.inspect import CollectionType, DictType, StructType, UnionType

    children: list[tuple[object, msgspec.inspect.Type, str]] = []
    if isinstance(expected, UnionType):
        children = [(value, option, prefix) for option in expected.types]
    elif isinstance(expected, CollectionType) and isinstance(value, list):
        children = [(item, expected.item_type, prefix) for item in value]
    elif isinstance(expected, DictType) and isinstance(value, dict):
        children = [(item, expected.value_type, f"{prefix}{key}.") for key, item in value.items()]
    elif isinstance(expected, StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in expected.fields}
        for key, item in value.items():
            if key not in fields:
                nearest = get_close_matches(key.lower(), fields, n=1, cutoff=0.5)
                remedy = f"Did you mean `{nearest[0]}`?" if nearest else f"Valid here: {', '.join(fields)}."
                return f"unknown setting `{prefix}{key}`. {remedy}"
            children.append((item, fields[key], f"{prefix}{key}."))
    return next(filter(None, (_first_unknown_key(*child) for child in children)), None)
