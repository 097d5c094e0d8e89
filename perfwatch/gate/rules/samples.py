"""Whether a program's two sides had the same work to do."""

from collections.abc import Sequence

from perfwatch.engine.outputs import Outputs, listed
from perfwatch.gate.rules.case import Case, Layers
from perfwatch.gate.rules.latency import growth_of
from perfwatch.gate.rules.retraining import changed_files
from perfwatch.gate.verdict import Check


def note_on_samples(case: Case, latency: Check, layers: Layers) -> str | None:
    old, new = _outputs_of(layers)
    other_data = changed_files(old, new)
    if other_data and (latency.fails_or_warns or _have_other_samples(old, new)):
        return (
            f"The two sides read other data ({listed(other_data)}). If that is input and not weights, "
            "have the program read all of a folder `samples/`, and both get today's."
        )
    return "The samples changed, and both sides were timed on today's." if case.has_other_samples else None


def doubt_on_samples(case: Case, latency: Check, layers: Layers, checks: Sequence[Check]) -> str | None:
    """Less work may hide slower code. An acceptance of the other outputs says that it is intended."""
    old, new = _outputs_of(layers)
    is_unaccepted = any(check.rule == "outputs" and check.status == "warn" for check in checks)
    if not (is_unaccepted and _have_other_samples(old, new)):
        return None
    if _count_samples(new) >= _count_samples(old) and growth_of(latency) > -case.latency_rule.threshold:
        return None
    return (
        "The program reads fewer or quicker samples now, and the baseline could not be given them, so slower "
        "code would not show. Change the samples apart from the code that reads them, or accept the change."
    )


def _outputs_of(layers: Layers) -> tuple[Outputs, Outputs]:
    return layers.base.measurement.outputs or Outputs(), layers.head.measurement.outputs or Outputs()


def _have_other_samples(old: Outputs, new: Outputs) -> bool:
    files = {**(old.data_files or {}), **(new.data_files or {})}
    return any(files[kind].are_inputs for kind in changed_files(old, new))


def _count_samples(outputs: Outputs) -> int:
    return sum(len(files.read) for files in (outputs.data_files or {}).values() if files.are_inputs)
