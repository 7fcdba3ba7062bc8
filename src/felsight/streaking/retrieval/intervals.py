"""From a shot's fit to the numbers that are reported, with their errors and intervals."""

import math
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.streaking.physics.forward import PHASE_STEPS
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.kinematics import FWHM_PER_SIGMA
from felsight.streaking.physics.pulse_shape import full_width, share_of_period
from felsight.streaking.retrieval.fit import moments, widths
from felsight.streaking.retrieval.fit.algebra import factorised
from felsight.streaking.retrieval.fit.descent import limits
from felsight.streaking.retrieval.fit.growth import Fitted
from felsight.streaking.retrieval.fit.mixture import (
    BACKGROUND,
    EACH,
    KICK,
    SHARED,
    TIME,
    TIME_VARIANCE,
    gaussians_in,
    merged,
    unwrapped,
)
from felsight.streaking.retrieval.fit.optics import Optics
from felsight.streaking.retrieval.fit.profiles import REACH, Grid, profile_on, spectrogram_of
from felsight.streaking.retrieval.fit.spikes import Spikes, spikes_of
from felsight.streaking.retrieval.reading import Bounded, Measured, Reading, flags_of, resolves_time

_Z90 = 1.645
# The Fisher matrix knows nothing of the faint parts that the fit left out. On simulated SASE pulses, errors
# cover once they are widened by this.
_WIDENING = 1.1
# Those parts nearly always lengthen the pulse, so the rms duration's interval leans upward.
_BELOW, _ABOVE = 0.9, 1.2
# The upper limit on one unresolved Gaussian has all of its 10% on one side.
_PLAIN_LIMIT = 1.282 / _Z90
# A kick must be this many of its errors from zero.
_CLEAR_KICK = 5.0
# It must also be this many times the rms width of the line at one moment. Below that, the line's own tails
# pass for parts of the pulse that come early or late.
_CLEAR_OF_LINE = 2.5
# At larger kicks they still do, by this share of the line's variance, if the pulse is not one Gaussian.
_LINE_SHAPE_ERROR = 0.05
# A part that hides in the background's noise lies about this many rms durations from the pulse's centre.
_HIDDEN_DISTANCE = 3.0
# Even with no background, so few electrons do not earn a Gaussian.
_HIDDEN_ELECTRONS = 4.0
# Parts that the fit merged with their neighbours change the variance by this share, over √electrons.
_MERGED_PARTS = 2.0
_FINE_POINTS = 128
_PERIOD = Grid(0.0, 2 * math.pi / PHASE_STEPS, PHASE_STEPS)


class RingErrors(NamedTuple):
    """What the errors of the run's calibration add to every shot's."""

    # Relative, of kicks and times. This much is left on a ring that is known exactly.
    scale: float = 0.002
    # In bins: offsets that go once round the ring act like a kick.
    kick: float = 0.0
    # In bins squared: resolution that is taken for bandwidth.
    line_variance: float = 0.0


def is_resolved(fitted: Fitted, optics: Optics) -> bool:
    """Whether the shot is streaked enough to show time."""
    parameters = fitted.fit.parameters
    momentary = moments.momentary_bandwidth(parameters) + optics.line_variance
    whole = merged(parameters).energy_variance + optics.line_variance
    kick = parameters[KICK]
    return bool(kick > _CLEAR_OF_LINE * math.sqrt(momentary) and resolves_time(kick, math.sqrt(whole)))


