"""What a pull request changes about the gate that judges it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from perfwatch.metrics import BUDGETS
from perfwatch.settings.accepted import ACCEPTED_FILE, Acceptance
from perfwatch.settings.project import Settings
from perfwatch.views.verdict.acceptance import describe_allowance, label_of

# They decide what passes, or which history it is judged by.
_GATE_KEYS = frozenset(
    (
        "threshold",
        "level",
        *BUDGETS,
        "gpus",
        "gpu",
        "remote",
        "main_branch",
        "reference",
        "evaluate",
        "command",
        "rate_hz",
        "lower_score_is_better",
    )
)


def settings_changes(before: Settings | None, after: Settings) -> list[str]:
    if before is None:
        return ["The target branch's settings could not be read, so check whether this changes thresholds."]
    notices = [
        f"This stops watching the model `{name}`."
        for name in before.expected_models
        if name not in after.expected_models
    ]
    old, new = (dict(_gate_values(msgspec.to_builtins(settings))) for settings in (before, after))
    for path in {**old, **new}:
        of_one_side = path[0] == "models" and (path[1] in before.models) != (path[1] in after.models)
        if old.get(path) != new.get(path) and not (of_one_side and new.get(path) is None):
            notices.append(
                f"This changes `{'.'.join(path)}` from {_shown(old.get(path))} to {_shown(new.get(path))}."
            )
    return notices


def acceptance_changes(before: Sequence[Acceptance] | None, after: Sequence[Acceptance]) -> list[str]:
    """An edited entry counts as a new one."""
    notices = []
    for entry in after:
        if entry not in (before or ()):
            ceilings = ", ".join(describe_allowance(*allowed) for allowed in entry.rules.items())
            notices.append(f"This accepts, for {label_of(entry)}, {ceilings}: {entry.reason}")
    if removed := sum(entry not in after for entry in before or ()):
        notices.append(f"This removes or edits {removed} of the entries in {ACCEPTED_FILE}.")
    return notices


def _gate_values(table: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if len(path) in (2, 4) and key.endswith(("shapes", "input_data", "provider_options")):
            continue  # keyed by the names of a model's inputs
        if isinstance(value, dict):
            yield from _gate_values(value, (*path, key))
        # A model's empty `gpus` lifts the project's requirement; the project's empty one is the default.
        elif key in _GATE_KEYS and (path or value) and value is not False:
            yield (*path, key), value


def _shown(value: object) -> str:
    return "the default" if value is None else json.dumps(value, ensure_ascii=False)
