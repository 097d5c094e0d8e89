"""Whether the runs at hand are all that a verdict needs, and whether a series without any is truly new."""

from collections.abc import Sequence

from perfwatch.gate.series.points import Point
from perfwatch.gate.series.replay import Judged
from perfwatch.gate.verdict import Outcome
from perfwatch.history.git import SHALLOW_ADVICE
from perfwatch.history.store import renamed_key
from perfwatch.runs.run import PROPOSAL_EVENTS, Series
from perfwatch.runs.stored import Gap, RunSummary, SeriesKey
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
    why = "This series has no earlier run on the main branch, so it has no baseline."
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
