"""Time two sides alternately. This runs in a child that holds the device, and starts a process for each."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle
from statistics import fmean, median
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from perfwatch.engine.measurement import Health, Measurement, Timing
from perfwatch.engine.outputs import Outputs
from perfwatch.engine.stages import middle_mean
from perfwatch.errors import PerfwatchError, UnavailableError
from perfwatch.metrics import RULES
from perfwatch.runners.child.isolation import Child
from perfwatch.runners.child.side import Side, SideProcess
from perfwatch.runners.child.steadiness import Steadiness, Varying
from perfwatch.runners.child.timing import FEWEST_SAMPLES, timing_of
from perfwatch.runners.machine.health import Monitor
from perfwatch.runners.machine.lock import device_turn
from perfwatch.runners.machine.nvml import Gpu, with_driver
from perfwatch.runners.output_store import OutputStore
from perfwatch.runners.protocol import Pace, Platform, Reporter, Round
from perfwatch.runs.pair import Launch, Pair, Ratio, estimate
from perfwatch.runs.setup import differing_parts, environment_of

_ERRORS_BELOW = 2
_FINE_ERROR = 0.01
_ERROR_OF_CHANGE = 0.1  # a large change need not be known as finely
_BUDGET = 10  # times `duration_s`
_PATIENCE = 3  # times the launches and the budget, while the ratio is too near the threshold to call
_LATER_WARM_UP = 0.2  # of `warmup_s`: the device is warm by then, and only the process is new
_PROFILE_SHARE = 1 / 24  # of `duration_s`, for one of many profiles

T = TypeVar("T")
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


class _Driven(ExitStack):
    """A side as the pair sees it, through as many processes as it takes."""

    def __init__(self, side: Side, order: PairOrder, reporter: Reporter) -> None:
        super().__init__()
        machine = side.job.machine
        if side.job.backend.is_in_process:  # a session takes the length of one profile from its job
            machine = replace(machine, duration_s=machine.duration_s * _PROFILE_SHARE)
        self.side = side._replace(job=replace(side.job, machine=machine))
        self._start_child, self._reporter = order.start_child, reporter
        self._child: Child | None = None
        self._is_hosted = False
        self.platform: Platform | None = None
        self.pace: Pace | None = None
        self.mode: dict[str, str] = {}
        self.first_answers_s: list[float] = []

    def start(self) -> None:
        if self._child is None:
            job = self.side.job
            child = self._start_child(job.machine.timeout_s, self._reporter.say, job.environment())
            self._child = self.enter_context(child)
        if not self._is_hosted:
            self._child.host(SideProcess, self.side)
            self._is_hosted = True

    def open(self) -> Platform:
        self.platform = self.platform or self.ask("open")
        return self.platform

    def load(self, warm_up_s: float) -> Pace:
        if self.pace is None:
            self.open()
            began = time.monotonic()
            self.pace = self.ask("load")
            if self.pace.turns > 1:
                self.ask("first_answer")
                self.first_answers_s.append(time.monotonic() - began)
            if self.pace.keeps_step:
                self.side = self.side._replace(job=self.ask("next_job"))
            self.ask("warm_up", warm_up_s)
        return self.pace

    def ask(self, method: str, *arguments: object) -> Any:
        assert self._child is not None
        return self._child.ask(method, *arguments)

    def end_launch(self) -> None:
        """Where each turn is a process anyway, the side's own may stay."""
        if self._child and self.pace and self.pace.turns > 1:
            try:
                self._child.dismiss()
            except UnavailableError:  # the profiler crashed it, after its times were taken
                self.close()
                self._child = None
            self._is_hosted, self.platform, self.pace = False, None, None


