"""Each Python that a command starts leaves lists of the files that it used. `command.usage` reads them."""

import atexit
import json
import os
import sys
from contextlib import suppress

_FOLDER = os.path.dirname(__file__)
_IS_SURVEY = os.path.exists(os.path.join(_FOLDER, "opened"))
# They list folders to find modules, packages and tests. What they find is seen when it is loaded.
_SEARCHERS = (
    *("_frozen_importlib", "importlib._bootstrap", "importlib.metadata", "importlib_metadata"),
    *("pkg_resources", "_pytest"),
)
_THIS_MACHINE = ("localhost", "127.0.0.1", "0.0.0.0", "::1", "")
# Without this, one side's arrays would be better aligned than the other's in every launch.
_SHIFT_OF_THE_HEAP = bytearray(2**15 + 16 * os.urandom(1)[0])


def _list_code() -> None:
    from perfwatch.program.process import loaded_code, session_models

    with suppress(OSError), open(os.path.join(_FOLDER, f"{os.getpid()}.code"), "w") as file:
        json.dump(loaded_code() + (session_models() if _IS_SURVEY else []), file)


def _list_opened_files() -> None:
    """An audit hook slows the whole process, so only a launch that is not timed has it."""
    listed = os.open(os.path.join(_FOLDER, "opened"), os.O_WRONLY | os.O_APPEND)
    identity, seen = os.fstat(listed), set()

    def write(opened: "str | bytes | int", ending: bytes) -> None:
        if isinstance(opened, int):
            return
        with suppress(OSError):
            path = os.fsencode(os.path.abspath(opened)) + ending
            # A daemon closes what it inherits, and the number may then be another file's.
            if path not in seen and os.path.samestat(os.fstat(listed), identity):
                seen.add(path)
                os.write(listed, path + b"\0")

    def note(event: str, arguments: tuple) -> None:  # type: ignore[type-arg]
        if event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
            write(arguments[0], b"")
        elif event == "sqlite3.connect":
            write(os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0], b"")
        elif event in ("os.listdir", "os.scandir"):
            caller = sys._getframe().f_back
            if caller and caller.f_globals.get("__name__") == "perfwatch.program.listing_order":
                caller = caller.f_back
            if not (caller and str(caller.f_globals.get("__name__")).startswith(_SEARCHERS)):
                write(arguments[0] or ".", b"/")
        elif event == "socket.connect" and isinstance(arguments[1], tuple):
            host, port, *_ = arguments[1]
            if host in _THIS_MACHINE:
                with suppress(OSError):
                    os.close(os.open(os.path.join(_FOLDER, f"{port}.port"), os.O_CREAT))

    sys.addaudithook(note)


if sys.version_info >= (3, 10):  # noqa: UP036 - the command may start any Python
    atexit.register(_list_code)
    if _IS_SURVEY:
        _list_opened_files()
    if os.path.islink(_old_tree := os.path.join(_FOLDER, "old-tree")):
        from perfwatch.program.listing_order import list_as_in

        list_as_in(os.readlink(os.path.join(_FOLDER, "todays-checkout")), os.readlink(_old_tree))

# The environment's own module of this name must still run.
_this, _path = sys.modules.pop(__name__), sys.path[:]
sys.path[:] = [folder for folder in _path if folder != _FOLDER]
with suppress(ModuleNotFoundError):
    __import__(__name__)
sys.path.insert(_path.index(_FOLDER), _FOLDER)
sys.modules[__name__] = _this
