"""A model's whole outputs, and what is known of them beside their values. None of this is stored."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfwatch.engine.outputs import OutputKind, Shape

Array = NDArray[Any]
Tensors = Mapping[str, Array]
Returned = Mapping[str, Array | None]  # None for an output whose values the backend did not give
_FIRST_TEXT_LABEL = 2**63


class Inferred(NamedTuple):
    batches: Sequence[Tensors]  # one for each inference
    batch_size: int = 1
    unread: tuple[str, ...] = ()
    is_typed: bool = True  # else integers have come as floats

    @classmethod
    def of(cls, batches: Sequence[Returned], batch_size: int = 1, is_typed: bool = True) -> "Inferred":
        names = dict.fromkeys(name for batch in batches for name in batch)
        unread = tuple(name for name in names if any(batch.get(name) is None for batch in batches))
        read = [
            {name: tensor for name, tensor in batch.items() if tensor is not None and name not in unread}
            for batch in batches
        ]
        return cls(read, batch_size, unread, is_typed)

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: tensor.shape for name, tensor in self.batches[0].items()}

    def of_output(self, name: str) -> list[Array]:
        return [batch[name] for batch in self.batches]


class Scaler(NamedTuple):
    """The constants of a last step `z * scale + offset`: one of each, or one for each target."""

    scale: tuple[float, ...]
    offset: tuple[float, ...] = (0.0,)


class Hint(NamedTuple):
    """What the operators that make an output say of it. The defaults stand for an unknown model."""

    made_by: Literal["choice", "rounding", "squashing", "concat"] | None = None
    # `picked` rows come straight from a TopK or an NMS, and `follows` ones by way of more layers.
    order: Literal["fixed", "picked", "follows", "unknown"] = "unknown"
    thresholds: tuple[float, ...] = ()  # of the score, below which rows are dropped
    is_random: bool = False
    scaler: Scaler | None = None


class OutputError(NamedTuple):
    """One output's error, and its worst place."""

    error: float
    kind: OutputKind
    sample: int | None = None
    place: str | None = None
    values: tuple[str, str] | None = None  # expected and found
    shared_error: float | None = None


def by_sample(tensor: Array, batch_size: int) -> Array:
    """With the samples on the first axis. An output that has no such axis counts as one sample."""
    return tensor if tensor.shape[:1] == (batch_size,) else tensor[None]


def is_whole(tensor: Array) -> bool:
    if tensor.dtype.kind != "f":
        return True
    # Nearly every tensor of floats gives itself away in its first values.
    return all(np.array_equal(part, np.trunc(part)) for part in (tensor.flat[:64], tensor))


def is_constant(tensor: Array) -> bool:
    first = tensor.flat[:64]
    return tensor.size > 1 and bool((first == first[0]).all() and (tensor == first[0]).all())


def gap_at(
    error: float, kind: OutputKind, index: Sequence[int], expected: Array, found: Array
) -> OutputError:
    """`index` starts with the sample."""
    sample, *place = (int(position) for position in index)
    values = number(expected[tuple(index)]), number(found[tuple(index)])
    return OutputError(error, kind, sample, _place_text(place), values)


def as_labels(texts: Array, folder: str) -> Array:
    """A hash of each, so that equal texts are equal labels. Paths count from the `folder` on."""
    encoded = (text.replace(folder, "").encode(errors="surrogatepass") for text in texts.flat)
    digests = (hashlib.sha256(text).digest() for text in encoded)
    labels = [_FIRST_TEXT_LABEL | int.from_bytes(digest[:7], "big") for digest in digests]
    return np.array(labels, np.uint64).reshape(texts.shape)


def number(value: Any) -> str:
    if isinstance(value, np.uint64) and value >= _FIRST_TEXT_LABEL:
        return f"the text with hash {int(value) & 0xFFFFFF:06x}"
    return f"{float(value):.6g}"


def _place_text(place: Sequence[int]) -> str | None:
    if len(place) == 2:
        return f"row {place[0]}, column {place[1]}"
    if len(place) > 2:
        return f"channel {place[0]} at ({', '.join(map(str, place[1:]))})"
    return f"channel {place[0]}" if place else None
