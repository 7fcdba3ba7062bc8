"""Fit the photoline in each tube at each step of a raw scan, together with the tubes' response."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from scipy.ndimage import gaussian_filter1d

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.errors import InputError
from felsight.streaking.physics.tube import Tube
from felsight.streaking.tubes.laws import FEWEST_ENERGIES, fit_law
from felsight.streaking.tubes.mean_traces import MeanTraces, Peaks, find_peaks, noise_variances
from felsight.streaking.tubes.response import STEPS, LineShape, LineTraces, fit_responses

# A line reaches this many standard deviations each way.
_LINE_REACH = 4
# Its background is taken from this many samples before it.
_BACKGROUND_SAMPLES = 16
# A line is no exact Gaussian, so no sample of it is fitted to better than this share.
_SHAPE_ERROR = 0.01
# The response is drawn through points this share of the narrowest line's width apart, and at most this far.
_STEP_SHARE, _LONGEST_STEP = 0.67, 15
# A line whose width is off by much more than this share has merged with another.
_WIDTH_SCATTER = 0.05


@dataclass(frozen=True)
class Photolines:
    # In samples: each is (step, tube), and NaN where no line was found.
    centre: FloatArray
    sigma: FloatArray
    area: FloatArray
    # (tube, tap). A dark tube has the others' mean.
    responses: FloatArray

    def core_sigma(self, energies_ev: FloatArray, tubes: tuple[Tube, ...]) -> float:
        """Return one electron's own width in samples: what a line would keep if it had no width in energy."""
        dispersions = np.transpose([tube.samples_per_ev(energies_ev) for tube in tubes])
        known = np.isfinite(self.sigma) & np.isfinite(dispersions)
        sigmas, samples_per_ev = self.sigma[known], dispersions[known]

        def misses(widths: FloatArray) -> FloatArray:
            core, line_ev = widths
            return np.log(np.hypot(core, line_ev * samples_per_ev) / sigmas)

        start = sigmas.min(), np.median(sigmas / samples_per_ev)
        core, _ = scipy.optimize.least_squares(misses, start, loss="cauchy", f_scale=_WIDTH_SCATTER).x
        return abs(float(core))


class _LitTube(NamedTuple):
    """This is a tube with a first law, and the steps at which its peaks follow that."""

    place: int
    peaks: Peaks
    law: Tube
    steps: IntArray

    @property
    def rough_shape(self) -> LineShape:
        area, sample, sigma = (
            part[self.steps] for part in (self.peaks.area, self.peaks.sample, self.peaks.sigma)
        )
        return LineShape(area.astype(float), sample.astype(float), np.log(sigma), np.zeros(len(area)))

    def under_satellites(self, satellites_ev: tuple[float, ...], samples: int) -> BoolArray:
        """Mark (line, sample) under satellites, which trail the photoline and would pass for its tail."""
        energies = self.law.energy_ev(self.rough_shape.centre[:, None])
        reach_ev = _LINE_REACH * self.peaks.sigma[self.steps, None] / self.law.samples_per_ev(energies)
        offsets = self.law.energy_ev(np.arange(samples, dtype=float)) - energies
        under = np.zeros(offsets.shape, bool)
        for satellite_ev in satellites_ev:
            under |= np.abs(offsets - satellite_ev) < reach_ev
        return under & (np.abs(offsets) > reach_ev)


def _lit_tubes(traces: MeanTraces) -> list[_LitTube]:
    lit, tubes, tallest = [], traces.means.shape[1], traces.means.max()
    for tube in range(tubes):
        peaks = find_peaks(traces.means[:, tube], tallest)
        if law := fit_law(peaks.sample[peaks.found].astype(float), traces.energies_ev[peaks.found]):
            lit.append(_LitTube(tube, peaks, law.tube, np.flatnonzero(peaks.found)[law.used]))
    if len(lit) < tubes / 2:
        raise InputError(
            f"Only {len(lit)} of the {tubes} tubes show a line that moves with the energy, at "
            f"{FEWEST_ENERGIES} energies or more. Check --energy, and scan one photoline with the laser off."
        )
    return lit


def _moving_part(traces: MeanTraces, tube: _LitTube, step: int) -> tuple[FloatArray, FloatArray]:
    """Return a tube's mean traces (line, sample) less what stays at every energy, and their variances."""
    means, peaks, rows = traces.means[:, tube.place], tube.peaks, tube.steps
    after_peak = np.arange(means.shape[1]) - peaks.sample[:, None]
    reach = _LINE_REACH * peaks.sigma[:, None]
    in_line = peaks.found[:, None] & (after_peak > -reach) & (after_peak < reach + STEPS * step)
    fixed = np.ma.median(np.ma.array(means, mask=in_line), axis=0).filled(0)
    moving = (means - fixed)[rows]
    noise = noise_variances(moving, fixed, traces.means.max())
    # Counted electrons add a variance in proportion to their signal.
    signal, shots = gaussian_filter1d(moving, step).clip(0), traces.counts[rows, tube.place, None]
    core = (np.abs(after_peak) <= reach / 2)[rows]
    excess = shots * (traces.variances[rows, tube.place] - noise)
    per_signal = max(excess[core].sum() / signal[core].sum(), 0)
    return moving, noise + per_signal * signal / shots + (_SHAPE_ERROR * signal) ** 2


def _lines_of(traces: MeanTraces, tube: _LitTube, step: int, satellites_ev: tuple[float, ...]) -> LineTraces:
    moving, variances = _moving_part(traces, tube, step)
    variances[tube.under_satellites(satellites_ev, moving.shape[1])] = np.inf
    reach = int(_LINE_REACH * tube.peaks.sigma[tube.steps].max())
    from_peak = np.arange(-reach - _BACKGROUND_SAMPLES, reach + STEPS * step)
    samples = tube.peaks.sample[tube.steps, None] + from_peak
    inside = samples.clip(0, moving.shape[1] - 1)
    values, variances = (np.take_along_axis(part, inside, axis=1) for part in (moving, variances))
    variances = np.where(inside == samples, variances, np.inf)
    return LineTraces(samples.astype(float), values, variances, tube.law.t0)


def fit_photolines(traces: MeanTraces, satellites_ev: tuple[float, ...]) -> Photolines:
    lit = _lit_tubes(traces)
    narrowest = np.median([tube.peaks.sigma[tube.steps].min() for tube in lit])
    step = int(np.clip(_STEP_SHARE * narrowest, 1, _LONGEST_STEP))
    lines = [_lines_of(traces, tube, step, satellites_ev) for tube in lit]
    fits = fit_responses(lines, [tube.rough_shape for tube in lit], step)
    centre, sigma, area = np.full((3, *traces.counts.shape), np.nan)
    responses = np.tile(np.mean([fit.taps for fit in fits], axis=0), (centre.shape[1], 1))
    for tube, fit in zip(lit, fits, strict=True):
        centre[tube.steps, tube.place] = fit.lines.centre
        sigma[tube.steps, tube.place] = np.exp(fit.lines.log_sigma)
        area[tube.steps, tube.place] = fit.lines.area
        responses[tube.place] = fit.taps
    return Photolines(centre, sigma, area, responses)
