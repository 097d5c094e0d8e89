"""Wide and combining characters, against Unicode's own table of widths."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfwatch.views.text import shorten, table
from perfwatch.views.text.wrapping import wrap

NAMES = st.lists(st.sampled_from(["卷", "積", "한", "a", "_", " ", "é", "e\u0301", "→", "::"])).map("".join)


def shown(text):
    return sum(
        0 if unicodedata.combining(character) else 1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
    )


def test_a_table_lines_up():
    assert table(["layer", "ms"], [["卷积_1", "1"], ["cafe\u0301_12", "22"]], right=[1]).split("\n") == [
        "layer    ms",
        "───────  ──",
        "卷积_1    1",
        "cafe\u0301_12  22",
    ]


@given(NAMES, st.integers(18, 40))
def test_a_cut_table_lines_up_and_fits(name, width):
    [size] = set(map(shown, table(["layer", "ms"], [[name * 3, "1"]], [1], width).split("\n")))
    assert size <= width


@pytest.mark.parametrize(
    ("width", "cut"), [(12, "一二三四五六"), (10, "一二三…六"), (8, "一二…六"), (2, "…")]
)
def test_a_name_is_cut_between_characters(width, cut):
    assert shorten("一二三四五六", width) == cut


def test_characters_of_no_width_are_bounded_too():
    assert len(shorten("a" + "\u0301" * 10_000, 20)) <= 20


@given(NAMES, st.integers(12, 40))
def test_wrapped_lines_fit_and_lose_nothing(name, width):
    lines = wrap(name * 3, width, "  ")
    assert all(shown(line) <= width and not line.lstrip().startswith("::") for line in lines)
    assert "".join("".join(lines).replace("\\", "").split()) == "".join((name * 3).split())


def test_wrapping_stops_after_so_many_lines():
    assert wrap("卷积" * 20, 12, most=2) == ["卷积卷积卷积", "卷积卷积卷 …"]
