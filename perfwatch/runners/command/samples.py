"""Give both sides of a pair today's samples. Or a smaller picture would hide slower code."""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.errors import UnavailableError
from perfwatch.runners.command.data_files import assets, is_input, preprocessed, root_of, samples_read
from perfwatch.runners.command.file_kinds import may_hold_settings, short_text
from perfwatch.runners.command.picks import Picks
from perfwatch.runners.command.usage import Survey
from perfwatch.runners.protocol import Job


class Loan(NamedTuple):
    """What a baseline needs in order to read today's samples. Paths are from a tree's root."""

    base: Job  # its command may name them too
    todays_root: Path
    files: Sequence[Path] = ()  # those that differ
    lists: Mapping[Path, str] = {}  # its code and settings that name them, as they then read
    is_empty: bool = False

    @contextmanager
    def lent(self) -> Iterator[None]:
        """The old commit gets its own back, since it may be measured or paired again."""
        with ExitStack() as undo:
            for name in self.files:
                place = self._cleared(name, undo)
                if (self.todays_root / name).is_file():
                    shutil.copy(self.todays_root / name, place)
            for name, text in self.lists.items():
                own = (root_of(self.base) / name).stat()
                place = self._cleared(name, undo)
                place.write_text(text)
                place.chmod(own.st_mode)
                os.utime(place, (own.st_atime, own.st_mtime - 1))  # or Python may keep the other's bytecode
            yield

    def _cleared(self, name: Path, undo: ExitStack) -> Path:
        root = root_of(self.base)
        place = root / name
        for folder in reversed(place.parents):
            if not folder.exists():
                folder.mkdir()
                undo.callback(shutil.rmtree, folder)
        if place.is_symlink() or place.exists():
            aside = root / ".git" / "own-samples" / name
            aside.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(place.rename(aside).rename, place)
        undo.callback(place.unlink, missing_ok=True)
        return place


def loan_for(base: Job, head: Job, survey: Callable[[Job], Survey]) -> Loan | None:
    """The least with which the baseline is seen to read the head's samples. None where nothing will do."""
    picks = Picks(_samples_read(base), _samples_read(head))
    samples = _differing(picks.old | picks.new, root_of(base), root_of(head)) if base.old_tree else []
    if samples:  # which may lie beside an asset
        own = {file.relative_to(root_of(job)) for job in (base, head) for file in assets(job)}
        if base.source_data_hash == head.source_data_hash:  # so that only code can have changed these
            own.update(file.relative_to(root_of(head)) for file in preprocessed(head))
        samples = [name for name in samples if name not in own]
    plain = Loan(base, root_of(head), samples)
    if picks.old == picks.new:
        return plain._replace(is_empty=not samples)
    if not base.old_tree:
        return None
    tried: list[Loan] = []
    for loan in (plain, *(_with_lists(plain, head, picks._replace(by_count=way)) for way in (False, True))):
        if loan in tried:
            continue
        tried.append(loan)
        with suppress(UnavailableError), loan.lent():
            if _reads_as_head(loan.base, survey(loan.base), head, picks):
                return loan
    return None


def _reads_as_head(base: Job, seen: Survey, head: Job, picks: Picks) -> bool:
    """To name "*.jpg" proves nothing, if it opens none of them or looks in a folder that they have left."""
    root = root_of(base)
    listed = {folder.relative_to(root) for folder in seen.listed_folders if folder.is_relative_to(root)}
    left = {name.parent for name in picks.old}.difference(*(name.parents for name in picks.new))
    came = {name.parent for name in picks.new if root / name not in seen.used_files}
    came.difference_update(name.parent for name in picks.old)
    overlooks_some = not (listed.isdisjoint(name.parent for name in picks.old) or listed >= came)
    is_seen_to_open = not {root_of(head) / name for name in picks.new}.isdisjoint(head.used_files)
    opens_none = {root / name for name in picks.new}.isdisjoint(seen.used_files)
    if listed & left or overlooks_some or (is_seen_to_open and opens_none):
        return False
    return _samples_read(replace(base, used_files=seen.used_files)) == picks.new


def _with_lists(loan: Loan, head: Job, picks: Picks) -> Loan:
    base, root, lists = loan.base, root_of(loan.base), {}
    given = {root / name for name in picks.old}
    for file in base.used_files:
        is_given = is_input(file, root) or file in given
        if not (file.suffix == ".py" or may_hold_settings(file)) or is_given:
            continue
        if file.is_relative_to(root) and is_inside(root, (name := file.relative_to(root)).parent):
            old, new = (short_text(tree / name) for tree in (root, loan.todays_root))
            if old and new and (merged := picks.carried_over(old, new)) != old:
                lists[name] = merged
    command = picks.carried_over(base.model.command or "", head.model.command or "")
    return loan._replace(base=replace(base, model=replace(base.model, command=command)), lists=lists)


def _differing(read: Set[Path], old_root: Path, new_root: Path) -> list[Path]:
    """With the others of their folders, which a program may open only as it comes to them."""
    kinds = {(name.parent, name.suffix) for name in read if not name.is_absolute()}
    names = {
        file.relative_to(root)
        for root in (old_root, new_root)
        for folder, suffix in kinds
        if (root / folder).is_dir() and is_inside(old_root, folder) and is_inside(new_root, folder)
        for file in (root / folder).iterdir()
        if file.suffix == suffix
        and file.is_file()
        and (is_input(file, root) or file.relative_to(root) in read)
    }
    return sorted(name for name in names if not are_same(old_root / name, new_root / name))


def are_same(old: Path, new: Path) -> bool:
    return old.is_file() and new.is_file() and filecmp.cmp(old, new, shallow=False)


def is_inside(root: Path, folder: Path) -> bool:
    """Not one that a link leads to, which may be the user's own."""
    return (root / folder).resolve().is_relative_to(root)


def _samples_read(program: Job) -> set[Path]:
    """From its tree's root, where they are inside."""
    root = root_of(program)
    files = samples_read(program)
    return {file.relative_to(root) if file.is_relative_to(root) else file for file in files}
