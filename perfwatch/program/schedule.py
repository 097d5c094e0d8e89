"""Inferences at a set rate, for programs and for the backends that run in perfwatch's own process."""

import math
import time
from collections.abc import Callable
from random import Random

# A sleep overruns, and that would count as latency. So its last part is spent awake.
_AWAKE_S = 0.001


class Schedule:
    """Latency counts from when an inference was due, so a queue shows. A backlog outlasts its round."""

    def __init__(self, rate_hz: float, arrivals: str = "even") -> None:
        self._rate_hz, self._is_poisson = rate_hz, arrivals == "poisson"
        self._random = Random(0)  # both sides of a pair get the same arrivals
        self._behind_s = 0.0

    def time(self, infer: Callable[[], object], seconds: float, min_count: int) -> tuple[list[float], float]:
        """The latencies in ms of all that fall due in `seconds`, and how many seconds they took.

        Work that keeps up takes what the rate gives it, so that its throughput is exactly the rate.
        """
        samples_ms, busy_s = [], 0.0
        ended = time.perf_counter()
        due = ended - self._behind_s
        for _ in range(max(math.ceil(seconds * self._rate_hz), min_count)):
            due += self._random.expovariate(self._rate_hz) if self._is_poisson else 1 / self._rate_hz
            while (early_s := due - time.perf_counter()) > 0:
                if early_s > _AWAKE_S:
                    time.sleep(early_s - _AWAKE_S)
            began = time.perf_counter()
            infer()
            ended = time.perf_counter()
            busy_s += ended - began
            samples_ms.append(1000 * (ended - due))
        self._behind_s = ended - due
        return samples_ms, max(busy_s, len(samples_ms) / self._rate_hz)


def time_flat_out(
    infer: Callable[[], object],
    seconds: float,
    min_count: int,
    clock: Callable[[], float] = time.perf_counter,
    max_count: int = 100_000,
) -> tuple[list[float], float]:
    """The same without a schedule: each inference starts as the last one ends."""
    samples_ms: list[float] = []
    began = time.perf_counter()
    while (wall_s := time.perf_counter() - began) < seconds or len(samples_ms) < min_count:
        start = clock()
        infer()
        samples_ms.append((clock() - start) * 1000)
        if len(samples_ms) >= max_count:
            return samples_ms, time.perf_counter() - began
    return samples_ms, wall_s
