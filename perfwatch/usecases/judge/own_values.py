"""The values behind a red check on a user's own samples. Only the machine that measured has them."""

from collections.abc import Iterator

from perfwatch.engine.outputs import Outputs
from perfwatch.gate.verdict import Judgement
from perfwatch.history.origin import in_ci
from perfwatch.runners.build.cache import cache_folder
from perfwatch.runners.output_store import OutputStore
from perfwatch.usecases.workspace import Workspace

_MOST_LINES = 3  # for each check


def own_values(workspace: Workspace, judgement: Judgement) -> Iterator[str]:
    """For the terminal alone. A CI job's log may be public."""
    if in_ci():
        return
    store = OutputStore(cache_folder(workspace.settings.runner, workspace.settings_dir))
    for comparison in judgement.comparisons:
        if not (head := comparison.head):
            continue
        outputs = head.measurement.outputs or Outputs()
        compared = {"accuracy": ("reference", outputs.reference), "outputs": ("baseline", outputs.baseline)}
        for check in comparison.result.checks:
            other, differences = compared.get(check.rule, ("", None))
            if not (check.fails_or_warns and differences):
                continue
            values = store.find(differences.values_key, dict[str, str]) or head.own_values
            over = [
                found for found in check.outputs if found.error > (check.limit or 0) and found.name in values
            ]
            for found in over[:_MOST_LINES]:
                series = f"{comparison.result.label}: " if len(judgement.comparisons) > 1 else ""
                yield f"{series}{found.name} at that place, against the {other}: {values[found.name]}"
