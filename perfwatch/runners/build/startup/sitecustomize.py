"""Makes each Python that an old commit's commands start import that commit's code, and not the checkout's.

It runs in the user's Python, whatever its version, so it uses only the standard library.
"""

from __future__ import annotations

import glob
import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from typing import Any
from urllib.parse import unquote, urlparse

_FOLDER = os.path.dirname(__file__)
_CHECKOUT, _OLD_TREE = os.environ.get("PERFWATCH_CHECKOUT", ""), os.environ.get("PERFWATCH_OLD_TREE", "")


def _is_in(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _in_old_tree(path: str) -> str | None:
    """Where the old commit would have a file of the checkout. None for any other file."""
    path = os.path.realpath(path)
    is_installed = "site-packages" in path or (_is_in(sys.prefix, _CHECKOUT) and _is_in(path, sys.prefix))
    if not _is_in(path, _CHECKOUT) or _is_in(path, _OLD_TREE) or is_installed:
        return None
    return _OLD_TREE + path[len(_CHECKOUT) :]


def _is_ignored(path: str) -> bool:
    """What git ignores belongs to no commit, so it serves them all, as an installed package does."""
    command = ["git", "-c", "safe.directory=*", "check-ignore", "--quiet", os.path.realpath(path)]
    return subprocess.call(command, cwd=_CHECKOUT, stderr=subprocess.DEVNULL) == 0


class _OldCodeFinder:
    """Goes first, so that it sees what an editable install's own finder would give."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None:
            return self._generated(name, path)
        if name.partition(".")[0] == "perfwatch":
            return spec
        if not (spec.origin and spec.has_location):
            return self._with_old_folders(spec)
        own = _in_old_tree(spec.origin)
        if own and os.path.isfile(own):
            return spec_from_file_location(name, own)
        if own and not _is_ignored(spec.origin):
            raise ModuleNotFoundError(f"{name} is in the checkout, but not in this earlier commit", name=name)
        return spec

    def _with_old_folders(self, spec: ModuleSpec) -> ModuleSpec:
        """A package without an `__init__.py`."""
        folders = list(spec.submodule_search_locations or ())
        if own := [folder for folder in map(_in_old_tree, folders) if folder]:
            spec.submodule_search_locations = own + folders
        return spec

    def _generated(self, name: str, path: Any) -> ModuleSpec | None:
        """A module that installing wrote into the package, such as `_version.py`."""
        todays = [_CHECKOUT + folder[len(_OLD_TREE) :] for folder in path or () if _is_in(folder, _OLD_TREE)]
        spec = PathFinder.find_spec(name, todays)
        return (
            spec
            if spec and spec.origin and spec.origin.endswith(".py") and _is_ignored(spec.origin)
            else None
        )


def _installed_from_checkout() -> list[str]:
    """The old commit's folders for each project that pip installed from the checkout, editable or not."""
    folders = []
    for entry in filter(None, sys.path):
        for record in glob.glob(os.path.join(glob.escape(entry), "*.dist-info", "direct_url.json")):
            with suppress(OSError, ValueError, KeyError), open(record, encoding="utf-8") as file:
                url = urlparse(json.load(file)["url"])
                if url.scheme == "file" and (own := _in_old_tree(unquote(url.path))):
                    folders += [os.path.join(own, "src"), own]
    return folders


if _CHECKOUT and _OLD_TREE:
    _own = [*filter(None, map(_in_old_tree, filter(None, sys.path))), *_installed_from_checkout()]
    # After the standard library, which a project's own modules must not hide.
    _at = next((at for at, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
    sys.path[_at:_at] = [folder for folder in dict.fromkeys(_own) if os.path.isdir(folder)]
    sys.meta_path.insert(0, _OldCodeFinder())

# The environment's own module of this name must still run.
_this, _place = sys.modules.pop(__name__), sys.path.index(_FOLDER)
del sys.path[_place]
with suppress(ModuleNotFoundError):
    __import__(__name__)
sys.path.insert(_place, _FOLDER)
sys.modules[__name__] = _this
