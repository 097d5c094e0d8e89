"""Time two sides alternately. This runs in a child that holds the device, and starts a process for each."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.measurement import Health, Timing
from perfwatch.engine.outputs import Outputs
from perfwatch.errors import PerfwatchError, UnavailableError
from perfwatch.runners.child.isolation import Child
from perfwatch.runners.child.remote_side import RemoteSide
from perfwatch.runners.child.side import Side
from perfwatch.runners.child.steadiness import Steadiness, Varying
from perfwatch.runners.child.timing import timing_of
from perfwatch.runners.child.turns import shared_pace, take_turns
from perfwatch.runners.machine.health import Monitor
from perfwatch.runners.machine.lock import device_turn
from perfwatch.runners.machine.nvml import Gpu, with_driver
from perfwatch.runners.output_store import OutputStore
from perfwatch.runners.protocol import Pace, Reporter, Round
from perfwatch.runs.pair import Launch, Pair, Ratio, estimate
from perfwatch.runs.setup import differing_parts, environment_of

_ERRORS_BELOW = 2
_FINE_ERROR = 0.01
_ERROR_OF_CHANGE = 0.1  # a large change need not be known as finely
_BUDGET = 10  # times `duration_s`
_PATIENCE = 3  # times the launches and the budget, while the ratio is too near the threshold to call
_LATER_WARM_UP = 0.2  # of `warmup_s`: the device is warm by then, and only the process is new

LayerTimes = tuple[tuple[float, ...], tuple[float, ...]]  # the base's and the head's, for each profile row


class PairOrder(NamedTuple):
    base: Side
    head: Side
    start_child: Callable[..., Child]
    threshold: float | None = None  # the launches stop once the ratio is clearly on one side of it
    compares_outputs: bool = False


class BaseOutputs(NamedTuple):
    """The base's whole outputs on the head's samples, where its own run left none in the cache."""

    key: str | None = None
    failure: str | None = None
    head_key: str | None = None  # where the baseline could take only a part of those samples


class PairOutcome(NamedTuple):
    pair: Pair
    health: Health
    head_timing: Timing | None = None  # where the head's turns are as good as rounds
    layers_ms: LayerTimes | None = None
    base_outputs: BaseOutputs = BaseOutputs()
    varying: Varying = Varying()
    on_same_samples: bool = False  # for programs, which read their own
    on_todays_data: str | None = None  # the key of the base's outputs on the head's weights and data too
    has_converted_weights: bool = False


def time_pair(order: PairOrder, reporter: Reporter) -> Iterator[PairOutcome]:
    job = order.head.job
    with (
        RemoteSide(order.base, order.start_child, reporter) as base,
        RemoteSide(order.head, order.start_child, reporter) as head,
    ):
        base.start()
        head.start()
        base_platform, platform = base.open(), head.open()
        gpu = Gpu.find(platform)
        with device_turn(job, platform, gpu, reporter):
            reporter.say("timing the two alternately")
            at_once = 2 if job.backend.is_in_process or order.base.job.backend.is_in_process else 1
            monitor = Monitor(gpu, reporter, False, job.machine.tolerate, own_processes=at_once)
            outcome, health = monitor.undisturbed(_Alternation(order, base, head, reporter).run)
        borrowed = _borrowed(order.base, with_driver(base_platform.tools, gpu), base.mode)
    yield outcome._replace(pair=replace(outcome.pair, borrowed=borrowed), health=health)


def _borrowed(side: Side, tools: dict[str, str], mode: dict[str, str]) -> tuple[str, ...]:
    """Where the process that ran was not the setup that it stands for."""
    stored = side.measurement
    was, ran = environment_of(stored.tools, stored.mode, None), environment_of(tools, mode, None)
    return (*side.borrowed, *differing_parts(was, ran))


class _Alternation:
    def __init__(self, order: PairOrder, base: RemoteSide, head: RemoteSide, reporter: Reporter) -> None:
        self._order, self._sides, self._reporter = order, (base, head), reporter
        self._machine = order.head.job.machine
        self._base_outputs: BaseOutputs | None = None

    def run(self) -> PairOutcome:
        """Launch both again and again, until their ratio is known well enough or time is up."""
        began, warm_up_s = time.monotonic(), self._machine.warmup_s
        launches: list[Launch] = []
        self._rounds: tuple[list[Round], list[Round]] = [], []
        self._profiles: list[LayerTimes] = []
        # Of each launch. Other work lifts either side's, so only a rise in all of them counts.
        self._mean_ratios: list[tuple[float | None, float | None]] = []
        self._can_profile = all(side.side.measurement.profile for side in self._sides)
        self._steadiness = Steadiness(*(side.side.measurement.outputs or Outputs() for side in self._sides))
        # Whichever goes first meets a colder machine and other free memory, so they take turns at that.
        # It matters most in the first launch, so chance decides that one.
        orders = cycle(_orders_by_chance())
        while True:
            order = next(orders)
            for side in self._sides:
                side.start()
            paces = [self._sides[at].load(warm_up_s) for at in order]
            pace = shared_pace(paces)
            launch, (of_base, of_head) = take_turns(self._sides, pace, order, self._machine.duration_s)
            launches.append(launch)
            self._rounds = self._rounds[0] + of_base, self._rounds[1] + of_head
            self._mean_ratios.append((timing_of(of_base).mean_ratio, timing_of(of_head).mean_ratio))
            for side in self._sides:
                side.mode = side.ask("mode")
            self._note_returned()
            self._require_head_as_measured()
            if len(launches) <= pace.profiled_launches:
                self._profile_alternately(pace, order)
            is_last = self._is_enough(launches, pace, time.monotonic() - began)
            # A program gives all its answers only in its first launch.
            if self._base_outputs is None and (is_last or pace.keeps_step):
                self._base_outputs = self._infer_base()
            for side in self._sides:
                side.end_launch()
            if is_last:
                return self._outcome(launches, pace)
            warm_up_s = self._machine.warmup_s * _LATER_WARM_UP

    def _note_returned(self) -> None:
        """Each launch of a program shows again which of its outputs are random."""
        head = self._order.head
        if not (
            self._order.compares_outputs and all(map(_is_program_with_outputs, (self._order.base, head)))
        ):
            return
        from perfwatch.runners.child.baseline_outputs import as_measured

        with suppress(UnavailableError):  # it must not cost the pair
            of_base, of_head = (side.ask("returned") for side in self._sides)
            self._steadiness.note(of_base, of_head)
            if measured := as_measured(head.job, head.measurement.outputs or Outputs()):
                self._steadiness.note_measured(measured, of_head)

    def _require_head_as_measured(self) -> None:
        head = self._sides[1]
        if head.side.job.model.is_program and differing_parts(head.side.measurement.tools, head.mode):
            raise UnavailableError(
                "the program now runs other files than when it was measured. If the baseline's `prepare` "
                "replaced them, have it build in its own folder, and install nothing."
            )

    def _profile_alternately(self, pace: Pace, order: Sequence[int]) -> None:
        give_up = time.monotonic() + self._machine.duration_s
        for number in range(pace.profiles):
            self._profile(order[::-1] if number % 2 else order)
            if time.monotonic() > give_up:
                break

    def _profile(self, order: Sequence[int]) -> None:
        """It comes last in a launch, since nothing is timed after it."""
        if not self._can_profile:
            return
        try:
            times = {at: self._sides[at].ask("profile").mean_ms for at in order}
        except UnavailableError as error:  # it must not cost the pair
            self._reporter.say(f"not profiled alternately: {error.for_log}")
            self._can_profile = False
        else:
            self._profiles.append((times[0], times[1]))

    def _infer_base(self) -> BaseOutputs:
        head, stored = self._order.head, self._order.base.measurement.outputs
        if not (self._order.compares_outputs and (taken := head.measurement.outputs) and taken.figures):
            return BaseOutputs()
        is_kept = (
            stored and stored.inputs == taken.inputs and OutputStore(head.job.cache_dir).has(stored.cache_key)
        )
        if is_kept and not head.job.model.is_program:  # which may answer with today's date
            return BaseOutputs()
        self._reporter.say("taking the baseline's outputs on today's inputs")
        try:
            key, inputs = self._sides[0].ask("infer_alike", head), self._sides[0].ask("fed")
            return BaseOutputs(key, head_key=self._sides[1].ask("infer_as_baseline_did", inputs, key))
        except PerfwatchError as error:  # it must not cost the pair
            self._reporter.say(f"the baseline gave no outputs: {error.for_log}")
            return BaseOutputs(failure=error.message.partition(". ")[0].rstrip("."))

    def _is_enough(self, launches: Sequence[Launch], pace: Pace, spent_s: float) -> bool:
        if len(launches) < pace.min_launches or self._steadiness.needs_more(len(launches)):
            return False
        ratio, threshold = estimate(launches), self._order.threshold
        is_clear = threshold is None or _is_clear_of(ratio, threshold)
        patience = 1 if is_clear else _PATIENCE
        is_late = spent_s > patience * _BUDGET * self._machine.duration_s
        return (is_clear and _is_precise(ratio)) or is_late or len(launches) >= patience * pace.max_launches

    def _outcome(self, launches: Sequence[Launch], pace: Pace) -> PairOutcome:
        base, head = map(timing_of, self._rounds)
        base_s, head_s = (min(side.first_answers_s, default=None) for side in self._sides)
        both = {
            "first_answer_s": (base_s, head_s),
            "latency_ms": (base.median_ms, head.median_ms),
            "host_latency_ms": (base.host_median_ms, head.host_median_ms),
            "mean_ratio": min(self._mean_ratios, key=lambda both: (both[1] or 1) / (both[0] or 1)),
            "tail_ratio": (base.tail_ratio, head.tail_ratio),
        }
        totals = {total: (before, after) for total, (before, after) in both.items() if before and after}
        return PairOutcome(
            Pair(launches=tuple(launches), totals=totals),
            Health(),
            head_timing=None if pace.turn_s else head,
            layers_ms=typical_layer_times(self._profiles) if self._profiles else None,
            base_outputs=self._base_outputs or BaseOutputs(),
            varying=self._steadiness.varying,
        )


def _orders_by_chance() -> list[tuple[int, int]]:
    return random.sample([(0, 1), (1, 0)], 2)


def _is_program_with_outputs(side: Side) -> bool:
    outputs = side.measurement.outputs
    return bool(side.job.model.is_program and outputs and outputs.figures)


def _is_clear_of(ratio: Ratio, threshold: float) -> bool:
    """It takes more to stop above the threshold, since a false alarm costs the most."""
    limit = 1 + threshold
    return ratio.low > limit or math.log(limit / ratio.value) > _ERRORS_BELOW * ratio.error


def _is_precise(ratio: Ratio) -> bool:
    return ratio.error <= max(_FINE_ERROR, _ERROR_OF_CHANGE * abs(math.log(ratio.value)))


def typical_layer_times(profiles: Sequence[LayerTimes]) -> LayerTimes:
    """Where the machine changed speed between two profiles, their ratio is at one end. Those are left out."""
    ordered = sorted(profiles, key=lambda both: sum(both[1]) / sum(both[0]))
    spare = (len(ordered) + 1) // 4
    kept = ordered[spare : len(ordered) - spare]
    base_ms, head_ms = (
        tuple(round(fmean(column), 6) for column in zip(*(both[at] for both in kept), strict=True))
        for at in (0, 1)
    )
    return base_ms, head_ms