class Interpreter:
    """Reads one fit."""

    def __init__(self, fitted: Fitted, optics: Optics, ring_errors: RingErrors) -> None:
        fit = fitted.fit
        self._fitted, self._optics, self._ring_errors = fitted, optics, ring_errors
        self._parameters = unwrapped(fit.parameters)
        self._whole, self._kick = merged(self._parameters), float(fit.parameters[KICK])
        self._lower = factorised(fit.fisher, limits(fitted.shot, fit.parameters).stiffness)
        self._errors = moments.errors_of(self._parameters, self._lower)
        self._widening = _WIDENING * math.sqrt(max(fitted.goodness, 1))
        self._variances = self._parameters[SHARED + TIME_VARIANCE :: EACH]
        self._shortest = moments.shortest_variances(
            fit.parameters, fit.fisher, optics.line_variance, optics.hbar
        )
        self._momentary_variance = moments.momentary_bandwidth(self._parameters)
        # The variance in time that widens a swept line as much as its own width does.
        self._blur = (self._momentary_variance + optics.line_variance) / self._kick**2
        self._line_variance = self._whole.energy_variance + optics.line_variance

    def _error(self, fisher_error: float, scaled: float = 0.0) -> float:
        """With the calibration's part, for a number that is in proportion to `scaled`."""
        relative = math.hypot(self._ring_errors.scale, self._ring_errors.kick / self._kick)
        return math.hypot(self._widening * fisher_error, relative * scaled)

    def _unseen(self) -> float:
        """The error in the variance in time that comes of what the model leaves out."""
        whole, blur = self._whole, self._blur
        background = max(self._parameters[BACKGROUND:SHARED].mean(), 0) * self._fitted.shot.values.size
        hidden_share = math.sqrt(background + _HIDDEN_ELECTRONS**2) / whole.electrons
        hidden = hidden_share * _HIDDEN_DISTANCE**2 * (whole.time_variance + blur)
        if len(self._variances) == 1:
            return hidden
        merged_in = _MERGED_PARTS * whole.time_variance / math.sqrt(whole.electrons)
        return math.hypot(hidden, merged_in, _LINE_SHAPE_ERROR * blur)

    def _rms(self) -> Bounded:
        """The interval is set on the variance, which may well be zero. No pulse beats its transform limit."""
        variance = max(self._whole.time_variance, self._optics.hbar**2 / (4 * self._line_variance))
        counted, unseen = self._error(self._errors.time_variance, 2 * variance), self._unseen()
        low = max(self._whole.time_variance - _BELOW * _Z90 * math.hypot(counted, unseen), 0)
        if low == 0 and len(self._variances) == 1:
            counted *= _PLAIN_LIMIT / _ABOVE
        # The error grows with the lines' whole width, so it is even only in that width's logarithm.
        width = variance + 2 * self._blur
        high = variance + width * math.expm1(min(_ABOVE * _Z90 * math.hypot(counted, unseen) / width, 10))
        return Bounded(math.sqrt(variance), math.sqrt(low), min(math.sqrt(high), 2 * math.pi))

    def _grid(self, variances: FloatArray) -> Grid:
        times, reach = self._parameters[SHARED + TIME :: EACH], REACH * np.sqrt(variances)
        first = max((times - reach).min(), (times.min() + times.max()) / 2 - math.pi)
        last = min((times + reach).max(), first + 2 * math.pi)
        return Grid(float(first), float(last - first) / _FINE_POINTS, _FINE_POINTS)

    def _fwhm(self, rms: Bounded) -> Bounded:
        as_gaussian = Bounded(*(FWHM_PER_SIGMA * value for value in rms))
        if rms.low == 0:
            return as_gaussian
        variances = np.maximum(self._variances, self._shortest)
        profile = profile_on(self._grid(variances), self._parameters, variances, self._lower)
        # The whole pulse's bandwidth sets its shortest spikes, unless that comes of separate colours.
        bandwidth = min(self._whole.energy_variance, 2 * self._momentary_variance) / self._optics.hbar**2
        hidden = widths.Unresolved(
            frequency_variance=max(bandwidth - 1 / (4 * rms.value**2), 0.0),
            blur=self._line_variance / self._kick**2,
            electrons=self._whole.electrons,
            rms_duration=rms.value,
        )
        drawn = np.sort(widths.drawn_widths(profile, hidden, self._widening, widths.NORMALS))
        tail = len(drawn) // 20
        fitted = as_gaussian
        if len(variances) > 1:
            value = full_width(profile.values) * profile.grid.step
            fitted = Bounded(value, value * rms.low / rms.value, value * rms.high / rms.value)
        return Bounded(fitted.value, min(drawn[tail], fitted.low), max(drawn[-1 - tail], fitted.high))

    def _spikes(self) -> Spikes:
        if gaussians_in(self._parameters) == 1:
            return Spikes(1, math.nan, math.nan)
        # Blurred a little, a spike whose width is barely known still has a definite height.
        variances = self._variances + self._shortest
        return spikes_of(profile_on(self._grid(variances), self._parameters, variances, self._lower))

    def reading(self, instrument: Instrument, unit: float) -> Reading:
        """`unit` is one electron, in the shot's own units."""
        (bins, tubes), whole, errors = instrument.shape, self._whole, self._errors
        ev, fs = instrument.energy_step_ev, instrument.period_fs / (2 * math.pi)
        shot, image = self._fitted.shot, self._fitted.fit.image
        spectrogram = spectrogram_of(self._parameters, bins, PHASE_STEPS)
        # The spectrogram sums to the measured total.
        scale = (
            unit * max(float(np.vdot(shot.values, shot.weights > 0)), 0) / max(float(spectrogram.sum()), 1e-9)
        )
        coarse = profile_on(_PERIOD, self._parameters, self._variances + _PERIOD.step**2 / 12, self._lower)
        share = share_of_period(coarse.values)
        resolved = is_resolved(self._fitted, self._optics) and self._kick > _CLEAR_KICK * errors.kick
        flags = flags_of(resolved, self._kick / shot.largest_kick, share, self._fitted.goodness)
        rms, spikes = self._rms(), self._spikes()
        fwhm = self._fwhm(rms)
        if not resolved:
            rms, fwhm = (Bounded(min(found.value, 2 * math.pi), 0, 2 * math.pi) for found in (rms, fwhm))
        bandwidth = math.sqrt(whole.energy_variance)
        bandwidth_margin = math.hypot(self._error(errors.energy_variance), self._ring_errors.line_variance)
        return Reading(
            spectrogram=scale * spectrogram,
            fit=unit * image[:, :tubes],
            profile_margin=scale * _Z90 * self._widening * np.sqrt(np.square(coarse.modes).sum(axis=0)),
            kick=Measured(ev * self._kick, ev * self._error(errors.kick, self._kick)),
            arrival=Measured(fs * (whole.time % (2 * math.pi)), fs * self._error(errors.time, 1.0)),
            central_energy=Measured(
                instrument.energy_start_ev + ev * whole.energy, ev * self._error(errors.energy)
            ),
            bandwidth=Measured(
                ev * FWHM_PER_SIGMA * bandwidth,
                ev * FWHM_PER_SIGMA * (math.sqrt(whole.energy_variance + bandwidth_margin) - bandwidth),
            ),
            delay=Measured(fs * spikes.delay, fs * self._error(spikes.delay_error, spikes.delay)),
            duration=Bounded(*(fs * value for value in fwhm)),
            rms_duration=Bounded(*(fs * value for value in rms)),
            spikes=spikes.number,
            goodness=self._fitted.goodness,
            flags=flags,
        )
