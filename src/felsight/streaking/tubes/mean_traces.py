"""Find a raw scan's mean trace at each energy, and the photoline in it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.streaking.tubes.digitiser import Digitiser, robust_sigma
from felsight.streaking.tubes.laws import FEWEST_ENERGIES

# A scan with more energies than this, or whose energy is read back shot by shot, is gathered into this many.
_MOST_STEPS = 64
# The widths of the lines that are looked for, as standard deviations in samples.
_WIDTHS = 2 ** np.arange(0, 5.6, 0.5)
_LINE_SIGMAS = 6.0
# What does not move with the energy, as the prompt peak and Auger lines, may change its height by this share.
_FIXED_SCATTER = 0.5
# No mean trace is taken to be quieter than this share of the tallest one.
_LEAST_NOISE = 1e-4


@dataclass(frozen=True)
class Steps:
    """Steps puts the scan's energies in groups, each of which begins at one of `starts_ev`."""

    starts_ev: FloatArray

    @classmethod
    def of(cls, energies_ev: FloatArray, name: str) -> "Steps":
        values = np.unique(energies_ev[np.isfinite(energies_ev) & (energies_ev > 0)])
        if len(values) < FEWEST_ENERGIES:
            raise InputError(
                f"{name} takes {len(values)} values in this scan, and a law needs {FEWEST_ENERGIES}. "
                "Give the whole scan, and name its energy in eV with --energy."
            )
        if len(values) <= _MOST_STEPS:
            return cls(values)
        starts = [values[0]]
        while (at := np.searchsorted(values, starts[-1] + np.ptp(values) / _MOST_STEPS)) < len(values):
            starts.append(values[at])
        return cls(np.array(starts))

    def places(self, energies_ev: FloatArray) -> IntArray:
        """Return each shot's step, or -1 for a shot with no energy."""
        return np.searchsorted(self.starts_ev, energies_ev, side="right") - 1


class _StepTotals(NamedTuple):
    """These are sums over the shots of one step. Traces that lack data are left out."""

    shots: Array
    energy: Array
    monitor: Array
    traces: Array
    sums: Array
    squares: Array

    @classmethod
    def of(cls, traces: FloatArray, energies_ev: Array, monitors: Array) -> "_StepTotals":
        whole = np.isfinite(traces).all(axis=2, keepdims=True)
        traces = np.where(whole, traces, 0)
        terms = np.ones(len(traces)), energies_ev, monitors, np.squeeze(whole, axis=2), traces, traces**2
        return cls(*(np.sum(term, axis=0, dtype=float) for term in terms))


@dataclass(frozen=True)
class MeanTraces:
    # The steps that have shots, and the mean energy and monitor of each.
    steps: Steps
    energies_ev: FloatArray
    monitor: FloatArray
    # (step, tube): how many traces went in. (step, tube, sample): their mean, upright, and its variance.
    counts: IntArray
    means: FloatArray
    variances: FloatArray

    @classmethod
    def gather(
        cls, scan: Iterable[Batch], digitiser: Digitiser, steps: Steps, energy: str, monitor: str
    ) -> "MeanTraces":
        totals: dict[int, _StepTotals] = {}
        for batch in scan:
            traces, places = digitiser.upright(batch), steps.places(batch.values[energy])
            monitors = batch.values.get(monitor, np.full(len(batch), np.nan))
            for step in np.unique(places[places >= 0]).tolist():
                rows = places == step
                more = _StepTotals.of(traces[rows], batch.values[energy][rows], monitors[rows])
                totals[step] = _StepTotals(*map(np.add, totals[step], more)) if step in totals else more
        if len(totals) < FEWEST_ENERGIES:
            raise InputError(f"Shots are left at {len(totals)} energies, and a law needs {FEWEST_ENERGIES}.")
        filled = sorted(totals)
        total = _StepTotals(*map(np.array, zip(*(totals[step] for step in filled), strict=True)))
        counts = np.maximum(total.traces, 1)
        means = total.sums / counts[..., None]
        variances = (total.squares / counts[..., None] - means**2) / counts[..., None]
        energies, monitors = total.energy / total.shots, total.monitor / total.shots
        return cls(Steps(steps.starts_ev[filled]), energies, monitors, counts, means, variances)


class Peaks(NamedTuple):
    """These are one tube's strongest moving line at each step."""

    found: BoolArray
    sample: IntArray
    sigma: FloatArray
    area: FloatArray


def noise_variances(moving: FloatArray, fixed: FloatArray, tallest: float) -> FloatArray:
    """Return the variances of a tube's mean traces (step, sample) off the photoline, less what is `fixed`."""
    noise = np.maximum(robust_sigma(moving), _LEAST_NOISE * tallest + 1e-30)
    return noise[:, None] ** 2 + (_FIXED_SCATTER * fixed) ** 2


def find_peaks(means: FloatArray, tallest: float) -> Peaks:
    """Find the photoline by matched filters in one tube's mean traces (step, sample).

    What stays in place is not the photoline.
    """
    fixed = np.median(means, axis=0)
    weights = 1 / noise_variances(means - fixed, fixed, tallest)
    steps, best = np.arange(len(means)), np.zeros(len(means))
    sample, sigma, area = np.zeros(len(means), int), np.ones(len(means)), np.zeros(len(means))
    for width in _WIDTHS:
        overlap = gaussian_filter1d((means - fixed) * weights, width)
        # The square of a Gaussian of unit area is one √2 narrower, with an area of 1 / (2 √π σ).
        norm = gaussian_filter1d(weights, width / np.sqrt(2)) / (2 * np.sqrt(np.pi) * width)
        scores = overlap / np.sqrt(norm)
        # Noise that is not white scatters more than the weights say.
        scores /= np.maximum(robust_sigma(scores), 1)[:, None]
        at = scores.argmax(axis=1)
        better = scores[steps, at] > best
        best[better], sample[better], sigma[better] = scores[steps, at][better], at[better], width
        area[better] = (overlap / norm)[steps, at][better]
    return Peaks(best > _LINE_SIGMAS, sample, sigma, area)
