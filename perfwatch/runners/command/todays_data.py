"""Give a baseline today's weights and data. If it then answers as before, they excuse no other outputs."""

from pathlib import Path
from typing import NamedTuple

from perfwatch.runners.command.data_files import (
    assets,
    checkout_files,
    data_files,
    is_data,
    own_code,
    root_of,
    samples_read,
)
from perfwatch.runners.command.samples import Loan, are_same, is_inside
from perfwatch.runners.protocol import Job


class Replaced(NamedTuple):
    """The weights and data that only one side reads. Paths are from a tree's root, where they are inside."""

    base: Job
    head: Job
    old: list[Path]
    new: list[Path]


def in_other_files(base: Job, head: Job) -> Replaced | None:
    """None unless some files took the place of others, and no other data changed."""
    before, after = _data_read(base), _data_read(head)
    old, new = sorted(before - after), sorted(after - before)
    if not (base.old_tree and old and new):
        return None
    is_rest_same = all(
        are_same(root_of(base) / name, root_of(head) / name)
        for name in before & after
        if root_of(head) / name not in head.prepared_files
    )
    return Replaced(base, head, old, new) if is_rest_same else None


def with_todays_data(loan: Loan, head: Job) -> Loan | None:
    """That loan of samples, and all other data that differs. None where that would not try what changed."""
    old_root, new_root = root_of(loan.base), root_of(head)
    read = _data_read(head)
    if not loan.base.old_tree or read != _data_read(loan.base):
        return None
    own = {file.relative_to(new_root) for file in assets(head)}.union(loan.files, loan.lists)

    def differs(name: Path) -> bool:
        old, new = old_root / name, new_root / name
        return name not in own and old.is_file() and new.is_file() and not are_same(old, new)

    if not any(map(differs, read)):
        return None
    # Native code is not seen to read its files, such as the weights beside an ONNX file.
    unseen = (file for file in checkout_files(head) if is_data(file, new_root))
    others = (file for file in (*unseen, *head.prepared_files) if file.is_relative_to(new_root))
    differing = sorted(filter(differs, read.union(file.relative_to(new_root) for file in others)))
    if not all(is_inside(old_root, name.parent) for name in differing):
        return None
    return loan._replace(files=[*loan.files, *differing])


def _data_read(program: Job) -> set[Path]:
    """Without its samples. From its tree's root, where they are inside."""
    root = root_of(program)
    files = data_files(program, own_code(program)).union(
        file for file in program.used_files if is_data(file, root)
    )
    files -= samples_read(program) | assets(program)
    return {file.relative_to(root) if file.is_relative_to(root) else file for file in files}
