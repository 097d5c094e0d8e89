"""Files in which a build notes its version, commit or date. They differ for each commit, and do no work."""

import re
from pathlib import Path

from perfwatch.runners.build.source import hash_files
from perfwatch.runs.run import digest

_LARGEST_BYTES = 2**14
_WORD = (
    r"(?:version|ver|commit|revision|rev|sha|hash|git|scm|vcs|tag|branch|describe|dirty|release|build|built"
    r"|date|time|stamp|about|meta|info|static|generated)"
)
_QUALIFIER = (
    r"(?:app|package|pkg|project|full|short|long|major|minor|patch|tuple|string|str|id|number|at|is|utc|json)"
)
# Made of those words alone, so that `model_version` and `cuda_version` are no stamps.
_LABEL = rf"[_.]*(?:{_QUALIFIER}[_-]?)*{_WORD}(?:[_-]?(?:{_WORD}|{_QUALIFIER}))*_*"
_NAME = re.compile(
    rf"(?=.*(version|commit|rev|sha|git|build|about|release)){_LABEL}"
    r"(\.(py|txt|json|ya?ml|toml|ini|cfg|env|properties))?",
    re.IGNORECASE,
)
_TEXT = r"""(?:"[^"\n]*"|'[^'\n]*')"""
_VALUE = rf"""{_TEXT}|[(\[][\w\s,.+'"-]*[)\]]|\d[\w.:+-]*|[\w.+/-]+(?=\s*([,}}]|$))"""
_ENTRY = re.compile(
    rf"""(?<![\w.-])(["']?{_LABEL}["']?\s*(?::\s*\w+\s*=|[:=])\s*)+({_VALUE})""", re.IGNORECASE | re.MULTILINE
)
# A line that is a version, a commit or a date and nothing else.
_BARE = re.compile(r"^(v?\d+[.-]\d[\w.:+ -]*|[\da-f]{7,64}(-dirty)?|\d+)$", re.MULTILINE)
_COMMENT = re.compile(r"^\s*#.*\n?", re.MULTILINE)
_METADATA = re.compile(r"\.(egg|dist)-info/")


def is_metadata(name: str) -> bool:
    """What installing a project writes about it."""
    return bool(_METADATA.search(name))


def has_stamps_name(file: Path) -> bool:
    return bool(_NAME.fullmatch(file.name))


def is_only_a_stamp(file: Path) -> bool:
    rest = _unstamped(file)
    return rest is not None and not re.search(r"\w", rest)


def hash_unstamped(file: Path) -> str:
    """Any code or setting beside the stamp still counts."""
    rest = _unstamped(file)
    return hash_files([file]) if rest is None else digest(rest)


def _unstamped(file: Path) -> str | None:
    """None for a file that is no stamp."""
    if not has_stamps_name(file) or file.stat().st_size > _LARGEST_BYTES:
        return None
    text = _COMMENT.sub("", file.read_text(errors="backslashreplace"))
    return _ENTRY.sub("", _BARE.sub("", text))
