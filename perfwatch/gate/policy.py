"""The thresholds and levels in force for one model on one GPU."""

from collections.abc import Mapping
from typing import NamedTuple

from perfwatch.settings.model import ModelSettings
from perfwatch.settings.project import Settings
from perfwatch.settings.rules import Level, Rule, Scope, parse_percent


class Limit(NamedTuple):
    threshold: float
    level: Level


DEFAULTS = {
    "latency": Limit(0.05, "fail"),
    "reformat_count": Limit(0.01, "fail"),  # of the baseline's layer time
    "reformat_time": Limit(0.20, "fail"),
    "drift": Limit(0.10, "warn"),
    "layer_latency": Limit(0.30, "warn"),  # a plain rebuild moves single layers by up to 27%
    "params": Limit(0.0, "warn"),
    "flops": Limit(0.0, "warn"),
}


class Policy(NamedTuple):
    rules: Mapping[str, Limit] = DEFAULTS
    max_latency_ms: float | None = None

    @classmethod
    def of(
        cls,
        settings: Settings,
        model: str | None,
        gpu: str | None,
        overrides: Mapping[str, Rule] | None = None,
    ) -> "Policy":
        """The narrowest scope wins: flags, the model on this GPU, the model, this GPU, the whole project."""
        named = settings.models.get(model or "", ModelSettings())
        scopes: tuple[Settings | ModelSettings | Scope, ...] = (
            named.on.get(gpu or "", Scope()),
            named,
            settings.on.get(gpu or "", Scope()),
            settings,
        )
        rules = {}
        for name, default in DEFAULTS.items():
            given = [(overrides or {}).get(name, Rule()), *(getattr(scope.rules, name) for scope in scopes)]
            threshold = next(
                (parse_percent(rule.threshold) for rule in given if rule.threshold), default.threshold
            )
            rules[name] = Limit(threshold, next((rule.level for rule in given if rule.level), default.level))
        budgets = (scope.max_latency_ms for scope in scopes if scope.max_latency_ms is not None)
        return cls(rules, next(budgets, None))
