"""An acceptance in words."""

from perfwatch.engine.outputs import listed
from perfwatch.metrics import METRICS, RULES
from perfwatch.runs.label import Label
from perfwatch.settings.accepted import Acceptance, Allowance
from perfwatch.views.text.units import with_symbol

_COUNTED = {"reformat_count": "reformats", "params": "parameters", "flops": "FLOPs"}


def label_of(entry: Acceptance) -> Label:
    return Label(entry.model, entry.gpu, entry.backend, entry.shapes)


def describe_allowance(rule: str, allowed: Allowance) -> str:
    """`latency from 0.5458 ms up to 0.9267 ms`."""
    measure = METRICS.get(allowed.measure or "")
    unit = measure.unit if measure else RULES[rule].unit
    base, ceiling = with_symbol(allowed.base, unit), with_symbol(allowed.ceiling, unit)
    counted = f" {_COUNTED[rule]}" if rule in _COUNTED else ""
    name = f"{rule} ({measure.title})" if measure else rule
    if allowed.outputs:
        name = f"{rule} ({listed(list(allowed.outputs))})"
    return f"{name} from {base} {'down' if allowed.ceiling < allowed.base else 'up'} to {ceiling}{counted}"
