"""The turns that the two sides of a pair take in one launch."""

import math
import time
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.stages import middle_mean
from perfwatch.metrics import RULES
from perfwatch.runners.child.remote_side import RemoteSide
from perfwatch.runners.child.side import Side
from perfwatch.runners.child.timing import FEWEST_SAMPLES
from perfwatch.runners.protocol import Pace, Round
from perfwatch.runs.pair import Launch

T = TypeVar("T")


class Turns(NamedTuple):
    launch: Launch
    rounds: tuple[list[Round], list[Round]]  # the base's and the head's


def shared_pace(paces: Sequence[Pace]) -> Pace:
    pace = min(paces, key=lambda pace: pace.turns)
    if all(own.keeps_step for own in paces):
        return pace._replace(cycle=max(own.cycle for own in paces))
    return pace._replace(keeps_step=False, cycle=1)


def take_turns(sides: Sequence[RemoteSide], pace: Pace, order: Sequence[int], duration_s: float) -> Turns:
    base, head = sides
    if pace.keeps_step:  # or one side would take a small sample whenever the other takes a large one
        base.ask("catch_up", head.ask("catch_up", base.ask("catch_up", 0)))
    seconds = 0 if pace.keeps_step else pace.turn_s or duration_s / pace.min_launches
    fewest = _inferences_to_show_stalls(base.side.measurement, head.side.measurement)
    count = max(_count_per_turn(base.side, head.side, pace), math.ceil(fewest / pace.turns))
    # A turn takes whole cycles of samples. Where one is long, the sides alternate within it.
    steps, count = (pace.cycle, 1) if count < pace.cycle else (1, count - count % pace.cycle)
    give_up, core = time.monotonic() + duration_s, None
    rounds: tuple[list[Round], list[Round]] = [], []
    for number in range(1, pace.turns * steps + 1):
        # In this order, a machine that warms up or slows down favours neither.
        for at in order if number % 2 else order[::-1]:
            # Left alone, each side would keep to a core of its own, and to that core's neighbours.
            timed, core = sides[at].ask("time", seconds, count, core)
            rounds[at].append(timed)
        if number % (2 * steps) == 0 and time.monotonic() > give_up and number * count >= fewest:
            break
    base_ms, head_ms = (
        tuple(_turn_ms(turn, remote.side, pace) for turn in _batches(own, steps))
        for remote, own in zip(sides, rounds, strict=True)
    )
    return Turns(Launch(base_ms=base_ms, head_ms=head_ms), rounds)


def _count_per_turn(base: Side, head: Side, pace: Pace) -> int:
    """As many as fit when nothing interrupts them. Or an interrupted turn would be all interruption."""
    if not pace.turn_s:
        return math.ceil(FEWEST_SAMPLES / pace.min_launches)
    if rate_hz := head.job.model.rate_hz:
        return max(pace.min_per_turn, math.ceil(pace.turn_s * rate_hz))
    old, new = base.measurement.timing, head.measurement.timing
    if pace.turns == 1 or not (old and new):
        return pace.min_per_turn
    fitting = 1000 * pace.turn_s / max(old.median_ms, new.median_ms)
    return max(pace.min_per_turn, math.ceil(fitting) if pace.keeps_step else int(fitting))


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
