"""Find photons of twice or three times the energy, which a counter takes for two or three in one place.

Their pairs and triples grow in proportion to the pulse energy, and those of speckle as its square and cube.
So the jitter tells them apart. Without jitter, a third harmonic still gives more triples than speckle can.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from felsight.core.arrays import FloatArray
from felsight.xpfs.visibility.corrections import Term
from felsight.xpfs.visibility.lags import Lags
from felsight.xpfs.visibility.simulated_detector import (
    COUNTED,
    TRUE,
    SimulatedDetector,
    SimulatedLight,
    simulation_error,
)

# A harmonic is absorbed deeper, and so drifts less far.
# These are its clouds over the elastic ones, and that ratio plus its error.
_CLOUDS, _WIDER_CLOUDS = 0.84, 0.95
_LONE_FRAMES = 8
# Speckle's triples follow from its pairs to this share; and from one level of k̄ to the next, to this one.
_TRIPLES_ERROR, _TRIPLES_TOLERANCE = 0.1, 0.04
# How flat the corrected β is over the levels, with no harmonic.
_BETA_TOLERANCE = 0.004
_FEWEST_PAIRS = 3.0
# A harmonic is as likely as not at this many standard errors, and ruled out under the second.
_EVEN_ODDS, _RULED_OUT = 2.8, 1.8
# The odds of a sample whose contrast changes with the pulse energy, against a second harmonic.
_HEATING_ODDS = 0.2
# Speckle's triples are simulated where they are plentiful.
_TRIPLES_KBAR, _TRIPLES_FRAMES = 0.15, 8


class Levels(NamedTuple):
    """Levels hold counts in single cells, (level of k̄, column). Within a column the speckle is the same."""

    photons: FloatArray
    pairs: FloatArray
    triples: FloatArray
    expected_pairs: FloatArray
    expected_triples: FloatArray

    @property
    def kbar(self) -> FloatArray:
        return self.expected_pairs / self.photons.clip(1)


class Footprint(NamedTuple):
    """This is what the counter makes of one harmonic photon: pairs at each lag, and triples in one cell."""

    pairs: FloatArray
    triples: float

    @classmethod
    def of(cls, simulation: SimulatedDetector, order: int, clouds: float) -> "Footprint":
        simulation, lags = replace(simulation, clouds=simulation.clouds * clouds), Lags(simulation.reach)
        tally = simulation.tally(SimulatedLight("lone", 0.0, lines=((1.0, float(order)),)), _LONE_FRAMES)
        # Noise pairs with the harmonic's photons as it does with any others.
        false_kbar = max(tally.kbar[0, COUNTED] - order * tally.kbar[0, TRUE], 0)
        accidental = false_kbar * (2 * tally.kbar[0, COUNTED] - false_kbar)
        offsets = np.where(lags.offsets, 2, 1).prod(axis=0)
        pairs = np.where(lags.offsets.max(axis=0) <= 2, offsets * (tally.pairs[0, COUNTED] - accidental), 0)
        return cls(pairs.clip(0) / tally.kbar[0, TRUE], tally.triples[0, COUNTED] / tally.kbar[0, TRUE])


class Amount(NamedTuple):
    """An Amount is the harmonic photons per counted one: a number, or one for each column."""

    value: FloatArray
    error: FloatArray

    @property
    def score(self) -> float:
        return float(self.value / self.error)

    def if_real(self, rival_score: float = 0.0) -> tuple[float, "Amount"]:
        """Return the probability that it is there at all, and its mean and error over both outcomes."""
        if self.score < _RULED_OUT:
            return 0.0, Amount(*np.zeros(2))
        logs = np.array([self.score, _EVEN_ODDS, rival_score]) ** 2 / 2 + np.log([1, 1, _HEATING_ODDS])
        probability = float(softmax(logs)[0])
        variance = probability * self.error**2 + probability * (1 - probability) * self.value**2
        return probability, Amount(probability * self.value, np.sqrt(variance))


def _regress(
    values: FloatArray,
    wanted: FloatArray,
    base: FloatArray,
    weights: FloatArray,
    firmness: float,
    each: bool = False,
) -> Amount:
    """Fit values = x `wanted` + c `base`. Each column has its own c, pulled to 0, and x if `each`."""
    norm = (weights * base**2).sum(axis=0) + firmness + 1e-300
    c_of_wanted, c_of_values = ((weights * base * terms).sum(axis=0) / norm for terms in (wanted, values))
    wanted, values, axis = wanted - c_of_wanted * base, values - c_of_values * base, 0 if each else None

    def total(by_level: FloatArray, by_column: FloatArray) -> FloatArray:
        return np.vstack([weights * by_level, firmness * by_column]).sum(axis=axis)

    information = total(wanted**2, c_of_wanted**2).clip(1e-30)
    amount = total(wanted * values, c_of_wanted * c_of_values) / information
    chi2 = total((values - amount * wanted) ** 2, (c_of_values - amount * c_of_wanted) ** 2)
    freedom = ((weights > 0).sum(axis=0) - 1).clip(0).sum(axis=None if not each else ())
    return Amount(amount, np.sqrt(np.maximum(chi2 / np.maximum(freedom, 4), 1) / information))


def _from_triples(levels: Levels, third: Footprint, counted_share: float, each: bool = False) -> Amount:
    """Fit the third harmonic. `counted_share` is counted triples over a negative binomial's of equal β."""
    per_photon = levels.photons * (third.triples + 3 * third.pairs[0] * levels.kbar)
    found = Amount(*np.zeros(2))
    for _ in range(4):
        amount = found.value.clip(0)
        pairs = levels.pairs - amount * third.pairs[0] * levels.photons
        beta = (pairs.sum(axis=0) / levels.expected_pairs.sum(axis=0).clip(1e-9) - 1).clip(0)
        speckle = counted_share * levels.expected_triples.clip(0) * (1 + beta) * (1 + 2 * beta)
        crowding = levels.kbar * (1 + 3 * beta)
        # A cell of three holds six triples, and the variance is at least that of one such cell.
        variance = 6 * (speckle + amount * per_photon + 6) * (1 + 3 * crowding + 1.5 * crowding**2)
        weights = np.where(levels.photons > 0, 1 / (variance + (_TRIPLES_TOLERANCE * speckle) ** 2), 0)
        found = _regress(levels.triples - speckle, per_photon, speckle, weights, _TRIPLES_ERROR**-2, each)
    return found


