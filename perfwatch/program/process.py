"""What this process can tell of itself."""

import gc
import os
import re
import sys
from pathlib import Path

_CORE_FIELD = 36  # of /proc/self/stat, after the name


def peak_memory_bytes() -> int | None:
    """Not `getrusage`, whose figure starts at that of the process which started this one."""
    found = re.search(r"^VmHWM:\s*(\d+) kB", _own_file("status"), re.MULTILINE)
    return int(found[1]) * 1024 if found else None


def current_core() -> int | None:
    fields = _own_file("stat").rpartition(")")[2].split()
    return int(fields[_CORE_FIELD]) if fields else None


def move_to_core(core: int | None) -> None:
    """It is free to leave again, and the threads that it starts keep all their cores."""
    if core is not None and core in (allowed := os.sched_getaffinity(0)):
        os.sched_setaffinity(0, {core})
        os.sched_setaffinity(0, allowed)


def loaded_code() -> list[str]:
    """The files of its modules and shared libraries."""
    # By `__dict__`, since asking a lazy module for an attribute imports it.
    namespaces = (object.__getattribute__(module, "__dict__") for module in _modules())
    modules = {file for names in namespaces if isinstance(file := names.get("__file__"), str)}
    libraries = re.findall(r"^\S+ r.x. \S+ \S+ \S+ +(/.*)$", _own_file("maps"), re.MULTILINE)
    return sorted(modules.union(libraries))


def session_models() -> list[str]:
    """The files of its ONNX Runtime sessions, which Python never opens."""
    session_type = getattr(sys.modules.get("onnxruntime"), "InferenceSession", None)
    sessions = gc.get_referrers(session_type) if session_type else []
    paths = (vars(found).get("_model_path") for found in sessions if type(found) is session_type)
    return [os.path.abspath(path) for path in paths if path]


def _modules() -> list[object]:
    return [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]


def _own_file(name: str) -> str:
    path = Path("/proc/self", name)
    return path.read_text(errors="surrogateescape") if path.exists() else ""
