"""Each multiplying layer's speed against its work for each byte that it moves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from perfwatch.engine.derive import Engine
from perfwatch.engine.measurement import Device
from perfwatch.views.html.engine_charts import Tick
from perfwatch.views.palette import precision_color

_MOST_DOTS = 500


class Dot(NamedTuple):
    x: float
    y: float
    radius: float  # in pixels; the area follows the time
    color: str
    figures: str
    position: int


class Roofline(NamedTuple):
    dots: list[Dot]
    roof: list[tuple[float, float]]  # its left end, the ridge, and its right end
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    precisions: dict[str, str]  # their colours
    bandwidth_gb_s: float
    is_rated: bool  # the bandwidth is the device's; else the best that a layer reached
    best_tflop_s: float


class _LogAxis(NamedTuple):
    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[float]) -> "_LogAxis":
        return cls(min(values) / 2, max(values) * 2)

    def place(self, value: float) -> float:
        return math.log(value / self.low) / math.log(self.high / self.low)

    def ticks(self) -> list[Tick]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        factors = (1, 2, 5) if self.high / self.low < 1000 else (1,)
        values = (factor * 10.0**power for power in powers for factor in factors)
        return [Tick(self.place(value), f"{value:,g}") for value in values if self.low <= value <= self.high]


def memory_bandwidth_gb_s(device: Device) -> float | None:
    """From trtexec's `5120 bits` and `1.512 GHz`. Memory moves data twice a cycle."""
    if "Orin" in (device.name or ""):  # which gives its GPU's clock as the memory's
        return None
    try:
        bits = float(str(device.properties["Memory Bus Width"]).removesuffix(" bits"))
        ghz = float(str(device.properties["Memory Clock Rate"]).removesuffix(" GHz"))
    except (KeyError, ValueError):
        return None
    return 2 * ghz * bits / 8 if 0 < ghz * bits < math.inf else None


def roofline(engine: Engine) -> Roofline | None:
    """None without a layer whose work, sizes and time are all known."""
    known = [
        (layer.latency_ms, position, layer.flops / moved, layer.flops / layer.latency_ms / 1e9)
        for position, layer in enumerate(engine.layers)
        if layer.flops and layer.latency_ms and (moved := layer.bytes_moved)
    ]
    if not known:
        return None
    best = max(speed for *_, speed in known)
    rated = memory_bandwidth_gb_s(engine.measurement.device)
    bandwidth = rated or max(1000 * speed / intensity for *_, intensity, speed in known)
    known = sorted(known, reverse=True)[:_MOST_DOTS]
    ridge = 1000 * best / bandwidth
    across = _LogAxis.around([ridge, *(intensity for *_, intensity, _ in known)])
    up = _LogAxis.around([best, *(speed for *_, speed in known)])
    start = max(across.low, 1000 * up.low / bandwidth)
    corners = ((start, start * bandwidth / 1000), (ridge, best), (across.high, best))

    dots, precisions = [], {}
    for ms, position, intensity, speed in known:
        layer = engine.layers[position]
        color = precisions[layer.precision or "unknown"] = precision_color(layer.precision)
        figures = f"{speed:,.3g} TFLOP/s at {intensity:,.1f} FLOPs a byte"
        radius = round(max((10 if len(known) < 100 else 6) * math.sqrt(ms / known[0][0]), 2.5), 1)
        dots.append(Dot(across.place(intensity), 1 - up.place(speed), radius, color, figures, position))
    return Roofline(
        dots=dots,
        roof=[(across.place(x), 1 - up.place(y)) for x, y in corners],
        x_ticks=across.ticks(),
        y_ticks=[tick._replace(at=1 - tick.at) for tick in up.ticks()],
        precisions=precisions,
        bandwidth_gb_s=bandwidth,
        is_rated=rated is not None,
        best_tflop_s=best,
    )
