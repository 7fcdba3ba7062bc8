"""One Gauss–Newton step for the instrument, with every shot's own parameters profiled out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.streaking.retrieval.fit.descent import HELD, limits
from felsight.streaking.retrieval.fit.growth import Fitted
from felsight.streaking.retrieval.fit.model import predict
from felsight.streaking.retrieval.fit.moments import momentary_bandwidth
from felsight.streaking.retrieval.fit.optics import Optics
from felsight.streaking.retrieval.tuning.unknowns import Unknown, Values

# Slopes are differences over this share of an unknown's spread.
_NUDGE = 0.02
# No number moves by more than its spread in one step.
_LONGEST_STEP = 1.0
# A shot whose goodness is above this counts less, as its inverse square.
_USUAL_GOODNESS = 1.5
# Bandwidth differs from resolution only in that the streak stretches it. A line that is not quite the sum of
# its Gaussians upsets that by this share of its variance.
_SHAPE_ERROR = 0.1
# The tubes' spread is measured once this many of their numbers are known, and may narrow by this factor.
_FEWEST_KNOWN, _NARROWING, _SPREAD_ROUNDS = 4.0, 15.0, 3


class _Nudge(NamedTuple):
    """The optics with one shared number changed, or one number of every tube at once."""

    optics: Optics
    size: float
    # For each tube, the place among all numbers of the one that it feels.
    places: IntArray


def _places(unknowns: dict[str, Unknown]) -> dict[str, IntArray]:
    sizes = [len(unknown.expected) for unknown in unknowns.values()]
    return dict(zip(unknowns, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))


def _nudges(
    unknowns: dict[str, Unknown], values: Values, optics_at: Callable[[Values], Optics]
) -> list[_Nudge]:
    nudges, tubes = [], len(values["gains"])
    for name, places in _places(unknowns).items():
        unknown = unknowns[name]
        size = _NUDGE * unknown.spread
        if values[name].max() + size > unknown.high:
            size = -size
        if unknown.per_tube:
            nudges.append(_Nudge(optics_at(values | {name: values[name] + size}), size, places))
            continue
        for place, change in zip(places, size * np.eye(len(places)), strict=True):
            nudges.append(
                _Nudge(optics_at(values | {name: values[name] + change}), size, np.full(tubes, place))
            )
    return nudges


def _profiled(fitted: Fitted, optics: Optics, nudges: list[_Nudge]) -> FloatArray:
    """One shot's Fisher matrix for the instrument's numbers, with the gradient as a last row and column."""
    shot, parameters, pieces = fitted.shot, fitted.fit.parameters, fitted.fit.pieces
    image, own = predict(optics, parameters, pieces)
    slopes = [(predict(nudge.optics, parameters, pieces)[0] - image) / nudge.size for nudge in nudges]
    rows = np.concatenate([own, slopes, [shot.values - image]]) * np.sqrt(
        shot.weights / (image + shot.pedestal)
    )
    by_tube = np.ascontiguousarray(rows.transpose(2, 0, 1)[: len(nudges[0].places)], float)
    products = by_tube @ by_tube.transpose(0, 2, 1)
    # Where each tube's rows belong: the shot's parameters, the instrument's numbers, and the residual.
    count, tubes = len(own), len(by_tube)
    shared = count + np.array([nudge.places for nudge in nudges]).T
    size = shared.max() + 2
    places = np.column_stack([np.tile(np.arange(count), (tubes, 1)), shared, np.full(tubes, size - 1)])
    pairs = places[:, :, None] * size + places[:, None]
    whole = np.bincount(pairs.ravel(), products.ravel(), size * size).reshape(size, size)
    bounds = limits(shot, parameters)
    held = (parameters <= bounds.low) | (parameters >= bounds.high)
    inner = whole[:count, :count] + np.diag(np.where(held, HELD, bounds.stiffness))
    return whole[count:, count:] - whole[count:, :count] @ np.linalg.solve(inner, whole[:count, count:])


def _resolution_doubt(fits: list[Fitted], optics: Optics) -> float:
    """In the logarithm of the resolution."""
    bandwidth = float(np.median([momentary_bandwidth(fitted.fit.parameters) for fitted in fits]))
    return _SHAPE_ERROR * (bandwidth + optics.line_variance) / (2 * float(optics.variances.mean()))


@dataclass(frozen=True)
class Estimate:
    values: Values
    # Of each unknown's own numbers.
    covariances: dict[str, FloatArray]
    # The log-likelihood that the step to these values promised.
    promised: float


@dataclass(frozen=True)
class Evidence:
    """What the shots say of the unknowns, to second order round `values`."""

    unknowns: dict[str, Unknown]
    values: Values
    fisher: FloatArray
    gradient: FloatArray

    @classmethod
    def of(
        cls,
        fits: list[Fitted],
        unknowns: dict[str, Unknown],
        values: Values,
        optics_at: Callable[[Values], Optics],
    ) -> "Evidence":
        optics, nudges = optics_at(values), _nudges(unknowns, values, optics_at)
        summed = np.array(
            sum(
                _profiled(fitted, optics, nudges) / max(fitted.goodness / _USUAL_GOODNESS, 1) ** 2
                for fitted in fits
            )
        )
        # Marginalise over an error of the model that acts just as the resolution does.
        along = summed[_places(unknowns)["resolution"][0]]
        own = along[_places(unknowns)["resolution"][0]]
        summed = summed - np.outer(along, along) / (own + _resolution_doubt(fits, optics) ** -2)
        return cls(unknowns, values, summed[:-1, :-1], summed[:-1, -1])

    def _each(self, field: str) -> FloatArray:
        """One field of the unknowns, for each of their numbers."""
        return np.concatenate(
            [
                np.broadcast_to(getattr(unknown, field), len(unknown.expected))
                for unknown in self.unknowns.values()
            ]
        )

    def _spreads(self, pull_at_expected: FloatArray) -> FloatArray:
        """Tubes are expected to differ by as much as they are seen to (MacKay's evidence update).

        That matters for the few patterns that the shots hardly show, such as offsets that mimic a kick.
        """
        spreads = self._each("spread")
        for _ in range(_SPREAD_ROUNDS):
            covariance = np.linalg.inv(self.fisher + np.diag(spreads**-2))
            apart, known = covariance @ pull_at_expected, 1 - np.diag(covariance) / spreads**2
            for name, at in _places(self.unknowns).items():
                unknown = self.unknowns[name]
                if unknown.per_tube and known[at].sum() > _FEWEST_KNOWN:
                    seen = np.sqrt(apart[at] @ apart[at] / known[at].sum())
                    spreads[at] = np.clip(seen, unknown.spread / _NARROWING, 2 * unknown.spread)
        return spreads

    def estimate(self, held: frozenset[str] = frozenset()) -> Estimate:
        """The likeliest values. Those that are `held` go to where they are expected."""
        places = _places(self.unknowns)
        now = np.concatenate([self.values[name] for name in self.unknowns])
        expected, spread, low, high = map(self._each, ("expected", "spread", "low", "high"))
        fixed = np.zeros(len(now), bool)
        for name in held:
            fixed[places[name]] = True
        stiffness = self._spreads(self.gradient + self.fisher @ (now - expected)) ** -2
        matrix = self.fisher + np.diag(stiffness)
        pull = self.gradient + (expected - now) * stiffness
        covariance = np.zeros_like(matrix)
        covariance[np.ix_(~fixed, ~fixed)] = np.linalg.inv(matrix[np.ix_(~fixed, ~fixed)])
        step = np.where(fixed, expected - now, 0.0)
        while True:
            rest = pull[~fixed] - matrix[np.ix_(~fixed, fixed)] @ step[fixed]
            step[~fixed] = np.linalg.solve(matrix[np.ix_(~fixed, ~fixed)], rest)
            outside = ~fixed & ((now + step < low) | (now + step > high))
            if not outside.any():
                break
            step, fixed = np.where(outside, (now + step).clip(low, high) - now, step), fixed | outside
        promised = float(step @ pull - step @ matrix @ step / 2)
        step = np.where(fixed, step, step.clip(-_LONGEST_STEP * spread, _LONGEST_STEP * spread))
        values = {name: (now + step)[at] for name, at in places.items()}
        return Estimate(values, {name: covariance[np.ix_(at, at)] for name, at in places.items()}, promised)
