"""Join a profile's rows to layers, and tell a layer that never ran from a row that is missing."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from perfwatch.engine.kinds import MULTIPLYING, classify
from perfwatch.engine.layer_info import Entry
from perfwatch.engine.measurement import Profile
from perfwatch.engine.network import unmarked

_CONTROL_TYPES = re.compile(r"c?jmp|if.*|loop.*|scan|.*condition.*", re.IGNORECASE)
_CONTROL_NAMES = re.compile(
    r"(?<![A-Za-z])(?:If|Loop|[Tt]hen|[Ee]lse)(?![a-z])|(?i:(?:then|else|true|false)_?branch)|_cbr|jmp"
)
_BOOKKEEPING = re.compile(r"__mye[\d_]+_myl\d+_\d+")  # Myelin's signals and waits
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[bfnrt])?")


class Joined(NamedTuple):
    rows: Sequence[int | None]  # for each layer
    repeats: dict[int, list[int]]  # by a layer's position: the rows of a loop's further passes
    never_ran: int  # layers in branches that were not taken


def join_rows(entries: Sequence[Entry], profile: Profile, outputs: Sequence[str] = ()) -> Joined:
    """Match by name and occurrence. Raises ValueError unless the profile is whole, and of these layers."""
    if tuple(entry.name for entry in entries) == profile.names:
        return Joined(range(len(entries)), {}, 0)
    waiting: dict[str, list[int]] = {}
    for row in reversed(range(len(profile.names))):
        waiting.setdefault(comparable(profile.names[row]), []).append(row)
    keys = [comparable(entry.name) for entry in entries]
    rows = [left.pop() if (left := waiting.get(key)) else None for key in keys]
    missing = [
        entry
        for entry, row in zip(entries, rows, strict=True)
        if row is None and _takes_time(entry, profile.omits_idle_layers)
    ]
    has_branches = bool(missing or any(waiting.values())) and any(map(_is_control_flow, entries))
    repeats = {}
    if has_branches:
        repeats = {position: waiting.pop(key) for position, key in enumerate(keys) if waiting.get(key)}
    if strays := [row for left in waiting.values() for row in left]:
        raise ValueError(
            f"the profile and the layer info are from different builds: {len(strays)} of the profile's "
            f"{len(profile.names)} rows name no layer, such as {profile.names[min(strays)][:120]!r}"
        )
    ran = [entry for entry, row in zip(entries, rows, strict=True) if row is not None]
    if missing and not has_branches and not _are_a_branch(missing, entries, ran, outputs):
        raise ValueError(
            f"the profile is cut off, or it and the layer info are from different builds: it has no row for "
            f"{len(missing)} of the {len(entries)} layers, such as {missing[0].name[:120]!r}, "
            "which must have run"
        )
    return Joined(rows, repeats, len(missing))


def comparable(name: str) -> str:
    """Consoles and trtexec's writers each treat a name's control characters and backslashes their own way."""
    name = unmarked(name)
    if "\\" in name:
        name = _ESCAPE.sub("", name)
    return (name if name.isprintable() else "".join(filter(str.isprintable, name))).strip()


def _takes_time(entry: Entry, idle_rows_omitted: bool) -> bool:
    kind = classify(entry)
    if idle_rows_omitted:  # the table's own total vouches for it, so only real work proves a mismatch
        return entry.type is not None and (kind in MULTIPLYING or kind == "pooling")
    is_bookkeeping = entry.type is None and _BOOKKEEPING.fullmatch(entry.name)
    return kind not in ("noop", "constant") and not is_bookkeeping


def _are_a_branch(
    missing: Sequence[Entry], entries: Sequence[Entry], ran: Sequence[Entry], outputs: Sequence[str]
) -> bool:
    """TensorRT drops dead layers. So layers whose results nothing needed are a branch, even if unmarked."""
    # Reformats are what two builds differ in, and several of them can fill one concatenation.
    if all(classify(entry) == "reformat" for entry in missing):
        return False
    if any(entry.type == "TrainStation" or "[trainStation" in entry.name for entry in entries):
        return True  # the host decides there, from the data, what runs next
    if not outputs:
        return False
    names = {entry.name for entry in missing}
    needed = {
        unmarked(tensor.name) for entry in entries if entry.name not in names for tensor in entry.inputs
    }
    needed = needed.union(outputs) - {unmarked(tensor.name) for entry in ran for tensor in entry.outputs}
    return all(
        entry.outputs and needed.isdisjoint(unmarked(tensor.name) for tensor in entry.outputs)
        for entry in missing
    )


def _is_control_flow(entry: Entry) -> bool:
    return bool(
        _CONTROL_TYPES.fullmatch((entry.type or "")[:100])
        or any(map(_CONTROL_NAMES.search, (entry.name, *entry.onnx_nodes)))
    )
