"""What a program returns may move only with the weights or the data that it reads."""

import json
import re

import pytest

from perfwatch.usecases.measure.measurer import Measurer
from tests.runners.test_retraining import HEAD, drawn, network
from tests.runs import check, failed_rules, verdict
from tests.usecases.test_programs import CAMERA, PYTHON, _quickly, measure  # noqa: F401

BENCH = """
import os, random, time, perfwatch
{before}
result = {returned}
def frame():
    time.sleep(0.001)
    return result
perfwatch.benchmark(frame)
"""
ON_ORT = "import numpy, onnxruntime; net = onnxruntime.InferenceSession('net.onnx')"
INFERRED = "net.run(None, {'x': numpy.linspace(-1, 1, 192, dtype='f').reshape(1, 3, 8, 8)})[0]"
PIXELS = "[float(byte) for byte in open('pictures/cat.ppm', 'rb').read()]"


def bench(returned, before="", **files):
    return {"bench.py": BENCH.format(returned=returned, before=before), **files}


NORMALISED = bench("[2.0, 3.0 + mean]", "mean = float(open('stats.npz').read())") | {"stats.npz": "1"}
ALL_PICTURES = bench("[float(len(open(name).read())) for name in sorted(glob.glob('*.ppm'))]", "import glob")
ROWS = "[numpy.array([0.5, 1.5]), numpy.array([2.5, 3.5])]"
IN_AN_OBJECT = "from types import SimpleNamespace as Result; from PIL import Image"
AS_PNG = IN_AN_OBJECT + "; import io; Image.linear_gradient('L').rotate({}).save(png := io.BytesIO(), 'PNG')"


def ranking(classes, scores):
    return bench(repr({"classes": classes, "scores": scores}))


