"""Each file system lists a folder in an order of its own, so a baseline would get its samples in another."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any


class _Entries(nullcontext):  # type: ignore[type-arg]
    """What `os.scandir` gives."""

    def __init__(self, entries: Iterable[Any]) -> None:
        super().__init__(self)
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self) -> None:
        pass


def list_as_in(checkout: str, old_tree: str) -> None:
    """Have this process list the old tree's folders in the order of their namesakes in the checkout."""
    listdir, scandir = os.listdir, os.scandir

    @cache
    def places_in(folder: str) -> dict[str, int]:
        with suppress(OSError):
            names = listdir(checkout + folder.removeprefix(old_tree))
            return {name: place for place, name in enumerate(names)}
        return {}

    def order_of(path: Any) -> Callable[[str], int] | None:
        folder = os.path.abspath(path or ".") if isinstance(path, str | os.PathLike | None) else None
        if not (isinstance(folder, str) and f"{folder}/".startswith(f"{old_tree}/")):
            return None
        places = places_in(folder)
        return lambda name: places.get(name, len(places))

    def ordered_listdir(path: Any = None) -> list[Any]:
        order = order_of(path)
        return sorted(listdir(path), key=order) if order else listdir(path)

    def ordered_scandir(path: Any = None) -> Any:
        order = order_of(path)
        return (
            _Entries(sorted(scandir(path), key=lambda entry: order(entry.name))) if order else scandir(path)
        )

    # Python 3.10's pathlib keeps them in a class, which would bind a plain function.
    os.listdir, os.scandir = staticmethod(ordered_listdir), staticmethod(ordered_scandir)
    os.supports_fd.update((os.listdir, os.scandir))
