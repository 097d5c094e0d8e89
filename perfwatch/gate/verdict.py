"""The gate's answer. `Verdict`, encoded as JSON, is what `compare` and `diff` print."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from perfwatch.engine.derive import Engine
from perfwatch.engine.outputs import OutputKind
from perfwatch.metrics import Totals, Unit
from perfwatch.runs.label import Label
from perfwatch.settings.accepted import Allowance

Outcome = Literal["fail", "unjudged", "pass", "new"]
Status = Literal["pass", "warn", "fail", "skipped"]
# Where several causes hold, the first of these is given.
Cause = Literal[
    "fusion_lost",
    "fusion_gained",
    "reformat_added",
    "reformat_removed",
    "precision",
    "tensor_cores_lost",
    "tactic",
    "more_work",
    "less_work",
    "layer_added",
    "layer_removed",
    "same_kernel",
    "stage",  # of a program
]

_WORST_FIRST: tuple[Outcome, ...] = ("fail", "unjudged", "pass", "new")


class OutputFinding(Struct, frozen=True, kw_only=True):
    """One output's error, against the reference or the baseline."""

    name: str
    error: float
    kind: OutputKind | None = None  # what it was judged as; None for one that is lost
    where: str | None = None
    # Many outputs are equally far from the baseline, so an acceptance holds them to those that it saw.
    from_accepted: float | None = None  # None where the runner no longer had them; the RMS then decides
    rms: float | None = None
    inputs: str | None = None  # the start of their hash


class Check(Struct, frozen=True, kw_only=True):
    """One rule's finding. `limit` is the highest value that passes, or the lowest where higher is better."""

    rule: str
    status: Status
    base: float | None = None
    head: float | None = None
    limit: float | None = None
    unit: Unit = "ms"
    higher_is_better: bool = False
    measure: str | None = None  # the total behind the figures, or `paired_ms` for times taken alternately
    note: str | None = None
    accepted: bool = False  # it passes only for an entry in perfwatch-accepted.toml
    outputs: tuple[OutputFinding, ...] = ()  # of `accuracy` and `outputs`, the worst first

    @property
    def fails_or_warns(self) -> bool:
        return self.status in ("fail", "warn")

    @property
    def is_over(self) -> bool:
        if self.head is None or self.limit is None:
            return False
        return self.head < self.limit if self.higher_is_better else self.head > self.limit


class InnerCause(Struct, frozen=True, kw_only=True):
    layers: tuple[str, ...]  # the one that changed most is first
    delta_ms: float | None
    cause: Cause | None
    root_cause: str | None = None
    origin: str | None = None


class InnerEngine(Struct, frozen=True, kw_only=True):
    """The engine that a program's stage runs, as it was judged alone."""

    model: str
    backend: str | None
    delta_ms: float  # of one inference
    explains: bool  # else the stage's time changed around the engine
    causes: tuple[InnerCause, ...] = ()


class Change(Struct, frozen=True, kw_only=True):
    """Layers that do the same work on each side."""

    base: tuple[str, ...]
    head: tuple[str, ...]
    delta_ms: float | None
    cause: Cause | None
    base_positions: tuple[int, ...] = ()  # in the engine's layers, since names can repeat
    head_positions: tuple[int, ...] = ()
    detail: str | None = None  # what happened to these layers
    advice: str | None = None  # what to try
    operator: str | None = None  # of the model, where the layers changed
    block: str | None = None  # which of the model's repeated blocks holds them
    root_cause: str | None = None  # the same sentence in all changes that have one reason
    origin: str | None = None  # of more or less work: the attribute or the tensor where it starts
    model: str | None = None  # the one that a program's stage runs
    engine: InnerEngine | None = None  # what that model's own result says


class InputChange(Struct, frozen=True, kw_only=True):
    """Something that differs in how the two engines were made or measured."""

    what: str  # model, build options, TensorRT, driver, timing mode, ...
    base: str | None
    head: str | None


class Regression(Struct, frozen=True, kw_only=True):
    """A slowdown that landed on the main branch."""

    commit: str
    previous_commit: str  # the last measured one before it
    before_ms: float
    after_ms: float
    state: Literal["open", "accepted", "mended"]


class CommitTotals(Struct, frozen=True, kw_only=True):
    commit: str | None
    totals: Totals
    run_ids: tuple[str, ...] = ()


class Result(Struct, frozen=True, kw_only=True):
    """The judgement of one series."""

    model: str | None
    gpu: str | None
    backend: str | None = None  # with all that makes a series of its own: `trtexec, 4 streams`
    backend_name: str | None = None
    shapes: str | None = None
    dimensions: str | None = None  # the same by name, as `batch_size=8, sequence_length=128`; only a label
    verdict: Outcome
    reason: str | None = None  # of `unjudged` and `new`: the one of the notes that decided
    base: CommitTotals | None = None
    head: CommitTotals | None = None
    checks: tuple[Check, ...] = ()
    changes: tuple[Change, ...] = ()  # the largest slowdown first
    input_changes: tuple[InputChange, ...] = ()
    input_summary: str | None = None  # the same in a sentence, also when nothing changed
    unexplained_ms: float | None = None  # growth in latency that the layers do not account for
    open_regressions: tuple[Regression, ...] = ()
    recent_ms: tuple[float, ...] = ()  # the last commits' corrected times, ending with the head's
    notes: tuple[str, ...] = ()
    try_command: str | None = None  # measures the remedies that fit a failure's first cause
    accept_command: str | None = None  # records that the failure is intended

    @classmethod
    def unjudged(cls, reason: str, model: str | None, gpu: str | None) -> "Result":
        """For where there is nothing to apply the rules to."""
        return cls(model=model, gpu=gpu, verdict="unjudged", reason=reason, notes=(reason,))

    @property
    def label(self) -> Label:
        return Label(self.model, self.gpu, self.backend, self.shapes, self.dimensions)


class Verdict(Struct, frozen=True, kw_only=True):
    verdict: Outcome
    results: tuple[Result, ...]  # the worst first
    notes: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()  # each setting and acceptance that the change alters

    @classmethod
    def of(
        cls, results: Iterable[Result], notes: Iterable[str] = (), notices: Iterable[str] = ()
    ) -> "Verdict":
        """The worst result decides. With none there is nothing to vouch for."""
        ordered = tuple(sorted(results, key=severity))
        return cls(
            verdict=ordered[0].verdict if ordered else "unjudged",
            results=ordered,
            notes=tuple(notes),
            notices=tuple(notices),
        )


class Comparison(NamedTuple):
    """A result with the engines behind it, for views that show layers."""

    result: Result
    base: Engine | None = None
    head: Engine | None = None
    allowances: Mapping[str, Allowance] = {}  # what would accept the checks that object
    is_edit: bool = False  # the head is of uncommitted changes, which no entry can name
    cut_short: bool = False  # a deeper clone may reach the baseline


class Judgement(NamedTuple):
    """A verdict, and a comparison for each of its results, in the same order."""

    verdict: Verdict
    comparisons: tuple[Comparison, ...]

    @classmethod
    def of(
        cls, comparisons: Iterable[Comparison], notes: Iterable[str] = (), notices: Iterable[str] = ()
    ) -> "Judgement":
        ordered = tuple(sorted(comparisons, key=lambda comparison: severity(comparison.result)))
        return cls(Verdict.of((comparison.result for comparison in ordered), notes, notices), ordered)


def severity(result: Result) -> int:
    """A sort key that puts the worst result first."""
    return _WORST_FIRST.index(result.verdict)
