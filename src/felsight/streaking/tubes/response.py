"""Measure a tube's response to one electron, and take it out of traces.

The response is a Gaussian core, convolved with taps that hold its tail and its ringing. A narrow photoline's
mean trace is then a Gaussian convolved with those same taps at every energy of a scan, while the line's own
width in samples changes, and other lines move against it. Means are blind to pile-up and to the pulse
energy's jitter, and need no threshold, which would lose the small pulses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import next_fast_len

from felsight.core.arrays import FloatArray

# No frequency is amplified by more than about 1 / (2 √this), even where a response passes none of it.
_DAMPING = 1e-4
# The response is followed for this many steps, each about the narrowest line's width and at least a sample.
STEPS = 64
# Before the data speak, one step of the tail is expected to hold this share of the core's charge, and to fade
# over this many steps.
_TAIL_SHARE, _TAIL_FADE_STEPS = 0.1, 20.0
# How far one tube's response may lie from the ring's, as shares of the expected tail. The data choose one.
_TUBE_SPREADS = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)
# Samples that miss by several times this many standard errors hold another line, and lose their weight.
_OUTLIER_SIGMAS = 3.0
_ROUNDS, _ROUNDS_UNWEIGHTED = 12, 3


def without_response(traces: FloatArray, responses: Sequence[Sequence[float]]) -> FloatArray:
    """Return traces (shot, tube, sample) with only each electron's core, which keeps its whole charge."""
    samples = traces.shape[2]
    length = next_fast_len(samples + 2 * max(map(len, responses)), real=True)
    passed = np.array([np.fft.rfft(np.divide(taps, sum(taps)), length) for taps in responses])
    inverse = passed.conj() * (1 + _DAMPING) / (np.abs(passed) ** 2 + _DAMPING)
    cores = np.fft.irfft(np.fft.rfft(traces, length) * inverse.astype(np.complex64), length)
    return np.ascontiguousarray(cores[..., :samples])


class LineShape(NamedTuple):
    """Each line is a Gaussian in energy on a flat background. Its centre and width are in samples."""

    area: FloatArray
    centre: FloatArray
    log_sigma: FloatArray
    background: FloatArray


@dataclass(frozen=True)
class LineTraces:
    """These are one tube's mean traces about its photoline, with a row for each energy of the scan."""

    samples: FloatArray
    values: FloatArray
    # Of each value. Infinite outside the trace.
    variances: FloatArray
    # The tube's t0, which sets how a line that is even in energy leans in time.
    t0: float

    def cores(self, shape: LineShape) -> tuple[FloatArray, FloatArray]:
        """Return the bare lines (line, sample), and their derivatives by area, centre and log width."""
        flight = (shape.centre - self.t0)[:, None]
        ratio = flight / np.maximum(self.samples - self.t0, 0.1 * flight)
        sigma = np.exp(shape.log_sigma)[:, None]
        offset = flight * (1 - ratio**2) / (2 * sigma)
        unit = np.exp(-(offset**2) / 2) * ratio**3 / (np.sqrt(2 * np.pi) * sigma)
        line = shape.area[:, None] * unit
        return line, np.stack([unit, line * offset / sigma, line * (offset**2 - 1)], axis=2)


class _Linearised(NamedTuple):
    """This is a tube's least squares about the present fit, with the lines' own parameters eliminated."""

    curvature: FloatArray
    gradient: FloatArray
    # Each line's step is `shape_step − shape_by_tail @ tail`.
    shape_step: FloatArray
    shape_by_tail: FloatArray


def _delayed(lines: FloatArray, taps: int) -> FloatArray:
    """Return the lines at each delay, as (line, sample, delay)."""
    return sliding_window_view(np.pad(lines, [(0, 0), (taps - 1, 0)]), taps, axis=1)[..., ::-1]


def _tail_basis(step: int) -> FloatArray:
    """Return the taps after the first as (tap, weight), for weights that are expected to be about 1."""
    delays, knots = np.arange(STEPS * step + 1)[:, None], np.arange(1, STEPS + 1)
    hats = (1 - np.abs(delays / step - knots)).clip(0) / step
    return hats * _TAIL_SHARE * np.exp(-knots / _TAIL_FADE_STEPS)


