"""Grouping a layer table. Layers whose group is unknown form a group of their own."""

import pandas as pd

__all__ = ["group_count", "group_mean_attr", "group_sum_attr"]


def group_count(df: pd.DataFrame, grouping_attr: str) -> pd.DataFrame:
    """The columns `grouping_attr` and `count`."""
    return df.groupby(grouping_attr, dropna=False).size().reset_index(name="count")


def group_sum_attr(df: pd.DataFrame, grouping_attr: str, reduced_attr: str) -> pd.DataFrame:
    """Each group's sum; NaN where none of its values is known."""
    return df.groupby(grouping_attr, dropna=False)[reduced_attr].sum(min_count=1).reset_index()


def group_mean_attr(df: pd.DataFrame, grouping_attr: str, reduced_attr: str) -> pd.DataFrame:
    return df.groupby(grouping_attr, dropna=False)[reduced_attr].mean().reset_index()
