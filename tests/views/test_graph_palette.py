from itertools import combinations, pairwise

import numpy as np
import pytest

from perfwatch.views.palette import KIND_COLORS, PRECISION_COLORS, heat_color, text_color

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "protanopia": [
        [0.152286, 1.052583, -0.204868],
        [0.114503, 0.786281, 0.099216],
        [-0.003882, -0.048116, 1.051998],
    ],
    "deuteranopia": [
        [0.367322, 0.860646, -0.227968],
        [0.280085, 0.672501, 0.047413],
        [-0.011820, 0.042940, 0.968881],
    ],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def linear(color):
    channels = np.array(list(bytes.fromhex(color[1:]))) / 255
    return np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)


def luminance(color):
    return TO_XYZ[1] @ linear(color)


def lab(rgb):
    x, y, z = np.cbrt(TO_XYZ @ np.clip(rgb, 0, 1) / TO_XYZ.sum(axis=1))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("colors", [KIND_COLORS, PRECISION_COLORS], ids=["kinds", "precisions"])
def test_the_colour_blind_can_tell_the_colours_apart(vision, colors):
    seen = {name: lab(np.array(VISIONS[vision]) @ linear(color)) for name, color in colors.items()}
    assert [(a, b) for a, b in combinations(seen, 2) if np.linalg.norm(seen[a] - seen[b]) < 10] == []


def test_heat_grows_darker():
    assert all(a > b for a, b in pairwise(luminance(heat_color(step / 20)) for step in range(21)))


def test_text_has_enough_contrast():
    for color in [
        *KIND_COLORS.values(),
        *PRECISION_COLORS.values(),
        *(heat_color(n / 20) for n in range(21)),
    ]:
        dark, light = sorted([luminance(color), luminance(text_color(color))])
        assert (light + 0.05) / (dark + 0.05) >= 4.5
