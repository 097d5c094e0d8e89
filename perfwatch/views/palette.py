"""Colours that the colour-blind can tell apart, from the Okabe-Ito and Paul Tol schemes."""

from perfwatch.engine.layer import Kind

UNKNOWN_COLOR = "#BBBBBB"
SLOWER_COLOR = "#882255"
FASTER_COLOR = "#0072B2"

# Vermilion is the reformats' alone, so that they stand out.
KIND_COLORS: dict[Kind, str] = {
    "convolution": "#0072B2",
    "deconvolution": "#332288",
    "matmul": "#56B4E9",
    "attention": "#CC79A7",
    "pooling": "#009E73",
    "reformat": "#D55E00",
    "plugin": "#F0E442",
    "opaque": "#882255",
    "stage": "#117733",
    "other": "#777777",
    "constant": "#DDCC77",
    "noop": "#DDDDDD",
    "unknown": UNKNOWN_COLOR,
}

# As in TREx, FP32 is the reddest, FP16 orange and INT8 green.
PRECISION_COLORS: dict[str, str] = {
    "FP32": "#CC3311",
    "FP16": "#E69F00",
    "BF16": "#CC79A7",
    "FP8": "#56B4E9",
    "FP4": "#332288",
    "INT64": "#444444",
    "INT32": "#777777",
    "INT8": "#009E73",
    "UINT8": "#99DDCC",
    "INT4": "#0072B2",
    "BOOL": "#DDCC77",
}

_HEAT_STOPS = ("#FFFFE5", "#A1DAB4", "#41B6C4", "#225EA8", "#081D58")


def precision_color(precision: str | None) -> str:
    return PRECISION_COLORS.get(precision or "", UNKNOWN_COLOR)


def heat_color(fraction: float) -> str:
    """From pale at 0 to dark at 1, so that the order survives without colour vision."""
    place = min(max(fraction, 0), 1) * (len(_HEAT_STOPS) - 1)
    stop = min(int(place), len(_HEAT_STOPS) - 2)
    return _mix(_HEAT_STOPS[stop], _HEAT_STOPS[stop + 1], place - stop)


def tint(color: str, paleness: float) -> str:
    """`color` mixed with white, as a background for text."""
    return _mix(color, "#FFFFFF", paleness)


def text_color(background: str) -> str:
    """Black or white, whichever has the higher WCAG contrast on a `#RRGGBB` background."""
    red, green, blue = (_linear(channel / 255) for channel in _channels(background))
    return "#000000" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.179 else "#FFFFFF"


def _linear(channel: float) -> float:
    return channel / 12.92 if channel <= 0.04045 else ((channel + 0.055) / 1.055) ** 2.4


def _channels(color: str) -> bytes:
    return bytes.fromhex(color.removeprefix("#"))


def _mix(first: str, second: str, share: float) -> str:
    pairs = zip(_channels(first), _channels(second), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex().upper()
