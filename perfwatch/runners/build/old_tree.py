"""Point an old commit's commands at its own files, where they would reach into the user's checkout."""

import os
import re
from pathlib import Path

from perfwatch.runners.protocol import OldTree

OLD_TREE_STARTUP = Path(__file__).with_name("startup")


def variables_for(tree: OldTree) -> dict[str, str]:
    """Of the environment: those that differ for its commands."""
    variables = {}
    for name, value in os.environ.items():
        if name.endswith("PATH"):  # a list, in which the checkout's folder may still serve after its own
            entries = [
                path for entry in value.split(os.pathsep) for path in (_moved(tree, entry), entry) if path
            ]
            if (joined := os.pathsep.join(entries)) != value and str(tree.root) in joined:
                variables[name] = joined
        elif (moved := _moved(tree, value)) and os.path.exists(moved) and not name.startswith("GIT_"):
            variables[name] = moved
    python_path = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    return variables | {
        "PYTHONPATH": os.pathsep.join(filter(None, (str(OLD_TREE_STARTUP), python_path))),
        "PERFWATCH_CHECKOUT": str(tree.checkout),
        "PERFWATCH_OLD_TREE": str(tree.root),
    }


def _moved(tree: OldTree, written: str) -> str | None:
    path = Path(written)
    if not path.is_relative_to(tree.checkout) or path.is_relative_to(tree.root):
        return None
    return str(tree.root / path.relative_to(tree.checkout))


def moved_path(tree: OldTree, written: str) -> str:
    """An absolute path into the checkout would give today's file for every commit."""
    return _moved(tree, os.path.expanduser(written)) or written


def moved_command(tree: OldTree, command: str, products: list[str]) -> str:
    """Its paths into the checkout, where the commit has that file, or it is one of those that it makes."""

    def move(found: re.Match[str]) -> str:
        moved = moved_path(tree, found[0])
        is_own = os.path.exists(moved) or any(Path(made).is_relative_to(moved) for made in products)
        return moved if is_own else found[0]

    return re.sub(re.escape(str(tree.checkout)) + r"""[^\s"';&|()<>:,]*""", move, command)