CHANGES = {
    "a bug": (bench("[0.5, 1.5]"), bench("[0.5, 1.0]"), "fail"),
    "rounding": (bench("[0.3, 1.7]"), bench("[0.301, 1.69]"), "pass"),
    "another transcript": (bench("'a cat sat'"), bench("'a cat cat'"), "fail"),
    "its own path": (bench("os.getcwd()"), bench("os.path.abspath('.')"), "pass"),
    "random": (bench("[random.random(), 1.5]"), bench("[random.random(), 1.5] # again"), "skipped"),
    "turned random": (bench("[0.5] * 8 + [1.5]"), bench("[random.random() for _ in range(9)]"), "fail"),
    "labels turned random": (bench("['cat', 'dog']"), bench("['cat', os.urandom(4).hex()]"), "fail"),
    "a renamed field": (bench("{'y': 0.5, 'z': 0.2}"), bench("{'p': 0.5, 'z': 0.2}"), "warn"),
    "a new version": (bench("{'y': 0.5, 'version': '1.4'}"), bench("{'y': 0.5, 'version': '1.5'}"), "pass"),
    "a new model's name": (
        bench("{'y': 0.5, 'model': 'net-1.4', 'modelName': 'v1'}"),
        bench("{'y': 0.5, 'model': 'net-v2', 'modelName': 'v2'}"),
        "pass",
    ),
    "another car": (bench("{'y': 0.5, 'model': 'A4'}"), bench("{'y': 0.5, 'model': 'A6'}"), "fail"),
    "a new commit": (bench("{'y': 0.5, 'git_sha': 'a1'}"), bench("{'y': 0.5, 'git_sha': 'b2'}"), "pass"),
    "a bug beside a time": (bench("(0, 0.6, random.random())"), bench("(3, 0.1, random.random())"), "fail"),
    "labels swapped between sure samples": (
        ranking(["cat", "dog"], [0.99, 0.98]),
        ranking(["dog", "cat"], [0.99, 0.98]),
        "fail",
    ),
    **{
        f"no error becomes {error}": (
            bench(returned.format(None)),
            bench(returned.format(error) + " # again"),
            "fail" if error else "pass",
        )
        for returned, error in (
            ("{{'y': 0.5, 'error': {}}}", "'too long'"),
            ("{{'y': 0.5, 'error': {}}}", "{'code': 7}"),
            ("[{{'y': 0.5, 'error': {}}}] * 2", "'too short'"),
            ("(0.5, {})", "'bad'"),
            ("[{{'y': 0.5, 'error': {}}}, {{'y': 0.7, 'error': 'empty'}}]", None),
        )
    },
    "a bug beside an id in server-sent events": (
        *(
            bench(f"['data: ' + json.dumps(dict(id=os.urandom(8).hex(), delta={word!r}))] * 2", "import json")
            for word in ("cat", "dog")
        ),
        "fail",
    ),
    "shifted latitudes": (bench("[48.11, 48.14, 48.17]"), bench("[48.61, 48.64, 48.67]"), "fail"),
    "latitudes in FP16": (bench("[48.11, 48.14, 48.17]"), bench("[48.125, 48.125, 48.15625]"), "pass"),
    "a bug in JSON's bytes": (bench("b'[0.6, 2]'"), bench("b'[0.9, 2]'"), "fail"),
    "a bug, and its golden file": (
        bench("[1.0, 2]", "assert open('tests/expected.npy').read() == '2'") | {"tests/expected.npy": "2"},
        bench("[1.0, 3]", "assert open('tests/expected.npy').read() == '3'") | {"tests/expected.npy": "3"},
        "fail",
    ),
    "a conversion": (bench("{'y': 0.5, 'conversion': 0.2}"), bench("{'y': 0.5, 'conversion': 0.8}"), "fail"),
    "rounding in JSON": (bench("'[0.6000001, 2]'"), bench("'[0.6, 2]'"), "pass"),
    "a bug in an object": (
        bench("Result(scores=[0.5, 1.5])", IN_AN_OBJECT),
        bench("Result(scores=[0.5, 1.0])", IN_AN_OBJECT),
        "fail",
    ),
    "a bug behind a property": (
        bench("Result()", "class Result:\n    count = 2\n    scores = property(lambda self: [0.5, 1.5])"),
        bench("Result()", "class Result:\n    count = 2\n    scores = property(lambda self: [0.5, 1.0])"),
        "fail",
    ),
    "a bug beside a checkpoint's new date": (
        bench("[0.5, 1.5]", "open('weights.json')") | {"weights.json": '{"date": "Monday", "w": 1}'},
        bench("[0.5, 1.0]", "open('weights.json')") | {"weights.json": '{"date": "Tuesday", "w": 1}'},
        "fail",
    ),
    "a bug beside a checkpoint in another layout": (
        bench("[0.5, 1.5]", "open('model.json')") | {"model.json": '{"w":[1,2],"b":3}'},
        bench("[0.5, 1.0]", "open('model.json')") | {"model.json": '{\n  "b": 3,\n  "w": [1, 2]\n}'},
        "fail",
    ),
    "other trees in a text": (
        bench("json.load(open('models/trees.json'))", "import json")
        | {"models/trees.json": json.dumps([at / 7 for at in range(20)])},
        {"models/trees.json": json.dumps([at / 3 for at in range(20)])},
        "warn",
    ),
    **{
        f"other labels in {table}": (
            bench(f"pandas.{table}([0.7, 0.2], index=['owl', 'ant'])", "import pandas"),
            bench(f"pandas.{table}([0.7, 0.2], index=['ant', 'owl'])", "import pandas"),
            "fail",
        )
        for table in ("Series", "DataFrame")
    },
    "a bug beside a request's id in a list of JSON": (
        bench("[json.dumps({'id': os.urandom(8).hex(), 'y': 0.5})] * 2", "import json"),
        bench("[json.dumps({'id': os.urandom(8).hex(), 'y': 0.7})] * 2", "import json"),
        "fail",
    ),
    "its boxes under another class": (
        bench("{name: [[1.5, 2.5]] for name in ['owl']}"),
        bench("{name: [[1.5, 2.5]] for name in ['ant']}"),
        "fail",
    ),
    "a bug in a structured array": (
        bench("numpy.array([(1, 0.5j)], [('id', int), ('wave', complex)])", "import numpy"),
        bench("numpy.array([(1, 0.9j)], [('id', int), ('wave', complex)])", "import numpy"),
        "fail",
    ),
    "another price": (
        bench("{'price': [Decimal('1.5')]}", "from decimal import Decimal"),
        bench("{'price': [Decimal('3.0')]}", "from decimal import Decimal"),
        "fail",
    ),
    "a file that only native code reads": (
        bench("[os.path.getsize('data/catalog.db') / 7]") | {"data/catalog.db": b"\xff" + bytes(64)},
        {"data/catalog.db": b"\xff" + bytes(99)},
        "warn",
    ),
    "a bug in an encoded picture": (
        bench("png.getvalue()", AS_PNG.format(0)),
        bench("png.getvalue()", AS_PNG.format(90)),
        "fail",
    ),
    "a bug in a picture": (
        bench("Image.linear_gradient('L')", IN_AN_OBJECT),
        bench("Image.linear_gradient('L').rotate(90)", IN_AN_OBJECT),
        "fail",
    ),
    "a file that it no longer reads": (NORMALISED, bench("[2.0, 3.0]"), "fail"),
    "a file that it did not read": (bench("[2.0, 3.0]") | {"stats.npz": "1"}, NORMALISED, "fail"),
    "a new file": (bench("[2.0, 3.0]"), NORMALISED, "warn"),
    **{
        f"one more of its {folder}": (
            bench(f"[len(open(name).read()) / 7 for name in sorted(glob.glob('{folder}/*'))]", "import glob")
            | {f"{folder}/a.html": "a", f"{folder}/b.html": "bb"},
            {f"{folder}/c.html": "ccc"},
            status,
        )
        for folder, status in (("pages", "pass"), ("templates", "fail"))
    },
    "one picture more": (ALL_PICTURES | {"a.ppm": "a", "b.ppm": "bb"}, {"c.ppm": "ccc"}, "pass"),
    "a bug beside a random output": (
        bench("{'id': os.urandom(8).hex(), 'y': 0.5}"),
        bench("{'id': os.urandom(8).hex(), 'y': 0.7}"),
        "fail",
    ),
    "another picture": (bench(PIXELS) | {"pictures/cat.ppm": "abc"}, {"pictures/cat.ppm": "zzzz"}, "pass"),
    "another picture, and a bug": (
        bench(PIXELS) | {"pictures/cat.ppm": "abc"},
        bench(PIXELS + "[::-1]") | {"pictures/cat.ppm": "azzz"},
        "fail",
    ),
    "a picture of another name": (
        bench(PIXELS) | {"pictures/cat.ppm": "abc"},
        bench(PIXELS.replace("cat", "dog")) | {"pictures/dog.ppm": "azzz"},
        "pass",
    ),
    "a picture that it reads in another way": (
        bench(PIXELS) | {"pictures/cat.ppm": "abc"},
        bench(PIXELS + " + list(open('dog.ppm', 'rb').read())") | {"dog.ppm": "azzz"},
        "warn",
    ),
    "another mask beside its picture": (
        bench(PIXELS.replace("pictures", "assets") + " + list(open('assets/roi_mask.ppm', 'rb').read())")
        | {"assets/cat.ppm": "abc", "assets/roi_mask.ppm": "abc"},
        {"assets/cat.ppm": "abd", "assets/roi_mask.ppm": "zzz"},
        "fail",
    ),
    "another picture that its package reads": (
        bench(PIXELS + " + app.BORDER", "import app")
        | {
            "pictures/cat.ppm": "abc",
            "border.ppm": "abc",
            "app.py": "BORDER = list(open('border.ppm', 'rb').read())",
        },
        {"border.ppm": "zzz"},
        "fail",
    ),
    **{
        f"another {name} that its package reads": (
            bench(PIXELS + " + [app.FACTOR]", "import app")
            | {"pictures/cat.ppm": "abc", name: "1", "app.py": f"FACTOR = float(open({name!r}).read())"},
            {name: "45"},
            status,
        )
        for name, status in (
            ("data/keywords.txt", "fail"),
            ("prompts/summary.txt", "fail"),
            ("data/coefficients.txt", "warn"),
        )
    },
    **{
        f"another {name} that is its only text": (
            bench("[app.FACTOR, 7]", "import app")
            | {name: "1", "app.py": f"FACTOR = float(open({name!r}).read())"},
            {name: "45"},
            status,
        )
        for name, status in (("prompts/few_shot_examples.txt", "fail"), ("samples/first.txt", "pass"))
    },
    "another prompt that its settings name": (
        bench(PIXELS + " + [float(open(open('config.txt').read()).read())]")
        | {"pictures/cat.ppm": "abc", "config.txt": "prompts/summarize.txt", "prompts/summarize.txt": "1"},
        {"prompts/summarize.txt": "45"},
        "fail",
    ),
    "another table that the product names": (
        bench("[zones.read(), 1]", "import zones")
        | {"zones.py": "def read(): return float(open('data/zones.csv').read())", "data/zones.csv": "2"},
        {"data/zones.csv": "45"},
        "fail",
    ),
    "prompts that the baseline cannot read": (
        bench("[float(open('prompts.txt').read()), 1]") | {"prompts.txt": "2"},
        bench("[float(open('prompts.txt').read()[2:]), 1]") | {"prompts.txt": "x=3"},
        "warn",
    ),
    **{
        f"another {name}": (
            bench(f"[float(open({name!r}).read()), 1]") | {name: "0.45"},
            {name: "45"},
            status,
        )
        for name, status in (
            ("preprocess.json", "fail"),
            ("data/labels.txt", "fail"),
            ("configs/test.json", "fail"),
            ("samples/index.html", "pass"),
            ("tests/fixtures/scan.xyz", "pass"),
            ("tests/data/letter.md", "pass"),
            ("web/page.html", "fail"),
            ("model/metadata.json", "fail"),
            ("weights/latest.json", "fail"),
            ("conf/samples/first.json", "pass"),
            ("prompts.txt", "pass"),
            ("data/test.csv", "pass"),
            ("data/X_test.npy", "pass"),
            ("data/images.npy", "pass"),
            ("imagenet.txt", "fail"),
            (".env", "fail"),
            ("prompts/system.j2", "fail"),
            ("train.gin", "fail"),
            ("lightgbm.model", "warn"),
            ("data/transactions.csv", "pass"),
            ("orders.jsonl", "pass"),
            ("data/calibration.csv", "warn"),
            ("samples/velodyne.bin", "pass"),
            ("tests/net.bin", "warn"),
            ("model.json", "warn"),
            ("tests/data/cases.pkl", "pass"),
            ("data/keywords.txt", "warn"),
            ("data/coefficients.txt", "warn"),
            ("data/weights.npy", "warn"),
        )
    },
    **{
        f"another {key} in {name}": (
            bench(f"[json.load(open({name!r}))[{key!r}], 1]", "import json")
            | {name: json.dumps({key: 0.45})},
            {name: json.dumps({key: 45})},
            status,
        )
        for name, key, status in (
            ("tests/nms.json", "iou", "fail"),
            ("data/nms.json", "score_threshold", "fail"),
            ("tests/customer.json", "income", "pass"),
            ("tests/request.json", "max_tokens", "pass"),
        )
    },
    **{
        f"another gain beside {beside}": (
            bench("[float(open('samples/denoise/run.txt').read()[5:]), 1]")
            | {"samples/denoise/run.txt": "gain: 2", f"samples/denoise/{beside}": ""},
            {"samples/denoise/run.txt": "gain: 9"},
            status,
        )
        for beside, status in (("main.c", "fail"), ("other.txt", "pass"))
    },
    "a bug beside a picture that it does not read": (
        bench(PIXELS) | {"pictures/cat.ppm": "abz", "pictures/dog.ppm": "a", "docs/logo.png": "a"},
        bench(PIXELS + "[::-1]") | {"pictures/dog.ppm": "b", "docs/logo.png": "b"},
        "fail",
    ),
    "a bug that reaches a file which it writes": (
        bench("[0.5, 1.5]", "open('out.raw', 'w').write('1')"),
        bench("[0.5, 1.0]", "open('out.raw', 'w').write('2')"),
        "fail",
    ),
    "retrained": (
        bench(INFERRED, ON_ORT) | {"net.onnx": network()},
        {"net.onnx": network(head=drawn(9, *HEAD.shape))},
        "warn",
    ),
    "a wrong graph": (
        bench(INFERRED, ON_ORT) | {"net.onnx": network()},
        {"net.onnx": network(True, "Tanh")},
        "fail",
    ),
    "a picture that only native code reads": (
        bench("[os.path.getsize('pictures/cat.jpg') / 7]") | {"pictures/cat.jpg": "abc"},
        {"pictures/cat.jpg": "abcde"},
        "pass",
    ),
    "a bug beside a rebuilt plan": (
        bench("[0.5, 1.5]", "open('net.plan').read()") | {"net.plan": "a", "model.onnx": network()},
        bench("[0.5, 1.0]", "open('net.plan').read()") | {"net.plan": "b"},
        "fail",
    ),
    **{
        f"arrays {how}": (bench(before, "import numpy"), bench(after, "import numpy"), status)
        for how, before, after, status in (
            ("become lists", ROWS, "[[0.5, 1.5], [2.5, 3.5]]", "pass"),
            ("come from lists", "[[0.5, 1.5], [2.5, 3.5]]", ROWS, "pass"),
            ("become wrong lists", ROWS, "[[2.5, 3.5], [0.5, 1.5]]", "fail"),
        )
    },
    "the next id beside each score": (
        bench("[[(450, 0.7), (892, 0.2)], [[112, 0.6], [700, 0.3]]]"),
        bench("[[(450, 0.7), (892, 0.2)], [[113, 0.6], [701, 0.3]]]"),
        "fail",
    ),
    "dicts become tuples": (
        bench("[{'label': 'cat', 'score': 0.7}, {'label': 'dog', 'score': 0.2}]"),
        bench("[('cat', 0.7), ('dog', 0.2)]"),
        "warn",
    ),
    "a ranking at a tie": (
        ranking([7, 3, 9], [0.6, 0.2001, 0.2]),
        ranking([7, 9, 3], [0.6, 0.2001, 0.2]),
        "pass",
    ),
    "a wrong ranking": (ranking([7, 3, 9], [0.6, 0.2, 0.1]), ranking([3, 7, 9], [0.6, 0.2, 0.1]), "fail"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_evidence_excuses_what_a_program_returns(repo, change):
    before, after, status = CHANGES[change]
    measure(repo, {"perfwatch.toml": CAMERA, ".gitignore": "out.raw", **before})
    measure(repo, after)
    assert check(verdict(repo)[1], "outputs")["status"] == status


PRICED = "prices = dict(line.split() for line in open('data/prices.txt'))"
PRICE = "[float(prices['tea']) * {}, 1]"


@pytest.mark.parametrize(
    ("prices", "factor", "status"),
    [
        ("tea 2\nrum 9", 1, "pass"),
        ("tea 2\nrum 9", 3, "fail"),
        ("tea 5", 1, "warn"),
        ("tea 5", 3, "warn"),
    ],
)
def test_new_data_excuses_nothing_if_the_old_code_answers_as_before_on_it(repo, prices, factor, status):
    measure(repo, {"perfwatch.toml": CAMERA, "data/prices.txt": "tea 2", **bench(PRICE.format(1), PRICED)})
    measure(repo, {"data/prices.txt": prices, **bench(PRICE.format(factor), PRICED)})
    assert check(verdict(repo)[1], "outputs")["status"] == status


def test_a_trial_on_new_data_leaves_the_values_that_are_shown(repo, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    measure(repo, {"perfwatch.toml": CAMERA, "data/prices.txt": "tea 2", **bench(PRICE.format(1), PRICED)})
    measure(repo, {"data/prices.txt": "tea 2.001", **bench(PRICE.format(3), PRICED)})
    assert "expected 2, found 6.003" in repo.perfwatch("compare").out


def test_the_fix_of_a_bug_that_came_with_new_data_is_a_repair(repo):
    measure(repo, {"perfwatch.toml": CAMERA, "data/prices.txt": "tea 2", **bench(PRICE.format(1), PRICED)})
    measure(repo, {"data/prices.txt": "tea 2\nrum 9", **bench(PRICE.format(3), PRICED)})
    assert "answers as before" in check(verdict(repo)[1], "outputs")["note"]
    measure(repo, bench(PRICE.format(1), PRICED))
    assert verdict(repo)[0] == 0


def test_the_baseline_is_tried_on_weights_that_only_native_code_reads(repo):
    program = bench("[os.path.getsize('net.' + 'extra') / 7, 1]", "open('net.pt')")
    measure(repo, {"perfwatch.toml": CAMERA, "net.pt": "1", "net.extra": b"\xff", **program})
    measure(repo, {"net.pt": "2", "net.extra": b"\xff" * 9})
    assert check(verdict(repo)[1], "outputs")["status"] == "warn"


def test_a_sample_may_be_deleted(repo):
    measure(repo, {"perfwatch.toml": CAMERA, **ALL_PICTURES, "a.ppm": "a", "b.ppm": "bb", "c.ppm": "ccc"})
    repo.git("rm", "-q", "b.ppm")
    measure(repo, {})
    assert check(verdict(repo)[1], "outputs")["status"] == "pass"


@pytest.mark.parametrize(("picture", "ms_a_byte", "code"), [("a" * 40, 1, 0), ("a", 8, 1)])
def test_both_sides_are_timed_on_todays_picture(repo, picture, ms_a_byte, code):
    program = bench("[0.5, 1.5]", "size = len(open('cat.ppm').read())")["bench.py"]
    measure(
        repo, {"perfwatch.toml": CAMERA, "cat.ppm": "a" * 8, "bench.py": program.replace("1)", "1 * size)")}
    )
    measure(repo, {"cat.ppm": picture, "bench.py": program.replace("1)", f"{ms_a_byte} * size)")})
    assert verdict(repo)[0] == code
    measure(repo, {"README.md": "the next commit is innocent"})
    assert verdict(repo)[0] == 0


@pytest.mark.parametrize(
    ("made", "changed", "status"),
    [
        ("index.npy", "make.sh", "fail"),
        ("index.npy", "samples.csv", "warn"),
        ("head.pkl", "make.sh", "warn"),
        ("inputs.npy", "make.sh", "fail"),
        ("inputs.npy", "samples.csv", "pass"),
    ],
)
def test_what_prepare_works_out_excuses_no_change_of_its_code(repo, made, changed, status):
    program = bench(f"[1.5, float(len(open('build/{made}').read()))]", "open('net.pt')")
    files = {
        "make.sh": f"mkdir -p build; cat samples.csv > build/{made}\n",
        "samples.csv": "a",
        "net.pt": "1",
    }
    settings = {"perfwatch.toml": CAMERA + "prepare = 'sh make.sh'", ".gitignore": "build"}
    measure(repo, program | files | settings)
    measure(repo, {changed: files[changed] + f"echo more >> build/{made}"})
    assert check(verdict(repo)[1], "outputs")["status"] == status


BUILD_INDEX = "import os\n{}\nopen('{}', 'w').write(open(os.environ['CATALOG']).read() * {})"


@pytest.mark.parametrize(
    ("made", "how", "new_catalog", "status"),
    [
        ("index.npy", "", False, "fail"),
        ("index.npy", "fit = True", False, "fail"),
        ("shoes.npy", "", False, "fail"),
        ("shoes.npy", "epochs = 1", False, "warn"),
        ("index.npy", "url = 'https://files.example/1'", False, "warn"),
        ("index.npy", "", True, "warn"),
    ],
)
def test_an_index_with_no_model_beside_it_is_derived_too(repo, tmp_path, made, how, new_catalog, status):
    (catalog := tmp_path / "catalog.csv").write_text("shoes")
    env = {"CATALOG": str(catalog)}
    settings = {"perfwatch.toml": CAMERA + f"prepare = '{PYTHON} build.py'", ".gitignore": made}
    program = bench(f"[1.5, len(open({made!r}).read()) / 7]")
    measure(repo, program | settings | {"build.py": BUILD_INDEX.format(how, made, 1)}, env=env)
    catalog.write_text("hats" if new_catalog else "shoes")
    measure(repo, {"build.py": BUILD_INDEX.format(how, made, 2)}, env=env)
    assert check(verdict(repo)[1], "outputs")["status"] == status


EXPORT = "{}\nopen('model.npz', 'w').write(open('checkpoint.pt').read() * {})"


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"export.py": EXPORT.format("", 2)}, "fail"),
        ({"export.py": EXPORT.format("lambda loss: loss.backward()", 2)}, "warn"),
        ({"checkpoint.pt": "123"}, "warn"),
    ],
)
def test_an_export_of_the_same_checkpoint_is_no_retraining(repo, change, status):
    settings = {"perfwatch.toml": CAMERA + f"prepare = '{PYTHON} export.py'", ".gitignore": "model.npz"}
    program = bench("[1.5, len(open('model.npz').read()) / 7]")
    measure(repo, program | settings | {"export.py": EXPORT.format("", 1), "checkpoint.pt": "1"})
    measure(repo, change)
    assert check(verdict(repo)[1], "outputs")["status"] == status


