"""From what was observed to layers and totals."""

from msgspec import Struct

from perfwatch.engine.layer import Layer, Totals
from perfwatch.engine.measurement import Measurement

# Raise this when a release derives anything differently: the history then refreshes its SQL views.
DERIVATION_VERSION = 1


class Engine(Struct, frozen=True, kw_only=True):
    """A measurement with its layers and totals worked out."""

    measurement: Measurement
    layers: tuple[Layer, ...]  # in execution order
    totals: Totals
    input_names: tuple[str, ...] = ()  # the network's own inputs and outputs
    output_names: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()  # what is missing or weak, and the flag that would give it


def derive(measurement: Measurement) -> Engine:
    """Raises ValueError, with the cause, where the measurement's parts do not fit together."""
    raise NotImplementedError
