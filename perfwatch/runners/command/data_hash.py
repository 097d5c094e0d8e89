"""Know weights and data by their values. Saving them again, with a date or in another form, is no change."""

import gzip
import hashlib
import json
import pickletools
import re
import zipfile
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from perfwatch.readers.checkpoints import tensors_in
from perfwatch.runners.build.source import hash_files
from perfwatch.runs.run import digest

_STAMP = re.compile(
    r"(?:[a-z]+_)?(?:date(?:time)?|time(?:stamp)?|(?:creat|export|sav|generat|train)ed|built|commit|sha|git"
    r"|rev(?:ision)?|version|host(?:name)?)(?:_[a-z]+)?",
    re.IGNORECASE,
)
_PICKLED_VALUES = re.compile(r"INT|LONG\d?$|FLOAT|STRING|UNICODE|BYTE")
_PICKLES = (".pkl", ".pickle")
_MOST_VALUES = 2**20  # of a tensor; of a larger one, about as many are picked evenly
_LARGEST_JSON_BYTES = 2**26
_HASH_DIGITS = 8


def short_hash(path: Path) -> str:
    return hash_values(path)[:_HASH_DIGITS]


def hash_values(path: Path) -> str:
    """Of its bytes, where it is in no form that is known here."""
    with suppress(Exception):  # any file may have any suffix
        tensors = (
            tensor for name, tensor in tensors_in(path) if tensor.size > 1 or not _STAMP.fullmatch(name)
        )
        if hashes := set(map(_of_tensor, tensors)):
            return digest(sorted(hashes))
        if path.suffix == ".json" and path.stat().st_size <= _LARGEST_JSON_BYTES:
            return digest(json.dumps(json.loads(path.read_bytes(), object_hook=_unstamped), sort_keys=True))
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return digest(sorted(member.CRC for member in archive.infolist()))
        if path.suffix in (".gz", *_PICKLES):
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                is_pickle = not set(path.suffixes).isdisjoint(_PICKLES)
                return _of_pickle(file) if is_pickle else _of_stream(file)
    return hash_files([path])


def _unstamped(fields: dict[str, object]) -> dict[str, object]:
    return {
        key: value
        for key, value in fields.items()
        if isinstance(value, dict | list) or not _STAMP.fullmatch(key)
    }


def _of_tensor(tensor: NDArray[Any]) -> str:
    """The same after it is rounded to FP16."""
    values = tensor.ravel()
    if values.dtype.kind == "f":
        values = values[:: values.size // _MOST_VALUES | 1].astype(np.float32)
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float16)
        values = np.where(np.isinf(rounded), values, rounded)
    return hashlib.sha256(values.view(np.uint8).data).hexdigest()


def _of_pickle(file: IO[bytes] | BufferedIOBase) -> str:
    """Its numbers and texts, but for each that follows a key such as `date`."""
    hashed, follows_stamp = hashlib.sha256(), False
    for operation, value, _ in pickletools.genops(file):  # type: ignore[arg-type]
        if _PICKLED_VALUES.search(operation.name):
            is_stamp = isinstance(value, str) and bool(_STAMP.fullmatch(value))
            if not (is_stamp or follows_stamp):
                hashed.update(value if isinstance(value, bytes | bytearray) else ascii(value).encode())
            follows_stamp = is_stamp
    if file.read(1):
        raise ValueError("more follows the pickle")
    return hashed.hexdigest()


def _of_stream(file: IO[bytes] | BufferedIOBase) -> str:
    hashed = hashlib.sha256()
    while block := file.read(2**20):
        hashed.update(block)
    return hashed.hexdigest()
