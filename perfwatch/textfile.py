"""The one place where a user's file becomes text."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile, GzipFile
from io import BufferedIOBase
from pathlib import Path

from perfwatch.errors import InputError

MAX_BYTES = 512 * 2**20  # unpacked; the layer info of 100,000 layers is about 100 MiB
MAX_GZIP_RATIO = 400  # exports shrink 10 to 100 times
_SMALL_BYTES = 32 * 2**20
_GZIP = b"\x1f\x8b"


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Return the file's text, with Unix line ends. It may be gzipped, and in UTF-8, -16 or -32."""
    return decode_text(read_bytes(path, max_bytes), path)


def read_bytes(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    with _opened(path) as file:
        size = path.stat().st_size if path.is_file() else max_bytes  # a pipe cannot tell
        if isinstance(file, GzipFile) and path.is_file():  # measure first, so that a bomb costs no memory
            max_bytes = min(max_bytes, max(size * MAX_GZIP_RATIO, _SMALL_BYTES))
            size = file.seek(max_bytes + 1)
            file.seek(0)
        if size > max_bytes or len(data := file.read(size + 1)) > max_bytes:
            raise InputError(
                f"{path}: is too large: over the limit of {max_bytes / 2**20:.0f} MiB, unpacked. "
                "Check that it is the right file."
            )
    return data


def decode_text(data: bytes, path: Path) -> str:
    """The text of a file's content, which may come from git. `path` is for messages."""
    if _is_binary(data):
        raise InputError(f"{path}: is not text. Give the file as it was written, plain or gzipped.")
    try:
        return _with_unix_line_ends(_decode(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}: is cut off, or in another encoding than {error.encoding.upper()}, at line {line}. "
            "Save it as UTF-8 (in Excel, as CSV UTF-8), or copy it again."
        ) from error


def peek_bytes(path: Path, size: int) -> bytes:
    with _opened(path) as file:
        return file.read(size)


def peek_text(path: Path, size: int = 2**16) -> str | None:
    """The text of the file's first `size` bytes, or None if it is binary."""
    data = peek_bytes(path, size)
    return None if _is_binary(data) else _with_unix_line_ends(_decode(data, "replace"))


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with path.open("rb") as file:
            yield GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
    except (EOFError, zlib.error, BadGzipFile) as error:
        raise InputError(f"{path}: the gzip is cut off or damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from error


def _decode(data: bytes, errors: str = "strict") -> str:
    # Not a statistical detector: those misread some valid UTF-8, and a misread name starts another series.
    return data.decode(json.detect_encoding(data), errors)


def _with_unix_line_ends(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _is_binary(data: bytes) -> bool:
    """A raw tensor has zeros, or looks like UTF-16 or -32 and does not decode."""
    start = _decode(data[:1024], "replace")[:-1]  # the last character may be cut
    is_wide = not json.detect_encoding(data).startswith("utf-8")
    return b"\0" in data[:1024] and (not is_wide or "\0" in start or "\ufffd" in start)
