"""Each Python that a command starts leaves lists of the files that it used. `command.usage` reads them."""

import atexit
import json
import os
import sys
from contextlib import suppress

_FOLDER = os.path.dirname(__file__)
_IS_SURVEY = os.path.exists(os.path.join(_FOLDER, "opened"))


def _list_code() -> None:
    from perfwatch.program.process import loaded_code, session_models

    with suppress(OSError), open(os.path.join(_FOLDER, f"{os.getpid()}.code"), "w") as file:
        json.dump(loaded_code() + (session_models() if _IS_SURVEY else []), file)


def _list_opened_files() -> None:
    """An audit hook slows the whole process, so only a launch that is not timed has it."""
    listed = os.open(os.path.join(_FOLDER, "opened"), os.O_WRONLY | os.O_APPEND)
    identity, seen = os.fstat(listed), set()

    def note(event: str, arguments: tuple) -> None:  # type: ignore[type-arg]
        if (
            event == "open"
            and not isinstance(arguments[0], int)
            and arguments[2] & os.O_ACCMODE == os.O_RDONLY
        ):
            with suppress(OSError):
                path = os.fsencode(os.path.abspath(arguments[0]))
                # A daemon closes what it inherits, and the number may then be another file's.
                if path not in seen and os.path.samestat(os.fstat(listed), identity):
                    seen.add(path)
                    os.write(listed, path + b"\0")

    sys.addaudithook(note)


if sys.version_info >= (3, 10):  # noqa: UP036 - the command may start any Python
    atexit.register(_list_code)
    if _IS_SURVEY:
        _list_opened_files()

# The environment's own module of this name must still run.
_this, _path = sys.modules.pop(__name__), sys.path[:]
sys.path[:] = [folder for folder in _path if folder != _FOLDER]
with suppress(ModuleNotFoundError):
    __import__(__name__)
sys.path.insert(_path.index(_FOLDER), _FOLDER)
sys.modules[__name__] = _this
