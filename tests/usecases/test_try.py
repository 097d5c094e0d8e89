"""`try` on ONNX Runtime. Builds and outputs are real; unless a test says otherwise, the clock is made up."""

import json
import math

import jsonschema
import numpy as np
import onnx
import onnxruntime
import pytest

from perfwatch.runners.child.side import SideProcess
from perfwatch.runners.ort.runner import OnnxRuntimeRunner, OnnxRuntimeSession
from perfwatch.runners.protocol import Round
from tests.github.hostile import assert_inert
from tests.runners import models
from tests.runners.test_outputs import scaled
from tests.support import perfwatch
from tests.test_schemas import published
from tests.usecases.old_commits import QUICK_PACE, settings, without_children


def model(ms, gain=1.0):
    """It takes `ms` on the machine below."""
    return models.taking(ms, scaled(gain))


class Machine:
    """Times are the model's own, times a factor for each setting that has one."""

    def __init__(self):
        self.builds, self.now, self.scatter, self.loads, self.luck = [], 0.0, [1], 0, {}
        self.factors = {("threads", 2): 0.6, ("dynamic_quantization", True): 0.5}

    def time(self, session):
        job = session._job
        ms = float(onnx.load_from_string(session._engine.read_bytes()).doc_string[1:-4])
        ms *= math.prod(
            [factor for (key, on), factor in self.factors.items() if getattr(job.model, key) == on]
        )
        session.turn = getattr(session, "turn", -1) + 1
        if not session.turn:
            self.loads += 1
            session.luck = self.luck.get(self.loads, 1)
        scatter = self.scatter[session.turn % len(self.scatter)] if job.model.onnx != "model.onnx" else 1
        return Round([ms * scatter * session.luck] * 4, 1)


@pytest.fixture
def children(tmp_path, monkeypatch):
    without_children(monkeypatch)
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def machine(children, monkeypatch):
    made, build = Machine(), OnnxRuntimeRunner.build

    def counted(runner, job, *rest):
        made.builds.append(job.model.onnx)
        made.now += 60
        build(runner, job, *rest)

    monkeypatch.setattr(OnnxRuntimeRunner, "build", counted)
    monkeypatch.setattr(OnnxRuntimeSession, "pace", QUICK_PACE)
    monkeypatch.setattr(OnnxRuntimeSession, "time", lambda session, *_: made.time(session))
    monkeypatch.setattr(SideProcess, "first_answer", lambda side: None)  # it is no turn
    return made


def tried(repo, *arguments, more="", **files):
    named = {f"{name}.onnx": content for name, content in {"model": model(10), **files}.items()}
    repo.commit(files={"perfwatch.toml": settings() + more, **named})
    done = repo.perfwatch("try", *arguments, "--format", "json")
    assert done.code == 0, done.err
    jsonschema.validate(done.json, published("try"))
    return done.json["results"][0] | {"said": done.err, "all": done.json["results"]}


def column(result, key):
    return [variant[key] for variant in result["variants"]]


def test_each_value_alone_then_the_safe_gains_together(repo, machine):
    files = {"good": model(8), "better": model(7), "slow": model(20), "wrong": model(1, gain=1.01)}
    vary = "--vary", "onnx=good.onnx,better.onnx,slow.onnx,wrong.onnx", "--vary", "threads=1,2"
    result = tried(repo, *vary, **files)
    together = {"threads": 2, "onnx": "better.onnx"}
    alone = [*({"onnx": f"{name}.onnx"} for name in files), {"threads": 2}]
    assert column(result, "settings") == [{}, *alone, together]
    assert column(result, "ratio") == pytest.approx([1, 0.8, 0.7, 2, 0.1, 0.6, 0.42])
    assert column(result, "latency_ms") == pytest.approx([10, 8, 7, 20, 1, 6, 4.2])
    assert column(result, "accuracy") == ["pass"] * 4 + ["fail", "pass", "pass"]
    assert result["variants"][4]["output_error"] == pytest.approx(0.01, rel=0.1)
    assert (result["model"], result["best"]) == ("net", together)
    assert result["notes"] == ["threads=1 is the model as it stands."]
    assert result["said"].index("will try threads=2") < result["said"].index("building")
    assert (repo.git("status", "--porcelain", "--ignored"), len(machine.builds)) == ("", 5)


