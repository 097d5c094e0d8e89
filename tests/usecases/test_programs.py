"""Real programs through `run`, `compare`, `accept` and `bisect`. Their work is a sleep."""

import json
import os
import shutil
import socket
import sys

import pytest

from perfwatch.runners.command.driven import DrivenProgram
from perfwatch.runners.command.self_timed import SelfTimedProgram
from tests.runners.models import convolutions
from tests.runs import check, count_runs, failed_rules, verdict
from tests.support import ROOT, require
from tests.usecases.old_commits import without_children

QUICK = '[rules]\nlatency.threshold = "100%"\n[runner]\nwarmup_s = 0.01\nduration_s = 0.05\n'
PYTHON = sys.executable
CAMERA = f'{QUICK}[models.camera]\ncommand = "{PYTHON} bench.py"\n'
BENCH = "import perfwatch, camera\nperfwatch.benchmark(camera.frame)"
FRAME = """
import time, perfwatch
def frame():
    with perfwatch.stage("preprocess"):
        time.sleep({preprocess} / 1000)
    with perfwatch.stage("infer", model="net"):
        time.sleep({infer} / 1000)
    return {returned}
"""


@pytest.fixture(autouse=True)
def _quickly(monkeypatch, request):
    """The programs are processes anyway. Only a hang needs perfwatch's own children too."""
    if "hangs" not in request.node.name:
        without_children(monkeypatch)
    for program in (DrivenProgram, SelfTimedProgram):
        turns = min(program.pace.turns, 6)
        pace = program.pace._replace(rounds=1, turns=turns, min_launches=3, max_launches=3, profiles=2)
        monkeypatch.setattr(program, "pace", pace)


def frame(preprocess=1, infer=1, returned="[0.5, 1.5]"):
    return FRAME.format(preprocess=preprocess, infer=infer, returned=returned)


def measure(repo, files, *arguments, env=None):
    sha = repo.commit(files=files)
    done = repo.perfwatch("run", *arguments, env=env)
    assert done.code == 0, done.err
    return sha


def start(repo, settings=CAMERA, env=None, **files):
    return measure(
        repo, {"perfwatch.toml": settings, "bench.py": BENCH, "camera.py": frame(), **files}, env=env
    )


def results(repo, *arguments):
    found = repo.perfwatch("compare", *arguments, "--format", "json").json["results"]
    return {result["model"]: result for result in found}


def test_a_slower_stage_fails_in_a_pair_and_can_be_accepted(repo):
    start(repo)
    measure(repo, {"camera.py": frame(preprocess=20)})
    code, result = verdict(repo)
    assert (code, failed_rules(result), check(result, "latency")["measure"]) == (1, ["latency"], "paired_ms")
    assert (result["backend"], result["changes"][0]["head"]) == ("command", ["preprocess"])
    assert None not in map(result["head"]["totals"].get, ("peak_memory_bytes", "first_answer_s"))
    assert repo.perfwatch("report", "-o", "site").code == 0
    assert repo.perfwatch("accept", "--reason", "larger pictures").code == 0
    assert verdict(repo)[0] == 0


def test_only_its_sources_decide_whether_it_is_paired(repo):
    start(repo, CAMERA + 'sources = ["*.py"]')
    measure(repo, {"README.md": "words"})
    assert check(verdict(repo)[1], "latency")["measure"] != "paired_ms"
    measure(repo, {"camera.py": frame() + "# a comment"})
    assert check(verdict(repo)[1], "latency")["measure"] == "paired_ms"


def test_a_file_that_its_code_names_counts_whatever_the_sources(repo):
    start(repo, CAMERA + 'sources = ["bench.py"]', **{"bench.py": "TOOL = 'cli.py'\n" + BENCH, "cli.py": ""})
    measure(repo, {"cli.py": "# changed"})
    assert check(verdict(repo)[1], "latency")["measure"] == "paired_ms"


