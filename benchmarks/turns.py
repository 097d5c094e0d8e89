"""Time whole processes in turns, so that a machine's moods hit both sides alike."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

PERFWATCH = str(Path(sys.executable).with_name("perfwatch"))
# A child starts out with its parent's peak memory, so a small process starts the one that is measured.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(command: Sequence[object], cwd: Path | None = None, exit_codes: Sequence[int] = (0,)) -> Cost:
    with tempfile.NamedTemporaryFile("r") as figures:
        launched = [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, command)]
        done = subprocess.run(launched, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert done.returncode in exit_codes, done.stderr
        seconds, peak = map(float, figures.read().split())
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def python(code: str, *arguments: object) -> Callable[[], Cost]:
    return lambda: run([sys.executable, "-c", code, *arguments])


def perfwatch(
    *arguments: object, cwd: Path | None = None, exit_codes: Sequence[int] = (0,)
) -> Callable[[], Cost]:
    return lambda: run([PERFWATCH, *arguments], cwd, exit_codes)


def in_turns(work: Callable[[], Cost], reference: Callable[[], Cost], rounds: int) -> tuple[Cost, Cost]:
    """Each side's median time and highest memory."""
    turns = [(work(), reference()) for _ in range(rounds)]
    ours, theirs = (
        Cost(median(cost.seconds for cost in side), max(cost.megabytes for cost in side))
        for side in zip(*turns, strict=True)
    )
    return ours, theirs
