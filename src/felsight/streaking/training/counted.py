"""Batches of counted electrons, as the any-ring network sees them. Each batch has a ring of its own."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.physics.failures import REGIMES, Scenario
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.restoration.features import without_failed
from felsight.streaking.restoration.knots import (
    KNOT_STEP_RAD,
    KNOTS,
    from_emission_peak,
    nearest_knot,
    tube_weights,
)
from felsight.streaking.restoration.noise_law import RunNoise
from felsight.streaking.restoration.scope import USUAL_REGIME, RestorerScope
from felsight.streaking.restoration.shot_noise import shot_noise
from felsight.streaking.restoration.window_planes import view_planes
from felsight.streaking.restoration.windows import VIEW_BINS, padded, pooling
from felsight.streaking.simulation.physical import Noise
from felsight.streaking.simulation.variety import log_uniform, often, varied_angles_deg, varied_shots

# Errors count relative to what the shot's noise allows, or bright shots would not count at all. An error's
# weight is (variance + floor) ** -_NOISE_POWER, with the variance as a share of the image's mean square.
_NOISE_POWER = 0.85
_HEALTHY_FLOOR, _REBUILT_FLOOR = 0.0005, 0.05
_REBUILT_WEIGHT = 0.5
# Keeps the weights of a shot without beam finite.
_LEAST_POWER, _LEAST_INPUTS_ERROR = 0.1, 0.01
# The share of the variance of the tubes' gains that can never be told from the emission pattern.
_HIDDEN_GAIN_SHARE = 0.3
# How far a dim shot's fitted emission peak strays from the true one.
_PEAK_SCATTER_DEG = 7.0
_SHARE_WITH_NO_FAILURE = 0.65
# This share of the rings have bins that are up to so many times wider than usual, so that a line may lie in
# one.
_SHARE_COARSE, _COARSEST = 0.08, 4
# This share of the shots come with others, which bound an electron's size: by the least, the usual and the
# most multiple of it.
_SHARE_IN_A_RUN, _BOUNDS_OF_A_RUN = 0.75, (1.0, 1.15, 1.9)
# A model for one ring takes its instrument file at its word in this share of the batches. The rest keep it
# sound when the laser or the gas is changed.
_SHARE_AS_DESCRIBED = 0.85
# The keys that then hold. Those of one group are taken together, if the file gives any of them.
_DESCRIBED = (
    ("energy_start_ev", "energy_step_ev", "binding_energy_ev"),
    ("ellipticity", "tilt_deg", "field"),
    ("satellites_ev", "satellite_shares"),
    ("auger_lines_ev", "auger_shares", "auger_widths_ev", "auger_lifetime_fs"),
    ("beta2",),
    ("wavelength_um",),
    ("resolution_ev",),
    ("acceptance_deg",),
)


class BinPooling(NamedTuple):
    """A ring's bins, and how many they are pooled to before a view of them is taken."""

    bins: int
    pooled_bins: int


def varied_layout(rng: np.random.Generator) -> BinPooling:
    """Bins that fill a view, that are pooled to fill it, that fall short of it, or that overflow it."""
    kind = rng.random()
    if kind < 0.56:
        return BinPooling(VIEW_BINS, VIEW_BINS)
    if kind < 0.72:
        return BinPooling(int(rng.integers(VIEW_BINS + 1, 2 * VIEW_BINS)), VIEW_BINS)
    bins = int(rng.integers(16, VIEW_BINS) if kind < 0.88 else log_uniform(rng, VIEW_BINS + 1, 5 * VIEW_BINS))
    return BinPooling(bins, bins)


def _own_layout(rng: np.random.Generator, bins: int) -> BinPooling:
    """Most shots of a ring with many bins are pooled to one view. Bright, sharp ones keep more."""
    if bins <= VIEW_BINS:
        return BinPooling(bins, bins)
    return BinPooling(
        bins, often(rng, 0.7, VIEW_BINS, min(bins, int(rng.integers(VIEW_BINS, 3 * VIEW_BINS))))
    )


def _described(instrument: Instrument) -> dict[str, Any]:
    groups = [group for group in _DESCRIBED if instrument.model_fields_set.intersection(group)]
    return {key: getattr(instrument, key) for group in groups for key in group}


def _cut(images: FloatArray, layout: BinPooling, start: int) -> FloatArray:
    """Pooled, and then up to 60 bins from `start` on."""
    pooled = pooling(*layout) @ images if layout.bins > layout.pooled_bins else images
    return np.ascontiguousarray(pooled[:, start : start + VIEW_BINS])


