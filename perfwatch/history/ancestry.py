"""Walk first parents, through git and then through what the stored runs remember."""

from collections.abc import Callable, Iterator, Mapping

from perfwatch.history.git import Repository

_FIRST_BATCH = 200


class Ancestry:
    """A commit and its first parents, the newest first, read only as far as they are asked for."""

    def __init__(
        self,
        start: str | None,
        repository: Repository | None,
        remembered: Callable[[], Mapping[str, str | None]],
    ) -> None:
        self._repository = repository
        self._remembered = remembered
        self._next = start
        self._batches: list[list[str]] = []
        self.cut_short = False  # the walk has ended before the root commit

    def batches(self) -> Iterator[list[str]]:
        """Ever longer stretches, so that a near baseline costs little and a far one few calls."""
        index = 0
        while index < len(self._batches) or self._extend():
            yield self._batches[index]
            index += 1

    def __iter__(self) -> Iterator[str]:
        return (sha for batch in self.batches() for sha in batch)

    def _extend(self) -> bool:
        if self._next is None:
            return False
        size = _FIRST_BATCH * 4 ** min(len(self._batches), 4)
        batch = self._repository.first_parents(self._next, size + 1) if self._repository else []
        if len(batch) > size:
            self._next = batch.pop()
        elif batch and self._repository:
            self._next = next(iter(self._repository.commit(batch[-1]).parents), None)
        else:
            batch = self._recall(self._next)
        self._batches.append(batch)
        return True

    def _recall(self, start: str) -> list[str]:
        parents, walked = self._remembered(), {start: None}
        sha = start
        while (parent := parents.get(sha)) and parent not in walked:
            walked[sha := parent] = None
        self._next, self.cut_short = None, sha not in parents
        return list(walked)
