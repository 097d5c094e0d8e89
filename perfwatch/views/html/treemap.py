"""Tiles of given areas that are as near to squares as a greedy layout makes them."""

from collections.abc import Sequence
from typing import NamedTuple


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


def squarify(sizes: Sequence[float], box: Box) -> list[Box]:
    """A box for each size, in their order. Sizes are positive, and lay out best the largest first."""
    boxes: list[Box] = []
    while len(boxes) < len(sizes):
        # Each strip runs along the shorter side of what is left, and grows while its worst tile improves.
        left = sizes[len(boxes) :]
        short, long = sorted((box.width, box.height))
        whole = sum(left)
        count, scale = 1, short * long / whole
        while count < len(left) and _worst(left[: count + 1], scale, short) <= _worst(
            left[:count], scale, short
        ):
            count += 1
        in_strip = sum(left[:count])
        depth, along, upright = long * in_strip / whole, 0.0, box.width >= box.height
        for size in left[:count]:
            length = short * size / in_strip
            tile = Box(box.x, box.y + along, depth, length)
            boxes.append(tile if upright else Box(box.x + along, box.y, length, depth))
            along += length
        box = (
            Box(box.x + depth, box.y, box.width - depth, box.height)
            if upright
            else Box(box.x, box.y + depth, box.width, box.height - depth)
        )
    return boxes


def _worst(strip: Sequence[float], scale: float, side: float) -> float:
    """The highest ratio of sides among a strip's tiles."""
    square = (sum(strip) * scale / side) ** 2
    return max(max(strip) * scale / square, square / (min(strip) * scale))
