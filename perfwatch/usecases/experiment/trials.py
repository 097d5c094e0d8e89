"""Measure a model as it stands, and then its variants against it. Nothing is stored."""

import math
import time
from collections.abc import Callable
from itertools import cycle, islice
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import Engine, derive
from perfwatch.errors import PerfwatchError
from perfwatch.gate.experiment.findings import Variant, Varied
from perfwatch.gate.experiment.variants import across_shapes, judge_variant
from perfwatch.gate.explain.profiles import retimed
from perfwatch.gate.policy import Policy
from perfwatch.runners.child.side import Side
from perfwatch.runners.protocol import Job, Say
from perfwatch.runs.pair import Ratio
from perfwatch.usecases.measure.measurer import Measurer, prefixed
from perfwatch.usecases.measure.outputs import with_baselines_outputs


class Trial(NamedTuple):
    """One variant, at each of the model's shapes. One that failed has no job and no engines."""

    variants: list[Variant]
    job: Job | None = None
    engines: tuple[Engine, ...] = ()


class Trials:
    def __init__(
        self,
        measurer: Measurer,
        job: Job,
        policy_on: Callable[[str | None], Policy],
        say: Say,
        deadline: float,
    ) -> None:
        """Raises where the model as it stands cannot be timed. The deadline binds only its variants."""
        self.measurer, self.job, self._say, self._deadline = measurer, job, say, deadline
        self._base: list[Side] = []
        try:
            for side in measurer.measure(job, say):
                self._base.append(side)
        except PerfwatchError as error:
            if not self._base:
                raise
            say(error.for_log)
        engines = tuple(derive(side.measurement) for side in self._base)
        self._policy = policy_on(engines[0].measurement.device.name)
        itself = [judge_variant(engine, engine, {}, Ratio(), self._policy) for engine in engines]
        self.as_it_stands = Trial(itself, job, engines)

    def failed(self, settings: Varied, error: PerfwatchError) -> Trial:
        reason = str(error)
        # A path is left as it is.
        reason = reason[0].upper() + reason[1:] if reason.startswith(("the ", "it ", "gave ")) else reason
        return Trial([Variant(settings=settings, status="failed", reason=reason)] * len(self._base))

    def attempt(self, name: str, job: Job, settings: Varied) -> Trial | None:
        """None where the time ran out."""
        if self._left_s() <= 0:
            return None
        say = prefixed(name, self._say)
        try:
            measured = list(self.measurer.measure(job, say, self._limit_s()))
            # A variant with shapes of its own has only one.
            heads = islice(cycle(measured), len(self._base))
            judged = [self._judged(at, head, settings, say) for at, head in enumerate(heads)]
        except PerfwatchError as error:
            if self._left_s() <= 0:
                say("stopped, since the budget is used up")
                return None
            say(f"failed: {error.for_log}")
            return self.failed(settings, error)
        variants, engines = zip(*judged, strict=True)
        shapes = [engine.measurement.shapes for engine in self.as_it_stands.engines]
        return Trial(across_shapes(variants, shapes), job, engines)

    def _judged(self, at: int, head: Side, settings: Varied, say: Say) -> tuple[Variant, Engine]:
        base = self._base[at]
        if base.job.model.threads != head.job.model.threads:
            base, head = (side._replace(job=replace(side.job, wall_clock=True)) for side in (base, head))
        outcome = self.measurer.pair(base, head, say, limit_s=self._limit_s())
        before = self.as_it_stands.engines[at]
        after = derive(with_baselines_outputs(head.job, head.measurement, before.measurement, outcome, say))
        if layers_ms := outcome.layers_ms:
            before, after = retimed(before, layers_ms[0]) or before, retimed(after, layers_ms[1]) or after
        return judge_variant(
            before, after, settings, outcome.pair.ratio, self._policy, outcome.health.disturbances
        ), after

    def _left_s(self) -> float:
        return self._deadline - time.monotonic()

    def _limit_s(self) -> float:
        return min(self.job.machine.timeout_s, self._left_s())


def overall_ratio(trial: Trial) -> float:
    """Over all shapes, for ranking."""
    return math.prod(variant.ratio or math.inf for variant in trial.variants)


def with_settings(trial: Trial, settings: Varied, job: Job) -> Trial:
    return Trial([replace(variant, settings=settings) for variant in trial.variants], job, trial.engines)
