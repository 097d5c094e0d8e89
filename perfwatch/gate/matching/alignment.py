"""Line up two sequences with the fewest edits, in time near linear in their length.

difflib is quadratic on repeated blocks, and has no substitutions: it would see one changed layer
among identical ones as a removal at the end, and shift every pair after it.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from math import isqrt

Match = tuple[int, int]  # an index in the base, and one in the head
# The end of a partial alignment: x, pairs so far, y, how many equal items lead up to it, the step before.
_Edit = tuple[int, int, int, int, "_Edit | None"]

_LOOKAHEAD = 16  # edits
_STRIDE = 32


def align(base: Sequence[Hashable], head: Sequence[Hashable]) -> list[Match]:
    """Indices of equal items, rising on both sides."""
    start = equal_run(base, head)
    tail = equal_run(base[start:][::-1], head[start:][::-1])
    base_end, head_end = len(base) - tail, len(head) - tail
    base, head = base[:base_end], head[:head_end]
    pairs = [(index, index) for index in range(start)]
    if not set(base[start:]).isdisjoint(head[start:]):
        # The search is quadratic in the edits. So one long look settles the usual case exactly,
        # and anything more changed is crossed in short ones.
        lookahead = max(_LOOKAHEAD, 3 * isqrt(base_end + head_end - 2 * start))
        x = y = start
        while x < base_end and y < head_end:
            step = _search(base, head, x, y, lookahead)
            x, y, lookahead = step[0], step[2], _LOOKAHEAD
            pairs += _pairs_up_to(step)
    return pairs + [(base_end + index, head_end + index) for index in range(tail)]


def in_order(pairs: Iterable[Match]) -> list[Match]:
    """The most pairs that do not cross."""
    ordered = sorted(pairs)
    lowest_ends: list[int] = []
    lengths = []
    for _, y in ordered:
        length = bisect_left(lowest_ends, y)
        lowest_ends[length : length + 1] = [y]
        lengths.append(length)
    wanted = len(lowest_ends) - 1
    kept = []
    for pair, length in zip(reversed(ordered), reversed(lengths), strict=True):
        if length == wanted:
            kept.append(pair)
            wanted -= 1
    return kept[::-1]


def _search(base: Sequence[Hashable], head: Sequence[Hashable], x: int, y: int, edits: int) -> _Edit:
    """Follow each diagonal as far as so many edits reach (Ukkonen's method)."""
    base_end, head_end = len(base), len(head)
    goal = base_end - head_end
    run = equal_run(base, head, x, y)
    front: dict[int, _Edit] = {x - y: (x + run, run, y + run, run, None)}
    for _ in range(edits):
        if goal in front and front[goal][0] == base_end:
            return front[goal]
        reached: dict[int, _Edit] = {}
        for diagonal in range(min(front) - 1, max(front) + 2):
            x, paired, before = -1, 0, None
            for source, advance in ((diagonal, 1), (diagonal - 1, 1), (diagonal + 1, 0)):
                step = front.get(source)
                if step is not None:
                    to = step[0] + advance
                    better = to > x or (to == x and step[1] > paired)
                    if better and to <= base_end and to - diagonal <= head_end:
                        x, paired, before = to, step[1], step
            if before is not None:
                y = x - diagonal
                equal = x < base_end and y < head_end and base[x] == head[y]
                run = equal_run(base, head, x, y) if equal else 0
                reached[diagonal] = (x + run, paired + run, y + run, run, before)
        front = reached
    # Lean towards the last diagonal, or a long insertion would be taken for substitutions.
    best = max(front.values(), key=lambda end: end[0] + end[2] - 2 * abs(end[0] - end[2] - goal))
    for _ in range(edits // 3):  # the last choices were made with the least in view
        best = best[4] or best
    return best


def equal_run(base: Sequence[Hashable], head: Sequence[Hashable], x: int = 0, y: int = 0) -> int:
    """How many items are equal from these indices on."""
    most = min(len(base) - x, len(head) - y)
    run = 0
    while run < most and base[x + run] == head[y + run]:
        run += 1
        while run % _STRIDE == 0 and run + _STRIDE <= most:
            if base[x + run : x + run + _STRIDE] != head[y + run : y + run + _STRIDE]:
                break
            run += _STRIDE
    return run


def _pairs_up_to(step: _Edit | None) -> list[Match]:
    pairs: list[Match] = []
    while step is not None:
        x, _, y, run, step = step
        pairs += [(x - back, y - back) for back in range(1, run + 1)]
    return pairs[::-1]
