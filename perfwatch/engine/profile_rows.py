"""Join a profile's rows to layers, and tell a layer that never ran from a row that is missing."""

import re
from collections.abc import Sequence

from perfwatch.engine.layer import Layer
from perfwatch.engine.network import unmarked

_BRANCH_TYPES = re.compile(r"c?jmp|if.*|loop.*|scan|.*condition.*|trainstation", re.IGNORECASE)
_BRANCH_NAMES = re.compile(
    r"(?<![a-z])(?:If|Loop)(?![a-z])|(?i:(?:then|else|true|false)_?branch|conditional|trainstation)|_cbr|jmp"
)


def join_rows(layer_names: Sequence[str], row_names: Sequence[str]) -> Sequence[int | None]:
    """Each layer's row, by name and occurrence. Raises ValueError if a row has no layer."""
    if tuple(layer_names) == tuple(row_names):
        return range(len(row_names))
    waiting: dict[str, list[int]] = {}
    for row in reversed(range(len(row_names))):
        waiting.setdefault(_key(row_names[row]), []).append(row)
    joined = [rows.pop() if (rows := waiting.get(_key(name))) else None for name in layer_names]
    if strays := sorted(row for rows in waiting.values() for row in rows):
        raise ValueError(
            f"the profile and the layer info are from different builds: {len(strays)} of the profile's "
            f"{len(row_names)} rows name no layer, such as {row_names[strays[0]][:120]!r}"
        )
    return joined


def _key(name: str) -> str:
    """Consoles and trtexec's own writers treat a name's control characters and blanks differently."""
    name = unmarked(name)
    return (name if name.isprintable() else "".join(filter(str.isprintable, name))).strip()


def check_unmeasured(layers: Sequence[Layer], omits_idle_layers: bool) -> int:
    """How many layers sit in branches that never ran. Raises ValueError if any must have run."""
    excused = ("noop", "constant", "unknown", "other") if omits_idle_layers else ("noop", "constant")
    missing = [
        layer
        for layer in layers
        if layer.profile_row is None
        and layer.kind not in excused
        and not (omits_idle_layers and layer.type is None)
    ]
    if missing and not any(map(_is_control_flow, layers)):
        raise ValueError(
            f"the profile is cut off, or from a different build than the layer info: it has no row for "
            f"{len(missing)} of {len(layers)} layers that must have run, such as {missing[0].name[:120]!r}"
        )
    return len(missing)


def _is_control_flow(layer: Layer) -> bool:
    return bool(
        _BRANCH_TYPES.fullmatch(layer.type or "")
        or any(map(_BRANCH_NAMES.search, (layer.name, *layer.onnx_nodes)))
    )