def test_a_baseline_that_fails_is_named_as_the_old_commits_copy(repo):
    (repo.path / ".git/info/exclude").write_text("labels.txt")
    (repo.path / "labels.txt").touch()
    start(repo, **{"bench.py": "open('labels.txt')\n" + BENCH})
    (repo.path / "labels.txt").unlink()
    measure(repo, {"bench.py": BENCH})
    note = check(verdict(repo)[1], "latency")["note"]
    assert "in the old commit's fresh checkout, the program exited" in note


def test_what_the_function_returns_is_judged(repo):
    start(repo)
    measure(repo, {"camera.py": frame(returned="[float('nan')] * 2")})
    code, result = verdict(repo)
    assert (code, "accuracy" in failed_rules(result)) == (1, True)


def test_bisect_finds_the_commit_with_no_history(repo):
    good = repo.commit(files={"perfwatch.toml": CAMERA, "bench.py": BENCH, "camera.py": frame()})
    guilty = repo.commit(files={"camera.py": frame(infer=20)})
    repo.commit(files={"notes.txt": "later"})
    done = repo.perfwatch("bisect", good, "--format", "json")
    assert guilty in done.out, done.err


SELF_TIMED = """
import json, os, timeit
times_ms = [1000 * seconds for seconds in timeit.repeat(camera.frame, number=1, repeat=5)]
json.dump({"latency_ms": times_ms}, open(os.environ["PERFWATCH_RESULT"], "w"))
"""
BY_PATH = """
import importlib.util, sys, perfwatch
spec = importlib.util.spec_from_file_location("camera", "CHECKOUT/camera.py")
sys.modules["camera"] = camera = importlib.util.module_from_spec(spec)
spec.loader.exec_module(camera)
"""
BY_SEARCH_PATH = "import sys\nsys.path.insert(0, 'CHECKOUT')\nimport camera, perfwatch\n"


@pytest.mark.parametrize(
    ("prefix", "bench", "refusal"),
    [
        ("", BY_SEARCH_PATH + "perfwatch.benchmark(camera.frame)", None),
        ("", BY_PATH + "perfwatch.benchmark(camera.frame)", "used today's camera.py"),
        ("", BY_PATH + SELF_TIMED, "used today's camera.py"),
        ("PYTHONPATH=src ", BY_SEARCH_PATH + SELF_TIMED, None),
        ("env -i PERFWATCH_RESULT=$PERFWATCH_RESULT ", BY_SEARCH_PATH + SELF_TIMED, "which code it ran"),
    ],
    ids=["redirected", "benchmark", "result file", "its own PYTHONPATH", "unseen"],
)
def test_a_baseline_that_reaches_for_todays_code_clears_nothing(repo, prefix, bench, refusal):
    settings = CAMERA.replace(PYTHON, prefix + PYTHON)
    start(repo, settings, **{"bench.py": bench.replace("CHECKOUT", str(repo.path))})
    measure(repo, {"camera.py": frame(preprocess=20)})
    code, result = verdict(repo)
    latency = check(result, "latency")
    assert (code, latency["measure"]) == (1, "latency_ms" if refusal else "paired_ms")
    assert (refusal or "alternately") in latency["note"]


def test_a_slower_package_is_not_cleared_by_a_pair_that_shares_it(repo, tmp_path):
    site = tmp_path / "site-packages"

    def install(version, ms):
        shutil.rmtree(site, ignore_errors=True)
        (site / f"codec-{version}.dist-info").mkdir(parents=True)
        (site / f"codec-{version}.dist-info/RECORD").write_text("codec.py,,\n")
        (site / "codec.py").write_text(frame(preprocess=ms))

    files = {
        "bench.py": f"import sys, perfwatch\nsys.path.append({str(site)!r})\n"
        + BENCH.replace("camera", "codec")
    }
    install("1.0", 1)
    start(repo, **files)
    install("2.0", 20)
    measure(repo, {"requirements.txt": "codec==2.0"})
    code, result = verdict(repo)
    assert (code, "codec 1.0 to 2.0" in check(result, "latency")["note"]) == (1, True)


def reporting(ms):
    return f"echo '{{\"latency_ms\": {ms / 100}}}' >$PERFWATCH_RESULT"


