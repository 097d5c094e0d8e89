"""An old commit's model must be that commit's. Paired with itself, today's would clear any slowdown."""

from collections.abc import Callable
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from msgspec.structs import replace

from perfwatch.engine.measurement import Build, Measurement
from perfwatch.errors import InputError, UnavailableError
from perfwatch.history.origin import in_ci
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import Run
from perfwatch.usecases.measure.old_commit import OldCommit
from perfwatch.usecases.measure.preparing import Preparer
from perfwatch.usecases.measure.products import model_file

if TYPE_CHECKING:
    from perfwatch.runners.build.recipe import Recipe


def require_own_model(
    old: OldCommit,
    job: Job,
    preparer: Preparer,
    say: Callable[[str], None],
    stored: Run | None = None,
    head: Measurement | None = None,
) -> None:
    """Held to `stored`, which it is to stand for beside `head`; by default, to its commit's latest run."""
    from perfwatch.runners.build.recipe import read_recipe

    if job.model.is_program:
        return  # it shows that each time that it starts: see `runners.command.own_code`
    run = stored or latest_run(old, job.name, [old.sha])
    if run is None:
        _require_unchanged_outside(old, job)
        return
    recipe, measured = read_recipe(replace(job, model=replace(job.model, input_data={}))), run.measurement
    if stored and _build_options(recipe.options) != _build_options(measured.build.options):
        raise UnavailableError("its commit's settings give other build options than those measured.")
    if _is_model_of(recipe, measured.build):
        return
    if preparer.prepare_anew(job, say):
        require_own_model(old, job, preparer, say, stored, head)
        return
    if not _has_graph_of(job, measured):
        raise _another_model(run)
    if head and _is_model_of(recipe, head.build) and not _have_same_weights(measured, head):
        raise UnavailableError(
            "its commit gives today's model, and not the one that was measured. Have `prepare` make the "
            "model from the files of the folder that it runs in."
        )
    # A release that did not know metadata from the model hashed the exporter's paths too.
    if measured.build.graph_hash is None and job.model.prepare:
        return
    if not preparer.draws_at_random(job, say):
        raise _another_model(run)


def measured_ancestor_to_check(old: OldCommit, job: Job) -> Run | None:
    """For a commit without a run whose `prepare` gives another model than was last measured before it.

    Either the commits between changed it, or today's packages did. Preparing that ancestor again tells.
    """
    from perfwatch.runners.build.recipe import read_recipe

    if job.model.is_program or not job.model.prepare:
        return None
    with old.workspace.history() as history:
        line = list(old.workspace.ancestry(history, old.sha))
    run = latest_run(old, job.name, line)
    if run is None or run.commit.sha == old.sha or _is_model_of(read_recipe(job), run.measurement.build):
        return None
    return run


def _another_model(run: Run) -> UnavailableError:
    return UnavailableError(
        f"commit {run.commit.sha[:7]} now gives another model than the one that was measured. Check that "
        "`prepare` uses that commit's files and packages, or retract the run with `perfwatch void`."
    )


def _build_options(options: dict[str, str]) -> dict[str, str]:
    """A side can borrow trtexec's arguments, and then says so."""
    return {name: value for name, value in options.items() if name != "trtexec_args"}


def _is_model_of(recipe: "Recipe", build: Build) -> bool:
    return recipe.graph_hash == build.graph_hash or recipe.model_hash == build.model_hash


def _have_same_weights(old: Measurement, new: Measurement) -> bool:
    hashes = [measured.outputs and measured.outputs.weights_hash for measured in (old, new)]
    return old.build.graph_hash is None and bool(hashes[0]) and hashes[0] == hashes[1]


def _has_graph_of(job: Job, measured: Measurement) -> bool:
    from perfwatch.readers.onnx.model import read_model_graph

    if job.prebuilt_engine or not (job.model.onnx and measured.model_graph):
        return False
    try:
        graph = read_model_graph(job.path(job.model.onnx), measured=measured.inputs)
    except InputError:
        return False
    return graph.unlabelled() == measured.model_graph.unlabelled()


def latest_run(old: OldCommit, model: str, commits: list[str], with_parts: bool = False) -> Run | None:
    """Of the first of these commits that perfwatch measured, on any device."""
    places = {sha: place for place, sha in enumerate(commits)}
    with old.workspace.history() as history:
        runs = history.runs(commits, history.current_names(model, None)[0], with_parts=with_parts)
        own = [run for run in reversed(runs) if run.fingerprint and run.is_sound(in_ci())]
        nearest = min(own, key=lambda run: places[run.commit.sha], default=None)
        return history.load(nearest.run_id) if nearest else None


def _require_unchanged_outside(old: OldCommit, job: Job) -> None:
    """A file outside the repository is the same for every commit, so it must have been so back then."""
    from perfwatch.runners.build.recipe import read_recipe

    file = model_file(job)
    if not (file and file.is_file()) or file.is_relative_to(old.tree):
        return
    committed_at = old.workspace.commit(old.sha).committed_at
    if committed_at and datetime.fromtimestamp(file.stat().st_mtime, timezone.utc) <= committed_at:
        return
    with old.workspace.history() as history:
        earlier = list(old.workspace.ancestry(history, old.sha))
    run = latest_run(old, job.name, earlier)
    if not (run and _is_model_of(read_recipe(job), run.measurement.build)):
        raise UnavailableError(
            f"{file} is outside the repository and newer than this commit, so it may be today's model. "
            "Keep it in git, or have `prepare` make or fetch it."
        )
