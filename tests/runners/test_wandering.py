"""`run` on a made-up machine whose speed wanders by 15% from commit to commit."""

import json
import random

import pytest

from perfwatch.engine.measurement import Profile
from perfwatch.runners.ort.runner import OnnxRuntimeRunner, OnnxRuntimeSession
from perfwatch.runners.protocol import Round
from perfwatch.usecases.measure import models as measure
from perfwatch.usecases.workspace import Workspace
from tests.runners import models
from tests.runs import check, verdict
from tests.usecases.old_commits import without_children

SETTINGS = '[runner]\nduration_s = 60\n[models.net]\nonnx = "model.onnx"\nbackend = "onnxruntime"\n'


class Machine:
    """Each layer takes as long as any other, and an engine as long as `land` was told."""

    def __init__(self, repo, monkeypatch):
        self.repo, self.rng, self.costs, self.seen = repo, random.Random(0), {}, {}
        self.speed = self.driver_cost = self.head_bias = 1.0
        self._inspect = OnnxRuntimeSession.inspect
        monkeypatch.setattr(OnnxRuntimeSession, "time", lambda session, *_: Round([self.ms(session)] * 4, 1))
        monkeypatch.setattr(OnnxRuntimeSession, "inspect", lambda session: self.inspect(session))
        without_children(monkeypatch)
        repo.commit(files={"perfwatch.toml": SETTINGS})

    def ms(self, session):
        is_newest = session._engine not in list(self.costs)[:-1]
        cost = self.costs.setdefault(session._engine, self.cost) * (self.head_bias if is_newest else 1)
        return cost * self.speed * self.driver_cost * self.rng.lognormvariate(0, 0.01)

    def inspect(self, session):
        if session._engine not in self.seen:
            self.seen[session._engine] = self._inspect(session)
        seen = self.seen[session._engine]
        mean_ms = [self.speed * (1 if name.startswith("conv") else 0.5) for name in seen.profile.names]
        return seen._replace(profile=Profile(names=seen.profile.names, mean_ms=tuple(mean_ms)))

    def land(self, cost=None, layers=1, speed=None):
        """Without a cost, the model stays as it is."""
        self.cost, self.speed = cost, speed or self.rng.uniform(0.85, 1.15)
        model = models.convolutions(layers, seed=len(self.costs))
        self.repo.commit(files={"model.onnx": model} if cost else None)
        [outcome] = measure.measure_models(Workspace.discover(cwd=self.repo.path))
        assert outcome.failure is None
        return outcome.runs[0]

    def history(self):
        [series] = self.repo.perfwatch("history", "--format", "json").json["series"]
        return series, [point["corrected"] / series["points"][0]["corrected"] for point in series["points"]]


@pytest.fixture
def machine(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "cache"))
    return Machine(repo, monkeypatch)


def test_an_unchanged_model_is_flat_and_seven_small_steps_add_up(machine, repo):
    for number in range(14):
        machine.land(None if number % 3 else 1.0)  # rebuilt now and then
    series, corrected = machine.history()
    measured = [point["value"] for point in series["points"]]
    assert max(measured) / min(measured) > 1.2
    assert corrected == pytest.approx([1] * 14, rel=0.015)
    assert (series["steps"], series["warnings"]) == ([], [])

    drift = []
    for step in range(1, 8):
        machine.land(1.025**step)
        code, result = verdict(repo)
        drift.append((code, check(result, "drift")["status"]))
    assert drift == [(0, "pass")] * 3 + [(1, "fail")] + [(0, "warn")] * 3  # 1.025 ** 4 is 1.104
    machine.land()
    series, corrected = machine.history()
    assert corrected[-1] == pytest.approx(1.19, abs=0.01)
    assert (series["steps"], series["warnings"]) == ([], ["drift"])
    assert "drift warns" in repo.perfwatch("history").out
    assert repo.perfwatch("trend", "-o", "trend.svg").code == 0
    assert "as measured" in (repo.path / "trend.svg").read_text()
    assert repo.perfwatch("report", "-o", "site").code == 0
    [page] = (path.read_text() for path in repo.path.glob("site/series/*.html"))
    chart = json.loads(page.partition('id="data">')[2].partition("</script>")[0])["charts"][0]
    last = series["points"][-1]
    assert (chart["values"][-1], chart["measured"]["21"]) == pytest.approx((last["corrected"], last["value"]))


def test_a_change_of_tools_is_still_a_step(machine, monkeypatch):
    make = OnnxRuntimeRunner.__init__

    def with_driver(runner, *given):
        make(runner, *given)
        runner.platform.tools["driver"] = str(machine.driver_cost)

    monkeypatch.setattr(OnnxRuntimeRunner, "__init__", with_driver)
    machine.land(1.0, speed=1)
    machine.land(speed=1.1)
    machine.land(speed=1)
    machine.driver_cost = 1.3
    machine.land(speed=1)
    machine.land(speed=0.9)
    series, corrected = machine.history()
    assert corrected == pytest.approx([1, 1, 1, 1.3, 1.3], rel=0.03)
    assert [step["commit"] for step in series["steps"]] == [series["points"][3]["commit"]]


def test_an_older_engine_keeps_errors_from_adding_up(machine):
    machine.head_bias = 1.01  # each pair is wrong the same way
    first = machine.land(1.0)
    anchors = [machine.land(1.0).run.pairs[1:] for _ in range(9)]
    assert [(at, pairs[0].base_run_id) for at, pairs in enumerate(anchors, 1) if pairs] == [(8, first.run_id)]
    assert machine.history()[1][-1] == pytest.approx(1.02, abs=0.01)  # and not 1.01 ** 9


def test_layers_are_explained_by_profiles_taken_together(machine, repo):
    machine.land(10.0, layers=10, speed=1.15)
    machine.land(11.0, layers=11, speed=0.85)
    code, result = verdict(repo)
    first, *others = result["changes"]
    assert (code, first["cause"], first["delta_ms"]) == (1, "layer_added", pytest.approx(0.85))
    assert ({change["delta_ms"] for change in others}, result["unexplained_ms"]) == ({0}, None)
    before, after = (result[side]["totals"] for side in ("base", "head"))
    assert after["layer_sum_ms"] - before["layer_sum_ms"] == pytest.approx(0.85)
    assert before["reformat_ms"] == after["reformat_ms"]


def test_a_slow_day_fails_no_rule_on_layers(machine, repo):
    machine.land(10.0, layers=3, speed=0.85)
    machine.land(10.0, layers=3, speed=1.15)
    code, result = verdict(repo)
    assert (code, check(result, "layer_latency")["status"]) == (0, "pass")
    assert check(result, "reformat_time")["head"] == check(result, "reformat_time")["base"]


def test_profiles_of_different_days_are_said_to_be_too_far_apart(machine, repo, monkeypatch):
    monkeypatch.setattr("perfwatch.runners.child.pairing._Alternation._profile", lambda *given: None)
    machine.land(10.0, layers=10, speed=1.15)
    machine.land(11.0, layers=11, speed=0.85)
    code, result = verdict(repo)
    [note] = result["notes"]
    assert (code, result["unexplained_ms"]) == (1, None)
    assert "too far apart" in note
    assert "+1.1500 ms" in note