def test_adopting_the_best_costs_no_second_build(repo, machine):
    result = tried(repo, "--vary", "dynamic_quantization=true", more="reference = true\n")
    assert 0 < result["variants"][1]["output_error"] < 0.1
    header, *lines = result["adoption"]["toml"].splitlines()
    assert (header, lines) == ("[models.net]", ["dynamic_quantization = true"])
    assert "quantize_dynamic" in result["adoption"]["caller"][0]
    repo.commit(files={"perfwatch.toml": settings() + "\n".join(lines)})
    done = repo.perfwatch("run", "--format", "json")
    assert (done.json["runs"][0]["totals"]["quantized_share"], len(machine.builds)) == (1, 2)


def test_another_file_is_not_its_own_reference(repo, machine):
    files = {"wrong": model(1, gain=2), "good": model(5)}
    result = tried(repo, "--vary", "onnx=wrong.onnx,good.onnx", more="reference = true\n", **files)
    assert column(result, "accuracy") == ["pass", "fail", "pass"]
    assert result["adoption"]["toml"] == '[models.net]\nonnx = "good.onnx"\nreference = "model.onnx"'


@pytest.mark.parametrize(
    ("base", "other", "more", "accuracy", "why"),
    [
        (1, float("nan"), "", "fail", "NaN"),
        (1, 2, "rules.accuracy.level = 'off'\n", "fail", "the limit is 0.5%"),
        (0, 0, "", None, "constant"),
        (float("nan"), float("nan"), "", None, "not finite"),
        (1, 1, "evaluate = 'grep -c \"<10 ms\" $PERFWATCH_ENGINE; true'\n", "fail", "score is 0"),
        (1, 1, "evaluate = 'grep -c \"<10 ms\" $PERFWATCH_ENGINE'\n", "pass", "no score"),
        (1, 1, "max_engine_mib = 0.001\n", "pass", "max_engine_mib"),
    ],
)
def test_a_quicker_file_that_is_not_advised(repo, machine, base, other, more, accuracy, why):
    result = tried(repo, "--vary", "onnx=other.onnx", more=more, model=model(10, base), other=model(1, other))
    _, variant = result["variants"]
    assert (result["best"], variant["ratio"], variant["accuracy"]) == (None, pytest.approx(0.1), accuracy)
    assert why in variant["reason"]


def test_without_outputs_only_the_same_arithmetic_is_advised(repo, machine, monkeypatch):
    monkeypatch.setattr(OnnxRuntimeSession, "infer", lambda *_: 1 / 0)
    vary = ["--vary=onnx=other.onnx", "--vary=dynamic_quantization=true", "--vary=threads=2"]
    result = tried(repo, *vary, other=model(1))
    assert (column(result, "accuracy"), result["best"]) == ([None] * 4, {"threads": 2})
    assert "could not be compared" in result["notes"][-1]


@pytest.mark.parametrize(
    ("ms", "scatter", "luck", "is_advised"),
    [
        (9.95, [1], {}, False),
        (9.5, [1], {}, True),
        (9.5, [0.8, 1, 1.25], {}, False),
        (10, [1], {4: 0.95}, False),  # the fourth load is the variant's in the first pair
    ],
)
def test_a_gain_inside_its_uncertainty_is_none(repo, machine, ms, scatter, luck, is_advised):
    machine.scatter, machine.luck = scatter, luck
    result = tried(repo, "--vary", "onnx=other.onnx", other=model(ms))
    variant = result["variants"][1]
    assert variant["ratio_low"] < variant["ratio"] < 1
    assert (bool(result["best"]), variant["ratio_high"] < 1) == (is_advised, is_advised)


