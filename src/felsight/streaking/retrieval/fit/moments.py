"""Find the pulse's moments with their errors, and the finest detail that a shot can show."""

import math
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray, Index
from felsight.core.compiling import compiled
from felsight.streaking.retrieval.fit.algebra import standard_error
from felsight.streaking.retrieval.fit.mixture import (
    EACH,
    ELECTRONS,
    ENERGY,
    KICK,
    SHARED,
    TIME,
    TIME_VARIANCE,
    gaussian_at,
    gaussians_in,
    merged,
)


class Errors(NamedTuple):
    """These are the standard errors of the kick, and of the whole pulse's means and variances."""

    kick: float
    time: float
    time_variance: float
    energy: float
    energy_variance: float


@compiled
def _errors_along(
    parameters: FloatArray, lower: FloatArray, axis: Index, mean: float, variance: float
) -> tuple[float, float]:
    """Return the errors of the mean and variance along TIME or ENERGY, which their variances follow."""
    electrons = merged(parameters).electrons
    of_mean, of_variance = np.zeros(len(parameters)), np.zeros(len(parameters))
    for row in range(SHARED, len(parameters), EACH):
        share, apart = parameters[row + ELECTRONS] / electrons, parameters[row + axis] - mean
        of_mean[row + ELECTRONS], of_mean[row + axis] = apart / electrons, share
        of_variance[row + ELECTRONS] = (parameters[row + axis + 1] + apart * apart - variance) / electrons
        of_variance[row + axis], of_variance[row + axis + 1] = 2 * share * apart, share
    return standard_error(lower, of_mean), standard_error(lower, of_variance)


@compiled
def errors_of(parameters: FloatArray, lower: FloatArray) -> Errors:
    whole, of_kick = merged(parameters), np.zeros(len(parameters))
    of_kick[KICK] = 1
    time, time_variance = _errors_along(parameters, lower, np.int64(TIME), whole.time, whole.time_variance)
    energy, energy_variance = _errors_along(
        parameters, lower, np.int64(ENERGY), whole.energy, whole.energy_variance
    )
    return Errors(standard_error(lower, of_kick), time, time_variance, energy, energy_variance)


@compiled
def shortest_variances(
    parameters: FloatArray, fisher: FloatArray, resolution: float, hbar: float
) -> FloatArray:
    """Return for each Gaussian the variance in time below which it cannot be, or be seen to be.

    These are the transform limit of its line's whole width, and that variance's own error.
    """
    shortest = np.empty(gaussians_in(parameters))
    for number in range(len(shortest)):
        row = SHARED + EACH * number + TIME_VARIANCE
        limit = hbar * hbar / (4 * (gaussian_at(parameters, number).energy_variance + resolution))
        shortest[number] = min(max(limit, 1.5 / math.sqrt(fisher[row, row] + 1e-9)), 0.25)
    return shortest


@compiled
def momentary_bandwidth(parameters: FloatArray) -> float:
    """Return the Gaussians' mean variance in energy."""
    summed = 0.0
    for number in range(gaussians_in(parameters)):
        part = gaussian_at(parameters, number)
        summed += part.electrons * part.energy_variance
    return summed / merged(parameters).electrons