@pytest.mark.parametrize("prepare", ["cp bench.sh $PREFIX/bench", "true"], ids=["by prepare", "beforehand"])
def test_a_program_that_is_installed_outside_is_never_paired_with_itself(repo, tmp_path, prepare):
    settings = f'{QUICK}[models.camera]\nprepare = "{prepare}"\ncommand = "sh $PREFIX/bench"'
    for ms in (1, 3):
        (tmp_path / "bench").write_text(reporting(ms))
        measure(repo, {"perfwatch.toml": settings, "bench.sh": reporting(ms)}, env={"PREFIX": str(tmp_path)})
    assert (verdict(repo)[0], (tmp_path / "bench").read_text()) == (1, reporting(3))


def test_the_files_that_its_command_names_are_always_among_its_sources(repo):
    settings = f'{QUICK}[models.camera]\ncommand = "sh bench.sh"\nsources = ["notes"]'
    for ms in (1, 3):
        measure(repo, {"perfwatch.toml": settings, "notes": "", "bench.sh": reporting(ms)})
    code, result = verdict(repo)
    assert (code, check(result, "latency")["measure"]) == (1, "paired_ms")


READING = "import time\nms = float(open({!r}).read())\ndef frame(): time.sleep(ms / 1000)"


@pytest.mark.parametrize("changed", ["camera.py", "delay.yaml"])
def test_a_file_that_it_uses_counts_though_its_sources_lack_it(repo, changed):
    files = {"camera.py": READING.format("delay.yaml"), "delay.yaml": "1"}
    start(repo, CAMERA + 'sources = ["bench.py"]', **files)
    measure(repo, {"README.md": "words"})
    assert check(verdict(repo)[1], "latency")["measure"] != "paired_ms"
    measure(repo, {changed: {"camera.py": frame(infer=20), "delay.yaml": "20"}[changed]})
    code, result = verdict(repo)
    assert (code, check(result, "latency")["measure"]) == (1, "paired_ms")


def test_sources_behind_a_link_to_a_folder_count(repo):
    (repo.path / "linked").symlink_to("real")
    repo.git("add", "linked")
    settings = f'{QUICK}[models.camera]\ncommand = "cd linked; . ./bench"\nsources = ["linked"]'
    for ms in (1, 3):
        measure(repo, {"perfwatch.toml": settings, "real/bench": reporting(ms)})
    code, result = verdict(repo)
    assert (code, check(result, "latency")["measure"]) == (1, "paired_ms")


def test_a_baseline_that_reads_todays_configuration_clears_nothing(repo):
    start(repo, **{"camera.py": READING.format(str(repo.path / "delay.yaml")), "delay.yaml": "1"})
    measure(repo, {"delay.yaml": "20"})
    code, result = verdict(repo)
    assert (code, "used today's delay.yaml" in check(result, "latency")["note"]) == (1, True)


IN_A_SESSION = """
import onnxruntime, time
session = onnxruntime.InferenceSession({!r})
def frame(): time.sleep(session.get_inputs()[0].shape[2] / 1000)
"""


@pytest.mark.parametrize("name", ["weights.pt", "model.onnx"])
def test_a_model_outside_git_is_not_cleared_by_a_pair_that_shares_it(repo, tmp_path, name):
    model, program = tmp_path / name, IN_A_SESSION if name.endswith("onnx") else READING
    for ms in (4, 20):
        model.write_bytes(convolutions(1, (1, 4, ms, 4)) if name.endswith("onnx") else b"%d" % ms)
        start(repo, **{"camera.py": program.format(str(model)), "model.lock": str(ms)})
    code, result = verdict(repo)
    assert (code, "files outside the checkout" in check(result, "latency")["note"]) == (1, True)


def test_the_baseline_gets_the_samples_that_git_ignores(repo):
    (repo.path / "data").mkdir()
    for number in range(10):
        (repo.path / f"data/{number}.jpg").touch()
    camera = "import glob, time\ndef frame(): time.sleep((1 + len(glob.glob('data/*.jpg'))) / 1000)"
    start(repo, **{"camera.py": camera, ".gitignore": "data"})
    measure(repo, {"README.md": "words"})
    code, result = verdict(repo)
    assert (code, check(result, "latency")["measure"]) == (0, "paired_ms")


