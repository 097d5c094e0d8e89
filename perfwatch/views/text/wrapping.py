"""Sentences as terminal lines."""

import textwrap
from collections.abc import Callable

from perfwatch.views.text import is_plain, printable


def wrap(
    text: str, width: int, lead: str = "", indent: str | None = None, most: int | None = None
) -> list[str]:
    """Printable lines, the first after `lead` and the others after `indent`; cut after `most` of them."""
    text = printable(text if most is None else text[: width * (most + 1)])
    # One column is kept free, since a line that comes to begin with `::` gains a backslash.
    lines = _wrapper_for(lead + text)(
        text,
        width - ("::" in text),
        initial_indent=lead,
        subsequent_indent=lead if indent is None else indent,
        break_on_hyphens=False,
        max_lines=most,
        placeholder=" …",
    )
    return [line.replace("::", "\\::", 1) if line.lstrip().startswith("::") else line for line in lines]


def _wrapper_for(text: str) -> Callable[..., list[str]]:
    """The standard library counts characters, which is right only where each is one column wide."""
    if is_plain(text):
        return textwrap.wrap
    import wcwidth

    return wcwidth.wrap
