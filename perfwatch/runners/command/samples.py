"""Give both sides of a pair today's samples. Or a smaller picture would hide slower code."""

import filecmp
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from perfwatch.runners.command.data_files import data_files, is_input, named_words, own_code, root_of
from perfwatch.runners.protocol import Job


class Lending:
    """`are_alike` is false where each side's code picks samples of its own."""

    def __init__(self, base: Job, head: Job) -> None:
        self._old_root, self._root = root_of(base), root_of(head)
        old, new = _samples_read(base), _samples_read(head)
        self.are_alike = _are_only_listed(old - new, base, self._root) and _are_only_listed(
            new - old, head, self._old_root
        )
        can_lend = self.are_alike and base.old_tree
        self.differing = sorted(filter(self._differs, self._with_siblings(old | new))) if can_lend else []

    def _with_siblings(self, names: set[Path]) -> set[Path]:
        """A program may open the others only as it comes to them."""
        kinds = {(name.parent, name.suffix) for name in names if not name.is_absolute()}
        return {
            file.relative_to(root)
            for root in (self._old_root, self._root)
            for folder, suffix in kinds
            if _is_own_folder(root, folder)
            for file in (root / folder).iterdir()
            if file.suffix == suffix and file.is_file() and is_input(file, root)
        }

    def _differs(self, name: Path) -> bool:
        old, new = self._old_root / name, self._root / name
        if not _is_own_folder(self._old_root, name.parent):
            return False
        return not (old.is_file() and new.is_file() and filecmp.cmp(old, new, shallow=False))

    @contextmanager
    def lent(self) -> Iterator[None]:
        """The old commit gets its own back, since it may be measured or paired again."""
        with ExitStack() as undo:
            for name in self.differing:
                old, new = self._old_root / name, self._root / name
                if old.is_symlink() or old.exists():
                    aside = self._old_root / ".git" / "own-samples" / name
                    aside.parent.mkdir(parents=True, exist_ok=True)
                    undo.callback(old.rename(aside).rename, old)
                if new.is_file():
                    undo.callback(old.unlink, missing_ok=True)
                    shutil.copy(new, old)
            yield


def _is_own_folder(root: Path, folder: Path) -> bool:
    """Not one that a link leads to, which may be the user's own."""
    return (root / folder).is_dir() and (root / folder).resolve().is_relative_to(root)


def _samples_read(program: Job) -> set[Path]:
    """From its tree's root, where they are inside."""
    root = root_of(program)
    files = (file for file in data_files(program, own_code(program)) if is_input(file, root))
    return {file.relative_to(root) if file.is_relative_to(root) else file for file in files}


def _are_only_listed(names: set[Path], program: Job, other_root: Path) -> bool:
    """It reads them for being in a folder, and the other side does not for lacking them."""
    words = {word.rpartition("/")[2] for word in named_words(program, own_code(program))} if names else set()
    return not any(
        name.name in words or (other_root / name).exists() or not (other_root / name.parent).is_dir()
        for name in names
    )
