"""Say where a settings file is wrong. msgspec's own errors leave out a table's name, and so the model's."""

from collections.abc import Iterable, Iterator
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec
from msgspec import Struct, inspect

from perfwatch.settings.spelling import nearest_name
from perfwatch.settings.toml import toml_key, toml_value

KeyPath = tuple[str | int, ...]
_KINDS: dict[type, str] = {
    inspect.BoolType: "true or false",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.StrType: "text in quotes",
    inspect.LiteralType: "text in quotes",
    inspect.DateTimeType: "a date and time with its offset",
    inspect.DictType: "a table",
    inspect.StructType: "a table",
    inspect.ListType: "a list",
}
_BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_LONGEST_VALUE = 60


class _Mistake(NamedTuple):
    place: KeyPath
    sentence: str


def explain_mistake(table: dict[str, Any], record_type: type) -> str:
    """For a table that does not convert to that type."""
    place, sentence = _find(table, record_type, (), frozenset())
    # An acceptance has its model as a value, so its place does not name it.
    entry = table["accepted"][place[1]] if place[:1] == ("accepted",) and place[1:] else None
    if isinstance(entry, dict) and "model" in entry:
        return f"in the entry for {entry['model']}, {sentence}"
    return sentence


def _find(value: Any, expected: Any, place: KeyPath, outer_keys: frozenset[str]) -> _Mistake:
    """Go down to the innermost value that does not convert."""
    for option in _options(expected):
        origin, arguments = get_origin(option), get_args(option)
        if origin is Literal and isinstance(value, str):
            return _no_such_choice(value, arguments, place)
        if origin is list and isinstance(value, list):
            for at, item in enumerate(value):
                if _refusal(item, arguments[0]):
                    return _find(item, arguments[0], (*place, at), outer_keys)
        elif origin is dict and isinstance(value, dict):
            for key, item in value.items():
                if _refusal(key, arguments[0]):
                    return _find(key, arguments[0], place, outer_keys)
                if _refusal(item, arguments[1]):
                    return _find(item, arguments[1], (*place, key), outer_keys)
        elif isinstance(value, dict) and origin is None and issubclass(option, Struct):
            return _in_table(value, option, place, outer_keys)
    wanted = _described(inspect.type_info(expected), value)
    return _Mistake(place, f"`{_dotted(place)}` must be {wanted}, not {_shown(value)}. {_advice(place)}")


def _in_table(
    table: dict[str, Any], record: type[Struct], place: KeyPath, outer_keys: frozenset[str]
) -> _Mistake:
    fields = {field.encode_name: field for field in msgspec.structs.fields(record)}
    for key in table:
        if key not in fields:
            misplaced = f"`{key}` belongs further out: move it above that table's header."
            remedy = misplaced if key in outer_keys else nearest_name(key, fields)
            return _Mistake(place, f"unknown setting `{_dotted((*place, key))}`. {remedy}")
    for key, field in fields.items():
        if key in table and _refusal(table[key], field.type):
            return _find(table[key], field.type, (*place, key), outer_keys.union(fields))
        if key not in table and field.required:
            return _Mistake(place, f"`{_dotted(place)}` needs `{key}`. {_advice(place)}")
    # Each value is right by its type, so these are the words of the record's own check.
    return _Mistake(place, f"`{_dotted(place)}`: {_refusal(table, record)}.")


def _refusal(value: object, expected: Any) -> str | None:
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def _options(expected: Any) -> Iterator[Any]:
    """The members of a union, without their constraints."""
    if get_origin(expected) is Annotated:
        yield from _options(get_args(expected)[0])
    elif get_origin(expected) in (Union, UnionType):
        for member in get_args(expected):
            yield from _options(member)
    else:
        yield expected


def _no_such_choice(value: str, choices: Iterable[object], place: KeyPath) -> _Mistake:
    nearest = nearest_name(value, map(str, choices))
    return _Mistake(place, f"`{_dotted(place)}` cannot be {value!r}. {nearest}")


def _described(expected: inspect.Type, value: object) -> str:
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    kinds = (
        kind + _limits(option, value)
        for of_type, kind in _KINDS.items()
        for option in options
        if isinstance(option, of_type)
    )
    return " or ".join(dict.fromkeys(kinds))


def _limits(expected: inspect.Type, value: object) -> str:
    if getattr(expected, "min_length", None):
        return " (not empty)"
    if not isinstance(value, int | float):
        return ""
    limits = {sign: getattr(expected, name, None) for name, sign in _BOUNDS.items()}
    return " and".join(f" {sign} {limit:.10g}" for sign, limit in limits.items() if limit is not None)


def _shown(value: object) -> str:
    """A list or a table of text may be a command, and the message may be published."""
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list) and not all(isinstance(item, int | float) for item in value):
        return "a list"
    written = toml_value(value) if isinstance(value, str | bool | list) else str(value)
    return written if len(written) <= _LONGEST_VALUE else written[:_LONGEST_VALUE] + "…"


def _advice(place: KeyPath) -> str:
    if place[:1] == ("accepted",):
        return "See docs/accepting.md for the form of an entry."
    if "rules" in place[-3:]:
        return 'Write it like: latency = { threshold = "5%", level = "warn" }'
    if any(str(key).endswith("shapes") for key in place[2:3]):
        return f'Write it like: {place[2]} = {{ input = "1x3x224x224" }}'
    return "See docs/settings.md."


def _dotted(place: KeyPath) -> str:
    """As TOML writes a key. Entries of a list count from 1."""
    parts = (f"[{key + 1}]" if isinstance(key, int) else f".{toml_key(key)}" for key in place)
    return "".join(parts).removeprefix(".")
