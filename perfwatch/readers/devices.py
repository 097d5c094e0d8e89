"""A device's name, which keys its series."""

import re

# Jetsons that report one name in every power mode, and for every module of a family.
_SHARED_NAMES = re.compile(r"\b(?:Orin|Xavier|Thor)\b")


def device_name(
    name: str,
    sms: int | None = None,
    memory_clock_ghz: float | None = None,
    dla_core: int | None = None,
    mig_profile: str | None = None,
) -> str:
    """`NVIDIA A100 MIG 1g.5gb`, `Orin (8 SMs, 0.612 GHz memory, DLA 0)`. CUDA's name may hold MIG already."""
    name = " ".join(name.split())
    if mig_profile and "MIG" not in name:
        name = f"{name} MIG {mig_profile}"
    details = []
    if _SHARED_NAMES.search(name):
        details += [f"{sms} SMs"] if sms else []
        details += [f"{round(memory_clock_ghz, 3):g} GHz memory"] if memory_clock_ghz else []
    details += [f"DLA {dla_core}"] if dla_core is not None else []
    return f"{name} ({', '.join(details)})" if details else name
