"""Text in Graphviz's two syntaxes, such that no name is read as markup."""

import html
import re
from collections.abc import Iterable

from perfwatch.views.text import printable, short_names, shorten

_LINE_WIDTH = 44
# A line ends with the text, else at a blank, else after a slash or an underscore, else anywhere.
_LINE = re.compile(r".{1,N}$|.{16,N} |.{16,N}(?<=/)|.{16,N}(?<=_)|.{N}".replace("N", str(_LINE_WIDTH)))
# Graphviz rejects a quoted string over 16,384 bytes, and escaping can grow a character to five.
_LONGEST_TOOLTIP = 3000
_NOT_XML = {0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}
_SEPARATORS = {0x1E: " ", 0x1F: " "}  # TensorRT's, between fused names


def _plain(text: str) -> str:
    return printable(text.translate(_SEPARATORS | _NOT_XML))


def wrapped(text: str, most_lines: int) -> list[str]:
    """`text` as short lines, with its middle left out if it needs more than about `most_lines`."""
    lines = _LINE.findall(shorten(_plain(text), _LINE_WIDTH * most_lines))
    return [line.strip() for line in lines if line.strip()]


def names_within(names: Iterable[str], most_lines: int, lead: str = "") -> dict[str, str]:
    """Each name after `lead`, so short that `wrapped` cuts no more of it, and no two alike."""
    plain = {name: _plain(lead + name) for name in names}
    short = short_names(plain.values(), _LINE_WIDTH * most_lines)
    return {name: short[text] for name, text in plain.items()}


def cell(text: str, *, bold: bool = False, size: int | None = None, fill: str = "", ink: str = "") -> str:
    """One cell of a label. Graphviz expands backslashes even here."""
    content = html.escape(_plain(text)).replace("\\", "\\\\")
    if not content.strip():
        content = "&#160;"
    if bold:
        content = f"<b>{content}</b>"
    if font := (f' point-size="{size}"' if size else "") + (f' color="{ink}"' if ink else ""):
        content = f"<font{font}>{content}</font>"
    return f'<td bgcolor="{fill}" cellpadding="4">{content}</td>' if fill else f"<td>{content}</td>"


def swatch(text: str, fill: str, outline: str, ink: str) -> str:
    """A legend's cell, drawn like the layers it stands for."""
    frame = f'border="2" cellspacing="0" color="{outline}"'
    return f"<td><table {frame}><tr>{cell(text, fill=fill, ink=ink)}</tr></table></td>"


def row_of(cells: Iterable[str]) -> str:
    """Cells side by side, as one cell."""
    return f'<td><table border="0" cellspacing="0"><tr>{"".join(cells)}</tr></table></td>'


def label(cells: Iterable[str], padded: bool = False) -> str:
    """Cells one above the other. Padding keeps an edge's label off its line."""
    margin = '<td width="4"></td>' if padded else ""
    rows = "".join(f"<tr>{margin}{row}</tr>" for row in cells) or f"<tr>{cell('')}</tr>"
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def tooltip(lines: Iterable[str]) -> str:
    """Graphviz expands a tooltip's entities once and its backslashes twice."""
    text = shorten("\n".join(_plain(line) for line in lines), _LONGEST_TOOLTIP)
    return html.escape(text, quote=False).replace('"', "&#34;").replace("\\", "\\" * 4).replace("\n", "\\n")
