"""`--vary KEY=V1,V2` and `--budget 10m`, as people type them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.inspect import BoolType, DictType, IntType, ListType, LiteralType, StructType, Type, UnionType

from perfwatch.errors import InputError
from perfwatch.gate.experiment.findings import Varied
from perfwatch.metrics import BUDGETS
from perfwatch.readers.shapes import format_dims, parse_shapes
from perfwatch.runners.build.options import parse_format
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.spelling import nearest_name

TRTEXEC = "trtexec"  # the one key that is the runner's, not the model's
_MOST_VALUES = 100
_NOT_OF_ENGINES = {
    "prepare",
    "command",
    "workloads",
    "reference",
    "evaluate",
    "lower_score_is_better",
    "rules",
    "gpus",
    "on",
    *BUDGETS,
}
_PATHS = {"onnx", "engine", "timing_cache", "input_data", "plugins", TRTEXEC}
_BOOLEANS = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(
    ("false", "off", "no", "0"), False
)
_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
# A stretch with no comma outside its brackets and quotes.
_ITEM = re.compile(r"""(?:\[[^\]]*\]|\{[^}]*\}|"[^"]*"|[^,])+""")


def parse_budget(text: str) -> float:
    """In seconds."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", text.strip().lower())
    if not found or found[2] not in _SECONDS or not float(found[1]):
        raise InputError(f"The budget {text!r} is no length of time. Write it like 90s, 20m or 2h.")
    return float(found[1]) * _SECONDS[found[2]]


def parse_variations(written: Sequence[str], settings_dir: Path) -> list[Varied]:
    """One setting each, in the order given. Paths come back relative to the settings."""
    info = msgspec.inspect.type_info(ModelSettings)
    assert isinstance(info, StructType)
    kinds = {field.name: _kinds(field.type) for field in info.fields}
    kinds[TRTEXEC] = []
    variations: list[Varied] = []
    for argument in written:
        key, _, text = (part.strip() for part in argument.partition("="))
        key = key.lower().replace("-", "_")
        try:
            _check_key(key, kinds.keys() - _NOT_OF_ENGINES)
            if not (items := _items(key, text, settings_dir)):
                raise InputError(f"there is no value. Write {key}=VALUE, with commas between several.")
            for item in items:
                if (varied := {key: _typed(key, item, kinds[key], settings_dir)}) not in variations:
                    variations.append(varied)
        except InputError as error:
            raise InputError(f"--vary {argument[:200]}: {error}") from error
    return variations


def _check_key(key: str, known: set[str]) -> None:
    if key in _NOT_OF_ENGINES:
        raise InputError(f"`{key}` is not part of how an engine is built or run. Set it in perfwatch.toml.")
    if key not in known:
        raise InputError(f"a model has no setting `{key}`. {nearest_name(key, sorted(known))}")


def _kinds(kind: Type) -> list[Type]:
    return list(kind.types) if isinstance(kind, UnionType) else [kind]


def _items(key: str, text: str, settings_dir: Path) -> list[str]:
    """Each is one variant's value."""
    if key in _PATHS and _found(text, settings_dir):
        return [text]
    items = _split(text)
    if len(items) > _MOST_VALUES:
        raise InputError(f"that is over {_MOST_VALUES} values, each of which is a build. Give fewer.")
    if key.endswith("shapes"):
        return list(_shape_sets(items))
    if key == "trtexec_args" and text[:1] != "[":  # a flag's own value may have commas
        return list(filter(None, re.split(r"\s*,\s*(?=--)", text)))
    return items


def _split(text: str) -> list[str]:
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def _shape_sets(items: list[str]) -> Iterator[str]:
    """Commas part a value's inputs too, so a name that comes again begins the next value."""
    names: set[str] = set()
    taken: list[str] = []
    for item in items:
        plain = re.sub(r'[{}"]', "", item)
        own = set(parse_shapes(plain))
        if own & names:
            yield ",".join(taken)
            names, taken = set(), []
        names |= own
        taken.append(plain)
    if taken:
        yield ",".join(taken)


def _typed(key: str, item: str, kinds: list[Type], settings_dir: Path) -> Any:
    def has(kind: type) -> bool:
        return any(isinstance(member, kind) for member in kinds)

    if key.endswith("shapes") and has(DictType):
        sizes = parse_shapes(item).items()
        return {name: dims[0] if len(dims) == 1 else format_dims(dims) for name, dims in sizes}
    is_list = has(ListType) and item[0] + item[-1] == "[]"
    words = [_unquoted(word) for word in (_split(item[1:-1]) if is_list else [item])]
    values: list[Any] = words
    if key in _PATHS:
        values = [_from_settings(word, settings_dir, is_command=key == TRTEXEC) for word in words]
    elif key == "trtexec_args":
        values = words if is_list else _words(words[0])
    elif key.endswith("_formats"):
        values = [word.lower().replace(" ", "") for word in words]
        for value in values:
            parse_format(value)
    elif has(LiteralType):
        values = [part.strip().lower() for word in words for part in word.split("+")]
        choices = next(list(map(str, member.values)) for member in kinds if isinstance(member, LiteralType))
        if wrong := [value for value in values if value not in choices]:
            raise InputError(f"`{key}` cannot be {wrong[0]!r}. Use one of: {', '.join(choices)}.")
    elif has(BoolType):
        if words[0].lower() not in _BOOLEANS:
            raise InputError(f"`{key}` cannot be {words[0]!r}. Use true or false.")
        values = [_BOOLEANS[words[0].lower()]]
    elif has(IntType):
        values = [_number(key, words[0], next(member for member in kinds if isinstance(member, IntType)))]
    only_lists = bool(kinds) and all(isinstance(member, ListType) for member in kinds)
    value = values if only_lists or len(values) != 1 else values[0]
    try:
        msgspec.convert({} if key == TRTEXEC else {key: value}, ModelSettings)
    except msgspec.ValidationError as error:
        raise InputError(f"`{key}` cannot be {item!r}. See docs/settings.md.") from error
    return value


def _number(key: str, word: str, kind: IntType) -> int:
    low, high = (kind.ge or 0) if kind.gt is None else kind.gt + 1, kind.le or 0
    if not (re.fullmatch("[0-9]{1,18}", word) and low <= int(word) <= high):
        raise InputError(f"`{key}` cannot be {word!r}. Use a whole number from {low} to {high}.")
    return int(word)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"{error}. Write the arguments as for a shell.") from error


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word


def _found(written: str, settings_dir: Path) -> Path | None:
    """From the current folder, as a shell completes it; else from the settings', as they would have it."""
    places = (folder / os.path.expanduser(written) for folder in (Path.cwd(), settings_dir))
    return next(filter(os.path.exists, places), None) if written else None


def _from_settings(written: str, settings_dir: Path, is_command: bool) -> str:
    """A file that is not there stays as it was typed: `prepare` may yet make it, or it is a command."""
    found = _found(written, settings_dir)
    if not found or os.path.isabs(os.path.expanduser(written)):
        return written
    relative = setting_for(found, settings_dir)
    return f"./{relative}" if is_command and "/" not in relative else relative


def setting_for(path: Path, settings_dir: Path) -> str:
    """A link to the file is kept, since external data is looked for beside the link."""
    return Path(
        os.path.relpath(path.absolute().parent.resolve() / path.name, settings_dir.resolve())
    ).as_posix()
