"""A query's rows as a table, CSV or JSON objects."""

import csv
import io
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from perfwatch.views.text import table

TableRows = Sequence[Sequence[Any]]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_table(columns: Sequence[str], rows: TableRows, width: int | None) -> str:
    numeric = [
        at for at in range(len(columns)) if any(isinstance(row[at], int | float | Decimal) for row in rows)
    ]
    cells = [
        [
            "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
            for value in row
        ]
        for row in rows
    ]
    return table(columns, cells, numeric, width)


def as_csv(columns: Sequence[str], rows: TableRows) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [
            f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
            for value in row
        ]
        for row in (columns, *rows)
    )
    return text.getvalue()


def as_objects(columns: Sequence[str], rows: TableRows) -> list[dict[str, Any]]:
    keys: list[str] = []
    for key in columns:
        while key in keys:  # a join can repeat a name
            key += "_1"
        keys.append(key)
    return [
        {
            key: float(value) if isinstance(value, Decimal) else value
            for key, value in zip(keys, row, strict=True)
        }
        for row in rows
    ]
