"""Know weights and data by their values. One that is saved again may differ only in a date or a commit."""

import gzip
import hashlib
import pickletools
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import reduce
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from perfwatch.readers.wrappers.deployed import Span
from perfwatch.runners.build.source import hash_files, read_blocks
from perfwatch.runs.run import digest

_STAMP = re.compile(
    r"(?:[a-z]+_)?(?:date(?:time)?|time(?:stamp)?|(?:creat|export|sav|generat|train)ed|built|commit|sha|git"
    r"|rev(?:ision)?|version|host(?:name)?)(?:_[a-z]+)?",
    re.IGNORECASE,
)
_STAMP_IN_JSON = re.compile(rf'"{_STAMP.pattern}"\s*:\s*("[^"]*"|[\d.]+)'.encode(), re.IGNORECASE)
# What PyTorch puts beside the tensors.
_BOOKKEEPING = re.compile(r"/(code/.*|\..*|version|byteorder|archive_\w+)$")
_PICKLED_VALUES = re.compile(r"INT|LONG\d?$|FLOAT|STRING|UNICODE|BYTE")
_PICKLES = (".pkl", ".pickle")
_LARGEST_STAMP_BYTES = 1024
_LARGEST_JSON_BYTES = 2**26


def hash_values(path: Path) -> str:
    """Of its bytes, where it is in no form that is known here. Nothing in it is run."""
    try:
        if path.suffix == ".npy":  # as in an .npz
            return digest([reduce(lambda crc, block: zlib.crc32(block, crc), read_blocks(path), 0)])
        if path.suffix == ".safetensors":
            start = 8 + int.from_bytes(next(read_blocks(path, Span(0, 8)), b""), "little")
            return hash_files([path], Span(start, path.stat().st_size - start))
        if path.suffix == ".json" and path.stat().st_size <= _LARGEST_JSON_BYTES:
            return digest(_STAMP_IN_JSON.sub(b"", path.read_bytes()))
        if zipfile.is_zipfile(path):
            return digest(sorted(_of_members(path)))
        if path.suffix in (".gz", *_PICKLES):
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                is_pickle = not set(path.suffixes).isdisjoint(_PICKLES)
                return _of_pickle(file) if is_pickle else _of_stream(file)
    except (OSError, EOFError, ValueError, OverflowError, zipfile.BadZipFile, zlib.error):
        pass
    return hash_files([path])


def _of_members(path: Path) -> Iterator[int]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = Path(member.filename)
            is_stamp = _STAMP.fullmatch(name.stem) and member.file_size <= _LARGEST_STAMP_BYTES
            if is_stamp or _BOOKKEEPING.search(member.filename):
                continue
            if name.suffix in _PICKLES:
                with archive.open(member) as file:
                    yield zlib.crc32(_of_pickle(file).encode())
            else:
                yield member.CRC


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
