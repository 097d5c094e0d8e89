"""Which of today's edits a baseline is given, so that it reads today's samples."""

from pathlib import Path

import pytest

from perfwatch.runners.command.picks import Picks

CAT, BOTH = {Path("samples/cat.jpg")}, {Path("samples/cat.jpg"), Path("samples/owl.jpg")}


@pytest.mark.parametrize(
    ("old", "new", "lent"),
    [
        ('f(["cat.jpg"], 0.5)\n', 'f(["cat.jpg", "owl.jpg"], 0.7)\n', 'f(["cat.jpg", "owl.jpg"], 0.5)\n'),
        ('x = [load("cat")]\n', 'x = [load("cat"), load("owl")]\n', None),
        ('x = {"cat.jpg": 281}\n', 'x = {"cat.jpg": 281,  # at night\n "owl.jpg": 24}\n', None),
        ("files:\n  - cat.jpg\nk: 5\n", "files:\n  - cat.jpg\n  - owl.jpg\nk: 5\n", None),
        ('x = load("cat")\n', 'x = load("cat")\nx = blend(x, load("owl"))\n', 'x = load("cat")\n'),
        ('x = load("cat")\n', 'x = load("cat")\nowl = 1\n', 'x = load("cat")\n'),
    ],
    ids=["beside a threshold", "a call", "with a label", "YAML", "new work", "a variable"],
)
def test_only_the_naming_of_a_sample_is_carried_over(old, new, lent):
    assert Picks(CAT, BOTH).carried_over(old, new) == (lent or new)


def test_work_that_is_dropped_with_its_picture_stays_in_the_baseline():
    old = 'x = load("cat")\nx = blend(x, load("owl"))\n'
    assert Picks(BOTH, CAT).carried_over(old, 'x = load("cat")\n') == old
