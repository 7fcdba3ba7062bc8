"""Choose where a descent begins: with a first Gaussian, or with one more in either of two ways."""

import math
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled
from felsight.core.lanes import WIDTH, filled, largest, load, store
from felsight.streaking.retrieval.fit.descent import MixtureFit, Shot
from felsight.streaking.retrieval.fit.mixture import (
    BACKGROUND,
    KICK,
    SHARED,
    Gaussian,
    gaussian_at,
    gaussians_in,
    with_gaussian,
)
from felsight.streaking.retrieval.fit.optics import Optics

# The width of the line that is searched for, and the step between trial kicks, in bins of the usual window.
_SEARCH_SIGMA, _KICK_STEP = 1.5, 2.0
# How many standard deviations the two halves of a split Gaussian lie from its centre.
_SPLIT = 0.75
# It is split in time, which is what is sought, unless that widens lines by under this share of the rest.
_TIME_FIRST = 0.25


class _Wave(NamedTuple):
    """This is one point of the spectrogram, and how well its streak matches."""

    score: float
    time_step: int
    energy: int


@compiled
def _excess(shot: Shot, optics: Optics, image: FloatArray) -> FloatArray:
    """Return what the shot holds beyond `image`, smoothed, as (tube, margin + energy + margin).

    Square roots even out the noise, and keep one bright pixel from leading.
    """
    bins, tubes = image.shape
    sigma = _SEARCH_SIGMA * optics.fineness
    reach, margin = int(2.5 * sigma), 2 * bins
    kernel = np.empty(2 * reach + 1, np.float32)
    for tap in range(len(kernel)):
        kernel[tap] = math.exp(-0.5 * ((tap - reach) / sigma) ** 2)
    rough, smooth = np.zeros(bins + 2 * margin, np.float32), np.zeros((tubes, bins + 2 * margin), np.float32)
    for tube in range(tubes):
        for energy in range(bins):
            seen, expected = max(shot.values[energy, tube], 0.0) + 0.5, max(image[energy, tube], 0.0) + 0.5
            weight = math.sqrt(shot.weights[energy, tube] * optics.shares[tube])
            rough[margin + energy] = weight * (math.sqrt(seen) - math.sqrt(expected))
        for at in range(margin, margin + bins, WIDTH):
            summed = filled(0.0)
            for tap in range(len(kernel)):
                summed = summed + kernel[tap] * load(rough, at + tap - reach)
            store(smooth, tube * len(rough) + at, summed)
    return smooth


