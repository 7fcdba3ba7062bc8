"""Find lines other than the elastic one, in the spectrum of lone photons."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr

from felsight.core.arrays import FloatArray
from felsight.xpfs.calibration.tracking_photons import CHARGES, EDGES, Reference

MOST_LINES = 3
_BIN = EDGES[1] - EDGES[0]
# A real peak is never quite the simulated one, and its fullest bins would otherwise decide the fit.
_TOLERANCE = 0.03
# A line must lower χ² by this much, and hold this share of the elastic peak's photons.
_SIGNIFICANT, _FAINTEST = 25.0, 0.003
# A line must lie this many widths from the elastic peak, and from what noise alone gives.
_RESOLVED = 1.6
# The fit ends this many widths above the peak. The two-photon peak reaches in from this many.
_TOP, _SECOND_PEAK_REACH = 4.0, 8.0
# No counter takes less charge than this for a photon.
_LOWEST_LINE = 0.25
# The first columns of the model are the elastic peak, and its slope.
_HEIGHT, _SHIFT = 0, 1


class SeenLine(NamedTuple):
    # Over the elastic photons' energy.
    energy: float
    photons: float
    error: float


@dataclass(frozen=True)
class LonePhotonSpectrum:
    # How far the elastic peak lies above the reference's, relatively, and the standard error of that.
    shift: float
    shift_error: float
    lines: list[SeenLine]
    fitted: FloatArray


class _Fit(NamedTuple):
    chi2: float
    amounts: FloatArray
    errors: FloatArray
    fitted: FloatArray


def _bell(centre: float, width: float) -> FloatArray:
    return np.diff(ndtr((EDGES - centre) / width))


def _fit(counts: FloatArray, errors: FloatArray, columns: list[FloatArray]) -> _Fit:
    design = np.transpose(columns)
    solver = np.linalg.pinv(design / errors[:, None])
    amounts = solver @ (counts / errors)
    fitted = design @ amounts
    return _Fit(float((((counts - fitted) / errors) ** 2).sum()), amounts, np.hypot.reduce(solver, 1), fitted)


def _elastic_columns(
    template: FloatArray, shift: float, reference: Reference, lit: float
) -> list[FloatArray]:
    """Return the model's columns: the peak, free to move and to widen, and what lies beside it.

    That is a shelf on each side, noise that passed for a photon, and the flank of the two-photon peak.
    """
    smooth = gaussian_filter1d(template, reference.width / _BIN / 4)
    shape = np.interp(CHARGES / (1 + shift), CHARGES, smooth / max(smooth.sum(), 1e-9))
    slope = np.gradient(shape, _BIN)
    above = ndtr((CHARGES - reference.peak) / reference.width)
    beside = [above, 1 - above, _bell(lit, reference.width)]
    if reference.peak < _SECOND_PEAK_REACH * reference.width:
        beside.append(_bell(2 * reference.peak, 1.1 * reference.width))
    return [shape, -slope * CHARGES, np.gradient(slope), *beside]


def fit_spectrum(
    counts: FloatArray, reference: Reference, cloud_scale: float, lit: float
) -> LonePhotonSpectrum:
    """Fit `counts` in the bins of `EDGES`. `lit` is the least that a photon's brightest pixel holds."""
    smooth = gaussian_filter1d(counts.astype(float), reference.width / _BIN / 3)
    errors = np.sqrt(smooth + 1 + (_TOLERANCE * smooth) ** 2)
    errors[reference.peak + _TOP * reference.width < CHARGES] = np.inf
    template, width, shift = reference.spectrum(cloud_scale), reference.width, 0.0
    lowest = max(_LOWEST_LINE, lit + _RESOLVED * width)
    places = np.arange(lowest, reference.peak - _RESOLVED * width, width / 5)

    def with_lines(shift: float, centres: list[float]) -> _Fit:
        bells = [_bell(centre, width) for centre in centres]
        # Each line is free to move and to widen too.
        slopes = [np.gradient(bell) for bell in bells]
        freedoms = [*slopes, *map(np.gradient, slopes)]
        return _fit(counts, errors, _elastic_columns(template, shift, reference, lit) + freedoms + bells)

    def held_still(shift: float, centres: list[float], place: float) -> float:
        bells = [_bell(centre, width) for centre in (*centres, place)]
        return _fit(counts, errors, _elastic_columns(template, shift, reference, lit) + bells).chi2

    def moved(shift: float, fit: _Fit) -> float:
        return shift + float(np.clip(fit.amounts[_SHIFT] / max(fit.amounts[_HEIGHT], 1), -width, width))

    centres: list[float] = []
    for _ in range(2):
        shift = moved(shift, with_lines(shift, centres))
    best = with_lines(shift, centres)
    while len(centres) < MOST_LINES:
        free = [place for place in places if all(abs(place - centre) > width for centre in centres)]
        trials = [(with_lines(shift, [*centres, place]), place) for place in free]
        trials = [(fit, place) for fit, place in trials if _holds_a_line(fit, best, len(centres) + 1)]
        if not trials:
            break
        # A line that is free to move fits about as well from several places. Held still, it shows the best.
        centres.append(
            min((place for _, place in trials), key=lambda place: held_still(shift, centres, place))
        )
        best = with_lines(shift, centres)
        shift = moved(shift, best)
        best = with_lines(shift, centres)
    first = len(best.amounts) - len(centres)
    lines = [
        SeenLine(centre / reference.peak / (1 + shift), float(amount), float(error))
        for centre, amount, error in zip(centres, best.amounts[first:], best.errors[first:], strict=True)
    ]
    shift_error = float(best.errors[_SHIFT] / max(best.amounts[_HEIGHT], 1))
    return LonePhotonSpectrum(
        moved(shift, best), shift_error, lines, np.where(np.isfinite(errors), best.fitted, np.nan)
    )


def _holds_a_line(trial: _Fit, without: _Fit, lines: int) -> bool:
    """Tell whether the trial's last line is real, and its other ones still hold photons."""
    misfit = max(trial.chi2 / len(CHARGES), 1)
    is_needed = without.chi2 - trial.chi2 > _SIGNIFICANT * misfit
    is_clear = trial.amounts[-1] > max(_FAINTEST * trial.amounts[_HEIGHT], 3 * trial.errors[-1])
    return bool(is_needed and is_clear and (trial.amounts[-lines:] > 0).all())
