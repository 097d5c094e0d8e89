"""What the settings or the baseline lead one to expect, and the history lacks."""

from collections.abc import Sequence

from perfwatch.gate.policy import under_current_names
from perfwatch.gate.verdict import Result
from perfwatch.history.origin import in_ci
from perfwatch.history.store import History, renamed_key
from perfwatch.runs.run import Commit, Series
from perfwatch.runs.stored import RunSummary, name_key
from perfwatch.settings.accepted import ACCEPTED_FILE
from perfwatch.settings.project import Settings
from perfwatch.usecases.judge.absence import standing_of
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.judge.predecessors import is_deleted_test
from perfwatch.usecases.workspace import Workspace


def unread_records(
    history: History, head: Commit, runs: Sequence[RunSummary], model: str | None, gpu: str | None
) -> list[str]:
    """The damaged records that hold, or retract, a run that was to be judged."""
    unread = []
    for gap in history.gaps:
        if gap.series_key:
            key = renamed_key(gap.series_key, history.aliases)
            needed = (
                gap.commit == head.sha
                and all(
                    name is None or name_key(name) == part
                    for name, part in ((model, key.model), (gpu, key.gpu))
                )
                and not (in_ci() and standing_of(gap) == "local")
            )
        else:
            needed = any(run.run_id == gap.run_id for run in runs)
        if needed and gap.run_id not in history.voided:
            unread.append(gap.describe())
    return unread


def missing_runs(
    ancestors: Ancestors, present: Sequence[Series], only_model: str | None, only_gpu: str | None
) -> tuple[list[Result], list[str]]:
    """Models and GPUs that should have a run at the head, and have none; and notes."""
    workspace, history, results, notes = ancestors.workspace, ancestors.history, [], []
    settings = under_current_names(workspace.settings, history.current_names)
    here, listed = {series.model for series in present}, settings.models
    expected = set(settings.expected_models)
    at_baseline = ancestors.nearest(only_model, only_gpu, with_parts=True)
    if gone := {run.series.model for run in at_baseline} - here - expected:
        # One that somebody took out of the settings is not missed.
        if before := workspace.settings_at(at_baseline[0].commit.sha):
            before = under_current_names(before, history.current_names)
            gone = {model for model in gone if not _is_taken_out(model, before, settings)}
        elif listed:
            notes.append(
                f"The baseline has {', '.join(sorted(gone))}, and this commit has not. That counts as taken "
                "out of the settings, since the baseline's own cannot be read here."
            )
            gone = set()
    unmet = [run for run in at_baseline if run.series.model in gone]
    if deleted := {run.series.model for run in unmet if is_deleted_test(ancestors, run)}:
        notes.append(f"This commit takes out or renames the test {', '.join(sorted(deleted))}.")
        gone -= deleted
    # A table that now gives several engines has its runs, unless it gave one before: nothing judges that.
    wholes = {whole for whole in expected if any(model.startswith(f"{whole}/") for model in here)}
    in_parts = wholes - here - {run.series.model for run in at_baseline}
    for model in sorted((gone | here | expected) - in_parts):
        own = listed.get(settings.table_of(model))
        own_gpus = own.gpus if own else None
        required = settings.gpus if own_gpus is None else own_gpus
        is_asked = only_model is None or f"{model}/".startswith(f"{only_model}/")
        if not is_asked or (required and only_gpu and only_gpu not in required):
            continue
        measured = {series.gpu for series in present if series.model == model}
        lacking = [gpu for gpu in required if only_gpu in (None, gpu) and gpu not in measured]
        for gpu in lacking:
            why = f"`gpus` requires a run of {model} on {gpu}, and there is none. Check that GPU's job."
            results.append(Result.unjudged(why, model, gpu))
        if not (measured or lacking):
            source, remedy = (
                ("The settings list", ", take it out of the settings,")
                if model in expected
                else ("The baseline has", ",")
            )
            why = (
                f"{source} {model}, but this commit has no run of it. "
                f"Measure it{remedy} or name the others with --model."
            ) + _alias_advice(ancestors, model, present)
            results.append(Result.unjudged(why, model, only_gpu))
    return results, notes


def _is_taken_out(model: str, before: Settings, now: Settings) -> bool:
    """Its table or its workload is gone, or it has been split into workloads."""
    table = before.table_of(model)
    if table not in before.models:
        return False
    if table not in now.models:
        return True
    workload, workloads = before.workload_of(model), now.models[table].workloads
    return workload not in workloads if workload else bool(workloads)


def missing_shapes(ancestors: Ancestors, runs: Sequence[RunSummary]) -> list[Result]:
    """Where a model has runs at some of the shapes in its settings, and not at all: one ran out of memory."""
    history, results = ancestors.history, []
    settings = under_current_names(ancestors.workspace.settings, history.current_names)
    for model, gpu in dict.fromkeys(run.series[:2] for run in runs):
        table, workload = settings.models.get(settings.table_of(model)), settings.workload_of(model)
        own = table.for_workload(workload) if table and workload else table
        if not (own and isinstance(own.shapes, list) and len(own.shapes) > 1):
            continue
        from perfwatch.runners.build.shapes import fits, format_shapes, written_shapes

        latest = {run.series: run for run in runs if run.series[:2] == (model, gpu)}
        measured = [history.load(run.run_id).measurement.inputs for run in latest.values()]
        wanted = written_shapes(own)
        lacking = [shapes for shapes in wanted if not any(fits(shapes, inputs) for inputs in measured)]
        for shapes in lacking if len(lacking) < len(wanted) else ():
            why = (
                f"The settings measure {model} at {format_shapes(shapes)}, but this commit has no run at "
                "those shapes. See the log of `perfwatch run`, or take them out of the settings."
            )
            results.append(Result.unjudged(why, model, gpu))
    return results


def _alias_advice(ancestors: Ancestors, model: str, present: Sequence[Series]) -> str:
    from perfwatch.usecases.judge.renames import likely_rename

    renames = filter(None, (likely_rename(ancestors, series) for series in present))
    return next((f" {rename.advice}" for rename in renames if rename[:2] == ("model", model)), "")


def unknown_names(workspace: Workspace, history: History) -> list[str]:
    """A warning for each table of rules, and each acceptance, that no run's model or GPU matches."""
    settings = workspace.settings
    tables = list(settings.on)
    for table in settings.models.values():
        tables += [*table.on, *(gpu for workload in table.workloads.values() for gpu in workload.on)]
    named: list[tuple[str, str | None, str]] = [(workspace.settings_path.name, None, gpu) for gpu in tables]
    named += [(ACCEPTED_FILE, entry.model, entry.gpu) for entry in workspace.accepted]
    if not named:
        return []
    from perfwatch.settings.spelling import nearest_name

    warnings, series = [], history.series()
    for file, model, gpu in named:
        for at, name in enumerate(history.current_names(model, gpu)):
            if name and name not in (known := {str(known_series[at]) for known_series in series}):
                warnings.append(
                    f"Warning: {file} names the {('model', 'GPU')[at]} {name!r}, which no run has, so that "
                    f"entry has no effect. {nearest_name(name, sorted(known))}"
                )
    return list(dict.fromkeys(warnings))