def _taps(basis: FloatArray, tail: FloatArray) -> FloatArray:
    return np.append(1.0, basis[1:] @ tail)


def _linearise(
    lines: LineTraces, shape: LineShape, basis: FloatArray, tail: FloatArray, robust: bool
) -> _Linearised:
    taps = _taps(basis, tail)
    cores, slopes = lines.cores(shape)
    by_tail = _delayed(cores, len(taps)) @ basis
    by_shape = np.stack(
        [*(_delayed(slope, len(taps)) @ taps for slope in slopes.transpose(2, 0, 1)), np.ones_like(cores)],
        axis=2,
    )
    beyond_cores = lines.values - cores - shape.background[:, None]
    weights = 1 / lines.variances
    if robust:
        weights = weights / (1 + weights * (beyond_cores - by_tail @ tail) ** 2 / _OUTLIER_SIGMAS**2) ** 2
    weighted = (by_shape * weights[..., None]).transpose(0, 2, 1)
    inverse = np.linalg.pinv(weighted @ by_shape, hermitian=True)
    shape_step = (inverse @ weighted @ beyond_cores[..., None])[..., 0]
    shape_by_tail = inverse @ weighted @ by_tail
    # What a change of the tail does that no change of the lines can.
    own = (by_tail - by_shape @ shape_by_tail).reshape(-1, len(tail))
    weighted_own = own.T * weights.ravel()
    return _Linearised(weighted_own @ own, weighted_own @ beyond_cores.ravel(), shape_step, shape_by_tail)


def _tails(fits: list[_Linearised]) -> list[FloatArray]:
    """Return each tube's tail, which departs from the ring's only as far as the evidence supports."""
    unit = np.eye(STEPS)
    common = np.linalg.solve(sum(fit.curvature for fit in fits) + unit, sum(fit.gradient for fit in fits))
    tails = []
    for fit in fits:
        curvatures, directions = np.linalg.eigh(fit.curvature)
        gradients = directions.T @ (fit.gradient - fit.curvature @ common)
        variances = np.square(_TUBE_SPREADS)[:, None]
        widening = 1 + variances * curvatures.clip(0)
        departures = variances * gradients / widening
        log_evidence = (departures * gradients - np.log(widening)).sum(axis=1)
        tails.append(common + directions @ departures[log_evidence.argmax()])
    return tails


def _stepped(shape: LineShape, step: FloatArray) -> LineShape:
    """Move each line by at most its width, and change that width or its area by at most half."""
    area, centre, log_sigma, background = step.T
    sigma = np.exp(shape.log_sigma)
    return LineShape(
        shape.area + area.clip(-shape.area / 2, shape.area / 2),
        shape.centre + centre.clip(-sigma, sigma),
        # A line narrower than a third of a sample falls between them.
        (shape.log_sigma + log_sigma.clip(-0.5, 0.5)).clip(np.log(1 / 3)),
        shape.background + background,
    )


class FittedResponse(NamedTuple):
    # Adding up to 1.
    taps: FloatArray
    # Their areas include the tail.
    lines: LineShape


def fit_responses(tubes: list[LineTraces], starts: list[LineShape], step: int) -> list[FittedResponse]:
    """Fit all lines of all tubes at once, by Gauss–Newton steps.

    The tail is drawn through a point every `step` samples.
    """
    basis, shapes = _tail_basis(step), starts
    tails: list[FloatArray] = [np.zeros(STEPS)] * len(tubes)
    for done in range(_ROUNDS):
        fits = [
            _linearise(lines, shape, basis, tail, robust=done >= _ROUNDS_UNWEIGHTED)
            for lines, shape, tail in zip(tubes, shapes, tails, strict=True)
        ]
        tails = _tails(fits)
        shapes = [
            _stepped(shape, fit.shape_step - fit.shape_by_tail @ tail)
            for shape, fit, tail in zip(shapes, fits, tails, strict=True)
        ]
    responses = [_taps(basis, tail) for tail in tails]
    return [
        FittedResponse(taps / taps.sum(), shape._replace(area=shape.area * taps.sum()))
        for taps, shape in zip(responses, shapes, strict=True)
    ]
