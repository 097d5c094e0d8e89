"""Showing things in Jupyter. Outside it, tables are printed."""

import sys

import pandas as pd

__all__ = ["display_df", "set_wide_display"]

_MOST_ROWS = 1000  # a longer table shows its two ends


def _in_ipython() -> bool:
    return "IPython" in sys.modules and sys.modules["IPython"].get_ipython() is not None


def display_df(df: pd.DataFrame) -> None:
    """Show a table with all its columns."""
    with pd.option_context(
        "display.max_rows", _MOST_ROWS, "display.max_columns", None, "display.max_colwidth", 100
    ):
        if _in_ipython():
            sys.modules["IPython"].display.display(df)
        else:
            print(df)


def set_wide_display(width_pct: float = 90) -> None:
    """Let the notebook's cells take this share of the window."""
    if _in_ipython():
        display = sys.modules["IPython"].display
        rules = (
            f".container {{ width: {width_pct:g}% !important; }} "  # the classic notebook
            f":root {{ --jp-notebook-max-width: {width_pct:g}vw; }}"
        )
        display.display(display.HTML(f"<style>{rules}</style>"))
