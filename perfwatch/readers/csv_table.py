"""CSV files, as spreadsheets and shells write them."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfwatch.errors import InputError
from perfwatch.textfile import read_text

_MAX_TITLE_LINES = 20
# What web pages and spreadsheets paste in would make two names of one, and nobody could see why.
_PASTED = str.maketrans(
    dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " ") | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")
)
_NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"^([+-]?[0-9]+),([0-9]+)$")
_GROUPED = re.compile(r"[+-]?[0-9]{1,3}(?:,[0-9]{3})+\.[0-9]+")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def read_rows(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and cells. Required cells are never empty; absent optional ones are ""."""
    text = read_text(path).translate(_PASTED)
    if not text.strip():
        raise InputError(f"{path}: is empty. Start it with the line {','.join(required)}.")
    skipped, text = _from_header(text, required)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = ["_".join(name.lower().split()) for name in next(reader)]
        columns = _find_columns(path, header, required, optional)
        for cells in reader:
            if not "".join(cells).strip():
                continue
            line = reader.line_num + skipped
            if "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"{path}, line {line}: has {len(cells)} cells, but the header has {len(header)}. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            row = dict.fromkeys((*required, *optional), "")
            row.update((name, cells[index].strip()) for name, index in columns.items() if index < len(cells))
            if delimiter == ";":  # the mark of a locale whose comma is the decimal point
                row = {name: _DECIMAL_COMMA.sub(r"\1.\2", cell) for name, cell in row.items()}
            if empty := [name for name in required if not row[name]]:
                raise InputError(f"{path}, line {line}: has no `{empty[0]}`. Fill it in, or remove the row.")
            yield line, row
    except csv.Error as error:
        where = f"{path}, line {reader.line_num + skipped}"
        raise InputError(f"{where}: is cut off or not valid CSV ({error}). Check its quotes.") from error


def _from_header(text: str, required: Sequence[str]) -> tuple[int, str]:
    """Skip what stands above the header: a title, Excel's `sep=` line, PowerShell's `#TYPE` line."""
    lines = text.split("\n", _MAX_TITLE_LINES)

    def likeness(number: int) -> tuple[int, bool]:
        cells = {cell.strip(' "') for cell in re.split("[,;\t]", lines[number].lower())}
        return len(cells.intersection(required)), any(cells)

    header = max(range(min(len(lines), _MAX_TITLE_LINES)), key=likeness)
    return header, "\n".join(lines[header:])


def _find_columns(
    path: Path, header: list[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    from difflib import get_close_matches

    known = (*required, *optional)
    others = [name for name in header if name not in known]
    for name in known:
        if header.count(name) > 1:
            raise InputError(f"{path}: has two columns named `{name}`. Keep one.")
        if name not in header:
            # A misspelt optional column would be dropped in silence, and its rows filed wrongly.
            nearest = get_close_matches(name, others, n=1, cutoff=0.6 if name in required else 0.8)
            if nearest:
                raise InputError(f"{path}: has no column `{name}`. Is `{nearest[0]}` meant to be it?")
            if name in required:
                raise InputError(
                    f"{path}: has no column `{name}`. Its first line must name {', '.join(required)}."
                )
    return {name: header.index(name) for name in known if name in header}


def parse_number(text: str, where: str = "a cell") -> float:
    """A finite number, with a decimal point or comma. `where` begins the error: "runs.csv, line 3"."""
    text = text.strip()
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    if _THOUSANDS.fullmatch(text):
        plain, decimal = text.replace(",", ""), text.replace(",", ".")
        raise InputError(f"{where}: {text!r} could be {plain} or {decimal}. Write it as one of those.")
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text.replace(",", "."))):
        raise InputError(f"{where}: {text!r} is not a finite number. Write one such as 1.25.")
    return number
