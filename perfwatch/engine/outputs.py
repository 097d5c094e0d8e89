"""What a run keeps of a model's outputs: figures, never values. `engine.tensors` works them out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from perfwatch.program.hashed_key import HASHED_KEY

OutputKind = Literal[
    "values", "probabilities", "scores beside coordinates", "masked logits", "detections", "picture", "labels"
]
# How weights changed without training.
Untrained = Literal["rescaled", "pruned", "quantised anew", "resized", "initialised", "remade"]
Shape = tuple[int, ...]
MADE_UP = "made-up"  # starts the name of inputs that are nobody's samples
RANDOM = "random"  # trtexec's own
_SEEDED = "seeded"  # those that format 2 made up
OWN_MODEL = "its own model"  # as a reference
_FEWEST_HIDDEN = 8
MANY_SAMPLES = 8  # fewer may agree by chance


class Figures(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Of one output, over all samples."""

    shape: Shape  # in the first inference
    dtype: str | None  # trtexec's export gives none
    count: int
    rms: float | None  # without NaN, infinity and a mask's fill; None where it would give a value away
    is_constant: bool = False
    nan_count: int = 0
    inf_count: int = 0
    fill_count: int = 0
    broken_samples: int = 0  # in which no value is finite
    # For these two, a change in `rms` is no measure of the error.
    is_whole: bool = False
    is_set: bool = False  # its rows were picked, as detections are

    @property
    def non_finite(self) -> int:
        return self.nan_count + self.inf_count

    @property
    def is_blank(self) -> bool:
        """Empty or constant, so that it would hardly show a fault."""
        return not self.count or self.is_constant


def hides_values(count: int, norm_over_peak: float, is_constant: bool) -> bool:
    """Whether an RMS blends enough values to tell none of them."""
    return count >= _FEWEST_HIDDEN and norm_over_peak**2 >= 2 and not is_constant