MAKE_DATABASE = """
import sqlite3
with sqlite3.connect('shop.db') as db:
    db.execute('drop table if exists price')
    db.execute('create table price as select ? as value', [float(open('data/price.csv').read()) * {}])
"""


@pytest.mark.parametrize(
    ("change", "status"), [({"data/price.csv": "3"}, "warn"), ({"make.py": MAKE_DATABASE.format(2)}, "fail")]
)
def test_a_database_that_prepare_fills_is_derived(repo, change, status):
    program = bench("list(sqlite3.connect('shop.db').execute('select * from price'))", "import sqlite3")
    settings = {"perfwatch.toml": CAMERA + f"prepare = '{PYTHON} make.py'", ".gitignore": "shop.db"}
    measure(repo, program | settings | {"make.py": MAKE_DATABASE.format(1), "data/price.csv": "1.5"})
    measure(repo, change)
    assert check(verdict(repo)[1], "outputs")["status"] == status


def test_an_index_that_is_new_excuses_nothing(repo):
    files = {"perfwatch.toml": CAMERA, ".gitignore": "index.npy", "data/catalog.npy": "shoes"}
    measure(repo, files | bench("[1.5, len(open('data/catalog.npy').read()) / 7]"))
    settings = {"perfwatch.toml": CAMERA + "prepare = 'head -c 2 data/catalog.npy > index.npy'"}
    measure(repo, settings | bench("[1.5, len(open('index.npy').read()) / 7]"))
    assert check(verdict(repo)[1], "outputs")["status"] == "fail"


