"""The whole of `perfwatch.toml`."""

from collections.abc import Container

from perfwatch.settings.machine import MachineSettings
from perfwatch.settings.model import ModelSettings, Workload
from perfwatch.settings.rules import Budgets, Rules, Scope

SETTINGS_FILE = "perfwatch.toml"


class Settings(Budgets, frozen=True, kw_only=True, forbid_unknown_fields=True):
    remote: str | None = None
    main_branch: str | None = None
    gpu: str | None = None  # the name to store runs under, instead of the device's own
    gpus: list[str] = []  # each must have a run of each model
    rules: Rules = Rules()
    on: dict[str, Scope] = {}  # by GPU name
    runner: MachineSettings = MachineSettings()
    models: dict[str, ModelSettings] = {}

    def table_of(self, model: str) -> str:
        """The name of its table. `NAME/PART` is one of the engines, workloads or tests of `NAME`."""
        return _longest_start(model, self.models) or model

    def workload_of(self, model: str) -> str | None:
        table = self.table_of(model)
        if table == model:
            return None
        return _longest_start(model.removeprefix(f"{table}/"), self.models[table].workloads)

    def scopes_of(self, model: str) -> list[Workload | ModelSettings]:
        """The tables that hold its rules and budgets, the narrowest first."""
        table = self.models.get(self.table_of(model), ModelSettings())
        workload = self.workload_of(model)
        return [table.workloads[workload], table] if workload else [table]

    def has_p99_budget(self, model: str) -> bool:
        """On any GPU."""
        tables: list[Settings | Workload | ModelSettings] = [self, *self.scopes_of(model)]
        return any(
            getattr(scope, "max_p99_ms", None) for table in tables for scope in (table, *table.on.values())
        )

    @property
    def expected_models(self) -> list[str]:
        """The names that must have a run: each workload, and each model that has none."""
        return [
            expected
            for name, model in self.models.items()
            for expected in [f"{name}/{workload}" for workload in model.workloads] or [name]
        ]


def is_within(model: str, name: str) -> bool:
    """Whether it is that model, or one of its engines, workloads or tests."""
    return model == name or model.startswith(f"{name}/")


def _longest_start(path: str, names: Container[str]) -> str | None:
    while path and path not in names:
        path = path.rpartition("/")[0]
    return path or None
