"""The compiled loops that read the tubes, against plain NumPy and SciPy."""

import numpy as np
import pytest
from scipy.signal import detrend

from felsight.streaking.tubes import binning, digitiser, dipole
from felsight.streaking.tubes.readings import fit_streak, read_tubes
from felsight.streaking.tubes.signal import has_signal

ANGLES = np.radians(22.5 * np.arange(16))


def test_rebinning_differences_the_running_charge():
    rng = np.random.default_rng(0)
    traces, edges = rng.normal(size=(2, 3, 50)).astype(np.float32), -np.sort(-rng.uniform(0, 49, (3, 12)))
    found = binning._rebin(traces, edges)
    for shot, tube in np.ndindex(2, 3):
        running = np.interp(edges[tube], np.arange(51) - 0.5, np.r_[0, traces[shot, tube].cumsum()])
        assert found[shot, :, tube] == pytest.approx(-np.diff(running), abs=1e-5)


def test_the_baseline_is_the_mean_within_three_sigma_of_the_median():
    traces = np.random.default_rng(1).standard_t(2, (5, 200)).astype(np.float32) + 30
    away = np.abs(traces - np.median(traces, axis=1, keepdims=True))
    expected = traces.mean(axis=1, where=away <= 4.5 * np.median(away, axis=1, keepdims=True))
    assert digitiser._means_near_median(traces) == pytest.approx(expected, rel=1e-6)


def test_a_tubes_readings_are_sums_along_energy():
    images = np.random.default_rng(2).poisson(2, (6, 40, 16)).astype(np.float32)
    images[4, :, 2], images[1, :, 9] = images[3, :, 2], 7
    readings, phases = read_tubes(images), 2 * np.pi * (np.arange(40) - 19.5) / 40
    assert readings.yields == pytest.approx(images.sum(axis=1))
    assert readings.noise == pytest.approx((np.diff(images, 2, axis=1) ** 2).sum(axis=1) / 6)
    assert readings.line == pytest.approx(np.exp(1j * phases) @ images, abs=1e-4)
    assert np.array_equal(readings.filled, np.count_nonzero(images, axis=1))
    assert np.argwhere(readings.stuck).tolist() == [[1, 9], [4, 2]]


def test_each_line_is_predicted_by_a_fit_that_leaves_it_out():
    rng = np.random.default_rng(3)
    positions, sizes = 0.3 + np.cos(ANGLES - 1) + rng.normal(0, 0.2, 16), rng.dirichlet(np.full(16, 5))
    basis = np.c_[np.ones(16), np.cos(ANGLES), np.sin(ANGLES)]
    streak = fit_streak((sizes * np.exp(1j * positions))[None], np.ones((1, 16), bool), ANGLES)
    for tube in range(16):
        weighted = basis.T * sizes * (np.arange(16) != tube)
        terms = np.linalg.solve(weighted @ basis + np.diag([1e-6, 1e-3, 1e-3]), weighted @ positions)
        assert streak.predicted[0, tube] == pytest.approx(basis[tube] @ terms)


def test_signal_is_a_correlation_of_neighbouring_bins_beyond_that_of_noise():
    line = np.exp(-((np.arange(60)[:, None] - 25) ** 2) / 8)
    images = np.random.default_rng(4).normal(np.linspace(0, 3, 200)[:, None, None] * line, 1, (200, 60, 16))
    images, failed = images.astype(np.float32), np.tile(np.arange(16) == 7, (200, 1))
    shapes = detrend(np.delete(images, 7, axis=2), axis=1)
    correlation = (shapes[:, 1:] * shapes[:, :-1]).sum(axis=(1, 2)) / (shapes**2).sum(axis=(1, 2))
    expected = correlation > 3 / np.sqrt(900) + 2 / 900
    assert 0.2 < expected.mean() < 0.8
    assert np.array_equal(has_signal(images, failed), expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_dipole_search_takes_the_pattern_of_least_capped_miss(seed):
    rng = np.random.default_rng(seed)
    yields, votes, nominal = rng.random((3, 16))
    fits = yields + rng.normal(0, 0.3, (50, 16))
    floors = 0.03 * np.abs(fits).max(axis=1, keepdims=True)
    misses = np.abs(np.log((yields + floors) / (fits.clip(0) + floors))) + 5 * (-fits - floors).clip(0)
    costs = votes * misses.clip(max=0.55) ** 2 + 0.002 * np.abs(fits - nominal)
    assert dipole._least_missed(yields, fits, votes, nominal) == costs.sum(axis=1).argmin()
    weights = (misses < 0.55) / (np.abs(fits) / floors + 0.2 / 0.03) ** 2
    assert dipole._follower_weights(yields, fits[0], votes) == pytest.approx(weights[0])