def time_pair(order: PairOrder, reporter: Reporter) -> Iterator[PairOutcome]:
    job = order.head.job
    with _Driven(order.base, order, reporter) as base, _Driven(order.head, order, reporter) as head:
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
    def __init__(self, order: PairOrder, base: _Driven, head: _Driven, reporter: Reporter) -> None:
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
            pace = min(paces, key=lambda pace: pace.turns)
            if all(own.keeps_step for own in paces):
                pace = pace._replace(cycle=max(own.cycle for own in paces))
                self._bring_in_step()
            launches.append(self._take_turns(pace, order))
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

    def _bring_in_step(self) -> None:
        """Or one side would take a small sample in each turn in which the other takes a large one."""
        base, head = self._sides
        base.ask("catch_up", head.ask("catch_up", base.ask("catch_up", 0)))

    def _take_turns(self, pace: Pace, order: Sequence[int]) -> Launch:
        seconds = 0 if pace.keeps_step else pace.turn_s or self._machine.duration_s / pace.min_launches
        fewest = _inferences_to_show_stalls(self._order.base.measurement, self._order.head.measurement)
        count = max(self._count_per_turn(pace), math.ceil(fewest / pace.turns))
        # A turn takes whole cycles of samples. Where one is long, the sides alternate within it.
        steps, count = (pace.cycle, 1) if count < pace.cycle else (1, count - count % pace.cycle)
        give_up = time.monotonic() + self._machine.duration_s
        rounds: tuple[list[Round], list[Round]] = [], []
        core = None
        for number in range(1, pace.turns * steps + 1):
            # In this order, a machine that warms up or slows down favours neither.
            for at in order if number % 2 else order[::-1]:
                # Left alone, each side would keep to a core of its own, and to that core's neighbours.
                timed, core = self._sides[at].ask("time", seconds, count, core)
                rounds[at].append(timed)
            if number % (2 * steps) == 0 and time.monotonic() > give_up and number * count >= fewest:
                break
        for kept, own in zip(self._rounds, rounds, strict=True):
            kept += own
        self._mean_ratios.append((timing_of(rounds[0]).mean_ratio, timing_of(rounds[1]).mean_ratio))
        base_ms, head_ms = (
            tuple(_turn_ms(turn, side.side, pace) for turn in _batches(own, steps))
            for side, own in zip(self._sides, rounds, strict=True)
        )
        return Launch(base_ms=base_ms, head_ms=head_ms)

    def _count_per_turn(self, pace: Pace) -> int:
        """As many as fit when nothing interrupts them. Or an interrupted turn would be all interruption."""
        if not pace.turn_s:
            return math.ceil(FEWEST_SAMPLES / pace.min_launches)
        timings = [side.side.measurement.timing for side in self._sides]
        if rate_hz := self._order.head.job.model.rate_hz:
            return max(pace.min_per_turn, math.ceil(pace.turn_s * rate_hz))
        if pace.turns == 1 or not all(timings):
            return pace.min_per_turn
        slower_ms = max(timing.median_ms for timing in timings if timing)
        return max(pace.min_per_turn, int(1000 * pace.turn_s / slower_ms))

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


def _inferences_to_show_stalls(base: Measurement, head: Measurement) -> int:
    """Where the head's run had more stalls than the base's, each launch must be long enough to meet one."""
    old, new = base.timing, head.timing
    if not (old and old.mean_ratio and new and new.mean_ratio and new.mean_ms and new.max_ms and new.count):
        return 0
    if new.mean_ratio <= max(old.mean_ratio, 1) * (1 + RULES["stalls"].threshold):
        return 0
    from_stall_to_stall = (new.max_ms - new.median_ms) / (new.mean_ms - new.median_ms)
    return min(math.ceil(2 * from_stall_to_stall), new.count)


def _turn_ms(turn: Sequence[Round], side: Side, pace: Pace) -> float:
    """The median, in which a cycle of samples counts by its mean."""
    samples_ms = [ms for timed in turn for ms in timed.samples_ms]
    if side.measurement.streams > 1:  # they overlap, so take the time from one result to the next
        ms = 1000 * sum(timed.wall_s for timed in turn) / len(samples_ms)
    elif side.job.model.is_program and not pace.keeps_step:  # a median jumps from small samples to large
        ms = middle_mean(samples_ms)
    else:
        ms = median(map(fmean, _batches(samples_ms, pace.cycle)))
    return float(f"{ms:.6g}")


def _batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]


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
