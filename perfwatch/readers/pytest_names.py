"""A name for each of pytest-benchmark's tests that is the same from commit to commit."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

_CREDENTIALS = re.compile(r"://\S*@")
# Paths, addresses and drawn values differ from one launch to the next.
_UNSTEADY = re.compile(r"/|0x[0-9a-f]{6}|array\(|tensor\(|\.\d{8}")
_LONGEST_VALUE = 200
_MOST_SIDES = 6


def names_of(tests: Sequence[Mapping[str, Any]]) -> list[str]:
    """With its file, where another has a namesake."""
    counts = Counter(test["name"] for test in tests)
    ids = [str(test["name" if counts[test["name"]] == 1 else "fullname"]) for test in tests]
    by_value = [_by_value(own, test.get("params") or {}) for own, test in zip(ids, tests, strict=True)]
    twins = Counter(by_value)
    names = (name if twins[name] == 1 else own for name, own in zip(by_value, ids, strict=True))
    return [_CREDENTIALS.sub("://", name) for name in names]  # a parameter may be a URL


def _by_value(test_id: str, parameters: Mapping[str, Any]) -> str:
    """pytest numbers what it cannot spell, as in shape0, so a new case at the front would rename the rest."""
    for parameter, value in parameters.items():
        if not isinstance(value, list | dict) and not str(value).startswith("UNSERIALIZABLE["):
            continue
        text = json.dumps(value, sort_keys=True)
        if len(text) > _LONGEST_VALUE or _UNSTEADY.search(text):
            continue
        is_shape = isinstance(value, list) and 0 < len(value) <= _MOST_SIDES and {*map(type, value)} == {int}
        spelling = "x".join(map(str, value)) if is_shape else f"{zlib.crc32(text.encode()):08x}"
        test_id = re.sub(rf"(?<=[\[-])({re.escape(parameter)})\d+(?=[\]-])", rf"\1={spelling}", test_id)
    return test_id
