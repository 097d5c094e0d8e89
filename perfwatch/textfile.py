"""The one place where a user's file becomes text."""

import codecs
import zlib
from pathlib import Path
from typing import BinaryIO, cast

from perfwatch.errors import InputError

MAX_BYTES = 512 * 2**20  # unpacked; the layer info of 100,000 layers is about 100 MiB
MAX_GZIP_RATIO = 400  # exports shrink 10 to 100 times
_SMALL_BYTES = 32 * 2**20
_CHUNK_BYTES = 2**20
_GZIP = b"\x1f\x8b"
# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Return the file's text, with Unix line ends. It may be gzipped, and in UTF-8, -16 or -32."""
    return decode_text(_read(path, max_bytes, whole=True), path)


def decode_text(data: bytes, path: Path) -> str:
    """The text of a file's content, which may come from git. `path` is for messages."""
    if _is_binary(data):
        raise InputError(f"{path}: is not text. Give the file as it was written, plain or gzipped.")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if not encoding.startswith("utf-8"):
            raise InputError(
                f"{path}: is cut off or damaged ({encoding}: {error.reason}). Copy it again."
            ) from error
        # A stray byte in a path or a comment must not cost the whole file.
        codecs.register_error("perfwatch.cp1252", _as_windows_text)
        text = data.decode(encoding, "perfwatch.cp1252")
    return _unix_line_ends(text)


def peek_text(path: Path, size: int = 2**16) -> str | None:
    """The text of the file's first `size` bytes, or None if it is binary."""
    data = _read(path, size, whole=False)
    return None if _is_binary(data) else _unix_line_ends(data.decode(_encoding(data), "replace"))


def _read(path: Path, limit: int, whole: bool) -> bytes:
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] == _GZIP:
                return _unpack(path, file, limit, whole)
            if not whole:
                return file.read(limit)
            if path.stat().st_size > limit:
                raise _too_large(path, limit)
            return file.read() if path.is_file() else _drain(path, file, limit)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from error


def _drain(path: Path, file: BinaryIO, limit: int, keep: bool = True) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(_CHUNK_BYTES):
        size += len(chunk)
        if size > limit:
            raise _too_large(path, limit)
        if keep:
            chunks.append(chunk)
    return b"".join(chunks)


def _unpack(path: Path, file: BinaryIO, limit: int, whole: bool) -> bytes:
    import gzip

    try:
        with cast(BinaryIO, gzip.GzipFile(fileobj=file)) as unpacked:
            if not whole:
                return unpacked.read(limit)
            if file.seekable():  # measure first, so that a bomb costs no memory
                plausible = max(path.stat().st_size * MAX_GZIP_RATIO, _SMALL_BYTES)
                _drain(path, unpacked, min(limit, plausible), keep=False)
                size = unpacked.tell()
                unpacked.seek(0)
                return unpacked.read(size)
            return _drain(path, unpacked, limit)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip is cut off or damaged ({error}). Copy it again.") from error


def _too_large(path: Path, limit: int) -> InputError:
    return InputError(
        f"{path}: is too large: over the limit of {limit / 2**20:.0f} MiB, unpacked. "
        "Check that it is the right file."
    )


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:16:2], data[1:16:2]
    if odd and not any(odd) and all(even):
        return "utf-16-le"
    if even and odd and not any(even) and all(odd):
        return "utf-16-be"
    return "utf-8"


def _is_binary(data: bytes) -> bool:
    return _encoding(data) == "utf-8" and b"\0" in data[:1024]


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


def _unix_line_ends(text: str) -> str:
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
