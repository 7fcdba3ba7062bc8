"""The batched solver against SciPy, which is given the members of a fit as one long problem."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from felsight.xpfs.relaxation.least_squares import Linearised, Problems, best_of, minimised

TIMES, NOISE = np.linspace(0, 3, 12), 0.01


def decay(parameters):
    height, rate, floor = np.moveaxis(parameters, -1, 0)[..., None]
    return height * np.exp(-rate * TIMES) + floor


@pytest.mark.parametrize("highest_floor", [1, 0.15], ids=["free", "at its limit"])
def test_members_that_share_a_parameter_have_scipys_minimum_and_covariance(highest_floor):
    truth = np.array([[1, 2, 0.2], [0.5, 1, 0.2]])
    data = decay(truth) + np.random.default_rng(0).normal(0, NOISE, (2, len(TIMES)))
    upper = np.tile([5, 5, highest_floor], (1, 2, 1)).astype(float)
    whitening = np.tile(np.eye(len(TIMES)) / NOISE, (2, 1, 1))
    problems = Problems(decay, data, whitening, np.array([[0, 1]]), 0 * upper, upper, own=2)
    found = minimised(problems, np.full(upper.shape, 0.1))

    # Where each member's parameters lie among SciPy's five.
    places = np.array([[0, 1, 4], [2, 3, 4]])
    bounds = 0, [5, 5, 5, 5, highest_floor]
    expected = least_squares(lambda x: (decay(x[places]) - data).ravel() / NOISE, [0.1] * 5, bounds=bounds)
    covariance = np.linalg.inv(expected.jac.T @ expected.jac)[places[:, :, None], places[:, None]]
    assert found[0] == pytest.approx(expected.x[places], rel=1e-4)
    assert Linearised(problems.slopes(found), own=2).covariance[0] == pytest.approx(covariance, rel=1e-3)


def test_the_best_of_several_starts_is_the_deeper_minimum():
    def wave(parameters):
        return np.sin(parameters * TIMES)

    upper, starts = np.full((1, 1, 1), 9.0), np.reshape([1.0, 4.8, 8.0], (3, 1, 1, 1))
    data, whitening = np.sin(5 * TIMES)[None], np.eye(len(TIMES))[None] / NOISE
    problems = Problems(wave, data, whitening, np.array([[0]]), 0 * upper, upper, own=1)
    assert abs(minimised(problems, starts[0]).item() - 5) > 1
    assert best_of(problems, starts).item() == pytest.approx(5, abs=1e-4)
