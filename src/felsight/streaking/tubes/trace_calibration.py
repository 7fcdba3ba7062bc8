"""A ring's calibration from the raw traces of a photoline scan: laws, transmissions and electronics."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Axis, Findings, Quantity
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.tube import Tube
from felsight.streaking.tubes.calibration import TubeCalibration, calibrate
from felsight.streaking.tubes.digitiser import Digitiser, shortest_repeat
from felsight.streaking.tubes.electron_charge import LinePlaces, electron_charge
from felsight.streaking.tubes.laws import FEWEST_ENERGIES, Law, fit_law
from felsight.streaking.tubes.mean_traces import MeanTraces, Peaks, Steps, find_peaks, noise_variances
from felsight.streaking.tubes.response import STEPS, Lines, LineShape, fit_responses
from felsight.streaking.tubes.scan import Scan

# A line reaches this many standard deviations each way. Its background is taken from this many samples
# before.
_LINE_REACH, _BACKGROUND_SAMPLES = 4, 16
# A line is no exact Gaussian, so no sample of it is fitted to better than this share.
_SHAPE_ERROR = 0.01
# The response is drawn through points this share of the narrowest line's width apart, and at most this far.
_STEP_SHARE, _LONGEST_STEP = 0.67, 15
# A line whose width is off by much more than this share has merged with another.
_WIDTH_SCATTER = 0.05
# Lines show the response's detail if the narrowest is within this factor of one electron's width.
_NARROW_ENOUGH = 3.0


def _under_satellites(
    law: Tube, peaks: Peaks, rows: IntArray, satellites_ev: tuple[float, ...], samples: int
) -> BoolArray:
    """(line, sample). A satellite trails the photoline as a tail does, and would be taken for one in part."""
    energies = law.energy_ev(peaks.sample[rows, None] + 0.0)
    reach_ev = _LINE_REACH * peaks.sigma[rows, None] / law.samples_per_ev(energies)
    offsets = law.energy_ev(np.arange(samples, dtype=float)) - energies
    under = np.zeros(offsets.shape, bool)
    for satellite_ev in satellites_ev:
        under |= (np.abs(offsets - satellite_ev) < reach_ev) & (np.abs(offsets) > reach_ev)
    return under


def _lines_about(
    traces: MeanTraces, tube: int, peaks: Peaks, law: Law, step: int, satellites_ev: tuple[float, ...]
) -> tuple[Lines, LineShape]:
    """The stretches that hold the peaks which follow the law, less what does not move with the energy."""
    means, rows = traces.means[:, tube], np.flatnonzero(peaks.found)[law.used]
    every = np.arange(means.shape[1])
    after_peak, reach = every - peaks.sample[:, None], _LINE_REACH * peaks.sigma[:, None]
    in_line = peaks.found[:, None] & (after_peak > -reach) & (after_peak < reach + STEPS * step)
    fixed = np.ma.median(np.ma.array(means, mask=in_line), axis=0).filled(0)
    moving, variances = (means - fixed)[rows], noise_variances(means - fixed, fixed, traces.means.max())[rows]
    # Counted electrons add a variance in proportion to their signal.
    signal, core = gaussian_filter1d(moving, step).clip(0), (np.abs(after_peak) <= reach / 2)[rows]
    counted = traces.counts[rows, tube, None]
    per_signal = (counted * (traces.variances[rows, tube] - variances))[core].sum() / signal[core].sum()
    variances += max(per_signal, 0) * signal / counted + (_SHAPE_ERROR * signal) ** 2
    variances[_under_satellites(law.tube, peaks, rows, satellites_ev, len(every))] = np.inf
    widest = int(reach[rows].max())
    samples = peaks.sample[rows, None] + np.arange(-widest - _BACKGROUND_SAMPLES, widest + STEPS * step)
    inside = samples.clip(0, every[-1])
    values, variances = (np.take_along_axis(part, inside, axis=1) for part in (moving, variances))
    lines = Lines(samples.astype(float), values, np.where(inside == samples, variances, np.inf), law.tube.t0)
    return lines, LineShape(
        peaks.area[rows], peaks.sample[rows] + 0.0, np.log(peaks.sigma[rows]), np.zeros(len(rows))
    )


def _photolines(traces: MeanTraces, satellites_ev: tuple[float, ...]) -> tuple[LinePlaces, FloatArray]:
    """Each tube's line at each step, and its response (tube, tap).

    A dark tube gets the others' mean response.
    """
    steps, tubes, _ = traces.means.shape
    peaks = [find_peaks(traces.means[:, tube], traces.means.max()) for tube in range(tubes)]
    tried = (fit_law(own.sample[own.found] + 0.0, traces.energies_ev[own.found]) for own in peaks)
    laws = {tube: law for tube, law in enumerate(tried) if law}
    if len(laws) < tubes / 2:
        raise InputError(
            f"Only {len(laws)} of the {tubes} tubes show a line that moves with the energy, "
            f"at {FEWEST_ENERGIES} "
            "energies or more. Check --energy, and scan one photoline with the laser off."
        )
    narrowest = np.median(
        [peaks[tube].sigma[peaks[tube].found][law.used].min() for tube, law in laws.items()]
    )
    step = int(np.clip(_STEP_SHARE * narrowest, 1, _LONGEST_STEP))
    lines, starts = zip(
        *(_lines_about(traces, tube, peaks[tube], law, step, satellites_ev) for tube, law in laws.items()),
        strict=True,
    )
    fits = fit_responses(list(lines), list(starts), step)
    responses = np.tile(np.mean([fit.taps for fit in fits], axis=0), (tubes, 1))
    places = LinePlaces(*np.full((3, steps, tubes), np.nan))
    for (tube, law), fit in zip(laws.items(), fits, strict=True):
        at = np.flatnonzero(peaks[tube].found)[law.used], tube
        places.centre[at], places.sigma[at], places.area[at] = (
            fit.lines.centre,
            np.exp(fit.lines.log_sigma),
            fit.lines.area,
        )
        responses[tube] = fit.taps
    return places, responses


def _core_sigma(places: LinePlaces, energies_ev: FloatArray, tubes: tuple[Tube, ...]) -> float:
    """One electron's own width in samples: what a line would keep if it had no width in energy."""
    dispersions = np.transpose([tube.samples_per_ev(energies_ev) for tube in tubes])
    known = np.isfinite(places.sigma) & np.isfinite(dispersions)
    sigmas, slopes = places.sigma[known], dispersions[known]

    def misses(widths: FloatArray) -> FloatArray:
        return np.log(np.hypot(widths[0], widths[1] * slopes) / sigmas)

    start = sigmas.min(), np.median(sigmas / slopes)
    return abs(float(least_squares(misses, start, loss="cauchy", f_scale=_WIDTH_SCATTER).x[0]))


