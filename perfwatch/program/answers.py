"""What a function returns in its first calls. It may take another sample in each."""

import hashlib
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from perfwatch.program.returned import save_outputs
from perfwatch.program.timed import TimedFunction

_FEWEST_CALLS = 2  # the second shows what the first left behind, such as a buffer that is never cleared
_FEWEST_REPEATS, _SURE_REPEATS = 4, 24  # two samples may well get one label
_MOST_CALLS, _MOST_SECONDS = 64, 2
_MOST_EQUAL_BYTES = 32 * 2**20

_Hashes = Mapping[str, bytes]  # of one call's outputs


def save_answers(
    timed: TimedFunction, folder: Path, written_keys: Collection[str] = (), cycle: int | None = None
) -> dict[str, object]:
    """Of one `cycle`, where that is known. Equal answers do not show it: a video may open on an empty scene.

    Each is saved before the next call, which may reuse its buffer.
    """
    calls: list[dict[str, object]] = []
    hashes: list[_Hashes] = []
    returned, give_up = timed.first_result, time.monotonic() + _MOST_SECONDS
    while True:
        calls.append(_saved(returned, own := folder / f"call-{len(calls)}", written_keys))
        hashes.append(_hash_files(own))
        are_equal = hashes.count(hashes[0]) == len(hashes)
        is_full = are_equal and len(calls) * _bytes_in(own) > _MOST_EQUAL_BYTES
        is_enough = len(calls) >= (cycle or _MOST_CALLS) or is_full or time.monotonic() > give_up
        if len(calls) >= _FEWEST_CALLS and is_enough:
            break
        returned = timed.call_again()
    # By each output, since a request's id never comes again.
    periods = [_period([call.get(name) for call in hashes]) for name in set().union(*hashes)]
    return {
        "calls": calls,
        "cycle": cycle or max(filter(None, periods), default=1),
        "have_repeated": bool(cycle) or all(periods),
    }


def _saved(returned: object, folder: Path, keys: Collection[str]) -> dict[str, object]:
    try:
        folder.mkdir()
        return {"folder": folder.name, "outputs": save_outputs(returned, folder, keys)}
    except Exception as error:  # whatever it is, it must not cost the times
        return {"failure": f"reading what the function returned raised {type(error).__name__}"}


def _hash_files(folder: Path) -> _Hashes:
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.glob("*")}


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*"))


def _period(answers: Sequence[bytes | None]) -> int | None:
    for length in range(1, len(answers)):
        enough = min(max(length, _FEWEST_REPEATS), _SURE_REPEATS)
        is_no_chance = len(answers) - length >= enough or len(set(answers)) == length
        if is_no_chance and answers[length:] == answers[:-length]:
            return length
    return None
