"""The one place where a user's file becomes text."""

from pathlib import Path

from perfwatch.errors import InputError


def read_text(path: Path) -> str:
    """Return the file's text, with Unix line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Check the path.") from error
