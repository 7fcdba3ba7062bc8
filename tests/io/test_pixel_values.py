"""Marks and counts are told from measurements, in every number type."""

import numpy as np
import pytest

from felsight.core.pixels import looks_like_counts, marked, with_marks


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "u2", "i4", "u8", "f4", ">f8", ">u2"])
def test_pixels_that_a_reader_marks_are_found_again(counts, dtype):
    frames, bad = counts.astype(dtype), np.random.default_rng(0).random(counts.shape) < 0.1
    result = with_marks(frames, bad)
    assert np.array_equal(marked(result, counted=False), bad)
    assert np.array_equal(result[~bad], frames[~bad])


@pytest.mark.parametrize("kbar", [0.001, 0.3, 1.5, 4])
@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_photons_look_like_counts_however_bright(kbar, dtype):
    rng = np.random.default_rng(0)
    frames = rng.poisson(rng.gamma(2, kbar / 2, (10, 64, 64))).astype(dtype)
    frames[:, 7] = 65535 if dtype == "u2" else -1
    assert looks_like_counts(frames)


@pytest.mark.parametrize(("pedestal", "lowest"), [(0, -99), (0, 0), (15, 0), (3000, 0)])
def test_charge_does_not_look_like_counts(pedestal, lowest):
    rng = np.random.default_rng(0)
    adu = pedestal + 100 * rng.poisson(0.05, (10, 64, 64)) + rng.normal(0, 5, (10, 64, 64))
    assert not looks_like_counts(adu.clip(lowest))
    assert not looks_like_counts(np.rint(adu).clip(lowest).astype("i2"))
