"""What a function returns in its first calls. It may take another sample in each."""

import hashlib
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from perfwatch.program.returned import save_outputs
from perfwatch.program.timed import TimedFunction

_FEWEST_CALLS = 2  # the second shows what the first left behind, such as a buffer that is never cleared
_FEWEST_REPEATS = 4  # two samples may well get one label
_MOST_CALLS = 64
_SECONDS_IF_EQUAL, _SECONDS_IF_VARIED = 0.5, 2

_Hashes = Mapping[str, bytes]  # of one call's outputs


def save_answers(timed: TimedFunction, folder: Path, keys: Collection[str]) -> dict[str, object]:
    """Until they repeat themselves. Each is saved before the next call, which may reuse its buffer."""
    calls: list[dict[str, object]] = []
    hashes: list[_Hashes] = []
    returned, began = timed.first_result, time.monotonic()
    while True:
        calls.append(_saved(returned, own := folder / f"call-{len(calls)}", keys))
        hashes.append(_hash_files(own))
        are_varied, have_repeated = hashes.count(hashes[0]) < len(hashes), _have_repeated(hashes)
        is_late = time.monotonic() - began > (_SECONDS_IF_VARIED if are_varied else _SECONDS_IF_EQUAL)
        if len(calls) >= _FEWEST_CALLS and (have_repeated or is_late or len(calls) == _MOST_CALLS):
            has_more = are_varied and hashes[0] not in hashes[1:]
            return {"calls": calls, "has_more": has_more, "cycle": _cycle_of(hashes)}
        returned = timed.call_again()


def _saved(returned: object, folder: Path, keys: Collection[str]) -> dict[str, object]:
    try:
        folder.mkdir()
        return {"folder": folder.name, "outputs": save_outputs(returned, folder, keys)}
    except Exception as error:  # whatever it is, it must not cost the times
        return {"failure": f"reading what the function returned raised {type(error).__name__}"}


def _hash_files(folder: Path) -> _Hashes:
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.glob("*")}


def _cycle_of(calls: Sequence[_Hashes]) -> int:
    """How many samples the calls go round. By each output, since a request's id never comes again."""
    return max((_period([call.get(name) for call in calls]) for name in calls[0]), default=1)


def _period(answers: Sequence[bytes | None]) -> int:
    for length in range(1, len(answers)):
        is_no_chance = len(answers) - length >= _FEWEST_REPEATS or len(set(answers)) == length
        if is_no_chance and answers[length:] == answers[:-length]:
            return length
    return 1


def _have_repeated(hashes: Sequence[_Hashes]) -> bool:
    """Whether the last few are the first few again."""
    return len(hashes) > _FEWEST_REPEATS and hashes[-_FEWEST_REPEATS:] == hashes[:_FEWEST_REPEATS]