def test_a_namesake_that_it_does_not_read_excuses_nothing(repo):
    files = {"perfwatch.toml": CAMERA, "a/net.pt": "1", "b/net.pt": "2"}
    measure(repo, files | bench("[0.5, 1.5]", "open('a/net.pt')"))
    measure(repo, {"b/net.pt": "3"} | bench("[0.5, 1.0]", "open('a/net.pt')"))
    assert check(verdict(repo)[1], "outputs")["status"] == "fail"


NAMED = """
import json, sys, time, perfwatch
texts = [open(name).read() for name in {names}]
perfwatch.benchmark(lambda: [time.sleep(0.001) or len(text) / {divisor} for text in texts])
"""
WAYS_TO_PICK = {
    "in a list": ("['samples/0.txt']", "['samples/0.txt', 'samples/more/owl.txt']", {}),
    "by stems": ("map('samples/{}.txt'.format, ['0'])", "map('samples/{}.txt'.format, ['1', '0'])", {}),
    "by a count": ("map('samples/{}.txt'.format, range(1))", "map('samples/{}.txt'.format, range(2))", {}),
    "in its settings": (
        *["json.load(open('config.json'))"] * 2,
        {"config.json": '["samples/0.txt", "samples/1.txt"]'},
    ),
    "in its command": (
        *["sys.argv[1:]"] * 2,
        {"perfwatch.toml": CAMERA.replace("bench.py", "bench.py samples/0.txt samples/1.txt")},
    ),
}


