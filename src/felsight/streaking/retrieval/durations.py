"""Find a pulse's durations with their 90% intervals, and its spikes. Times are in the laser's radians."""

import math

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.streaking.physics.kinematics import FWHM_PER_SIGMA
from felsight.streaking.physics.pulse_shape import full_width
from felsight.streaking.retrieval.fit import widths
from felsight.streaking.retrieval.fit.mixture import BACKGROUND, EACH, SHARED, TIME
from felsight.streaking.retrieval.fit.profiles import REACH, Grid, TimeProfile, profile_on
from felsight.streaking.retrieval.fit.spikes import Spikes, spikes_of
from felsight.streaking.retrieval.reading import Bounded
from felsight.streaking.retrieval.solution import Z90, ShotSolution

PERIOD = 2 * math.pi
# What the fit leaves out nearly always lengthens the pulse, so the interval leans upward.
_BELOW, _ABOVE = 0.9, 1.2
# The upper limit on one unresolved Gaussian has all of its 10% on one side.
_ONE_SIDED = 1.282 / Z90
# A part that hides in the background's noise lies about this many rms durations from the pulse's centre.
_HIDDEN_DISTANCE = 3.0
# Even with no background, so few electrons do not earn a Gaussian.
_HIDDEN_ELECTRONS = 2.0
# Parts that the fit merged with their neighbours change the variance by this share, over √electrons.
_MERGED_PARTS = 2.0
# Where a line is not one Gaussian, this share of its variance may pass for spread in time.
_LINE_SHAPE_ERROR = 0.05
_FINE_POINTS = 128


def _blur(solution: ShotSolution) -> float:
    """Return the variance in time that widens a swept line as much as its own width does."""
    return (solution.momentary_bandwidth + solution.optics.line_variance) / solution.kick**2


def _unseen(solution: ShotSolution) -> float:
    """Return the error in the variance in time that comes of what the model leaves out."""
    whole, blur = solution.whole, _blur(solution)
    background = max(solution.parameters[BACKGROUND:SHARED].mean(), 0) * solution.fitted.shot.values.size
    hidden_share = math.sqrt(background + _HIDDEN_ELECTRONS**2) / whole.electrons
    hidden = hidden_share * _HIDDEN_DISTANCE**2 * (whole.time_variance + blur)
    if solution.is_one_gaussian:
        return hidden
    merged_in = _MERGED_PARTS * whole.time_variance / math.sqrt(whole.electrons)
    return math.hypot(hidden, merged_in, _LINE_SHAPE_ERROR * blur)


def rms_duration(solution: ShotSolution) -> Bounded:
    """Return the rms duration, at least the transform limit. Its interval is set on the variance."""
    fitted = solution.whole.time_variance
    variance = max(fitted, solution.optics.hbar**2 / (4 * solution.line_variance))
    counted, unseen = solution.error(solution.fisher_errors.time_variance, 2 * variance), _unseen(solution)
    low = max(fitted - _BELOW * Z90 * math.hypot(counted, unseen), 0)
    if low == 0 and solution.is_one_gaussian:
        counted *= _ONE_SIDED / _ABOVE
    # The error grows with the lines' whole width, so it is even only in that width's logarithm.
    width = variance + 2 * _blur(solution)
    growth = min(_ABOVE * Z90 * math.hypot(counted, unseen) / width, math.log1p(PERIOD**2 / width))
    high = variance + width * math.expm1(growth)
    return Bounded(math.sqrt(variance), math.sqrt(low), min(math.sqrt(high), PERIOD))


def _fine_profile(solution: ShotSolution, variances: FloatArray) -> TimeProfile:
    """Return the time profile on a grid that just holds the pulse."""
    times, reach = solution.parameters[SHARED + TIME :: EACH], REACH * np.sqrt(variances)
    first = max((times - reach).min(), (times.min() + times.max() - PERIOD) / 2)
    last = min((times + reach).max(), first + PERIOD)
    grid = Grid(float(first), float(last - first) / _FINE_POINTS, _FINE_POINTS)
    return profile_on(grid, solution.parameters, variances, solution.lower)


def fwhm(solution: ShotSolution, rms: Bounded) -> Bounded:
    """Return the FWHM with the draws' interval, which is relatively no narrower than the rms duration's."""
    if rms.low == 0:
        return Bounded(*(FWHM_PER_SIGMA * value for value in rms))
    profile = _fine_profile(solution, np.maximum(solution.variances, solution.shortest))
    value = FWHM_PER_SIGMA * rms.value
    if not solution.is_one_gaussian:
        value = full_width(profile.values) * profile.grid.step
    # The whole pulse's bandwidth sets its shortest spikes, unless that comes of separate colours.
    bandwidth = min(solution.whole.energy_variance, 2 * solution.momentary_bandwidth)
    hidden = widths.Unresolved(
        frequency_variance=max(bandwidth / solution.optics.hbar**2 - 1 / (4 * rms.value**2), 0.0),
        blur=solution.line_variance / solution.kick**2,
        electrons=solution.whole.electrons,
        rms_duration=rms.value,
    )
    drawn = np.sort(widths.drawn_widths(profile, hidden, solution.widening, widths.NORMALS))
    tail = len(drawn) // 20
    low, high = value * rms.low / rms.value, value * rms.high / rms.value
    return Bounded(value, min(drawn[tail], low), max(drawn[-1 - tail], high))


def spikes(solution: ShotSolution) -> Spikes:
    if solution.is_one_gaussian:
        return Spikes(1, math.nan, math.nan)
    # Blurred a little, a spike whose width is barely known still has a definite height.
    return spikes_of(_fine_profile(solution, solution.variances + solution.shortest))
