"""Budgets on the tail and the throughput, and whose rules a workload gets."""

import pytest

from perfwatch.engine.measurement import Timing
from perfwatch.gate.policy import Policy
from perfwatch.settings.project import Settings
from perfwatch.settings.toml import parse_toml
from tests.runs import failed_rules, land, store, verdict

WORKLOADS = """
[models.gpt]
max_p99_ms = 100
rules.latency.threshold = "3%"
[models.gpt.workloads.decode]
max_latency_ms = 13
on.L4.max_latency_ms = 20
[models.gpt.workloads.prefill]
data_transfers = true
rules.latency.threshold = "10%"
"""


@pytest.mark.parametrize(
    ("samples_ms", "code"),
    [
        ([10] * 459, 0),
        ([10] * 495 + [50] * 5, 0),
        ([10] * 494 + [50] * 6, 1),
        ([10] * 458, 3),
        ([50] * 20, 3),
    ],
)
def test_a_p99_budget_needs_enough_inferences(repo, samples_ms, code):
    land(repo, files={"perfwatch.toml": "max_p99_ms = 33"}, timing=Timing.from_samples(samples_ms))
    done = repo.perfwatch("compare")
    assert (done.code, "459 inferences" in done.out) == (code, code == 3)


@pytest.mark.parametrize(("qps", "code"), [(41, 0), (40, 0), (39.9, 1), (None, 3)])
def test_a_throughput_budget_is_a_floor(repo, qps, code):
    timing = Timing(median_ms=25, throughput_qps=qps)
    land(repo, files={"perfwatch.toml": "min_throughput_qps = 40"}, timing=timing)
    assert verdict(repo)[0] == code


def test_a_workload_has_its_own_rules_and_else_the_models():
    settings = parse_toml(WORKLOADS, Settings, "test")

    def limits(model, gpu="A100"):
        policy = Policy.of(settings, model, gpu)
        budgets = {budget.name: budget.threshold for budget in policy.budgets}
        return policy.rules["latency"].threshold, policy.rules["host_latency"].leniently.level, budgets

    assert limits("gpt/decode") == (0.03, "warn", {"max_latency_ms": 13, "max_p99_ms": 100})
    assert limits("gpt/decode/part 1", "L4") == (0.03, "warn", {"max_latency_ms": 20, "max_p99_ms": 100})
    assert limits("gpt/prefill") == (0.1, "fail", {"max_p99_ms": 100})


def test_each_workload_must_have_a_run_until_it_is_taken_out(repo):
    settings = "[models.gpt.workloads.decode]\nmax_latency_ms = 13\n"
    land(repo, 30, {"perfwatch.toml": "[models.gpt]"}, model="gpt")
    land(repo, 12, {"perfwatch.toml": settings + "[models.gpt.workloads.prefill]"}, model="gpt/decode")
    code, result = verdict(repo)
    assert (code, result["model"]) == (3, "gpt/prefill")
    store(repo, 30, model="gpt/prefill")
    assert verdict(repo)[0] == 0
    land(repo, 12.1, {"perfwatch.toml": settings.replace("13", "11")}, model="gpt/decode")
    results = repo.perfwatch("compare", "--format", "json").json["results"]
    assert [(result["model"], failed_rules(result)) for result in results] == [
        ("gpt/decode", ["max_latency_ms"])
    ]
