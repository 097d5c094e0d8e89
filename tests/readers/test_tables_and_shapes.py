import pytest

from perfwatch.errors import InputError
from perfwatch.readers.csv_table import parse_number, read_rows
from perfwatch.readers.shapes import parse_shapes


@pytest.fixture
def rows(tmp_path):
    def rows(text):
        (tmp_path / "list.csv").write_text(text, encoding="utf-16")
        return list(read_rows(tmp_path / "list.csv", ["path", "commit"], ["gpu"]))

    return rows


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("path,commit\na b,1\n", 2),
        ("Commit ;PATH;note\r\n\r\n1;a b;x\r\n;;\r\n", 3),
        ("path\tcommit\t\na b\t1\t\n", 2),
        ('sep=,\npath, commit, gpu\n"a b", 1\n', 3),
        ('#TYPE System.Object\n"path","commit"\n"a b","1"', 3),
        ("Runs of March,\n,\npath,commit\na b,1\n", 4),
    ],
)
def test_spreadsheets_dialects(rows, text, line):
    assert rows(text) == [(line, {"path": "a b", "commit": "1", "gpu": ""})]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "is empty"),
        ("path,comit\n", "Is `comit` meant"),
        ("path,commit,gpus\n", "Is `gpus` meant"),
        ("a,1\n", "must name path, commit"),
        ("path,commit,path\n", "two columns"),
        ("path,commit\na,1\nb\n", "line 3: has no `commit`"),
        ("path,commit\na,1,5\n", "line 2: has 3 cells"),
        ('path,commit\na,"1\n', "cut off"),
    ],
)
def test_a_bad_table_names_the_cause(rows, text, cause):
    with pytest.raises(InputError, match=f"list.csv.*{cause}"):
        rows(text)


@pytest.mark.parametrize(
    ("text", "number"), [("1.5", 1.5), (" 1,5 ", 1.5), ("0,125", 0.125), ("2E-3", 0.002), ("1,200.5", 1200.5)]
)
def test_numbers(text, number):
    assert parse_number(text) == number


@pytest.mark.parametrize("text", ["1,234", "nan", "inf", "1e999", "", "1_0", "1.5 s", "1.234,5"])
def test_a_doubtful_number_is_refused(text):
    with pytest.raises(InputError, match="line 4"):
        parse_number(text, "line 4")


def test_semicolons_settle_what_a_comma_means(rows):
    assert parse_number(rows("path;commit\na;1,234\n")[0][1]["commit"]) == 1.234


def test_shapes():
    assert parse_shapes("x:0:1x3, 'a:b':8,s:scalar") == {"x:0": (1, 3), "a:b": (8,), "s": ()}


@pytest.mark.parametrize("text", ["1x3", "x:", "x:1x", "x:-1x3", "x:1,3", "x:1,x:2"])
def test_bad_shapes(text):
    with pytest.raises(InputError):
        parse_shapes(text)