@pytest.mark.parametrize(("divisor", "failed"), [(7, []), (3, ["outputs"])])
@pytest.mark.parametrize("way", WAYS_TO_PICK)
def test_the_baseline_gets_a_sample_that_today_is_named(repo, way, divisor, failed):
    before, after, files = WAYS_TO_PICK[way]
    settings = CAMERA.replace("bench.py", "bench.py samples/0.txt") if "command" in way else CAMERA
    first = {"perfwatch.toml": settings, "samples/0.txt": "a cat", "config.json": '["samples/0.txt"]'}
    measure(repo, first | {"bench.py": NAMED.format(names=before, divisor=7)})
    added = {"samples/1.txt": "two dogs", "samples/more/owl.txt": "an owl"}
    measure(repo, added | files | {"bench.py": NAMED.format(names=after, divisor=divisor)})
    assert [own["rule"] for own in verdict(repo)[1]["checks"] if own["status"] == "fail"] == failed


@pytest.mark.parametrize("read", ["len(open(name).read())", "os.path.getsize(name)"])
def test_samples_may_move_to_another_folder(repo, read):
    returned = f"[{read} / 7 for name in sorted(pathlib.Path('samples').glob('*.jpg'))]"
    program = bench(returned, "import pathlib")["bench.py"]
    measure(
        repo, {"perfwatch.toml": CAMERA, "bench.py": program, "samples/a.jpg": "a", "samples/b.jpg": "bb"}
    )
    repo.git("mv", "samples", "fixtures")
    measure(repo, {"bench.py": program.replace("'samples'", "'fixtures'")})
    assert check(verdict(repo)[1], "outputs")["status"] == "pass"


