"""Tell the edits that only pick other samples, as in ["cat.jpg", "owl.jpg"], from those that change code."""

import re
from collections.abc import Iterable, Set
from difflib import SequenceMatcher
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

_TOKEN = re.compile(r"""((?:\s|#.*)*)("[^"\n]*"|'[^'\n]*'|[\w.*~/-]+|\S|\Z)""")
_IDENTIFIER = re.compile(r"[^\W\d]")
_SEARCH = re.compile(r"(^|\.)(i?glob|rglob|iterdir|recursive)$")
_AROUND_A_SEARCH = {"True", "sorted"}


class _Token(NamedTuple):
    space: str  # and comments, before it
    text: str


class Picks(NamedTuple):
    """The samples that each side was seen to read."""

    old: Set[Path]
    new: Set[Path]
    by_count: bool = False  # as in range(8)

    def carried_over(self, old_text: str, new_text: str) -> str:
        """The old text with those of today's edits that pick samples, and no others."""
        if old_text == new_text:
            return old_text
        differing = _names_of(self.old) ^ _names_of(self.new)
        old, new = _tokens(old_text), _tokens(new_text)
        old_idiom, new_idiom = self._idiom(old_text), self._idiom(new_text)
        counts = [str(len(self.old))], [str(len(self.new))]
        merged = []
        matcher = SequenceMatcher(None, _texts(old), _texts(new), autojunk=False)
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            lost, added = old[old_start:old_end], new[new_start:new_end]
            is_count = self.by_count and (_texts(lost), _texts(added)) == counts
            is_pick = (
                any(_names(token, differing) or self._searches(token) for token in (*lost, *added))
                and _is_only_data(added, differing, old_idiom | _AROUND_A_SEARCH)
                and _is_only_data(lost, differing, new_idiom | _AROUND_A_SEARCH)
            )
            merged += added if is_pick or is_count else lost
        return "".join(token.space + token.text for token in merged)

    def _searches(self, token: _Token) -> bool:
        """As `rglob` does, or a pattern or a suffix that fits a sample which only one side reads."""
        text = token.text.strip("\"'")
        if text == token.text and _SEARCH.search(text):
            return True
        is_pattern = "*" in text and token.text.strip("*") != ""  # not a product or a power
        pattern = f"*{text.replace('**/', '')}"
        return (is_pattern or text.startswith(".")) and any(
            fnmatch(str(sample), pattern) for sample in self.old ^ self.new
        )

    def _idiom(self, text: str) -> set[str]:
        """The words with which it names a sample, such as `load` in load("cat.jpg")."""
        names, lines = _names_of(self.old | self.new), map(_tokens, text.splitlines())
        naming = (line for line in lines if any(_names(token, names) for token in line))
        return {token.text for line in naming for token in line}


def _tokens(text: str) -> list[_Token]:
    return [_Token(*found) for found in _TOKEN.findall(text)]


def _texts(tokens: Iterable[_Token]) -> list[str]:
    return [token.text for token in tokens]


def _names_of(samples: Iterable[Path]) -> set[str]:
    return {name for sample in samples for name in (sample.stem, *sample.parts)}


def _names(token: _Token, names: Set[str]) -> bool:
    """A bare word or number is more likely code than a sample's stem."""
    word = token.text.strip("\"'")
    may_be_path = word != token.text or "/" in word or bool(Path(word).suffix)
    return may_be_path and not names.isdisjoint(word.split("/"))


def _is_only_data(tokens: Iterable[_Token], names: Set[str], idiom: Set[str]) -> bool:
    words = (token for token in tokens if _IDENTIFIER.match(token.text))
    return all(word.text in idiom or _names(word, names) or _SEARCH.search(word.text) for word in words)
