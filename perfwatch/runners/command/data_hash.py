"""Know weights and data by their values. Saving them again, with a date or in another form, is no change."""

import gzip
import hashlib
import json
import re
import zipfile
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfwatch.readers.checkpoints import tensors_in
from perfwatch.readers.pickles import PICKLES, Inert, load_inert
from perfwatch.runners.build.source import hash_files
from perfwatch.runners.command.file_kinds import is_text
from perfwatch.runs.run import digest

_STAMP = re.compile(
    r"(?:[a-z]+_){0,2}(?:date(?:time)?|time(?:stamp)?|(?:creat|export|sav|generat|train)ed|built|commit|sha|git"
    r"|rev(?:ision)?|version|host(?:name)?|uuid|seconds|duration|elapsed)(?:_[a-z]*)?"
    r"|run_?id|_\w+_id",  # scikit-learn keeps an address under such a name
    re.IGNORECASE,
)
_STAMPS_TYPES = ("datetime", "date", "timedelta", "UUID", "scalar", "_unpickle_timestamp")
_MOST_VALUES = 2**20  # of a tensor; of a larger one, about as many are picked evenly
_LARGEST_TEXT_BYTES = 2**26
_HASH_DIGITS = 8


def short_hash(path: Path) -> str:
    return hash_values(path)[:_HASH_DIGITS]


def hash_values(path: Path) -> str:
    """Of its bytes, where it is in no form that is known here."""
    with suppress(Exception):  # any file may have any suffix
        if hashes := hash_tensors(path):
            return digest(sorted(hashes))
        if path.suffix == ".json" and path.stat().st_size <= _LARGEST_TEXT_BYTES:
            return digest(json.dumps(json.loads(path.read_bytes(), object_hook=_unstamped), sort_keys=True))
        if is_text(path) and path.stat().st_size <= _LARGEST_TEXT_BYTES:
            return hashlib.sha256(b"\n".join(path.read_bytes().splitlines())).hexdigest()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return digest(sorted(member.CRC for member in archive.infolist()))
        if not set(path.suffixes).isdisjoint(PICKLES):
            return _of_pickle(path)
        if path.suffix == ".gz":
            with gzip.open(path) as file:
                return _of_stream(file)
    return hash_files([path])


def hash_tensors(path: Path) -> set[str]:
    """Empty for a file that shows none."""
    with suppress(Exception):  # any file may have any suffix
        named = tensors_in(path)
        return {_of_tensor(tensor) for name, tensor in named if tensor.size > 1 or not _STAMP.fullmatch(name)}
    return set()


def _unstamped(fields: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in fields.items() if not _is_stamp(key, value)}


def _of_tensor(tensor: NDArray[Any]) -> str:
    """The same after it is rounded to FP16."""
    values = tensor.ravel()
    if values.dtype.kind == "f":
        values = values[:: values.size // _MOST_VALUES | 1].astype(np.float32)
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float16)
        values = np.where(np.isinf(rounded), values, rounded)
    return hashlib.sha256(values.view(np.uint8).data).hexdigest()


def _of_pickle(path: Path) -> str:
    """Its numbers, texts and arrays, without those under a key such as `date` or `mean_fit_time`."""
    whole = load_inert(path)
    hashed, seen, pending = hashlib.sha256(), set(), [whole]
    while pending:
        value = pending.pop()
        if isinstance(value, Inert | dict | list):  # which may hold themselves
            if id(value) in seen:
                continue
            seen.add(id(value))
        if isinstance(value, Inert):
            pending += value.parts
        elif isinstance(value, dict):
            pending += (entry for entry in value.items() if not _is_stamp(*entry))
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, set | frozenset):
            pending += sorted(value, key=ascii)
        else:
            hashed.update(value if isinstance(value, bytes | bytearray) else ascii(value).encode())
    return hashed.hexdigest()


def _is_stamp(key: object, value: object) -> bool:
    """Under a key such as `trained` may also lie the model itself."""
    if not (isinstance(key, str) and _STAMP.fullmatch(key)):
        return False
    is_small = not isinstance(value, Inert | dict | list) or type(value).__name__ in _STAMPS_TYPES
    return is_small or key.rstrip("_").endswith("_time")


def _of_stream(file: BufferedIOBase) -> str:
    hashed = hashlib.sha256()
    while block := file.read(2**20):
        hashed.update(block)
    return hashed.hexdigest()
