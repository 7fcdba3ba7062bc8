"""The compiled loops of the physics, against plain NumPy and SciPy."""

import numpy as np
import pytest
from scipy.signal import peak_widths

from felsight.streaking.physics.orientation import fit_harmonics, turn
from felsight.streaking.physics.pulse_shape import full_width, share_of_period

STEPS = np.arange(80)
TWO_PEAKS = np.exp(-((STEPS - 20.3) ** 2) / 18) + 0.7 * np.exp(-((STEPS - 41) ** 2) / 8)


def test_the_full_width_spans_the_outermost_crossings():
    peaks = [20, 41]
    drops = TWO_PEAKS[peaks] - TWO_PEAKS.max() / 2
    _, _, left, right = peak_widths(TWO_PEAKS, peaks, 1, (drops, np.array([0, 30]), np.array([30, 79])))
    assert full_width(TWO_PEAKS) == pytest.approx(right[1] - left[0])


def test_the_share_of_the_period_is_the_shortest_stretch_with_nine_tenths():
    profile = np.roll(TWO_PEAKS, 50)
    lengths = [np.searchsorted(np.roll(profile, -first).cumsum(), 0.9 * profile.sum()) + 1 for first in STEPS]
    assert share_of_period(profile) == min(lengths) / 80


def test_turning_rolls_each_shots_tubes():
    images, turns = np.random.default_rng(0).random((3, 5, 8), np.float32), np.array([0, 3, -2])
    expected = [np.roll(image, by, axis=1) for image, by in zip(images, turns, strict=True)]
    assert np.array_equal(turn(images, turns), expected)


def test_the_harmonics_are_those_of_ridge_regression():
    rng, sizes = np.random.default_rng(1), np.array([10, 1, 1, 0.1, 0.1])
    angles, values, weights = np.sort(rng.uniform(0, 6.28, 9)), rng.normal(size=9), rng.random(9)
    basis = np.c_[np.ones(9), np.cos(angles), np.sin(angles), np.cos(2 * angles), np.sin(2 * angles)]
    rows = np.r_[np.sqrt(weights)[:, None] * basis, np.diag(1 / sizes)]
    expected = np.linalg.lstsq(rows, np.r_[np.sqrt(weights) * values, np.zeros(5)])[0]
    fitted, terms = fit_harmonics(values[None], weights[None], angles, sizes)
    assert terms[0] == pytest.approx(expected)
    assert fitted[0] == pytest.approx(basis @ expected)