@dataclass(frozen=True)
class TraceCalibration:
    laws: TubeCalibration
    # (tube, tap) and (tube, sample)
    responses: FloatArray
    patterns: FloatArray
    core_sigma_samples: float
    narrowest_sigma_samples: float
    electron_charge: float | None

    @property
    def instrument(self) -> Instrument:
        tubes = [
            tube.model_copy(
                update={"response": tuple(taps.round(5).tolist()), "baseline_pattern": _stored(pattern)}
            )
            for tube, taps, pattern in zip(
                self.laws.instrument.tubes, self.responses, self.patterns, strict=True
            )
        ]
        found: dict[str, Any] = {"tubes": tuple(tubes)}
        if self.electron_charge:
            found["electron_charge"] = float(f"{self.electron_charge:.4g}")
        return self.laws.instrument.model_copy(update=found)

    def findings(self) -> Findings:
        found, detectors = (
            replace(self.laws, instrument=self.instrument).findings(),
            self.instrument.detector_axis,
        )
        tail, period, size = 1 - np.median(self.responses[:, 0]), self.patterns.shape[1], self.patterns.std()
        lines = [
            f"One electron gives a pulse of {self.core_sigma_samples:.2f} samples rms, "
            f"with {tail:.0%} of its charge in the tail."
        ]
        if self.narrowest_sigma_samples > _NARROW_ENOUGH * max(self.core_sigma_samples, 1):
            lines.append(
                f"The narrowest line is {self.narrowest_sigma_samples:.1f} samples rms, "
                "which hides any finer tail or ringing. Scan a narrower line, or to higher energies."
            )
        if self.electron_charge:
            lines.append(f"Its area is {self.electron_charge:.3g}, and images will count such electrons.")
        lines.append(
            f"The baseline repeats every {period} samples, by {size:.3g} rms."
            if period > 1
            else "The baseline has no pattern."
        )
        lead = int(np.ceil(_LINE_REACH * self.core_sigma_samples))
        pulses = gaussian_filter1d(
            np.pad(self.responses, [(0, 0), (lead, 0)]), max(self.core_sigma_samples, 0.1), mode="constant"
        )
        delays, phases = (
            Axis("delay", np.arange(pulses.shape[1]) - lead, "samples"),
            Axis("sample", np.arange(period)),
        )
        quantities = {
            "response": Quantity(
                pulses, "Share of one electron's charge in each sample", axes=(detectors, delays)
            ),
            "baseline_pattern": Quantity(self.patterns, "In the digitiser's units", axes=(detectors, phases)),
        }
        summary = {
            "response_sigma_samples": self.core_sigma_samples,
            "tail_share": tail,
            "electron_charge": self.electron_charge,
            "pattern_samples": period,
            "pattern_rms": size,
        }
        return Findings(
            found.quantities | quantities, found.summary | summary, found.lines + lines, found.settings
        )


def _stored(pattern: FloatArray) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in pattern)


def calibrate_traces(
    scan: Callable[[], Iterable[Batch]],
    digitiser: Digitiser,
    steps: Steps,
    energy: str,
    monitor: str,
    instrument: Instrument,
) -> TraceCalibration:
    """`scan` gives the shots, each time that it is called.

    `energy` and `monitor` name two of their values.
    """
    traces = MeanTraces.gather(scan(), digitiser, steps, energy, monitor)
    places, responses = _photolines(traces, instrument.satellites_ev)
    step, tube = np.indices(places.centre.shape).reshape(2, -1)
    no_auger = np.full(len(tube), np.nan)
    peaks = Scan(
        tube,
        traces.energies_ev[step],
        places.centre.ravel(),
        places.area.ravel(),
        no_auger,
        traces.monitor[step],
    )
    laws = calibrate(peaks, instrument)
    by_step = ((batch, traces.steps.places(batch.values[energy])) for batch in scan())
    charge = electron_charge(by_step, digitiser, places, responses)
    return TraceCalibration(
        laws,
        responses,
        shortest_repeat(digitiser.pattern),
        _core_sigma(places, traces.energies_ev, laws.instrument.tubes),
        float(np.nanquantile(places.sigma, 0.05)),
        charge if traces.counts.max() > 1 else None,
    )