class Difference(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """How far one output is from what was expected of it."""

    error: float
    kind: OutputKind = "values"
    where: str | None = None  # the worst place; with both values only if the inputs were made up
    is_blanked: bool = False  # it became constant
    was_blank: bool = False
    shared_error: float | None = None  # where its last axis grew: that of the columns which both have


class Differences(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Whole outputs against the reference's or the baseline's, on the same inputs."""

    by_output: dict[str, Difference] = {}  # the largest first
    lost: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    renamed: dict[str, str] = {}
    non_finite: dict[str, tuple[int, int]] = {}  # expected and found, where there are new ones
    values_key: str | None = None  # finds the values at each `where` in the runner's own cache
    base: str | None = None  # names what was compared
    failure: str | None = None  # why there was no comparison
    on_same_samples: bool = False  # a program's baseline read today's
    by_data: float | None = None  # the error of a program's baseline when it gets today's weights and data
    has_converted_weights: bool = False  # a program reads the baseline's, from other files
    has_seen_scores: bool = False  # those behind outputs that are only labels
    untrained: Untrained | None = None

    @property
    def error(self) -> float | None:
        errors = [difference.error for difference in self.by_output.values()]
        return max([*errors, 1.0] if self.lost else errors, default=None)


class Weight(Struct, frozen=True, array_like=True, gc=False):
    """Enough to know a weight again under another name, transposed, rounded or folded."""

    count: int
    total: float
    norm: float
    bits: int  # of its type's fraction
    is_matrix: bool = True  # it has two axes or more
    signs: str | None = None  # a hash of their pattern, which scaling rows or columns leaves as it is
    first_rows: str | None = None  # a hash, for a table that is looked up and may have grown since
    is_foldable: bool = False  # it is multiplied with other constants, which an exporter may do beforehand


class DataFiles(Struct, frozen=True, omit_defaults=True):
    """Those with one suffix."""

    read: tuple[str, ...] = ()  # a short hash of each
    unread: int = 0  # how many more the checkout has
    are_inputs: bool = False  # samples, which both sides of a pair can be given
    are_derived: bool = False  # `prepare` or the program works them out


class Outputs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    figures: dict[str, Figures] = {}
    unread: tuple[str, ...] = ()  # outputs whose values the backend did not give
    ignored: tuple[str, ...] = ()  # by `output_kinds`
    random: tuple[str, ...] = ()  # made from random numbers, so that only NaN can be judged
    failure: str | None = None  # why there are none
    inputs: str | None = None  # names the values that were fed; None where an export does not say
    cache_key: str | None = None  # finds the whole tensors again in a runner's cache
    samples: int | None = None
    unused_samples: int = 0
    has_more_answers: bool = False  # a program's had not repeated when it was no longer called
    weights_hash: str | None = None
    weights: tuple[Weight, ...] | None = None
    weights_by_output: dict[str, str] = {}  # a hash of those that reach each
    operators_hash: str | None = None  # of how many of each type the graph has
    was_prepared: bool = False  # a `prepare` command made the weights
    ingredients: tuple[str, ...] = ()  # a short hash of each checkpoint and data file that it read
    data_files: dict[str, DataFiles] | None = None  # a program's other weights and data, by suffix
    source_data_hash: str | None = None  # of all that the derived ones may be worked out from
    model_types: tuple[str, ...] = ()  # the narrow types that the ONNX file itself rounds to
    reference: Differences | None = None
    baseline: Differences | None = None
    parent: Differences | None = None  # on a branch whose outputs moved: from the commit before
    accepted: Differences | None = None  # from those that this change's acceptance is about
    restores: str | None = None  # the run that had these outputs, before a change moved them
    undoes_repair: bool = False  # so that earlier runs with these outputs were wrong
    # From the last outputs that told anything, if the baseline's do not.
    before_fault: Differences | None = None

    @property
    def is_made_up(self) -> bool:
        return are_made_up(self.inputs)

    @property
    def void(self) -> set[str]:
        """Those that are all NaN for a sample, or constant."""
        return {name for name, output in self.figures.items() if output.broken_samples or output.is_constant}

    @property
    def non_finite(self) -> int | None:
        return sum(output.non_finite for output in self.figures.values()) if self.figures else None

    @property
    def rms(self) -> float | None:
        known = [
            (output.rms, output.count - output.non_finite)
            for output in self.figures.values()
            if output.rms is not None
        ]
        total = sum(count for _, count in known)
        return math.hypot(*(rms * math.sqrt(count / total) for rms, count in known)) if total else None

    @property
    def reference_error(self) -> float | None:
        return self.reference.error if self.reference else None

    @property
    def would_show_a_wrong_export(self) -> bool:
        return bool(self.reference and self.reference.error is not None and self.reference.base != OWN_MODEL)

    @property
    def baseline_error(self) -> float | None:
        return self.baseline.error if self.baseline else None


class Score(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the model's `evaluate` command gave."""

    value: float | None = None
    failure: str | None = None
    lower_is_better: bool = False
    repeats: tuple[float, ...] = ()  # it ran again, to tell its noise from a loss
    data_hash: str | None = None  # of the data set that its Python read


def are_made_up(inputs: str | None) -> bool:
    return inputs in (RANDOM, _SEEDED) or (inputs or "").startswith(f"{MADE_UP} ")


def are_alike(expected: Shape, found: Shape) -> bool:
    """TensorRT adds and drops axes of length 1, which moves no value."""
    return [size for size in expected if size != 1] == [size for size in found if size != 1]


def counterparts(expected: Mapping[str, Shape], found: Mapping[str, Shape]) -> dict[str, str]:
    """The new name of each expected output. Those that were lost and added, shape for shape, are renamed."""
    names = {name: name for name in expected if name in found}
    lost, added = ([name for name in side if name not in names] for side in (expected, found))
    for old in lost:
        # A key that the code does not write is part of the answer, as the class in {"owl": boxes} is.
        others = (name for name in added if not _have_other_keys(old, name))
        if new := next((name for name in others if are_alike(expected[old], found[name])), None):
            names[old] = new
            added.remove(new)
    return names


def _have_other_keys(old: str, new: str) -> bool:
    before, after = HASHED_KEY.findall(old), HASHED_KEY.findall(new)
    return bool(before and after) and before != after


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def listed(names: Sequence[str]) -> str:
    first = ", ".join(name[:80] for name in names[:3])
    return f"{first} and {len(names) - 3} more" if len(names) > 3 else first


def remarks(outputs: Outputs | None) -> Iterator[str]:
    """Why a run's outputs show less than they might."""
    if outputs is None:
        return
    if outputs.failure:
        yield f"The outputs could not be read, so they are not judged: {outputs.failure}."
    if outputs.unread and outputs.data_files is not None:
        yield (
            f"perfwatch finds neither numbers nor text in {listed(outputs.unread)}, so that is not judged. "
            "Have the function return arrays, strings, or objects with such fields."
        )
    elif outputs.unread:
        yield (
            f"trtexec wrote no readable values for {listed(outputs.unread)}, so that is not judged. "
            "Use --exportOutput with TensorRT 10.4 or later, or the tensorrt backend."
        )
    if outputs.random:
        why = (
            "The model draws random numbers"
            if outputs.data_files is None
            else "Each launch gives other values"
        )
        yield f"{why} for {listed(outputs.random)}, so only NaN is judged there."
    if outputs.reference and outputs.reference.failure:
        yield f"The `reference` could not be used: {outputs.reference.failure}."
    if outputs.unused_samples:
        yield (
            f"Only the first {outputs.samples:,} samples of `input_data` were inferred, which is the limit. "
            f"{outputs.unused_samples:,} went unused; `evaluate` can score a whole data set."
        )
    if outputs.has_more_answers:
        yield "The function's answers did not repeat, so only the first calls' answers are judged."
    remedy = ""
    if outputs.inputs is None or outputs.is_made_up:
        remedy = " Give real inputs with `input_data`, or trtexec's --loadInputs."
    if blank := [name for name, output in outputs.figures.items() if output.is_blank]:
        yield f"A constant or empty output can hide a fault: {listed(blank)}.{remedy}"
    if broken := [name for name, output in outputs.figures.items() if output.non_finite]:
        yield f"NaN or infinity in {listed(broken)}.{remedy and f' Made-up inputs can overflow.{remedy}'}"