WITH_FALLBACK = """
import time
try:
    from _built import MS
except ImportError:
    MS = 40
def frame(): time.sleep((MS + {}) / 1000)
"""


@pytest.mark.parametrize(("built_ms", "own_ms", "measure_"), [(2, 20, "paired_ms"), (22, 0, "latency_ms")])
def test_the_baseline_gets_an_ignored_module_only_as_it_was_measured(repo, built_ms, own_ms, measure_):
    for built, own in ((2, 0), (built_ms, own_ms)):
        (repo.path / "_built.py").write_text(f"MS = {built}")
        start(repo, **{"camera.py": WITH_FALLBACK.format(own), ".gitignore": "_*", "built.c": str(built)})
    code, result = verdict(repo)
    assert (code, check(result, "latency")["measure"]) == (1, measure_)


STAMPED = """
import importlib.metadata, sys, _version
sys.path.append({!r})
import app
open("VERSION"), importlib.metadata.version("legacy")
"""


def test_version_stamps_do_not_hinder_a_pair_and_a_file_that_does_is_named(repo, tmp_path):
    site = tmp_path / "site-packages"

    def install(version, code=""):
        shutil.rmtree(site, ignore_errors=True)
        stamp = f"version = '{version}'\n"
        for file, text in {
            repo.path / "_version.py": stamp + code,
            repo.path / "VERSION": version,
            repo.path / "legacy.egg-info/PKG-INFO": f"Name: legacy\nVersion: {version}",
            site / "app/__init__.py": "from . import _version",
            site / "app/_version.py": stamp,
            site / f"app-{version}.dist-info/RECORD": f"app/__init__.py,,\napp/_version.py,{version},",
        }.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)

    install("0.1+ga")
    files = {
        ".gitignore": "_version.py\nVERSION\n*.egg-info",
        "src/app/__init__.py": "from . import _version",
    }
    start(repo, **files, **{"bench.py": STAMPED.format(str(site)) + BENCH})
    install("0.1+gbb")
    measure(repo, {"camera.py": frame(infer=20)})
    latency = check(verdict(repo)[1], "latency")
    assert (latency["measure"], "could see" in latency["note"]) == ("paired_ms", False)
    assert [change["what"] for change in verdict(repo)[1]["input_changes"]] == ["model"]

    install("0.1+gccc", "THREADS = 4")
    repo.commit(files={"README": "words"})
    assert "Changed: _version.py" in repo.perfwatch("run").err


@pytest.mark.parametrize(
    ("name", "status"), [("WORKERS", "fail"), ("MODEL_VERSION", "fail"), ("GITHUB_RUN_ID", "pass")]
)
def test_a_variable_that_it_reads_is_not_cleared_by_a_pair_unless_it_is_the_jobs(repo, name, status):
    camera = f"import os, time\ndef frame(): time.sleep(int(os.environ[{name!r}]) / 1000)"
    for ms in ("4", "20"):
        start(repo, env={name: ms}, **{"camera.py": camera, "ci.yml": ms})
    latency = check(verdict(repo)[1], "latency")
    assert (latency["status"], "environment variables" in latency["note"]) == (status, status == "fail")


CLIENT = """
import ctypes, socket, struct
own = socket.socket()
def natively_connected(port):
    address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", port, 127, 0, 0, 1)
    assert not ctypes.CDLL(None).connect(own.fileno(), address, 16)
"""


def test_a_variable_that_picks_a_file_of_the_checkout_is_not_cleared_by_a_pair(repo):
    camera = READING.format("PATH").replace("'PATH'", "__import__('os').environ['APP_CONFIG']")
    for name in ("conf/fast", "conf/best"):
        files = {"camera.py": camera, "conf/fast": "4", "conf/best": "20", "ci.yml": name}
        start(repo, env={"APP_CONFIG": name}, **files)
    assert "environment variables" in check(verdict(repo)[1], "latency")["note"]