NATIVE_READ = """
import glob, pathlib, subprocess
def size(name):
    return len(subprocess.check_output(['cat', name])) / 7
"""


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
@pytest.mark.parametrize(
    ("before", "after", "added"),
    [
        ("glob.glob('clips/*.png')", "glob.glob('clips/**/*.png', recursive=True)", "clips/night/c.png"),
        ("glob.glob('clips/*.png')", "glob.glob('clips/*')", "clips/c.jpg"),
        ("pathlib.Path('clips').glob('*.png')", "pathlib.Path('clips').rglob('*.png')", "clips/night/c.png"),
    ],
)
def test_the_baseline_gets_a_wider_search_for_samples(repo, before, after, added, factor, status):
    returned = "[size(name) * {} for name in sorted({})]"
    samples = {"clips/a.png": "a", "clips/b.png": "bb"}
    measure(repo, {"perfwatch.toml": CAMERA, **samples, **bench(returned.format(1, before), NATIVE_READ)})
    measure(repo, {added: "ccc", **bench(returned.format(factor, after), NATIVE_READ)})
    assert check(verdict(repo)[1], "outputs")["status"] == status


@pytest.mark.parametrize(("changed", "status"), [("data/parts/a.png", "fail"), ("data/shots/a.png", "pass")])
def test_the_benchmarks_pattern_does_not_claim_the_products_pictures(repo, changed, status):
    sizes = "[size(name) for name in sorted(glob.glob('data/{}/*.png'))]"
    files = {f"data/{folder}/{name}.png": name for folder in ("parts", "shots") for name in ("a", "bb")}
    files["app.py"] = f"{NATIVE_READ}PARTS = {sizes.format('parts')}"
    program = bench(f"{sizes.format('shots')} + app.PARTS", f"{NATIVE_READ}import app")
    measure(repo, {"perfwatch.toml": CAMERA, **files, **program})
    measure(repo, {changed: "other"})
    assert check(verdict(repo)[1], "outputs")["status"] == status


LISTED = """
import csv, time, perfwatch
sizes = [len(open("samples/" + row["file"]).read()) for row in csv.DictReader(open("eval/labels.csv"))]
perfwatch.benchmark(lambda: [time.sleep({}) or size / 7 for size in sizes])
"""


@pytest.mark.parametrize(("count", "seconds", "failed"), [(7, 0.001, []), (1, 0.0035, ["latency"])])
def test_the_baseline_gets_todays_list_of_samples(repo, count, seconds, failed):
    for number, wait in ((4, 0.001), (count, seconds)):
        pictures = {f"samples/{at}.png": "a" * at for at in range(1, number + 1)}
        rows = "file,label\n" + "".join(f"{at}.png,{'abcdefgh'[at]}\n" for at in range(1, number + 1))
        files = {"perfwatch.toml": CAMERA, "bench.py": LISTED.format(wait), "eval/labels.csv": rows}
        measure(repo, files | pictures)
    result = verdict(repo)[1]
    assert (failed_rules(result), check(result, "outputs")["status"]) == (failed, "pass")


CYCLING = """
import itertools, time, perfwatch
lengths = itertools.cycle(range(1, 11))
def answer(length):
    time.sleep(0.001)
    return {}
perfwatch.benchmark(lambda: answer(next(lengths)))
"""
WORDS = "[{'start': at / 7} for at in range(length % 4)]"
SOMETIMES = "{{'y': length / 7, 'found': {} if length > {} else None}}"
LATE_BOXES = "[{{'label': 'car', 'left': length / {}}}] * (length // 4)"


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("length / 7", "length / 7 if length < 9 else 0.0", "fail"),
        ("'spam' if length > 8 else 'ham'", "'ham'", "fail"),
        ("'ham'", "'spam' if length > 8 else 'ham'", "fail"),
        (LATE_BOXES.format(7), LATE_BOXES.format(7) + " # the same", "pass"),
        (LATE_BOXES.format(7), LATE_BOXES.format(5), "fail"),
        (LATE_BOXES.format(7), "[]", "fail"),
        ("{'y': length / 7} if length > 3 else None", "{'y': length / 5} if length > 3 else None", "fail"),
        (SOMETIMES.format("'cat'", 3), SOMETIMES.format("'cat'", 3) + " # the same", "pass"),
        (SOMETIMES.format("'cat'", 3), SOMETIMES.format("'cat'", 2), "fail"),
        (SOMETIMES.format("[[0.5, 1.5]]", 3), SOMETIMES.format("[[0.5, 1.501]]", 3), "pass"),
        (WORDS, WORDS + " # the same", "pass"),
        (WORDS, WORDS + " if length != 7 else []", "fail"),
    ],
)
def test_each_sample_of_a_cycle_is_judged(repo, before, after, status):
    measure(repo, {"perfwatch.toml": CAMERA, "bench.py": CYCLING.format(before)})
    measure(repo, {"bench.py": CYCLING.format(after)})
    assert check(verdict(repo)[1], "outputs")["status"] == status


@pytest.mark.parametrize(("returned", "status"), [("length / 11", "pass"), ("length % 2", "fail")])
def test_a_new_warm_up_may_skip_samples_but_labels_may_not_swap(repo, returned, status):
    program = CYCLING.format(returned)
    measure(repo, {"perfwatch.toml": CAMERA, "bench.py": program})
    measure(repo, {"bench.py": program.replace("perfwatch.benchmark", "next(lengths); perfwatch.benchmark")})
    assert check(verdict(repo)[1], "outputs")["status"] == status


UNEQUAL = """
import itertools, time, perfwatch
samples = itertools.cycle([1, 4, 16])
def answer(size):
    time.sleep(({ms}) / 1000)
    return {returned}
perfwatch.benchmark(lambda: answer(next(samples)))
"""


