"""Whether the runs at hand are all that a verdict needs, and whether a series without any is truly new."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from perfwatch.gate.policy import under_current_names
from perfwatch.gate.series.points import Point
from perfwatch.gate.series.replay import Judged
from perfwatch.gate.verdict import Outcome
from perfwatch.history.git import SHALLOW_ADVICE
from perfwatch.history.store import renamed_key
from perfwatch.runs.run import PROPOSAL_EVENTS, Series
from perfwatch.runs.stored import Gap, RunSummary, SeriesKey
from perfwatch.settings.project import is_within
from perfwatch.usecases.judge.ancestors import Ancestors


def gaps_of(ancestors: Ancestors, series: Series) -> list[Gap]:
    """What could not be read, and may hold a baseline of the series."""
    history, keys = (
        ancestors.history,
        {SeriesKey.of(known) for known in (series, series._replace(shapes=None))},
    )
    return [
        gap
        for gap in history.gaps
        if gap.run_id not in history.voided
        and (gap.series_key is None or renamed_key(gap.series_key, history.aliases) in keys)
        and (standing_of(gap) != "aside" or gap.commit == ancestors.named)
        and not (standing_of(gap) == "local" and ancestors.in_ci)
    ]


def gap_before(ancestors: Ancestors, series: Series, base: Point | None) -> Gap | None:
    """A gap that may hide a nearer baseline than `base`, or retract it."""
    for gap in gaps_of(ancestors, series):
        line = ancestors.shas
        nearer = line[: line.index(base.sha) + 1 if base.sha in line else 0] if base else line
        if gap.commit:
            if gap.commit in nearer:
                return gap
        elif gap.run_id:
            if base and gap.run_id in base.run_ids:
                return gap
        elif not base or len(nearer) > 1:  # a failed pull or a lost alias
            return gap
    return None


def standing_of(gap: Gap) -> str | None:
    """What a damaged run's path says of it: `ci`, `local` or `aside`."""
    from perfwatch.history.records import RunPath

    path = RunPath.parse(gap.source)
    return path.standing if path else None


def explain_absence(ancestors: Ancestors, series: Series) -> tuple[Outcome, str]:
    """`new` only where the series provably has no past."""
    from perfwatch.usecases.judge.renames import likely_rename

    workspace, history = ancestors.workspace, ancestors.history
    runs = [
        run
        for run in history.runs(None, series.model, series.gpu)
        if run.series.may_be(series) and run.commit.sha != ancestors.head.sha
    ]
    if doubt := _doubt(ancestors, series, runs):
        return "unjudged", doubt
    why = "This series has no earlier run on the main branch, so nothing was compared."
    why += "".join(f" The remote {pull.remote} is empty." for pull in history.pulls if pull.was_empty)
    if runs:
        why += f" Its {len(runs)} other run(s) are later, or of other branches or local machines."
    labels = history.labels()
    if others := [labels[other] for other in labels if other.model == series.model and other != series]:
        why += f" The model's other series: {'; '.join(map(str, others))}."
    if rename := likely_rename(ancestors, series):
        why += f" {rename.advice}"
    if not runs and (workspace.root / ".git").is_file() and workspace.db_path.is_relative_to(workspace.root):
        why += " This work tree has a history of its own; --db or PERFWATCH_DB shares another's."
    return "new", why


def with_predecessors(ancestors: Ancestors, judged: Judged) -> Judged:
    """A model's first run on a device may take over from another device's, or from a model that is gone."""
    (model, gpu, *_), history = judged.point.run.series, ancestors.history
    if judged.cases or judged.measured.gone or ancestors.nearest(model, gpu):
        return judged
    present = {run.series[:2] for run in history.runs([ancestors.head.sha])}
    gone = [run for run in ancestors.nearest(model, None) if run.series[:2] not in present]
    if not gone:
        settings = under_current_names(ancestors.workspace.settings, history.current_names)
        expected = [f"{name}/" for name in settings.expected_models]
        gone = [
            run
            for run in (ancestors.nearest(None, gpu) if expected else ())
            if run.series[:2] not in present
            and (not f"{run.series.model}/".startswith(tuple(expected)) or is_deleted_test(ancestors, run))
        ]
    return replace(judged, measured=replace(judged.measured, gone=gone))