@compiled
def _best_wave(excess: FloatArray, optics: Optics, kick: float, stride: int, barred: FloatArray) -> _Wave:
    """Return the best match among every `stride`-th time step. `barred` is added to each energy's score."""
    tubes, length = excess.shape
    bins = len(optics.transmission)
    starts, scores = np.empty(tubes, np.int64), np.empty(WIDTH, np.float32)
    best = _Wave(-np.inf, 0, bins // 2)
    for step in range(0, len(optics.pattern), stride):
        for tube in range(tubes):
            starts[tube] = tube * length + int(2 * bins + 0.5 + kick * optics.pattern[step, tube])
        for first in range(0, bins, WIDTH):
            summed = load(barred, first)
            for tube in range(tubes):
                summed = summed + load(excess, starts[tube] + first)
            if largest(summed) > best.score:
                store(scores, 0, summed)
                for lane in range(WIDTH):
                    if scores[lane] > best.score:
                        best = _Wave(np.float64(scores[lane]), step, first + lane)
    return best


@compiled
def _barred(optics: Optics, auger_too: bool) -> FloatArray:
    """Return −∞ past the window's end, and if asked near Auger lines, which may outshine the photoline."""
    bins = len(optics.transmission)
    barred = np.zeros(bins + WIDTH, np.float32)
    for energy in range(len(barred)):
        if energy >= bins:
            barred[energy] = -np.inf
        for line in optics.lines:
            is_near = abs(energy - line.energy) < 3 * _SEARCH_SIGMA * optics.fineness
            if auger_too and is_near and not line.follows:
                barred[energy] = -np.inf
    return barred


@compiled
def _gaussian_on(wave: _Wave, shot: Shot, optics: Optics, image: FloatArray, kick: float) -> Gaussian:
    """Return a small Gaussian there, with the electrons that lie unexplained along its streak."""
    bins, tubes = image.shape
    sigma, electrons = _SEARCH_SIGMA * optics.fineness, 0.0
    for tube in range(tubes):
        centre = wave.energy + kick * optics.pattern[wave.time_step, tube]
        for energy in range(max(0, int(centre - 2 * sigma + 1)), min(bins, int(centre + 2 * sigma + 1))):
            if shot.weights[energy, tube] > 0:
                electrons += shot.values[energy, tube] - image[energy, tube]
    time, spread = 2 * math.pi * wave.time_step / len(optics.pattern), (sigma / max(kick, 4 * sigma)) ** 2
    return Gaussian(max(electrons, 3.0), time, spread, float(wave.energy), sigma * sigma, 0.0)


@compiled
def _without_pulse(shot: Shot, kick: float, background_share: float) -> tuple[FloatArray, float]:
    """Return parameters that give this share of the shot to the background, and the electrons left."""
    electrons = 0.0
    for value in (shot.values * shot.weights).ravel():
        electrons += value
    parameters = np.empty(SHARED)
    parameters[KICK] = kick
    for at in range(BACKGROUND, SHARED):
        parameters[at] = max(electrons, 1.0) * background_share / shot.values.size
    return parameters, max(electrons, 1.0) * (1 - background_share)


@compiled
def from_strongest_streak(shot: Shot, optics: Optics) -> FloatArray:
    """Return one Gaussian at the kick, time and energy whose streak holds most."""
    nothing = np.zeros(shot.values.shape, np.float32)
    excess, barred = _excess(shot, optics, nothing), _barred(optics, True)
    best, best_kick = _Wave(-np.inf, 0, len(nothing) // 2), shot.largest_kick / 2
    kick = min(_KICK_STEP * optics.fineness, shot.largest_kick) / 2
    while kick < shot.largest_kick:
        # The smaller the kick, the less a step in time moves the streak.
        wave = _best_wave(excess, optics, kick, max(2, int(25 * optics.fineness / kick)), barred)
        if wave.score > best.score:
            best, best_kick = wave, kick
        kick += _KICK_STEP * optics.fineness
    gaussian = _gaussian_on(best, shot, optics, nothing, best_kick)
    _, electrons = _without_pulse(shot, best_kick, 0.0)
    parameters, _ = _without_pulse(shot, best_kick, max(0.02, 1 - gaussian.electrons / electrons))
    return with_gaussian(parameters, 0, gaussian)


@compiled
def from_whole_ring(shot: Shot, optics: Optics, time: float) -> FloatArray:
    """Return one long Gaussian whose streak is as wide as the shot, for pulses that fill much of a period."""
    bins, tubes = shot.values.shape
    electrons, first, second = 1e-9, 0.0, 0.0
    for energy in range(bins):
        for tube in range(tubes):
            amount = max(shot.values[energy, tube], 0.0) * shot.weights[energy, tube]
            electrons += amount
            first += amount * energy
            second += amount * energy**2
    mean = first / electrons
    kick = min(math.sqrt(2 * max(second / electrons - mean * mean, 1.0)), shot.largest_kick)
    parameters, electrons = _without_pulse(shot, kick, 0.05)
    return with_gaussian(parameters, 0, Gaussian(electrons, time, 1.5, mean, (2 * optics.fineness) ** 2, 0.0))


@compiled
def with_one_more(shot: Shot, optics: Optics, fit: MixtureFit) -> FloatArray:
    """Return the parameters with a new Gaussian where the residuals look most like a streak."""
    kick = fit.parameters[KICK]
    wave = _best_wave(_excess(shot, optics, fit.image), optics, kick, 1, _barred(optics, False))
    gaussian = _gaussian_on(wave, shot, optics, fit.image, kick)
    return with_gaussian(fit.parameters, gaussians_in(fit.parameters), gaussian)


@compiled
def with_widest_split(parameters: FloatArray) -> FloatArray:
    """Return the parameters with the Gaussian that covers most cut in two, keeping its moments."""
    # A step in time moves the average tube's line by κ / √2.
    sweep, widest, most = parameters[KICK] ** 2 / 2, 0, -1.0
    for number in range(gaussians_in(parameters)):
        part = gaussian_at(parameters, number)
        cover = part.electrons * (sweep * part.time_variance + part.energy_variance)
        if cover > most:
            widest, most = number, cover
    part = gaussian_at(parameters, widest)
    late, high = 0.0, _SPLIT * math.sqrt(part.energy_variance)
    if sweep * part.time_variance > _TIME_FIRST * part.energy_variance:
        late = _SPLIT * math.sqrt(part.time_variance)
        high = min(max(_SPLIT**2 * part.covariance / late, -high), high)
    for number, side in ((widest, -1), (gaussians_in(parameters), 1)):
        half = Gaussian(
            part.electrons / 2,
            part.time + side * late,
            part.time_variance - late * late,
            part.energy + side * high,
            part.energy_variance - high * high,
            part.covariance - late * high,
        )
        parameters = with_gaussian(parameters, number, half)
    return parameters