NATIVE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main() {
    usleep(MS * 1000);
    fprintf(fopen(getenv("PERFWATCH_RESULT"), "w"), "{\"latency_ms\": %d}", MS);
}
"""


def test_a_build_that_only_make_names_is_never_paired_with_itself(repo, tmp_path):
    makefile = f"OUT={tmp_path}\nall:\n\tcc -o $(OUT)/bench bench.c\nbench:\n\t$(OUT)/bench\n.PHONY: bench"
    settings = f'{QUICK}[models.camera]\nprepare = "make all"\ncommand = "make bench"'
    for ms in ("4", "20"):
        measure(repo, {"perfwatch.toml": settings, "Makefile": makefile, "bench.c": NATIVE.replace("MS", ms)})
    assert check(verdict(repo)[1], "latency")["head"] == 20


@pytest.mark.parametrize(
    "connection",
    ["socket.create_connection(('127.0.0.1', {})).close()", "natively_connected({})"],
    ids=["by Python", "by native code"],
)
def test_a_server_that_an_earlier_step_started_is_not_cleared_by_a_pair(repo, tmp_path, connection):
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = (
            CLIENT + connection.format(server.getsockname()[1]) + "\n" + READING.format(str(tmp_path / "ms"))
        )
        for ms in ("4", "20"):
            (tmp_path / "ms").write_text(ms)
            start(repo, **{"camera.py": client, "server.py": ms})
    latency = check(verdict(repo)[1], "latency")
    assert (latency["status"], "the server that it calls" in latency["note"]) == ("fail", True)


def test_a_variable_that_its_prepare_reads_is_not_cleared_by_a_pair(repo):
    export = "import os\nopen('delay', 'w').write(os.environ['WIDTH'])"
    files = {"camera.py": READING.format("delay"), "export.py": export, ".gitignore": "delay"}
    for ms in ("4", "20"):
        start(repo, CAMERA + f'prepare = "{PYTHON} export.py"', {"WIDTH": ms}, **files, **{"ci.yml": ms})
    code, result = verdict(repo)
    assert (code, "environment variables" in check(result, "latency")["note"]) == (1, True)


def test_a_folder_that_it_lists_counts_though_its_sources_lack_it(repo):
    camera = "import os, time\nms = max(map(int, os.listdir('delays')))\ndef frame(): time.sleep(ms / 1000)"
    start(repo, CAMERA + 'sources = ["bench.py"]', **{"camera.py": camera, "delays/1": ""})
    measure(repo, {"delays/20": ""})
    code, result = verdict(repo)
    assert (code, check(result, "latency")["measure"]) == (1, "paired_ms")


def test_a_tool_that_its_script_calls_is_not_cleared_by_a_pair(repo, tmp_path):
    settings, tool = f'{QUICK}[models.camera]\ncommand = "sh bench.sh"', tmp_path / "decoder"
    for ms in (1, 3):
        tool.write_text(f"#!/bin/sh\n{reporting(ms)}")
        tool.chmod(0o755)
        files = {"perfwatch.toml": settings, "bench.sh": "decoder", "apt.txt": str(ms)}
        measure(repo, files, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert verdict(repo)[0] == 1


def test_what_prepare_writes_outside_is_never_paired_with_itself(repo, tmp_path):
    compiled = tmp_path / "compiled.json"
    for ms in ("4", "20"):
        files = {"camera.py": READING.format(str(compiled)), "delay": ms}
        start(repo, CAMERA + f'prepare = "cp delay {compiled}"', **files)
    assert (verdict(repo)[0], compiled.read_text()) == (1, "20")


def test_todays_code_is_installed_again_after_an_old_commits(repo, tmp_path):
    settings = CAMERA + f'prepare = "install camera.py {tmp_path}/installed"'
    good = start(repo, settings)
    repo.commit(files={"camera.py": frame(infer=20)})
    repo.commit(files={"camera.py": frame(infer=21)})
    assert repo.perfwatch("bisect", good).code in (0, 1)
    assert (tmp_path / "installed").read_text() == frame(infer=21)


def test_a_stage_says_when_its_model_is_not_measured(repo):
    start(repo)
    measure(repo, {"camera.py": frame(infer=90)})
    assert "To see its layers, measure a model named" in " ".join(repo.perfwatch("compare").out.split())


def test_a_stage_opens_into_its_engines_causes_or_says_that_it_is_not_the_engine(repo):
    dims = (1, 16, 64, 64)
    settings = CAMERA + '[models.net]\nonnx = "model.onnx"\nbackend = "onnxruntime"\n'
    start(repo, settings, **{"model.onnx": convolutions(1, dims)})
    measure(repo, {"camera.py": frame(infer=20)})
    assert "the time is around the engine" in " ".join(repo.perfwatch("compare").out.split())
    measure(repo, {"camera.py": frame(infer=90), "model.onnx": convolutions(12, dims)})
    stage = results(repo, "--model", "camera")["camera"]["changes"][0]
    [cause, *_] = stage["engine"]["causes"]
    assert (stage["head"], stage["engine"]["model"], cause["cause"]) == (["infer"], "net", "layer_added")
    repo.perfwatch("compare", "--model", "camera", "--html", "page.html")
    for view in (
        (repo.path / "page.html").read_text(),
        *(
            repo.perfwatch("compare", "--model", "camera", "--format", form).out
            for form in ("table", "markdown")
        ),
    ):
        assert "net alone changed by" in " ".join(view.split())


def test_one_slower_engine_in_a_quicker_whole_passes_as_a_program(repo):
    start(repo, **{"camera.py": frame(preprocess=30, infer=2)})
    measure(repo, {"camera.py": frame(preprocess=2, infer=10)})
    assert verdict(repo)[0] == 0


def test_a_program_that_hangs_has_no_verdict(repo):
    start(repo)
    settings = CAMERA.replace("[runner]", "[runner]\ntimeout_s = 4")
    repo.commit(files={"perfwatch.toml": settings, "camera.py": frame(infer=1e6)})
    done = repo.perfwatch("run")
    assert (done.code, "gave up after 4 s" in done.err, count_runs(repo), verdict(repo)[0]) == (3, True, 1, 3)


def test_a_p99_budget_gets_its_inferences_and_a_rate_its_own_series(repo):
    workloads = (
        "workloads.flat_out.max_p99_ms = 5000\nworkloads.paced = { rate_hz = 200, max_latency_ms = 30 }"
    )
    start(repo, CAMERA + workloads, **{"camera.py": frame(0, 0)})
    assert results(repo)["camera/flat_out"]["head"]["totals"]["inferences"] >= 459
    measure(repo, {"camera.py": frame(0, 20)}, "--model", "camera/paced")
    [paced] = results(repo, "--model", "camera/paced").values()
    assert (paced["backend"], "max_latency_ms" in failed_rules(paced)) == ("command, 200 Hz", True)
    assert "the wait in the queue" in json.dumps(paced["notes"])


@pytest.mark.parametrize(("infer", "failed"), [(1, []), (20, ["latency"])])
def test_a_new_rate_is_held_against_the_baseline_at_that_rate(repo, infer, failed):
    start(repo)
    measure(repo, {"perfwatch.toml": CAMERA + "rate_hz = 40", "camera.py": frame(infer=infer)})
    result = verdict(repo)[1]
    assert (failed_rules(result), check(result, "latency")["measure"]) == (failed, "paired_ms")


def test_the_cpp_example_is_compiled_and_gated(repo):
    require(shutil.which("c++"), "needs a C++ compiler")
    files = {
        path.name: path.read_text() for path in (ROOT / "examples/cpp").iterdir() if path.name != "bench"
    }
    measure(repo, files | {"perfwatch.toml": QUICK + files["perfwatch.toml"]})
    partial = "std::partial_sort(scores.begin(), scores.begin() + 10, scores.end());"
    whole = "for (int pass = 0; pass < 5; ++pass) std::sort(scores.begin(), scores.end());"
    measure(repo, {"bench.cpp": files["bench.cpp"].replace(partial, whole)})
    code, result = verdict(repo)
    assert (code, check(result, "latency")["measure"], result["changes"][0]["head"]) == (
        1,
        "paired_ms",
        ["rank"],
    )


TESTS = """
import time, pytest
def test_decode(benchmark): benchmark(time.sleep, {})
def test_encode(benchmark): benchmark(time.sleep, 0.001)
"""


def by_pytest(repo, tests):
    command = f"{PYTHON} -m pytest test_speed.py --benchmark-max-time=0.05 --benchmark-json=$PERFWATCH_RESULT"
    settings = f'{QUICK}[models.speed]\ncommand = "{command}"'
    plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_benchmark.plugin"}
    plugins["PYTEST_XDIST_WORKER"] = None  # pytest-benchmark switches itself off under xdist
    measure(repo, {"perfwatch.toml": settings, "test_speed.py": tests}, env=plugins)
    return results(repo, "--model", "speed")


def test_a_teams_pytest_benchmarks_are_gated_unedited(repo):
    by_pytest(repo, TESTS.format(0.001))
    found = by_pytest(repo, TESTS.format(0.01))
    assert {model: result["verdict"] for model, result in found.items()} == {
        "speed/test_decode": "fail",
        "speed/test_encode": "pass",
    }
    assert check(found["speed/test_decode"], "latency")["measure"] == "paired_ms"


@pytest.mark.parametrize(
    ("written", "verdicts"),
    [
        ("@pytest.mark.skip\ndef test_decode", {"speed/test_decode": "unjudged"}),
        ("def helper", {}),
        ("def test_renamed", {"speed/test_renamed": "fail"}),
    ],
    ids=["skipped", "deleted", "renamed and slower"],
)
def test_a_test_that_is_gone_is_missed_only_if_it_is_still_written(repo, written, verdicts):
    by_pytest(repo, TESTS.format(0.001))
    found = by_pytest(repo, TESTS.format(0.01).replace("def test_decode", written))
    assert {model: result["verdict"] for model, result in found.items()} == {
        "speed/test_encode": "pass",
        **verdicts,
    }


SHAPES = """
import time, pytest
@pytest.mark.parametrize("shape", {})
def test_work(benchmark, shape):
    benchmark(time.sleep, 0.001 * shape[0])
