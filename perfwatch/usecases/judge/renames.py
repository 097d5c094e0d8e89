"""Tell a renamed model or GPU from a new one. An alias between two that differ would join their times."""

import re
import shlex
from typing import NamedTuple

from perfwatch.gate.policy import under_current_names
from perfwatch.runs.run import Series
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.judge.ancestors import Ancestors

_BRANDS = {"nvidia", "tesla", "geforce", "quadro"}  # drivers have added and dropped these
_SAME_SIZE = 0.1


class Rename(NamedTuple):
    of: str
    old: str
    new: str

    @property
    def advice(self) -> str:
        command = shlex.join(["perfwatch", "alias", f"--{self.of}", self.old, self.new])
        return f"If {self.old} was renamed, keep its history with `{command}`."


def likely_rename(ancestors: Ancestors, series: Series) -> Rename | None:
    """The series is new, and the baseline has one just like it under a name that is no longer used."""
    history = ancestors.history
    if ancestors.nearest(series.model, series.gpu):
        return None
    at_head = history.runs([ancestors.head.sha])
    head = next(run for run in reversed(at_head) if run.series.may_be(series))
    settings = under_current_names(ancestors.workspace.settings, history.current_names)
    listed = settings.models.get(settings.table_of(series.model))
    gpus_in_use = {run.series.gpu for run in at_head} | {*settings.gpus, *((listed and listed.gpus) or ())}
    for old in ancestors.nearest(series.model, None):
        is_gone = old.series.gpu not in gpus_in_use and old.series._replace(gpu=series.gpu).may_be(series)
        if is_gone and _is_same_device(ancestors, old, head):
            return Rename("gpu", old.series.gpu, series.gpu)
    models_in_use = {run.series.model for run in at_head}
    gone = [
        old
        for old in ancestors.nearest(None, series.gpu)
        if old.series.model not in models_in_use
        and old.series._replace(model=series.model).may_be(series)
        and _is_same_size(old, head)
    ]
    # One that the settings still list was perhaps only not measured.
    gone = [old for old in gone if settings.table_of(old.series.model) not in settings.models]
    nearest = min(gone, key=lambda old: abs((old.totals.macs or 0) - (head.totals.macs or 0)), default=None)
    return Rename("model", nearest.series.model, series.model) if nearest else None


def _is_same_device(ancestors: Ancestors, old: RunSummary, head: RunSummary) -> bool:
    """By what each device called itself. Failing that, one name is short for the other."""
    before, after = (ancestors.history.load(run.run_id).measurement.device.name for run in (old, head))
    if before and after:
        return _words(before) == _words(after)
    shorter, longer = sorted((_words(old.series.gpu), _words(head.series.gpu)), key=len)
    return bool(shorter) and shorter <= longer


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower())) - _BRANDS


def _is_same_size(old: RunSummary, head: RunSummary) -> bool:
    for total in ("params", "macs", "layers"):
        before, after = getattr(old.totals, total), getattr(head.totals, total)
        if before and after:
            return bool(abs(after - before) <= _SAME_SIZE * before)
    return True
