"""Each Python that a program starts leaves a list of the code that it loaded."""

import atexit
import json
import os
import sys
from contextlib import suppress

_FOLDER = os.path.dirname(__file__)


def _list_code() -> None:
    from perfwatch.program.process import loaded_code

    with open(os.path.join(_FOLDER, f"{os.getpid()}.code"), "w") as file:
        json.dump(loaded_code(), file)


if sys.version_info >= (3, 10):  # noqa: UP036 - the program may start any Python
    atexit.register(_list_code)

# The environment's own module of this name must still run.
_this, _path = sys.modules.pop(__name__), sys.path[:]
sys.path[:] = [folder for folder in _path if folder != _FOLDER]
with suppress(ModuleNotFoundError):
    __import__(__name__)
sys.path.insert(_path.index(_FOLDER), _FOLDER)
sys.modules[__name__] = _this
