"""Lanes and bit flags against NumPy."""

import numpy as np
import pytest

from felsight.core.compiling import compiled
from felsight.core.flags import places_above, room_for_places
from felsight.core.lanes import filled, largest, load, smallest, store, total


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
@pytest.mark.parametrize("length", [0, 63, 64, 1000])
def test_the_places_above_a_threshold_are_numpys(share, length):
    values, places = np.random.default_rng(0).random(length, np.float32), room_for_places(length)
    values[5::70] = np.nan
    count = places_above(values, 1.0 - share, places)
    assert np.array_equal(places[:count], np.flatnonzero(values > 1 - share))


@compiled
def on_lanes(values, out):
    a, b = load(values, 1), load(values, 9)
    found = np.sqrt(np.maximum(a, 0.3)) / (2 - b) + np.minimum(a, b) * filled(3.0)
    store(out, 1, found)
    return total(found), largest(found), smallest(found)


def test_lanes_do_numpys_arithmetic():
    values, out = np.random.default_rng(0).random(17, np.float32), np.zeros(10, np.float32)
    a, b = values[1:].reshape(2, 8)
    expected = np.sqrt(a.clip(0.3)) / (2 - b) + 3 * np.where(a < b, a, b)
    assert on_lanes(values, out) == pytest.approx((expected.sum(), expected.max(), expected.min()), rel=1e-6)
    assert out == pytest.approx([0, *expected, 0], rel=1e-6)
