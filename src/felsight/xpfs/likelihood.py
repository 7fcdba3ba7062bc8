"""The paper's contrast estimator: negative-binomial maximum likelihood, with each frame's own mean."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import xlogy

from felsight.core.arrays import FloatArray, IntArray


def paper_beta(histogram: FloatArray, means: FloatArray, cells: FloatArray) -> float:
    """β from how often each photon count was seen, given that `cells[i]` cells had the mean `means[i]`.

    It reads low when frames hold few photons, because each frame's mean is fitted to the same counts.
    """
    at_least = np.cumsum(histogram[::-1])[::-1][1:]
    steps = np.arange(len(at_least))

    def misfit(beta: float) -> float:
        return float(cells @ xlogy(means + 1 / beta, 1 + beta * means) - at_least @ np.log1p(beta * steps))

    return float(minimize_scalar(misfit, bounds=(1e-6, 4), method="bounded", options={"xatol": 1e-7}).x)


def paper_contrast(photons: IntArray) -> float:
    """C = √β of whole photon maps (frame, row, column)."""
    means = photons.mean(axis=(1, 2))
    histogram = np.bincount(photons.ravel()).astype(float)
    return float(np.sqrt(paper_beta(histogram, means, np.full(len(means), photons[0].size))))
