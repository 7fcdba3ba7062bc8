"""Follow the gain and the pedestal block by block, and the clouds and other lines over the whole run.

A block is judged from its own frames and from the run's first ones alone, so any split of the work agrees.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.batch import Batch
from felsight.core.findings import Axis, Findings, Quantities, Quantity
from felsight.core.records import merge, storable
from felsight.xpfs.calibration.tracking_lines import LonePhotonSpectrum, fit_spectrum
from felsight.xpfs.calibration.tracking_photons import (
    CHARGES,
    CLOUD_SCALES,
    EDGES,
    LoneSample,
    Reference,
    Window,
    lone_sample,
    peak,
)
from felsight.xpfs.calibration.tracking_state import FluorescenceLine, SensorState, Value
from felsight.xpfs.physics.charge import Drift, as_panels, padded_charge
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.patches import MARGIN_PX

# A block holds about this many pixels, in no more than this many frames.
_BLOCK_PIXELS, _BLOCK_FRAMES = 1 << 23, 64
# This share of a block's pixels is looked at, and no fewer than this many. The last is for the first frames.
_SAMPLE_SHARE, _SAMPLE_PIXELS, _FIRST_PIXELS = 1 / 16, 1 << 18, 1 << 21
# In crowded frames few photons stand alone, so the sample grows up to this many times.
# Such frames are slow to count anyway.
_MOST_ENLARGED = 4
# A change is followed once it passes this many standard errors, and the least that is worth following:
# relatively for the gain, and in noise widths for the pedestal.
_SIGNIFICANT, _LEAST_GAIN_CHANGE, _LEAST_PEDESTAL_CHANGE = 3.0, 0.002, 0.03
# A wider one-photon peak, or fewer lone photons or empty places, show nothing that could be relied on.
_WIDEST_PEAK, _FEWEST_PHOTONS, _FEWEST_PLACES = 0.25, 200, 50
# What the reference's simple clouds may miss of a real sensor: relatively, of the gain (for each width of the
# peak), of the cloud widths, and of a line's photons.
_GAIN_FLOOR, _CLOUD_FLOOR, _LINE_FLOOR = 0.005, 0.006, 0.02
# The largest error that a detector file which gives none is given, while the run does not contradict it.
_STATED_GAIN_ERROR, _STATED_CLOUD_ERROR = 0.002, 0.015
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Setting(NamedTuple):
    # Over the calibration's, and in photons' charge.
    gain: float
    pedestal: float


@storable
@dataclass(frozen=True)
class TrackingSums:
    """These are sums over the lone photons in a sample of the frames."""

    # Their charges, in the bins of `EDGES`.
    spectrum: Array
    # Of those in the one-photon peak: their number, the gain that they were counted with, and their shape.
    photons: int = 0
    gain: float = 0.0
    compactness: float = 0.0
    compactness_squared: float = 0.0
    # Each frame's photons, times the empty pixels in which lone ones were sought.
    exposure: float = 0.0


@dataclass(frozen=True)
class Tracker:
    detector: Detector
    # (panel, row, column)
    good: BoolArray
    reference: Reference
    # What the first frames showed. A block keeps it unless its own photons say otherwise.
    steady: _Setting = _Setting(1.0, 0.0)  # noqa: RUF009 (immutable)
    sample_pixels: int = _SAMPLE_PIXELS

    @classmethod
    def of(cls, first: Array, detector: Detector, good: BoolArray) -> "Tracker":
        tracker = cls(detector, good, Reference.of(detector))
        seen, picked = tracker._sample(as_panels(first), 0, _FIRST_PIXELS)
        looked_at = len(picked) * tracker._clear.sum() / tracker._row_step(_FIRST_PIXELS)
        enlarged = np.clip(looked_at / max(seen.empty_px.sum(), 1), 1, _MOST_ENLARGED)
        usual = max(_SAMPLE_SHARE * tracker.block * good.size, _SAMPLE_PIXELS)
        return replace(tracker, steady=tracker._setting(seen), sample_pixels=int(enlarged * usual))

    @property
    def block(self) -> int:
        """Return the frames in a block, which is a power of two."""
        return min(1 << max(round(math.log2(_BLOCK_PIXELS / self.good.size)), 0), _BLOCK_FRAMES)

    @cached_property
    def _window(self) -> Window:
        return Window.of(self.detector)

    @cached_property
    def _clear(self) -> BoolArray:
        """Return the pixels of padded images whose window and its border are all good."""
        side = 2 * self._window.reach + 3
        inner = minimum_filter(self.good, (1, side, side), mode="constant")
        return np.pad(inner, [(0, 0), (MARGIN_PX, MARGIN_PX), (MARGIN_PX, MARGIN_PX)])

    def _row_step(self, pixels: int) -> int:
        """Return the step between the rows that are looked at, in a frame that is larger than the sample."""
        return max(round(self.good.size / pixels), 1)

    def _sample(self, frames: Array, turn: int, pixels: int) -> tuple[LoneSample, IntArray]:
        """Search some frames, and return which. Each `turn` takes others, as shots may alternate."""
        count = int(np.clip(pixels // self.good.size, 1, len(frames)))
        picked = ((np.arange(count) + turn * _GOLDEN % 1) * len(frames) / count).astype(int)
        sample = frames[picked] if count > 1 else frames[picked[0]][None]
        images, _ = padded_charge(sample, self.detector, self.good, 1)
        return lone_sample(images, self._clear, self._window, self._row_step(pixels)), picked

    def _setting(self, seen: LoneSample) -> _Setting:
        gain, pedestal = self.steady
        reference = self.reference
        # Clipping hides where the pedestal lies.
        if len(seen.levels) >= _FEWEST_PLACES and not self.detector.clipped:
            level, error = seen.levels.mean() - reference.level, seen.levels.std() / len(seen.levels) ** 0.5
            least = _LEAST_PEDESTAL_CHANGE * self.detector.noise_photons
            if abs(level - pedestal) > max(_SIGNIFICANT * error, least):
                pedestal = float(level)
        if reference.width < _WIDEST_PEAK:
            charge = seen.less_pedestal(pedestal + reference.level, self._window).charge / reference.peak
            place, error = peak(charge, gain, reference.width)
            if abs(place - gain) > max(_SIGNIFICANT * error, _LEAST_GAIN_CHANGE):
                gain = place
        return _Setting(gain, pedestal)

    def follow(self, batch: Batch) -> tuple[Drift, FloatArray, TrackingSums]:
        """Return each frame's drift and the empty pixels searched in it, and sums that lack the exposure."""
        frames, blocks = as_panels(batch.data), batch.index // self.block
        reference, noise = self.reference, self.detector.noise_photons
        drift, empty_px = Drift.none(len(batch)), np.zeros(len(batch))
        sums = TrackingSums(np.zeros(len(CHARGES)))
        for block in np.unique(blocks):
            start, stop = np.searchsorted(blocks, [block, block + 1])
            seen, picked = self._sample(frames[start:stop], int(block), self.sample_pixels)
            gain, pedestal = self._setting(seen)
            drift.gain[start:stop] = gain
            drift.pedestal_adu[start:stop] = pedestal * self.detector.adu_per_photon
            empty_px[start + picked] = seen.empty_px.reshape(len(picked), -1).sum(axis=1)
            seen = seen.less_pedestal(pedestal + reference.level, self._window)
            spectrum, _ = np.histogram(seen.charge / gain, len(CHARGES), (EDGES[0], EDGES[-1]))
            compact = seen.compactness(gain * reference.peak, reference.width, noise, self._window)
            of_block = TrackingSums(
                spectrum,
                photons=len(compact),
                gain=float(gain * len(compact)),
                compactness=float(compact.sum()),
                compactness_squared=float((compact**2).sum()),
            )
            sums = merge(sums, of_block)
        return drift, empty_px, sums

    def per_shot(self, drift: Drift) -> Quantities:
        gain = drift.gain * self.detector.adu_per_photon
        return {
            "gain": Quantity(gain, "A photon's charge, as counted with", "ADU"),
            "pedestal": Quantity(drift.pedestal_adu, "The pedestal's shift from the calibration", "ADU"),
        }

    def _clouds(self, sums: TrackingSums) -> Value:
        mean = sums.compactness / sums.photons
        scatter = math.sqrt(max(sums.compactness_squared / sums.photons - mean**2, 0) / sums.photons)
        logs = np.linspace(np.log(CLOUD_SCALES[0]), np.log(CLOUD_SCALES[-1]), 401)
        curve = np.polynomial.Polynomial.fit(np.log(CLOUD_SCALES), self.reference.compactness, 2)
        nearest = logs[np.abs(curve(logs) - mean).argmin()]
        error = scatter / max(abs(curve.deriv()(nearest)), 1e-9)
        return Value(math.exp(nearest), math.hypot(error, _CLOUD_FLOOR))

    def _state(self, sums: TrackingSums) -> tuple[SensorState, LonePhotonSpectrum | None]:
        stated, reference = SensorState.as_calibrated(self.detector), self.reference
        if sums.photons < _FEWEST_PHOTONS or reference.width >= _WIDEST_PEAK:
            return stated, None
        clouds = _preferred(self._clouds(sums), stated.clouds, _STATED_CLOUD_ERROR)
        spectrum = fit_spectrum(sums.spectrum, reference, clouds.value, self._window.lit)
        used = sums.gain / sums.photons
        seen = Value(
            used * (1 + spectrum.shift), math.hypot(spectrum.shift_error, _GAIN_FLOOR * reference.width)
        )
        gain = _preferred(seen, stated.gain, _STATED_GAIN_ERROR)
        found_share = reference.spectrum(clouds.value).sum() / reference.empty_share
        exposure = max(sums.exposure * found_share, 1)
        lines = tuple(
            FluorescenceLine(
                line.energy,
                line.photons / exposure,
                math.hypot(line.error, _LINE_FLOOR * line.photons) / exposure,
            )
            for line in spectrum.lines
        )
        return SensorState(Value(gain.value / used, gain.error), clouds, lines, is_measured=True), spectrum

    def state(self, sums: TrackingSums) -> SensorState:
        return self._state(sums)[0]

    def findings(self, sums: TrackingSums) -> Findings:
        state, spectrum = self._state(sums)
        if spectrum is None:
            line = (
                "Too few photons stand alone and clear of the noise to check the gain and the clouds, "
                "or to look for fluorescence. The calibration is used as it is."
            )
            return Findings({}, {"tracked_gain": None, "tracked_cloud_px": None}, [line])
        detector = self.detector
        gain = state.gain.value * sums.gain / sums.photons * detector.adu_per_photon
        cloud_px = state.clouds.value * detector.mean_cloud_px
        axes = (Axis("charge", CHARGES, "photons"),)
        quantities = state.quantities() | {
            "lone_spectrum": Quantity(sums.spectrum, "Lone photons in a sample of the frames", axes=axes),
            "lone_spectrum_fit": Quantity(spectrum.fitted, "Lone photons, fitted", axes=axes),
        }
        line = (
            f"Tracked on the run: {gain:.4g} ± {gain * state.gain.error:.2g} ADU per photon "
            f"(calibrated {detector.adu_per_photon:.4g}), clouds of {cloud_px:.3f} ± "
            f"{cloud_px * state.clouds.error:.3f} pixels (calibrated {detector.mean_cloud_px:.3f})."
        )
        summary = {
            "tracked_gain": gain,
            "tracked_cloud_px": cloud_px,
            "fluorescence_energies": [found.energy for found in state.lines],
        }
        return Findings(quantities, summary, [line])


def _preferred(seen: Value, stated: Value, most_error: float) -> Value:
    """Return the run's value, unless it bears out a calibration that is much more exact."""
    gap = abs(seen.value - stated.value)
    if gap > _SIGNIFICANT * math.hypot(seen.error, stated.error) or seen.error < 2 * stated.error:
        return seen
    return Value(stated.value, max(stated.error, min(math.hypot(seen.error, gap), most_error)))
