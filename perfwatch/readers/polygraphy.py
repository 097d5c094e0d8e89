"""The inputs that `polygraphy run --save-inputs` writes."""

import base64
import io
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from perfwatch.errors import InputError
from perfwatch.textfile import read_text


class _EncodedArray(msgspec.Struct):
    array: str | None = None  # the base64 of an .npy file. A PyTorch tensor has a pickle under another key


def read_inputs(path: Path) -> dict[str, NDArray[Any]]:
    """Those of all iterations that have the first one's shapes, joined along the first axis."""
    try:
        iterations = msgspec.json.decode(read_text(path), type=list[dict[str, _EncodedArray]])
        if not iterations:
            raise ValueError("it holds no iteration")
        feeds = [{name: _decoded(name, stored) for name, stored in feed.items()} for feed in iterations]
        shapes = [{name: array.shape for name, array in feed.items()} for feed in feeds]
        alike = [feed for feed, own in zip(feeds, shapes, strict=True) if own == shapes[0]]
        return {
            name: np.concatenate([feed[name] for feed in alike]) if array.ndim else array
            for name, array in feeds[0].items()
        }
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path}: not Polygraphy's saved inputs ({error}). "
            "Write it with `polygraphy run --save-inputs`, from NumPy arrays."
        ) from error


def _decoded(name: str, stored: _EncodedArray) -> NDArray[Any]:
    if stored.array is None:
        raise ValueError(f"{name!r} is no NumPy array")
    return np.lib.format.read_array(io.BytesIO(base64.b64decode(stored.array)), allow_pickle=False)
