"""The thresholds and levels in force for one model on one GPU."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from perfwatch.metrics import BUDGETS, METRICS, RULES, SCALES, Rule
from perfwatch.settings.model import ModelSettings, Workload
from perfwatch.settings.project import Settings
from perfwatch.settings.rules import RuleSetting, Scope, parse_percent

T = TypeVar("T")
Overrides = Mapping[str, RuleSetting]  # from flags, by rule


class Policy(NamedTuple):
    rules: Mapping[str, Rule] = RULES
    budgets: tuple[Rule, ...] = ()  # the threshold of each is its total's highest value, or lowest

    @classmethod
    def of(
        cls, settings: Settings, model: str | None, gpu: str | None, overrides: Mapping[str, RuleSetting] = {}
    ) -> "Policy":
        """The narrowest scope wins: flags, workload, model, project. In each, this GPU's table is first."""
        own = settings.scopes_of(model or "")
        scopes: list[Settings | ModelSettings | Workload | Scope] = []
        tables: tuple[Settings | ModelSettings | Workload, ...] = (*own, settings)
        for table in tables:
            scopes += [table.on.get(gpu or "", Scope()), table]
        rules, budgets = dict(RULES), []
        # trtexec 8 and 10 copy by default, whether or not the deployment does.
        if next(table.data_transfers for table in own if table.data_transfers is not None):
            rules["host_latency"] = rules["host_latency"].at_level("fail")
        for name, rule in rules.items():
            given = [overrides.get(name, RuleSetting()), *(getattr(scope.rules, name) for scope in scopes)]
            if name == "outputs":  # it takes accuracy's tolerance, unless it has its own
                rule = rule._replace(
                    threshold=rules["accuracy"].threshold, by_precision=rules["accuracy"].by_precision
                )
            if threshold := next((setting.threshold for setting in given if setting.threshold), None):
                rule = rule._replace(threshold=parse_percent(threshold), by_precision={})
            level = next((setting.level for setting in given if setting.level), None)
            rules[name] = rule.at_level(level) if level else rule
        for name, total in BUDGETS.items():
            if most := next(filter(None, (getattr(scope, name) for scope in scopes)), None):
                unit = METRICS[total].unit
                budgets.append(Rule(name, most * SCALES.get(unit, 1), "fail", unit, total))
        return cls(rules, tuple(budgets))


def under_current_names(
    settings: Settings, current: Callable[[str | None, str | None], tuple[str | None, str | None]]
) -> Settings:
    """The settings after aliases: a branch that still uses an old name keeps that name's rules."""

    def gpu_name(name: str) -> str:
        return current(None, name)[1] or name

    models = {
        name: replace(
            model,
            on=_rekeyed(model.on, gpu_name),
            gpus=model.gpus and list(map(gpu_name, model.gpus)),
            workloads={
                key: replace(workload, on=_rekeyed(workload.on, gpu_name))
                for key, workload in model.workloads.items()
            },
        )
        for name, model in settings.models.items()
    }
    return replace(
        settings,
        models=_rekeyed(models, lambda name: current(name, None)[0] or name),
        on=_rekeyed(settings.on, gpu_name),
        gpus=list(map(gpu_name, settings.gpus)),
    )


def _rekeyed(table: Mapping[str, T], rename: Callable[[str], str]) -> dict[str, T]:
    """Where both names have a table, the new one's holds."""
    renamed = {rename(name): value for name, value in table.items()}
    return renamed | {name: value for name, value in table.items() if rename(name) == name}
