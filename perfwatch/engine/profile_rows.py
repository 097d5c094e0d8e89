"""Join a profile's rows to layers, and tell a layer that never ran from a row that is missing."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from perfwatch.engine.kinds import MULTIPLYING, classify
from perfwatch.engine.layer_info import Entry
from perfwatch.engine.measurement import Profile
from perfwatch.engine.network import unmarked

_CONTROL_TYPES = re.compile(r"c?jmp|if.*|loop.*|scan|.*condition.*|trainstation", re.IGNORECASE)
_CONTROL_NAMES = re.compile(
    r"(?<![A-Za-z])(?:If|Loop)(?![a-z])|(?i:(?:then|else|true|false)_?branch|trainstation)|_cbr|jmp"
)
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[bfnrt])?")


class Joined(NamedTuple):
    rows: Sequence[int | None]  # for each layer
    repeats: dict[int, list[int]]  # by a layer's position: the rows of a loop's further passes
    never_ran: int  # layers in branches that were not taken


def join_rows(entries: Sequence[Entry], profile: Profile) -> Joined:
    """Match by name and occurrence. Raises ValueError unless the profile is whole, and of these layers."""
    if tuple(entry.name for entry in entries) == profile.names:
        return Joined(range(len(entries)), {}, 0)
    waiting: dict[str, list[int]] = {}
    for row in reversed(range(len(profile.names))):
        waiting.setdefault(comparable(profile.names[row]), []).append(row)
    keys = [comparable(entry.name) for entry in entries]
    rows = [left.pop() if (left := waiting.get(key)) else None for key in keys]
    missing = [
        entry.name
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
    if missing and not has_branches:
        raise ValueError(
            f"the profile is cut off, or it and the layer info are from different builds: it has no row for "
            f"{len(missing)} of the {len(entries)} layers, such as {missing[0][:120]!r}, which must have run"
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
    return kind not in ("noop", "constant")


def _is_control_flow(entry: Entry) -> bool:
    return bool(
        _CONTROL_TYPES.fullmatch(entry.type or "")
        or any(map(_CONTROL_NAMES.search, (entry.name, *entry.onnx_nodes)))
    )
