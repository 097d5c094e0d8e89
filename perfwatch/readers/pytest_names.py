"""A name for each of pytest-benchmark's tests that lasts from commit to commit, and may be published."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import PurePath
from typing import Any

_CREDENTIALS = re.compile(r"://\S*@")
_FREE_TEXT = re.compile(r"[\s@\\]|(?<![\d.])\d{9}")  # a test's own id, or an account's number
_OBJECT = "UNSERIALIZABLE["  # and its repr
_PATH = re.compile(rf"{re.escape(_OBJECT)}\w*Path\(.(.*).\)\]")
_FILE_NAME = re.compile(r"[^:]*\.[a-zA-Z]\w{1,4}")
_OF_A_MODEL = (".onnx", ".engine", ".plan", ".trt", ".pt", ".pth", ".safetensors")
# Paths, addresses and drawn values differ from one launch to the next.
_UNSTEADY = re.compile(r"/|0x[0-9a-f]{6}|array\(|tensor\(|\.\d{8}")
# Only a word such as fp16, cuda:0 or org/model stays readable, and not with a long number in it.
_SETTING = re.compile(r"(?!.*(\d{6}|(\d-?){9}))[\w.:,=+-]{0,48}(/[\w.+-]{1,48})?", re.ASCII)
_BYTES = re.compile(rf"{re.escape(_OBJECT)}b(['\"])(.*)\1\]", re.DOTALL)
_PLACE = re.compile(r"(?:\w+:/)?(/[^\s?#]+)\S*")  # an absolute path, or a URL whose query may be a secret
_LONGEST_VALUE = 200
_MOST_SIDES = 6


def names_of(tests: Sequence[Mapping[str, Any]]) -> list[str]:
    """With its file, where another has a namesake."""
    counts, names = Counter(test["name"] for test in tests), []
    for test in tests:
        function, bracket, case = str(test["name" if counts[test["name"]] == 1 else "fullname"]).partition(
            "["
        )
        for parameter, value in (test.get("params") or {}).items():
            case = _respelled(case, parameter, value)
        case = _CREDENTIALS.sub("://", case)  # a parameter may be a URL
        names.append(function + bracket + (f"{_hash(case)}]" if _FREE_TEXT.search(case) else case))
    return _told_apart(names, [test.get("fullname", test["name"]) for test in tests])


def _respelled(case: str, parameter: str, value: Any) -> str:
    """pytest numbers what it cannot spell, as in shape0, so a new case at the front would rename the rest."""
    spellings = [rf"{re.escape(parameter)}\d+"]
    if file := _file_in(value):
        shown = file.name if file.suffix in _OF_A_MODEL else _hash(file.name)
        spellings += map(_as_in_an_id, (str(value), str(file), file.name, file.stem))
    elif isinstance(value, str) and not value.startswith(_OBJECT):
        if _SETTING.fullmatch(value):
            return case
        shown, spellings = _hash(value), [_as_in_an_id(value)]
    elif isinstance(value, str) and (content := _BYTES.fullmatch(value)):
        # pytest escapes bytes as their repr does, but for quotes.
        shown, spellings = _hash(value), [re.escape(content[2].replace("\\'", "'"))]
    elif not (shown := _spelled(value)):
        return case
    return re.sub(
        rf"(?<![^-])({'|'.join(spellings)})(?=[\]-])", lambda _: f"{parameter}={shown}", case, count=1
    )


def _file_in(value: Any) -> PurePath | None:
    if not isinstance(value, str):
        return None
    if path := _PATH.fullmatch(value):
        return PurePath(path[1])
    if place := _PLACE.fullmatch(value):
        return PurePath(place[1].rpartition("@")[2])
    return PurePath(value) if _FILE_NAME.fullmatch(value) else None


def _spelled(value: Any) -> str:
    """Empty for what pytest spells itself, or may be another in the next launch."""
    text = json.dumps(value, sort_keys=True)
    if not isinstance(value, list | dict | str) or len(text) > _LONGEST_VALUE or _UNSTEADY.search(text):
        return ""
    is_shape = isinstance(value, list) and 0 < len(value) <= _MOST_SIDES and {*map(type, value)} == {int}
    return "x".join(map(str, value)) if is_shape else _hash(text)


def _as_in_an_id(text: str) -> str:
    return re.escape(text.encode("unicode_escape").decode())


def _hash(text: str) -> str:
    return sha256(ascii(text).encode()).hexdigest()[:8]


def _told_apart(names: Sequence[str], ids: Sequence[str]) -> list[str]:
    """Two cases may have equal values, or files of one name. One test that is listed twice stays so."""
    cases: dict[str, list[str]] = {}
    for name, test_id in zip(names, ids, strict=True):
        cases.setdefault(name, []).append(test_id)
    numbers = (cases[name].index(test_id) for name, test_id in zip(names, ids, strict=True))
    return [f"{name}{number + 1}" if number else name for name, number in zip(names, numbers, strict=True)]
