"""A shot's kick and spectrogram, by expectation-maximisation under Poisson noise.

Each tube's share of the signal is measured, so the fit needs neither the emission pattern nor equal gains. It
has a flat background. Failed tubes, and whatever the kick throws out of the window, count as not measured.
"""

import numpy as np

from felsight.core.arrays import FloatArray, Index
from felsight.core.compiling import compiled
from felsight.streaking.retrieval.waves import lanes, overlap, project, wave_taps

_COARSE_KICKS, _COARSE_STEPS, _FINE_STEPS, _FINAL_STEPS = 13, 4, 12, 36
_SMOOTHING = 0.05
# For a while the streak must earn this much more than background would, so that it keeps none of the noise.
_PREFER_BACKGROUND = 0.2


@compiled
def _update(
    spectra: FloatArray, phase: Index, pull: FloatArray, scale: np.float32, floor: FloatArray
) -> None:
    for e in range(np.uint64(len(pull))):
        # A power of 1.5 converges about as far in two steps as the plain update does in three.
        factor = abs(np.float32(1) + scale * pull[e])
        spectra[phase, e + np.uint64(1)] = (
            spectra[phase, e + np.uint64(1)] * factor * np.sqrt(factor) + floor[e]
        )


@compiled
def _background(measured: FloatArray) -> float:
    """The level of the emptier part of a shot. Even bins choose that part and odd bins measure it."""
    stretches = measured[:, : measured.shape[1] // 10 * 10].copy().reshape(-1, 5, 2).sum(axis=1)
    level = stretches[:, 1][stretches[:, 0] <= np.median(stretches[:, 0])].mean() / 5
    return min(max(level, 0.01 * measured.mean()), 0.9 * measured.mean())


@compiled
def _fit(
    measured: FloatArray, shares: FloatArray, pattern: FloatArray, kick: float, steps: int, final: bool
) -> tuple[float, FloatArray, FloatArray]:
    """Log-likelihood, spectrogram (phase, energy) and model (detector, energy) at one kick in bins."""
    tubes, bins = measured.shape
    margin = int(kick * np.abs(pattern).max()) + 2
    starts, late = wave_taps(pattern, kick, margin)
    spectra = np.zeros((len(pattern), lanes(bins) + 1), np.float32)
    spectra[:, 1 : bins + 1] = 1 / (len(pattern) * bins)
    streaks = np.zeros((tubes, lanes(bins) + 2 * margin + 2), np.float32)
    pull = np.zeros_like(streaks)
    model, back = np.empty((tubes, bins), np.float32), np.empty(lanes(bins), np.float32)
    background = np.float32(_background(measured))
    weights = shares * np.float32(measured.sum() - background * measured.size)
    phases, faintest = np.arange(len(pattern)), 1e-3 * measured.mean()
    measured_mean = measured.mean()
    # Keeps the arithmetic clear of denormal numbers, which are slow.
    floor = (1e-12 * (np.arange(lanes(bins)) < bins)).astype(np.float32)
    for step in range(steps + 1):
        project(spectra, phases, starts, late, streaks)
        unexplained = np.float32(0)
        for tube in range(tubes):
            line = streaks[tube, margin:]
            seen = measured[tube]
            pulled = pull[tube, margin:]
            fitted = model[tube]
            weight, explained, inside = weights[tube], np.float32(0), np.float32(1e-12)
            for e in range(bins):
                fitted[e] = weight * line[e] + background
                ratio = seen[e] / fitted[e]
                pulled[e] = weight * (ratio - np.float32(1))
                explained = explained + ratio * line[e]
                inside = inside + line[e]
                unexplained = unexplained + ratio
            # While the kick is sought, free weights would excuse any streak that left the window.
            weights[tube] *= np.sqrt(explained / inside) if final and step > 8 else 1
        if step == steps:
            break
        background = np.float32(max(background * unexplained / measured.size, faintest))
        scale = np.float32(1 / weights.sum())
        for phase in phases:
            overlap(pull, phase, starts, late, back)
            if final and 3 < step < steps - 10:
                back -= np.float32(_PREFER_BACKGROUND * min(10 * background / measured_mean, 1)) / scale
            _update(spectra, phase, back, scale, floor)
        if step % 3 == 2:
            if final:
                _smooth(spectra, _SMOOTHING)
                spectra[:, bins + 1 :] = 0
            masses = spectra.sum(axis=1)
            spectra /= masses.sum()
            weights *= masses.sum()
            phases = np.flatnonzero(masses > 3e-3 * masses.max())
    likelihood = 0.0
    for seen_here, expected in zip(measured.flat, model.flat):  # noqa: B905 (Numba has no strict)
        likelihood += float((seen_here * np.log(expected) if seen_here else 0) - expected)
    kept = np.zeros((len(pattern), bins), np.float32)
    kept[phases] = spectra[phases, 1 : bins + 1]
    return likelihood, kept, model


@compiled
def _smooth(spectra: FloatArray, share: float) -> None:
    """Hand this share of every point to each of its four neighbours."""
    before, side = spectra.copy(), np.float32(share)
    for phase in range(len(spectra)):
        here, earlier, later = before[phase], before[phase - 1], before[(phase + 1) % len(spectra)]
        for e in range(1, spectra.shape[1] - 1):
            spectra[phase, e] = here[e] + side * (
                earlier[e] + later[e] + here[e - 1] + here[e + 1] - 4 * here[e]
            )


@compiled
def _best_kick(measured: FloatArray, shares: FloatArray, pattern: FloatArray, largest: float) -> float:
    spacing = largest / (_COARSE_KICKS - 1)
    coarse = np.ascontiguousarray(pattern[::2])
    kick = spacing * np.argmax(
        np.array(
            [
                _fit(measured, shares, coarse, spacing * n, _COARSE_STEPS, False)[0]
                for n in range(_COARSE_KICKS)
            ]
        )
    )
    for width in (spacing / 2, spacing / 5):
        # A negative kick is the same streak half a period later, so the likelihood is even about zero.
        low, middle, high = [
            _fit(measured, shares, coarse, abs(kick + width * n), _FINE_STEPS, False)[0] for n in (-1, 0, 1)
        ]
        while high > middle and high >= low and kick < largest:
            kick, low, middle = kick + width, middle, high
            high = _fit(measured, shares, coarse, kick + width, _FINE_STEPS, False)[0]
        while low > middle and kick > width:
            kick, middle, high = kick - width, low, middle
            low = _fit(measured, shares, coarse, abs(kick - width), _FINE_STEPS, False)[0]
        if low + high < 2 * middle:
            kick += width * min(max(0.5 * (low - high) / (low + high - 2 * middle), -1.0), 1.0)
    return min(abs(kick), largest)


def retrieve(
    measured: FloatArray, shares: FloatArray, pattern: FloatArray, largest: float
) -> tuple[float, FloatArray, FloatArray]:
    """Kick in bins, spectrogram (energy, phase) that sums to 1, and the fit (detector, energy)."""
    scale = measured.mean()
    kick = _best_kick(measured / scale, shares, pattern, float(largest))
    _, spectra, model = _fit(measured / scale, shares, pattern, kick, _FINAL_STEPS, True)
    return kick, spectra.T / spectra.sum(), model * scale