"""


def test_a_case_that_pytest_numbers_is_known_by_its_value(repo):
    by_pytest(repo, SHAPES.format([(1, 3)]))
    found = by_pytest(repo, SHAPES.format([(4, 3), (1, 3)]))
    assert {model: result["verdict"] for model, result in found.items()} == {
        "speed/test_work[shape=1x3]": "pass",
        "speed/test_work[shape=4x3]": "new",
    }


def test_a_case_may_go_with_its_file(repo):
    tests = SHAPES.format("sorted(__import__('glob').glob('scans/*.png'))").replace("shape[0]", "1")
    repo.commit(files={"scans/a.png": "a", "scans/b.png": "b"})
    by_pytest(repo, tests)
    repo.git("rm", "-q", "scans/b.png")
    assert [result["verdict"] for result in by_pytest(repo, tests).values()] == ["pass"]


def test_a_program_that_is_split_into_workloads_is_held_to_the_nearest(repo):
    start(repo)
    workloads = (
        f'[models.camera.workloads.{name}]\ncommand = "{PYTHON} {name}.py"\n' for name in ("bench", "big")
    )
    big = BENCH.replace("camera.frame", "lambda: [camera.frame() for _ in range(10)][0]")
    measure(repo, {"perfwatch.toml": CAMERA + "".join(workloads), "big.py": big})
    assert verdict(repo)[0] == 0


def test_the_workload_with_the_old_command_is_the_successor(repo):
    program = "import sys, time, perfwatch\nperfwatch.benchmark(lambda: time.sleep({} / len(sys.argv) ** 2))"
    measure(repo, {"perfwatch.toml": CAMERA, "bench.py": program.format(0.002)})
    split = f'workloads.serial = {{}}\nworkloads.parallel.command = "{PYTHON} bench.py --parallel"'
    measure(repo, {"perfwatch.toml": CAMERA + split, "bench.py": program.format(0.008)})
    verdicts = {name: result["verdict"] for name, result in results(repo).items()}
    assert verdicts == {"camera/serial": "fail", "camera/parallel": "new"}
