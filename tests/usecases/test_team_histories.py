"""Made-up histories whose truth is known: only the slow commits fail, and all commands agree."""

import json
import os
import random
from itertools import count

import pytest

from perfwatch.settings.accepted import ACCEPTED_FILE
from tests.runs import layer_info, pair_with, store

SEEDS = int(os.environ.get("PERFWATCH_TESTS_SEEDS", "6"))


class Team:
    """One that uses `run` has hashes and pairs, and a machine with spikes. One that ingests loses files."""

    def __init__(self, repo, seed):
        self.repo, self.rng, self.uses_run, self.numbers = repo, random.Random(seed), seed % 2 == 0, count(1)
        self.engines = [(0, 1.0)]  # on main so far: a number, and the true cost
        self.driver, self.driver_cost, self.batches, self.was_spike = 550, 1.0, [1], False
        self.measured = {}  # by batch, main's last run and its engine
        self.red = {}  # the truth, by commit
        self.sha = self.commit()
        self.measure(self.engines[0])

    def commit(self):
        return self.repo.commit(f"Change {next(self.numbers)}")

    def build(self, factor):
        return next(self.numbers), self.engines[-1][1] * factor

    def measure(self, engine, machine=1.0, on_main=True, **lost):
        number, cost = engine
        for batch in self.batches:
            ms = cost * batch * self.driver_cost * machine * self.rng.uniform(0.995, 1.005)
            fields = {"inputs": {"t0": (batch, 8, 16, 16)}, "driver": str(self.driver), "event": "push"}
            if self.uses_run:
                fields["engine"] = str(number)
                base_run, base = self.measured.get(batch, (None, engine))
                if base != engine:
                    turns = {"base_ms": (ms * base[1] / cost,), "head_ms": (ms,)}
                    fields["pair"] = pair_with(base_run, **turns, borrowed=("driver",))
            else:
                fields["layer_info"] = json.dumps({**layer_info(), "Build": number})
            run_id = store(self.repo, **{"ms": ms, "layers_ms": 1.1 * ms, **fields, **lost})
            if on_main:
                self.measured[batch] = run_id, engine

    def land(self, engine, sha=None, **how):
        self.sha = sha or self.commit()
        self.red[self.sha] = engine[1] > 1.1 * self.engines[-1][1]
        self.engines.append(engine)
        self.measure(engine, **how)

    def is_spike_free(self):
        """The machine is off now and then, but never twice in a row."""
        self.was_spike = self.uses_run and not self.was_spike and self.rng.random() < 0.3
        return not self.was_spike

    def any_change(self):
        return self.build(self.rng.choice([1, 1, 0.7, 1.3, 3]))

    # Events
    def unchanged(self):
        self.commit()  # never measured
        self.land(self.engines[-1], machine=1 if self.is_spike_free() else self.rng.choice([0.8, 1.25]))

    def change(self):
        self.land(self.any_change(), machine=1 if self.is_spike_free() else self.rng.choice([0.8, 1.25]))

    def revert(self):
        self.land(
            next((engine for engine in self.engines[::-1] if engine != self.engines[-1]), self.engines[0])
        )

    def merge(self):
        self.repo.git("switch", "-qC", "feature")
        engine, is_accepted = self.any_change(), self.rng.random() < 0.5
        is_slow = engine[1] > self.engines[-1][1]
        for _ in range(2):
            self.commit()
            self.measure(engine, on_main=False)
            assert_commands_agree(self.repo, is_slow)
        if is_slow and is_accepted:
            self.accept()
            self.commit()
        self.repo.git("switch", "-q", "main")
        self.repo.git("merge", "-q", *self.rng.choice([("--no-ff", "--no-commit"), ("--squash",)]), "feature")
        self.land(engine)
        self.red[self.sha] &= not is_accepted

    def pull_merge(self):
        tip = self.sha
        if len(self.engines) > 1:
            self.repo.git("switch", "-q", "--detach", "HEAD~1")
            self.commit()
            self.repo.git("switch", "-qC", "main")
            self.repo.git("merge", "-q", "--no-ff", "--no-commit", tip)
        self.land(self.any_change())

    def accept(self):
        assert self.repo.perfwatch("accept", "--reason", "intended").code == 0
        self.repo.git("add", ACCEPTED_FILE)

    def accepted_after_landing(self):
        self.land(self.build(1.3))
        assert_commands_agree(self.repo, True)
        self.accept()
        self.red[self.sha] = False
        self.land(self.any_change())

    def spike_and_second_run(self):
        self.land(self.engines[-1], machine=2)
        self.measure(self.engines[-1])

    def upgrade_overnight(self):
        self.land(self.any_change())
        cost = self.rng.choice([1, 1.4])
        self.driver, self.driver_cost = self.driver + 1, self.driver_cost * cost
        self.measure(self.engines[-1])
        self.red[self.sha] |= cost > 1

    def other_shapes(self):
        self.batches = [1] if len(self.batches) > 1 else [1, next(self.numbers)]
        self.land(self.engines[-1])

    def files_lost(self):
        if self.uses_run or len(self.batches) > 1:
            return self.change()
        lost = self.rng.choice([{"ms": None}, {"layer_info": None, "inputs": {}}])
        self.land(self.build(self.rng.choice([1, 2])), **lost)
        assert_commands_agree(self.repo, self.red[self.sha])
        return self.land(self.engines[-1])