def test_a_setting_that_adds_nothing_to_the_best_is_left_out(repo, machine):
    machine.factors = {("threads", 2): 0.5}
    machine.time = lambda session, time=machine.time: Round([max(time(session).samples_ms[0], 4.98)], 1)
    result = tried(repo, "--vary", "onnx=other.onnx", "--vary", "threads=2", other=model(8))
    assert (len(result["variants"]), result["best"]) == (4, {"threads": 2})


def test_a_variant_that_fails_ends_alone(repo, machine):
    unknown = models.serialized([models.node("Unheard", ["x"], ["y"])], {"x": [64, 32]})
    vary = ["--vary=onnx=junk.onnx,gone.onnx,unknown.onnx,good.onnx", "--vary=optimization_level=5"]
    result = tried(repo, *vary, junk="junk", unknown=unknown, good=model(5))
    assert column(result, "status") == ["measured", "failed", "failed", "failed", "measured", "failed"]
    causes = ["junk.onnx", "no such file", "cannot build", "", "`graph_optimization_level`"]
    assert all(cause in (why or "") for cause, why in zip(causes, column(result, "reason")[1:], strict=True))
    assert result["said"].index("cannot try onnx=gone.onnx") < result["said"].index("building")
    assert "Unheard" in result["said"]
    assert (result["best"], result["variants"][1]["ratio"]) == ({"onnx": "good.onnx"}, None)


def test_a_model_that_cannot_be_measured_costs_no_other_its_table(repo, machine):
    other = '[models.broken]\nonnx = "gone.onnx"\nbackend = "onnxruntime"\n'
    repo.commit(files={"perfwatch.toml": settings() + other, "model.onnx": model(10)})
    done = repo.perfwatch("try", "--vary", "threads=2", "--format", "json")
    assert [column(result, "status") for result in done.json["results"]] == [["measured"] * 2, ["failed"]]
    assert (done.code, "Error: broken:" in done.err) == (2, True)


def test_the_budget_leaves_the_rest_untried(repo, machine, monkeypatch):
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: machine.now)})
    for module in ("trials", "experiment"):
        monkeypatch.setattr(f"perfwatch.usecases.experiment.{module}.time", clock)
    result = tried(repo, "--vary", "onnx=a.onnx,b.onnx", "--budget", "1.5 min", a=model(5), b=model(4))
    assert (result["best"], result["untried"]) == ({"onnx": "a.onnx"}, [{"onnx": "b.onnx"}])


def test_other_shapes_are_measured_and_never_advised(repo, machine):
    open_batch = onnx.load_from_string(model(10))
    open_batch.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    machine.factors = {("threads", 2): 0.5}
    time = machine.time
    machine.time = lambda session: Round([time(session).samples_ms[0] * rows_cost(session)], 1)

    def rows_cost(session):
        rows = session.inputs["x"][0]
        return rows * (3 if rows == 4 and session._job.model.threads == 2 else 1)

    more = "shapes = [{ rows = 8 }, { rows = 4 }]\n"
    vary = "--vary", "shapes=x:2x32", "--vary", "threads=2"
    large, small = tried(repo, *vary, more=more, model=open_batch.SerializeToString())["all"]
    assert column(large, "ratio") + column(small, "ratio") == pytest.approx([1, 0.25, 0.5, 1, 0.5, 1.5])
    assert (large["best"], small["best"], large["variants"][1]["accuracy"]) == (None, None, None)
    assert "other shapes" in large["variants"][1]["reason"]
    assert large["variants"][2]["reason"] == "At 4x32: It is slower."


def test_from_a_red_verdict_to_its_remedy(repo, machine, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)
    grown = onnx.load_from_string(model(20))
    grown.graph.node[-1].output[0] = "u"
    grown.graph.node.append(models.node("MatMul", ["u", "v"], ["y"], "added"))
    grown.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((48, 2048), np.float32), "v"))
    for content in (model(10), grown.SerializeToString()):
        repo.commit(files={"perfwatch.toml": settings(), "model.onnx": content})
        assert repo.perfwatch("run").code == 0
    command = "perfwatch try --model net --vary dynamic_quantization=true"
    assert f"\nNext    {command}\n" in repo.perfwatch("compare").out
    assert f"**Next:** `{command}`" in repo.perfwatch("compare", "--format", "markdown").out
    stored = (repo.path / ".perfwatch/history.duckdb").read_bytes()
    done = repo.perfwatch("try", "--format", "json")
    assert column(done.json["results"][0], "settings")[1:] == [
        {"dynamic_quantization": True},
        {"graph_optimization_level": "basic"},
        {"threads": 2},
        {"dynamic_quantization": True, "threads": 2},
    ]
    assert "(the verdict has " in done.err
    assert (repo.path / ".perfwatch/history.duckdb").read_bytes() == stored