@pytest.mark.parametrize(
    ("returned", "ms", "ratio"),
    [
        ("None", "size + 0", 1),
        ("None", "3 * size", 3),
        ("size / 7", "size * (4 if size == 16 else 1)", 69 / 21),
        ("{'id': time.time_ns() % 999_983, 'y': size / 7}", "size * (4 if size == 16 else 1)", 69 / 21),
    ],
)
def test_both_sides_take_the_same_sample_in_each_turn(repo, returned, ms, ratio):
    """Out of step, the ratio would be four times too high or too low."""
    measure(repo, {"perfwatch.toml": CAMERA, "bench.py": UNEQUAL.format(ms="size", returned=returned)})
    measure(repo, {"bench.py": UNEQUAL.format(ms=ms, returned=returned)})
    latency = check(verdict(repo)[1], "latency")
    assert ratio / 1.7 < latency["head"] / latency["base"] < ratio * 1.7


def test_fewer_samples_that_the_baseline_cannot_take_are_no_pass(repo):
    files = {"perfwatch.toml": CAMERA, "samples/a.txt": "2", "samples/b.txt": "3"}
    measure(repo, files | bench("[sum(float(open(f'samples/{name}.txt').read()) for name in 'ab'), 1]"))
    repo.git("rm", "-q", "samples/b.txt")
    measure(repo, bench("[float(open('samples/a.txt').read()), 1]"))
    code, result = verdict(repo)
    assert (code, "fewer or quicker samples" in result["reason"]) == (3, True)
    assert repo.perfwatch("accept", "--reason", "one is enough").code == 0
    assert verdict(repo)[0] == 0


@pytest.mark.parametrize(("count", "is_said"), [(3, False), (1000, True)])
def test_samples_past_the_limit_are_pointed_out(repo, count, is_said):
    program = CYCLING.format("length / 7").replace("11", str(count))
    measure(repo, {"perfwatch.toml": CAMERA, "bench.py": program})
    assert ("only the first calls" in " ".join(verdict(repo)[1]["notes"])) == is_said


def test_a_stage_does_not_publish_a_samples_name(repo):
    program = (
        "import glob, perfwatch\ndef frame():\n    for name in glob.glob('samples/*'):\n"
        "        with perfwatch.stage(f'read {name} of ' + open(name).read()): pass\n"
        "perfwatch.benchmark(frame)"
    )
    measure(repo, {"perfwatch.toml": CAMERA, "bench.py": program, "samples/Jane Doe.eml": "Smith"})
    names = repo.perfwatch("sql", "select name from layers").out
    assert ("read samples/#" in names, "Jane" in names, "Smith" in names) == (True, False, False)


@pytest.mark.parametrize("file", ["data/users.db", "samples/users.csv"])
def test_a_stage_does_not_publish_a_word_of_its_data(repo, file):
    program = (
        f"import perfwatch\nuser = open({file!r}, 'rb').read()[-5:].decode()\ndef frame():\n"
        "    with perfwatch.stage(f'greet {user} {user.lower()} by {type(frame).__name__}'): pass\n"
        "perfwatch.benchmark(frame)"
    )
    measure(repo, {"perfwatch.toml": CAMERA, "bench.py": program, file: b"\xff" * 2**17 + b"Smith"})
    names = repo.perfwatch("sql", "select name from layers").out
    assert ("by function" in names, "smith" in names.lower()) == (True, False)


STAGED = """
import fractions, os, perfwatch
files = ["steps.yaml", ".env", "local.yaml", os.environ["PEOPLE"]]
names = [open(file).read() for file in files] + [f"layer{3 * 4} {20 * 32}"]
names.append(fractions.Fraction.__mro__[1].__name__)
def frame():
    for name in names:
        with perfwatch.stage(name): pass
perfwatch.benchmark(frame)
"""


def test_a_stage_publishes_only_words_of_code_and_tracked_settings(repo, tmp_path):
    (people := tmp_path / "people.csv").write_text("Outsideson 19840412")
    (repo.path / ".env").write_text("CAMERA=Dotenvson")
    (repo.path / "local.yaml").write_text("Ignoredson")
    files = {"steps.yaml": "denoise: rtsp://admin:Tr4cked@cam.invalid\npassword: Hunter22"}
    settings = {"perfwatch.toml": CAMERA, ".gitignore": ".env\nlocal.yaml"}
    measure(repo, settings | files | {"bench.py": STAGED}, env={"PEOPLE": str(people)})
    names = repo.perfwatch("sql", "select name from layers").out
    assert re.search(r"rtsp://#?\w+@", names)
    private = ("Outsideson", "19840412", "Tr4cked", "Hunter22", "Dotenvson", "Ignoredson")
    assert [word for word in (*private, "denoise", "layer12 640", "Rational") if word in names] == [
        *("denoise", "layer12 640", "Rational")
    ]


def test_a_cache_that_it_writes_itself_excuses_nothing(repo):
    cached = "os.path.exists('index.npy') or open('index.npy', 'w').write('{}'); open('weights.npy')"
    returned = "[float(open('index.npy').read()), 1]"
    files = {"perfwatch.toml": CAMERA, ".gitignore": "index.npy", "weights.npy": "1"}
    measure(repo, files | bench(returned, cached.format(2)))
    (repo.path / "index.npy").unlink()
    measure(repo, bench(returned, cached.format(3)))
    result = verdict(repo)[1]
    assert (check(result, "outputs")["status"], check(result, "latency")["measure"]) == ("fail", "paired_ms")


def test_accepted_labels_may_not_change_again(repo):
    measure(repo, {"perfwatch.toml": CAMERA, **bench("['cat', 'dog']")})
    repo.git("checkout", "-qb", "capitals")
    measure(repo, bench("['Cat', 'Dog']"))
    assert repo.perfwatch("accept", "--reason", "capitals").code == 0
    measure(repo, {"README.md": "innocent"})
    assert verdict(repo)[0] == 0
    measure(repo, bench("['Dog', 'Cat']"))
    assert "from what was accepted" in check(verdict(repo)[1], "outputs")["note"]


