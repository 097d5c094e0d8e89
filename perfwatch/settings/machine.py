"""Settings of the machine that builds and measures."""

from msgspec import Struct


class MachineSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[runner]` table."""