def _from_pairs(levels: Levels, offset: FloatArray, slope: FloatArray) -> tuple[Amount, float]:
    """Return the same-cell pairs per photon, and how much better a β that changes with k̄ would fit.

    At each level the ratio is `offset` (replica, level) + `slope` × β.
    """
    expected = levels.expected_pairs.clip(1e-9)
    ratios, slope = levels.pairs / expected, slope[..., None]
    betas = (ratios - offset[..., None]) / slope
    per_pair = levels.photons / expected / slope[0]
    mean = (levels.pairs.sum(axis=0) / expected.sum(axis=0)).clip(1)
    # The columns share the simulation's error.
    shared = expected.shape[1] * (simulation_error(betas) ** 2 + _BETA_TOLERANCE**2)
    ones, found = np.ones_like(expected), Amount(*np.zeros(2))
    for _ in range(2):
        counting = 2 * mean * (1 + 2 * levels.kbar * (mean - 1)) + 4 * found.value.clip(0) * per_pair
        weights = np.where(expected > _FEWEST_PAIRS, 1 / (counting / expected / slope[0] ** 2 + shared), 0)
        found = _regress(betas[0], per_pair, ones, weights, 0)
    replicas = np.array([_regress(beta, per_pair, ones, weights, 0).value for beta in betas])
    error = np.maximum(found.error, simulation_error(replicas))
    heating = _regress(betas[0], levels.kbar, ones, weights, 0)
    return Amount(found.value, error), abs(heating.score)


