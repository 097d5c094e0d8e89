"""How long one setup is timed."""

import math
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from perfwatch.engine.measurement import Timing
from perfwatch.runners.protocol import Round, Session
from perfwatch.settings.machine import MachineSettings

FEWEST_SAMPLES = 20
_MOST_ROUNDS = 50
_STRETCHES = 5
_STEADY_SPREAD = 0.02


def time_in_rounds(session: Session, machine: MachineSettings, min_count: int = 0) -> Timing:
    """Where stretches of them disagree, as many again are added. So are more while a program's are few."""
    pace = session.pace
    session.warm_up(machine.warmup_s)
    seconds, count = machine.duration_s / pace.rounds, math.ceil(max(FEWEST_SAMPLES, min_count) / pace.rounds)
    rounds = [session.time(seconds, count) for _ in range(pace.rounds)]
    samples = [ms for timed in rounds for ms in timed.samples_ms]
    size = max(len(samples) // _STRETCHES, 1)
    medians = [median(samples[at : at + size]) for at in range(0, len(samples) - size + 1, size)]
    if max(medians) > min(medians) * (1 + _STEADY_SPREAD):
        rounds += [session.time(seconds, count) for _ in range(pace.rounds)]
    while sum(len(timed.samples_ms) for timed in rounds) < min_count and len(rounds) < _MOST_ROUNDS:
        rounds.append(session.time(seconds, count))
    return timing_of(rounds)


def timing_of(rounds: Sequence[Round]) -> Timing:
    samples = [ms for timed in rounds for ms in timed.samples_ms]
    wall_s = sum(timed.wall_s for timed in rounds)
    host_ms = [ms for timed in rounds for ms in timed.host_ms]
    timing = Timing.from_samples(samples, len(samples) / wall_s if wall_s > 0 else None, host_ms)
    bound = [timed.enqueue_bound_ms for timed in rounds if timed.enqueue_bound_ms]
    return replace(timing, enqueue_bound_ms=median(bound)) if 2 * len(bound) > len(rounds) else timing