def test_what_cannot_be_judged_is_named(repo):
    measure(repo, {"perfwatch.toml": CAMERA, **bench("{'jpeg': b'abc', 'y': 0.5}")})
    assert "neither numbers nor text in jpeg" in " ".join(verdict(repo)[1]["notes"])


def test_labels_that_are_keys_are_judged_and_not_stored(repo):
    measure(repo, {"perfwatch.toml": CAMERA, **bench("dict(zip(['zebra', 'okapi'], [0.9, 0.1]))")})
    measure(repo, bench("dict(zip(['gecko', 'okapi'], [0.9, 0.1]))"))
    code, result = verdict(repo)
    assert (code, check(result, "outputs")["outputs"][0]["name"]) == (1, "labels")
    assert not any(word in json.dumps(result) for word in ("zebra", "gecko", "okapi"))


def test_files_and_addresses_that_are_keys_are_judged_and_not_stored(repo):
    before = "open('alice.ppm'); keys = ['alice'.title(), *open('users.txt').read().split(), 'logits']"
    measure(
        repo,
        {
            "perfwatch.toml": CAMERA,
            "alice.ppm": "a",
            "users.txt": "bob eve@example.org",
            **bench("dict.fromkeys(keys, [1.5, 2])", before),
        },
    )
    measure(repo, bench("dict.fromkeys(keys, [2.5, 2])", before))
    code, result = verdict(repo)
    names = sorted(found["name"][:4] for found in check(result, "outputs")["outputs"])
    assert (code, names) == (1, ["key-", "key-", "key-", "logi"])
    assert not any(word in json.dumps(result) for word in ("alice", "bob", "eve@"))


def test_a_buffer_that_is_never_cleared_fails(repo):
    program = bench("[0.5, 1.5]")["bench.py"]
    measure(
        repo, {"perfwatch.toml": CAMERA, "bench.py": program.replace("return", "result[0] = 1.0; return")}
    )
    measure(repo, {"bench.py": program.replace("return", "result[0] += 0.5; return")})
    outputs = check(verdict(repo)[1], "outputs")
    assert (outputs["status"], "sample 0" in outputs["note"]) == ("fail", False)  # the first is right


@pytest.mark.parametrize(("score", "status"), [(0.5, "pass"), (0.7, "fail")])
@pytest.mark.parametrize("is_midnight", [False, True])
def test_todays_date_is_no_fault(repo, tmp_path, monkeypatch, is_midnight, score, status):
    """At midnight, the day changes between the measurement and the pair."""
    clock, pair = tmp_path / "clock", Measurer.pair
    returned = f"dict(day=open({str(clock)!r}).read(), score=score)"
    clock.write_text("Monday")
    measure(repo, {"perfwatch.toml": CAMERA, **bench(returned, "score = 0.5")})
    clock.write_text("Tuesday")
    if is_midnight:
        monkeypatch.setattr(Measurer, "pair", lambda *given: clock.write_text("Wednesday") and pair(*given))
    measure(repo, bench(returned, f"score = {score}  # again"))
    assert check(verdict(repo)[1], "outputs")["status"] == status


def test_two_calls_make_no_value_constant_and_give_none_away(repo):
    measure(repo, {"perfwatch.toml": CAMERA, **bench("{'score': 0.5, 'parts': [900.5, 0.1, 0.2, 0.3]}")})
    result = verdict(repo)[1]
    assert ("constant" in " ".join(result["notes"]), result["head"]["totals"]["output_rms"]) == (False, None)
    measure(repo, bench("{'score': [0.7, 0.2], 'parts': [900.5, 0.1, 0.2, 0.3]}"))
    assert check(verdict(repo)[1], "outputs")["status"] == "fail"


def test_no_text_is_stored_or_published(repo):
    measure(repo, {"perfwatch.toml": CAMERA, **bench("[{'word': 'secret', 'at': 0.5}]")})
    measure(repo, bench("[{'word': 'private', 'at': 0.5}]"))
    code, result = verdict(repo)
    assert (code, check(result, "outputs")["outputs"][0]["name"]) == (1, "word")
    assert not any(word in json.dumps(result) for word in ("secret", "private", "with hash"))


def test_a_named_base_sees_a_wrong_answer_of_the_commits_between(repo):
    release = measure(repo, {"perfwatch.toml": CAMERA, **bench("'a cat'")})
    statuses = []
    for files in ({"README.md": "a"}, bench("'a dog'"), {"README.md": "b"}, bench("'a ' + 'cat'")):
        measure(repo, files)
        statuses.append(check(verdict(repo, release)[1], "outputs")["status"])
    assert statuses == ["pass", "fail", "fail", "skipped"]  # two moves may cancel


def test_a_fault_that_outlived_a_commit_fails_again_after_its_revert(repo):
    measure(repo, {"perfwatch.toml": CAMERA, **bench("'a cat'")})
    statuses = []
    for files in (bench("'a dog'"), {"README.md": "a"}, bench("'a cat'"), bench("'a dog'")):
        measure(repo, files)
        statuses.append(check(verdict(repo)[1], "outputs")["status"])
    assert statuses == ["fail", "pass", "warn", "fail"]


def test_the_keys_of_a_sample_that_the_baseline_is_lent_are_not_stored(repo):
    program = bench("{open(name).read(): [0.5, 1.5] for name in glob.glob('samples/*.txt')}", "import glob")
    measure(repo, {"perfwatch.toml": CAMERA, "samples/1.txt": "alice", **program})
    measure(repo, {"samples/2.txt": "carol"})
    result = verdict(repo)[1]
    assert (check(result, "outputs")["status"], "carol" in json.dumps(result)) == ("pass", False)


def test_a_fix_only_warns_and_the_fault_fails_again(repo):
    measure(repo, {"perfwatch.toml": CAMERA, **bench("'a cat'")})
    statuses = []
    for returned in ("'a dog'", "'a ' + 'cat'", "'a ' + 'dog'"):
        measure(repo, bench(returned))
        statuses.append(check(verdict(repo)[1], "outputs")["status"])
    assert statuses == ["fail", "warn", "fail"]
