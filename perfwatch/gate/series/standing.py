"""Acceptances of `accuracy`. Others cover one change; these stand until the error grows again."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perfwatch.metrics import Totals
from perfwatch.settings.accepted import Acceptance, Allowance


class Standing(NamedTuple):
    entry: Acceptance
    least: float | None = None  # the error, or the count of NaN, at its lowest since the entry came

    @property
    def allowed(self) -> Allowance:
        return self.entry.rules["accuracy"]

    def after(self, totals: Totals) -> "Standing":
        now = getattr(totals, self.allowed.measure or "reference_error", None)
        return self._replace(
            least=min((value for value in (self.least, now) if value is not None), default=None)
        )


def standing_at(
    earlier: Sequence[Standing], in_file: Iterable[Acceptance], todays: Sequence[Acceptance]
) -> list[Standing]:
    """Those in a commit's own file, and those of today's that name it or a commit before it."""
    named = [standing.entry for standing in earlier if standing.entry.commit and standing.entry in todays]
    found: list[Standing] = []
    for entry in (*named, *in_file):
        if "accuracy" in entry.rules and not any(_is_same(standing.entry, entry) for standing in found):
            least = next((standing.least for standing in earlier if _is_same(standing.entry, entry)), None)
            found.append(Standing(entry, least))
    return found


def _is_same(entry: Acceptance, other: Acceptance) -> bool:
    """Rewording an entry does not renew it."""
    return (entry.rules, entry.commit, entry.committed_at) == (other.rules, other.commit, other.committed_at)
