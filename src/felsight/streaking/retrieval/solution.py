"""This holds a shot's finished fit, with the errors that the data and the run's calibration give it."""

import math
from typing import NamedTuple

from felsight.streaking.retrieval.fit import moments
from felsight.streaking.retrieval.fit.algebra import factorised
from felsight.streaking.retrieval.fit.descent import limits
from felsight.streaking.retrieval.fit.growth import FittedShot
from felsight.streaking.retrieval.fit.mixture import EACH, KICK, SHARED, TIME_VARIANCE, merged, unwrapped
from felsight.streaking.retrieval.fit.optics import Optics
from felsight.streaking.retrieval.reading import resolves_time

# Standard errors on each side of a 90% interval.
Z90 = 1.645
# The Fisher matrix takes the number of Gaussians as known. On simulated SASE pulses, its errors cover once
# they are widened by this.
_WIDENING = 1.1
# A kick must be this many times the rms width of the line at one moment. Below that, the line's own tails
# pass for parts of the pulse that come early or late.
_CLEAR_OF_LINE = 2.5


class RingErrors(NamedTuple):
    """These say what the errors of the run's calibration add to every shot's."""

    # Relative, of kicks and times. This much is left on a ring that is known exactly.
    scale: float = 0.002
    # In bins: offsets that go once round the ring act like a kick.
    kick: float = 0.0
    # In bins squared: resolution that is taken for bandwidth.
    line_variance: float = 0.0


def is_resolved(fitted: FittedShot, optics: Optics) -> bool:
    """Say whether the shot is streaked enough to show time."""
    parameters = fitted.fit.parameters
    momentary = moments.momentary_bandwidth(parameters) + optics.line_variance
    whole = merged(parameters).energy_variance + optics.line_variance
    kick = parameters[KICK]
    return bool(kick > _CLEAR_OF_LINE * math.sqrt(momentary) and resolves_time(kick, math.sqrt(whole)))


class ShotSolution:
    """This holds a finished fit and its errors, in bins, radians and electrons."""

    def __init__(self, fitted: FittedShot, optics: Optics, ring_errors: RingErrors) -> None:
        fit = fitted.fit
        self.fitted, self.optics, self.ring_errors = fitted, optics, ring_errors
        self.parameters = unwrapped(fit.parameters)
        self.kick = float(fit.parameters[KICK])
        # The whole pulse's moments.
        self.whole = merged(self.parameters)
        self.momentary_bandwidth = moments.momentary_bandwidth(self.parameters)
        # Each Gaussian's variance in time, and the least that it could be seen to have.
        self.variances = self.parameters[SHARED + TIME_VARIANCE :: EACH]
        self.shortest = moments.shortest_variances(
            fit.parameters, fit.fisher, optics.line_variance, optics.hbar
        )
        # The Fisher matrix's Cholesky factor.
        self.lower = factorised(fit.fisher, limits(fitted.shot, fit.parameters).prior_precision)
        self.fisher_errors = moments.errors_of(self.parameters, self.lower)
        self.widening = _WIDENING * math.sqrt(max(fitted.goodness, 1))

    @property
    def is_one_gaussian(self) -> bool:
        return len(self.variances) == 1

    @property
    def line_variance(self) -> float:
        """Return the variance of the line that an average tube would show without the streak."""
        return self.whole.energy_variance + self.optics.line_variance

    def error(self, fisher_error: float, scaled: float = 0.0) -> float:
        """Return the error with the calibration's part, for a number in proportion to `scaled`."""
        relative = math.hypot(self.ring_errors.scale, self.ring_errors.kick / self.kick)
        return math.hypot(self.widening * fisher_error, relative * scaled)