def latency_status(result):
    return next((check["status"] for check in result["checks"] if check["rule"] == "latency"), None)


def judged(checks):
    """`history` goes on warning of a drift at a commit that changed nothing."""
    return [check for check in checks if (check["rule"], check["status"]) != ("drift", "warn")]


def assert_commands_agree(repo, is_red):
    head = repo.git("rev-parse", "HEAD")
    own = {head, *repo.git("rev-list", "main..HEAD").split()}  # their steps are the verdict itself
    done = repo.perfwatch("compare", "--format", "json")
    assert (done.code == 1) == is_red, done.out
    assert done.code in (0, 1) or "--exportLayerInfo" in done.out
    lines = {
        series["shapes"]: series for series in repo.perfwatch("history", "--format", "json").json["series"]
    }
    backtests = repo.perfwatch("backtest", "--format", "json").json["series"]
    for result in done.json["results"]:
        line = lines[result["shapes"]]
        (backtest,) = (one for name, one in backtests.items() if name.endswith(f" {result['shapes']})"))
        assert (line["points"][-1]["commit"], line["points"][-1]["status"]) == (head, latency_status(result))
        objections = [check for check in result["checks"] if check["status"] in ("warn", "fail")]
        assert (line["verdict"], judged(line["checks"])) == (result["verdict"], judged(objections))
        assert (backtest["runs"] - 1 in backtest["failed"]) == (latency_status(result) == "fail")
        still_open = [step["commit"] for step in line["steps"] if step["state"] == "open"]
        assert {regression["commit"] for regression in result["open_regressions"]} - own == set(
            still_open
        ) - own


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_teams_history(repo, seed):
    team = Team(repo, seed)
    events = [
        *(team.unchanged, team.change, team.revert, team.merge, team.pull_merge),
        *(team.accepted_after_landing, team.spike_and_second_run, team.upgrade_overnight),
        *(team.other_shapes, team.files_lost),
    ]
    for event in team.rng.sample(events, len(events)):
        event()
        assert_commands_agree(repo, team.red[team.sha])
        for _ in range(2):  # most commits change nothing, or steps could not be told from noise
            team.land(team.engines[-1])

    # Later commits, entries and merges change no earlier verdict.
    (line, *_) = sorted(
        repo.perfwatch("history", "--format", "json").json["series"], key=lambda one: -len(one["points"])
    )
    assert {point["commit"]: point["status"] == "fail" for point in line["points"][1:]} == team.red
    assert repo.perfwatch("report", "-o", "site").code == 0
    pages = list(repo.path.glob("site/comparisons/*.html"))
    failing = {page.stem.rpartition("-")[2] for page in pages if 'class="badge fail"' in page.read_text()}
    shown = {page.stem.rpartition("-")[2] for page in pages}
    assert failing == {sha[:12] for sha, is_red in team.red.items() if is_red} & shown != set()
