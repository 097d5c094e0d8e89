"""Figures in each of the table's units."""

from perfwatch.metrics import SCALES, Unit
from perfwatch.views.text import UNKNOWN, count, milliseconds, percent_change

SYMBOLS = {"ms": "ms", "bytes": "MiB", "s": "s", "qps": "qps"}


def figure(value: float | None, unit: Unit) -> str:
    """Without the symbol."""
    if value is None:
        return UNKNOWN
    if unit in ("ms", "count"):
        return milliseconds(value) if unit == "ms" else count(value)
    if unit == "share":
        return f"{100 * value:.2g}%" if 1e-6 <= value < 0.01 else f"{value:.1%}"
    shown = value / SCALES.get(unit, 1)
    return f"{shown:.6g}" if unit == "number" else f"{shown:,.2f}" if shown >= 1 else f"{shown:.3g}"


def with_symbol(value: float | None, unit: Unit) -> str:
    return figure(value, unit) + (f" {SYMBOLS[unit]}" if unit in SYMBOLS and value is not None else "")


def change(before: float | None, after: float | None, unit: Unit) -> str:
    """A percentage, or for shares the points between them."""
    if unit == "share" and before is not None and after is not None:
        return f"{round(100 * (after - before), 1) or 0:+.1f} pt"
    return percent_change(before, after)
