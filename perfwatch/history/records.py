"""The immutable, compressed records that remotes hold, and the paths they have there.

A path is made of hashes and dates only, never of a user's names, and tells enough for a pull to
choose what it needs without opening anything.
"""

import gzip
import re
import zlib
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from perfwatch.history.upgrades import to_format_3
from perfwatch.runs.run import LOCAL, Run, digest
from perfwatch.runs.stored import Amendment, RunSummary, SeriesKey, Void

FORMAT_VERSION = 3
# For each older version, the step that turns a record's JSON into the next version's.
UPGRADES: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {
    1: dict,  # format 2 only adds fields, but a release that passed over the outputs would misjudge
    2: to_format_3,
}
AMENDMENTS = "amendments"
SERIES = "series"
UNDATED = "runs-undated"
_MAX_UNPACKED_BYTES = 1 << 30

_SHA = "[0-9a-f]{40}|[0-9a-f]{64}"
_FOLDER = r"runs-(?:\d{4}-\d\d|undated)"
_KEY = "-".join(["[0-9a-f]{8}"] * 3)
_RUN_PATH = re.compile(
    rf"{_FOLDER}/({_SHA})_({_SHA}|root|unknown)_({_KEY})_(ci|local|aside)_([0-9a-f]{{32}})\.json\.gz"
)
_MARKER_PATH = re.compile(rf"{SERIES}/({_KEY})_({_FOLDER})")
_AMENDMENT_PATH = re.compile(rf"{AMENDMENTS}/(?:void_([0-9a-f]{{32}})|alias)_[0-9a-f]{{32}}\.json\.gz")


class RunRecord(Struct, frozen=True, kw_only=True, tag="run", tag_field="kind"):
    """One measurement of one model, at one commit, on one device."""

    format_version: Literal[3] = 3
    run_id: str
    run: Run


class AmendmentRecord(Struct, frozen=True, kw_only=True, tag="amendment", tag_field="kind"):
    """A retraction or an alias."""

    format_version: Literal[3] = 3
    amendment: Amendment


Record = RunRecord | AmendmentRecord


class _Versioned(Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class DamagedRecord(Exception):
    """Its message is the cause."""


class NewerRecord(DamagedRecord):
    """Sound, perhaps, but written by a later release."""


def encode(record: Record) -> bytes:
    return gzip.compress(msgspec.json.encode(record), compresslevel=6, mtime=0)


def decode(content: bytes) -> Record:
    try:
        unpacker = zlib.decompressobj(wbits=31)
        text = unpacker.decompress(content, _MAX_UNPACKED_BYTES)
        if not unpacker.eof:
            raise DamagedRecord("it is cut off, or unpacks to over 1 GiB")
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise NewerRecord(
                f"it has format version {version}, and this perfwatch reads up to {FORMAT_VERSION}"
            )
        for older in range(version, FORMAT_VERSION):
            upgraded = UPGRADES[older](msgspec.json.decode(text))
            text = msgspec.json.encode(upgraded | {"format_version": older + 1})
        record: Record = msgspec.json.decode(text, type=Record)
    except (zlib.error, ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise DamagedRecord(str(error)) from error
    return record


class RunPath(NamedTuple):
    """What a run's path says of it."""

    path: str
    commit: str
    parent: str  # a commit, `root` or `unknown`
    key: SeriesKey
    standing: str  # `ci` and `local` runs can be a baseline; those set `aside` cannot
    run_id: str

    @classmethod
    def parse(cls, path: str) -> "RunPath | None":
        found = _RUN_PATH.fullmatch(path)
        return (
            cls(path, found[1], found[2], SeriesKey(*found[3].split("-")), found[4], found[5])
            if found
            else None
        )

    @classmethod
    def of(cls, run: RunSummary) -> "RunPath":
        """For a summary under the names that it was stored with."""
        commit, key = run.commit, SeriesKey.of(run.series)
        parent = commit.parents[0] if commit.parents else "root" if commit.committed_at else "unknown"
        standing = (
            "aside"
            if run.origin.dirty or not run.can_be_baseline(in_ci=False)
            else "local"
            if run.origin.event == LOCAL
            else "ci"
        )
        name = f"{commit.sha}_{parent}_{'-'.join(key)}_{standing}_{run.run_id}.json.gz"
        return cls(f"{folder_of(commit.committed_at)}/{name}", commit.sha, parent, key, standing, run.run_id)

    @property
    def folder(self) -> str:
        return self.path.partition("/")[0]

    @property
    def marker(self) -> str:
        """An empty file that says: this series has runs in this folder."""
        return f"{SERIES}/{'-'.join(self.key)}_{self.folder}"


def folder_of(committed_at: datetime | None) -> str:
    """A folder a month keeps listings short, however long the history grows."""
    return f"runs-{committed_at.astimezone(timezone.utc):%Y-%m}" if committed_at else UNDATED


def is_run_folder(name: str) -> bool:
    return bool(re.fullmatch(_FOLDER, name))


def parse_marker(path: str) -> tuple[SeriesKey, str] | None:
    found = _MARKER_PATH.fullmatch(path)
    return (SeriesKey(*found[1].split("-")), found[2]) if found else None


def amendment_path(amendment: Amendment) -> str:
    kind = f"void_{amendment.run_id}" if isinstance(amendment, Void) else "alias"
    return f"{AMENDMENTS}/{kind}_{digest(amendment)}.json.gz"


def parse_amendment_paths(paths: list[str]) -> dict[str, str | None]:
    """The amendments among the paths, each with the run that it voids, if any."""
    return {path: found[1] for path in paths if (found := _AMENDMENT_PATH.fullmatch(path))}