def _by_region(whole: Amount, each: Amount) -> Amount:
    """Return the regions' own amounts, pulled to the common one as far as their scatter is only noise."""
    weights = each.error**-2.0
    excess = (weights * (each.value - whole.value) ** 2).sum() - len(weights)
    if excess < 3 * np.sqrt(2 * len(weights)):
        return Amount(*(np.full(len(weights), number) for number in whole))
    spread = excess / max(weights.sum() - (weights**2).sum() / weights.sum(), 1e-300)
    own = spread / (spread + each.error**2)
    value = whole.value + own * (each.value - whole.value)
    return Amount(value.clip(0), np.sqrt(own * each.error**2 + ((1 - own) * whole.error) ** 2))


@dataclass(frozen=True)
class Harmonic:
    order: int
    # The probability that it is there at all.
    probability: float
    # By region.
    amount: Amount
    shift: Term
    nuisances: tuple[Term, ...]

    @classmethod
    def of(
        cls, order: int, probability: float, amount: Amount, pairs: FloatArray, wider: FloatArray
    ) -> "Harmonic":
        """Make one from a photon's `pairs`, and from what they would be with `wider` clouds."""
        shift, *nuisances = (
            Term("harmonics", np.outer(count, pattern), per_photon=True)
            for count, pattern in (
                (amount.value, pairs),
                (amount.error, pairs),
                (amount.value, wider - pairs),
            )
        )
        return cls(order, probability, amount, shift, tuple(nuisances))


def _counted_triples(simulation: SimulatedDetector, speckle: SimulatedLight) -> float:
    tally = simulation.tally(replace(speckle, kbar=_TRIPLES_KBAR), _TRIPLES_FRAMES)
    ratio = tally.ratios[0, COUNTED, 0]
    return float(tally.triples[0, COUNTED] / tally.kbar[0, COUNTED] ** 3 / (ratio * max(2 * ratio - 1, 1)))


def find_harmonics(
    simulation: SimulatedDetector,
    speckle: SimulatedLight,
    by_group: Levels,
    by_region: Levels,
    offset: FloatArray,
    slope: FloatArray,
) -> list[Harmonic]:
    """Return the harmonics. `speckle` is like the run's; `offset` and `slope` are as in `_from_pairs`."""
    third, counted_share = Footprint.of(simulation, 3, _CLOUDS), _counted_triples(simulation, speckle)
    pairs, heating = _from_pairs(by_group, offset, slope)
    probability, amount = _from_triples(by_group, third, counted_share).if_real()
    found, regions = [], by_region.photons.shape[1]
    if not probability:
        second_probability, second = pairs.if_real(heating)
    else:
        # As many triples, from photons that are split more often, would make this many times the pairs.
        wider = Footprint.of(simulation, 3, _WIDER_CLOUDS)
        more = third.triples / max(wider.triples, 1e-3)
        explained = amount.value * third.pairs[0]
        explained_error = np.hypot(
            amount.error * third.pairs[0], amount.value * more * wider.pairs[0] - explained
        )
        rest = Amount(pairs.value - explained, np.hypot(pairs.error, explained_error))
        second_probability, second = rest.if_real()
        # Without a second harmonic, the pairs measure the third as well.
        from_pairs = (1 - second_probability) * explained_error**2 / rest.error**2
        error = np.hypot((1 - from_pairs) * amount.error, from_pairs * pairs.error / third.pairs[0])
        value = (amount.value + from_pairs * rest.value / third.pairs[0]).clip(0)
        more += from_pairs * (third.pairs[0] / wider.pairs[0] - more)
        each = _from_triples(by_region, third, counted_share, each=True)
        amount = _by_region(Amount(value, error), each)
        found.append(Harmonic.of(3, probability, amount, third.pairs, more * wider.pairs))
    if second_probability:
        own, spread = (Footprint.of(simulation, 2, clouds).pairs for clouds in (_CLOUDS, _WIDER_CLOUDS))
        amount = Amount(*(np.full(regions, number / own[0]) for number in second))
        found.append(Harmonic.of(2, second_probability, amount, own, spread * own[0] / spread[0]))
    return found
