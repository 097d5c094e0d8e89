"""The documented Python interface. Import these names from `perfwatch`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from perfwatch.backends import BACKENDS, BackendName
from perfwatch.engine.derive import Engine
from perfwatch.engine.model_graph import Dims
from perfwatch.errors import InputError, UnavailableError
from perfwatch.gate.verdict import Verdict
from perfwatch.readers.export import read_export
from perfwatch.readers.shapes import format_dims, parse_dims, parse_shapes
from perfwatch.usecases.judge.diff import diff_engines
from perfwatch.usecases.workspace import PathLike, Workspace

if TYPE_CHECKING:
    import pandas

    from perfwatch.usecases.measure.outcomes import MeasuredRun

# As `--shapes` takes them, or by the name of an input or a dimension.
ShapesArgument = str | Mapping[str, str | int | Sequence[int]]


class _ReadableVerdict(Verdict, frozen=True):
    """So that a failed assertion can show why."""

    def __str__(self) -> str:
        import click

        from perfwatch.views.text import terminal_width
        from perfwatch.views.verdict.terminal import render_verdict

        return click.unstyle(render_verdict(self, terminal_width()))


def run(
    path: PathLike | None = None,
    *,
    model: str | None = None,
    backend: BackendName | None = None,
    shapes: ShapesArgument | None = None,
    gpu: str | None = None,
    db: PathLike | None = None,
    config: PathLike | None = None,
) -> "list[MeasuredRun]":
    """Build, profile and store a model at HEAD, or each in the settings, as `perfwatch run` does.

    If any model fails, it raises once the others are stored.
    """
    from perfwatch.usecases.measure.jobs import Request
    from perfwatch.usecases.measure.models import measure_models
    from perfwatch.usecases.measure.outcomes import MeasuredRun, raise_failures

    if backend not in (None, *BACKENDS):
        raise InputError(f"{backend!r} is no backend. Use one of: {', '.join(BACKENDS)}.")
    request = Request(None if path is None else Path(path), model, backend, _parsed(shapes), gpu)
    outcomes = measure_models(Workspace.discover(db, config), request)
    raise_failures(outcomes)
    return [MeasuredRun.of(recorded) for outcome in outcomes for recorded in outcome.runs]


def compare(
    base: str | None = None,
    head: str = "HEAD",
    *,
    model: str | None = None,
    gpu: str | None = None,
    require_baseline: bool = False,
    db: PathLike | None = None,
    config: PathLike | None = None,
) -> Verdict:
    """Judge `head`'s runs against `base`'s, as `perfwatch compare` does. Both are git revisions."""
    from perfwatch.usecases.judge import compare as judging

    request = judging.CompareRequest(base, head, model, gpu, require_baseline)
    try:
        verdict = judging.compare(Workspace.discover(db, config), request).verdict
    except UnavailableError as error:
        verdict = Verdict.of([], [str(error)])
    return _ReadableVerdict(**asdict(verdict))


def load_run(
    run_id: str | None = None,
    *,
    commit: str | None = None,
    model: str | None = None,
    gpu: str | None = None,
    db: PathLike | None = None,
) -> Engine:
    """Read a stored run, by its id or its commit (HEAD by default), as `perfwatch summary` does."""
    from perfwatch.usecases.stored_run import find_run

    return find_run(Workspace.discover(db), run_id, commit, model, gpu).engine


def load_export(
    *paths: PathLike, onnx: PathLike | None = None, shapes: ShapesArgument | None = None
) -> Engine:
    """Read trtexec's files, folders of them or an ONNX model, as `perfwatch summary` does."""
    if not paths:
        raise InputError("load_export needs a file or a folder. Give it the path of an export.")
    return read_export([Path(path) for path in paths], None if onnx is None else Path(onnx), _parsed(shapes))


def _parsed(shapes: ShapesArgument | None) -> dict[str, Dims] | None:
    if shapes is None or isinstance(shapes, str):
        return None if shapes is None else parse_shapes(shapes)
    if not isinstance(shapes, Mapping):
        raise InputError(f"{shapes!r} names no input. Write shapes like {{'input': (1, 3, 224, 224)}}.")
    return {name: parse_dims(_as_text(dims)) for name, dims in shapes.items()}


def _as_text(dims: object) -> str:
    return format_dims(tuple(dims)) if isinstance(dims, Iterable) and not isinstance(dims, str) else str(dims)


def compare_exports(
    base: Engine | PathLike,
    head: Engine | PathLike,
    *,
    model: str | None = None,
    config: PathLike | None = None,
) -> Verdict:
    """Judge `head` against `base`, as `perfwatch diff` does."""
    before, after = (side if isinstance(side, Engine) else load_export(side) for side in (base, head))
    verdict = diff_engines(before, after, Workspace.discover(config=config).settings, model).verdict
    return _ReadableVerdict(**asdict(verdict))


def runs_frame(
    *, model: str | None = None, gpu: str | None = None, db: PathLike | None = None
) -> "pandas.DataFrame":
    """The SQL view `runs`, the oldest commit first."""
    return _frame("SELECT * FROM runs", "committed_at, recorded_at", model, gpu, db)


def layers_frame(
    *, model: str | None = None, gpu: str | None = None, db: PathLike | None = None
) -> "pandas.DataFrame":
    """The SQL view `layers`, with each run's commit, model and GPU."""
    select = "SELECT commit_sha, model, gpu, l.* FROM layers l JOIN runs USING (run_id)"
    return _frame(select, "committed_at, recorded_at, run_id, position", model, gpu, db)


def _frame(
    select: str, order: str, model: str | None, gpu: str | None, db: PathLike | None
) -> "pandas.DataFrame":
    workspace = Workspace.discover(db=db)
    if not workspace.db_path.exists():
        raise InputError(
            f"{workspace.db_path}: there is no history here. Give `db`, or run `perfwatch pull --all`."
        )
    with workspace.history() as history:
        chosen = "WHERE model = coalesce(?, model) AND gpu = coalesce(?, gpu)"
        return history.connection.execute(
            f"{select} {chosen} ORDER BY {order}", history.current_names(model, gpu)
        ).df()