@pytest.mark.parametrize("suffix", ["png", "svg"])
def test_the_table_and_the_plot_with_no_settings_and_no_git(tmp_path, machine, suffix):
    for name, content in {"model": model(10), "$q^$": model(5), "wrong": model(1, 2)}.items():
        (tmp_path / f"{name}.onnx").write_bytes(content)
    (tmp_path / "quick.toml").write_text(settings().partition("[models")[0])
    arguments = "model.onnx", "--backend=onnxruntime", "--vary=onnx=$q^$.onnx,wrong.onnx", f"-oa/try.{suffix}"
    done = perfwatch("try", *arguments, "--config=quick.toml", cwd=tmp_path, env={"COLUMNS": "80"})
    rows = [line.split()[:5] for line in done.out.splitlines()]
    assert ["onnx=$q^$.onnx", "best", "5.0000", "0.500", "±0.004"] in rows
    assert ["onnx=wrong.onnx", "wrong", "1.0000", "0.100", "±0.001"] in rows
    assert '    [models.model]\n    onnx = "$q^$.onnx"\n    backend = "onnxruntime"\n' in done.out
    assert max(map(len, done.out.splitlines())) <= 80
    start = b"\x89PNG" if suffix == "png" else b"onnx=$q^$.onnx (best)"
    assert start in (tmp_path / f"a/try.{suffix}").read_bytes()


def test_in_real_children_on_a_real_clock(repo):
    """Twenty times the work: no machine is that noisy."""
    files = {
        "model": models.convolutions(20, (1, 16, 32, 32)),
        "wrong": models.convolutions(1, (1, 16, 32, 32)),
    }
    result = tried(repo, "--vary", "onnx=wrong.onnx", **files)
    variant = result["variants"][1]
    assert (variant["ratio"] < 0.5, variant["accuracy"], result["best"]) == (True, "fail", None)
    assert variant["cause"] == "layer_removed"


def test_minilm_against_its_quantized_file(repo, children, minilm):
    ids = np.random.default_rng(0).integers(1000, 30_000, (1, 32))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    np.savez(repo.path / "tokens.npz", **feed)
    paths = [str(minilm(name)) for name in ("model.onnx", "model_quantized.onnx")]
    table = f"onnx = {json.dumps(paths[0])}\ninput_data = 'tokens.npz'\nshapes.input_ids = '1x32'"
    repo.commit(files={"perfwatch.toml": settings(table)})
    [result] = repo.perfwatch("try", f"--vary=onnx={paths[1]}", "--format=json").json["results"]
    right, quantized = (onnxruntime.InferenceSession(path).run(None, feed)[0] for path in paths)
    whole, variant = np.linalg.norm(quantized - right) / np.linalg.norm(right), result["variants"][1]
    assert variant["output_error"] == pytest.approx(whole, rel=0.1)
    assert (whole > 0.1, variant["accuracy"], result["best"]) == (True, "fail", None)
    assert variant["ratio"] > 0
    assert variant["engine_bytes"] < 0.3 * result["variants"][0]["engine_bytes"]


@pytest.mark.parametrize("name", ["##[error]injected", "a`b```c", "@octocat"])
def test_a_models_name_stays_text_in_markdown(repo, machine, name):
    machine.factors = {("threads", 2): 0.5}
    repo.commit(files={"m.onnx": model(4)})
    options = ["--backend=onnxruntime", "--model", name, "--vary=threads=2", "--format=markdown"]
    done = repo.perfwatch("try", "m.onnx", *options)
    assert "threads = 2" in "".join(assert_inert(done.out).code)