def _varied_peaks(rng: np.random.Generator, ring: Instrument, shots: int) -> tuple[int, FloatArray]:
    """A knot, and true emission peaks in degrees that would be taken for it. Often a tube is right on it."""
    knot, step = int(rng.integers(KNOTS // 2)), np.degrees(KNOT_STEP_RAD)
    rounding = np.where(rng.random(shots) < 0.45, 0, rng.uniform(-step / 2, step / 2, shots))
    scatter = np.where(rng.random(shots) < 0.75, 0, rng.normal(0, _PEAK_SCATTER_DEG, shots))
    return knot, ring.angles_deg[0] + knot * step + rounding + scatter


def _own_peaks(rng: np.random.Generator, ring: Instrument, shots: int) -> tuple[int, FloatArray]:
    peak_deg = ring.polarisation_deg if ring.beta2 >= 0 else ring.polarisation_deg + 90
    fitted_rad = np.radians(peak_deg + rng.normal(0, _PEAK_SCATTER_DEG / 2, 1))
    return int(nearest_knot(ring.angles_rad, fitted_rad)[0]), np.full(shots, peak_deg)


def _failures(rng: np.random.Generator, shots: int, tubes: int, scope: RestorerScope) -> BoolArray:
    most = tubes // 3
    if scope.regime != USUAL_REGIME:
        regime = REGIMES[scope.regime]
        regime = replace(regime, fewest=min(regime.fewest, most), most=min(regime.most, most))
        return replace(regime, related=scope.neighbour_probability).draw(rng, shots, tubes)
    failed = Scenario(1, most, scope.neighbour_probability).draw(rng, shots, tubes)
    failed[rng.random(shots) < _SHARE_WITH_NO_FAILURE] = False
    return failed


def _largest_electrons(rng: np.random.Generator, noises: list[Noise]) -> FloatArray:
    """Pulses of unequal heights scatter as larger ones of one height would."""
    sizes = np.array([1 + noise.pulse_height_spread**2 for noise in noises])
    is_in_a_run = rng.random(len(sizes)) < _SHARE_IN_A_RUN
    return np.where(is_in_a_run, sizes * rng.triangular(*_BOUNDS_OF_A_RUN, len(sizes)), np.inf)


def _variances(noises: list[Noise], clean: FloatArray, layout: BinPooling) -> FloatArray:
    """The mean variance of each view's pixels, in electrons squared."""
    pixels = layout.pooled_bins * clean.shape[2]
    means, squares = clean.mean(axis=(1, 2)), (clean**2).mean(axis=(1, 2))
    return np.array(
        [
            (mean + noise.background * noise.electrons / pixels) * (1 + noise.pulse_height_spread**2)
            + noise.electronic**2 * layout.bins / layout.pooled_bins
            + _HIDDEN_GAIN_SHARE * noise.gain_spread**2 * square
            for noise, mean, square in zip(noises, means, squares, strict=True)
        ],
        np.float32,
    )


def _error_weights(clean: FloatArray, variances: FloatArray, failed: BoolArray) -> FloatArray:
    """(shot, 1, detector), from images and variances in the planes' units."""
    power = (clean**2).mean(axis=(1, 2)).clip(min=_LEAST_POWER)[:, None]
    noise = (variances[:, None] / power).clip(max=1)
    rebuilt = _REBUILT_WEIGHT * (noise + _REBUILT_FLOOR) ** -_NOISE_POWER
    healthy = (noise + _HEALTHY_FLOOR) ** -_NOISE_POWER
    return (np.where(failed, rebuilt, healthy) / power)[:, None]


def _over_inputs_error(measured: FloatArray, clean: FloatArray, is_healthy: BoolArray) -> FloatArray:
    """Weights that sum the squared errors of a view's healthy pixels to a share of its input's."""
    inputs_error = (is_healthy * (measured - clean) ** 2).sum(axis=(1, 2), keepdims=True)
    return is_healthy / np.maximum(inputs_error, np.float32(_LEAST_INPUTS_ERROR))


def counted_batch(rng: np.random.Generator, shots: int, scope: RestorerScope) -> tuple[Any, ...]:
    """The network's inputs, the clean views in the planes' units, and two weights for each pixel's error."""
    own = scope.instrument
    angles_deg = varied_angles_deg(rng) if scope.any_ring else own.angles_deg
    layout = varied_layout(rng) if scope.any_ring else _own_layout(rng, own.energy_bins)
    ring = Instrument(angles_deg=angles_deg, energy_bins=layout.bins)
    as_described = not scope.any_ring and rng.random() < _SHARE_AS_DESCRIBED
    knows_peak = as_described and "polarisation_deg" in own.model_fields_set
    knot, peaks_deg = _own_peaks(rng, own, shots) if knows_peak else _varied_peaks(rng, ring, shots)
    known = _described(own) if as_described else {}
    coarseness = often(rng, _SHARE_COARSE, rng.uniform(1, _COARSEST), 1)
    made = varied_shots(rng, ring, peaks_deg, int(coarseness * max(layout.pooled_bins, VIEW_BINS)), known)

    start = int(rng.integers(max(layout.pooled_bins - VIEW_BINS, 0) + 1))
    failed = _failures(rng, shots, len(angles_deg), scope)
    whole = without_failed(made.noisy, failed)
    noisy, clean = _cut(whole, layout, start), padded(_cut(made.clean, layout, start))
    bound = RunNoise(_largest_electrons(rng, made.noises))
    noise = shot_noise(whole, failed, bound).pooled(layout.bins / layout.pooled_bins)
    planes, scales = view_planes(noisy, failed, noise, ring.angles_rad)
    scales[scales == 0] = 1
    variances = _variances(made.noises, clean, layout) / scales**2
    clean /= scales[:, None, None]
    weights = padded(np.repeat(_error_weights(clean, variances, failed), noisy.shape[1], axis=1))
    inputs = planes, *tube_weights(from_emission_peak(ring.angles_rad, knot))
    return inputs, clean, weights, _over_inputs_error(planes[:, 0], clean, (weights > 0) & ~failed[:, None])