def is_deleted_test(ancestors: Ancestors, earlier: RunSummary) -> bool:
    """Whether the head took a pytest-benchmark test out of its code. One that is only skipped is missed."""
    workspace, head, model = ancestors.workspace, ancestors.head.sha, earlier.series.model
    table, repository = workspace.settings.table_of(model), workspace.repository
    others = [
        run.series.model for run in ancestors.history.runs([head]) if is_within(run.series.model, table)
    ]
    own = workspace.settings.models.get(table)
    if not (own and own.is_program and repository and others) or model in workspace.settings.expected_models:
        return False
    test, before = model.partition("[")[0], earlier.commit.sha
    function = re.split("/|::", test)[-1]
    files = {name for name in repository.files_with_word(before, function) if name.endswith(".py")}
    if any(other.partition("[")[0] == test for other in others):  # it has other parameters now
        paths = [workspace.root / name for name in files]
        return any(repository.read_file(before, path) != repository.read_file(head, path) for path in paths)
    return bool(files - repository.files_with_word(head, function))


def on_another_device(ancestors: Ancestors, judged: Judged) -> str | None:
    """A change whose job lands on another kind of GPU must not pass for a new series."""
    series, settings = judged.point.run.series, ancestors.workspace.settings
    others = sorted({run.series.gpu for run in judged.measured.gone} - {series.gpu})
    own = settings.models.get(settings.table_of(series.model))
    expected = own.gpus if own and own.gpus is not None else settings.gpus
    if not (others and judged.measured.off_main) or series.gpu in expected:
        return None
    return (
        f"The baseline was measured on {' and '.join(others)}, and this commit on {series.gpu}, so nothing "
        "was compared. Run the job on the baseline's kind of GPU, or measure the baseline on this one. "
        "If you are adding a GPU, list it in `gpus`."
    )


def _doubt(ancestors: Ancestors, series: Series, runs: Sequence[RunSummary]) -> str | None:
    remote, line = ancestors.workspace.remote, set(ancestors.shas)
    if remote and all(pull.remote != remote.name for pull in ancestors.history.pulls):
        return f"The remote {remote.name} was never pulled, and may hold a baseline. Run `perfwatch pull`."
    past = [
        run for run in runs if run.origin.event not in PROPOSAL_EVENTS and not run.is_foreign(ancestors.in_ci)
    ]
    if on_line := [run for run in past if run.commit.sha in line]:
        if any(run.can_be_baseline(ancestors.in_ci) for run in on_line):
            return (
                f"{series.model} was measured at several shapes, and some runs do not say at which. "
                "Build with --profilingVerbosity=detailed, and add the layer info or the log."
            )
        return (
            f"The earlier runs, as at {on_line[-1].commit.sha[:7]}, are of a dirty tree or a disturbed "
            "machine. Measure that commit again, or retract them with `perfwatch void`."
        )
    usable = [run for run in past if run.can_be_baseline(ancestors.in_ci)]
    if usable and ancestors.line.cut_short:
        return f"The series has runs, but git's history ends before reaching one. {SHALLOW_ADVICE}"
    if usable and (stray := _not_after_head(ancestors, usable)):
        start = f"{ancestors.start.sha[:7]} or its ancestors" if ancestors.start.sha else "any ancestor"
        return (
            f"The series has earlier runs, as at {stray.commit.sha[:7]}, but none at {start}. "
            "Measure the baseline commit, rebase, or name a BASE that has a run."
        )
    return None


def _not_after_head(ancestors: Ancestors, runs: Sequence[RunSummary]) -> RunSummary | None:
    """A run that would be the baseline, were it not after BASE or on a line that was rewritten."""
    workspace, history, head = ancestors.workspace, ancestors.history, ancestors.head.sha
    name, refs = workspace.main_branch
    tips = [*refs, head] if ancestors.named else refs
    on_main = {sha for tip in tips for sha in workspace.ancestry(history, tip)}
    on_a_branch = workspace.repository.commits_on_branches() if workspace.repository else set()
    later: set[str] = set()
    for run in reversed(runs):
        sha, branch = run.commit.sha, run.origin.branch
        # A run that was given its commit, or made on a detached one, names no branch.
        if sha not in later and (sha in on_main or (branch == name if branch else sha not in on_a_branch)):
            line = list(workspace.ancestry(history, sha))
            if head not in line:
                return run
            later.update(line[: line.index(head)])
    return None
