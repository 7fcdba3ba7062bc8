"""Find a parameter's interval from the likelihood's profile, with the other parameters fitted anew."""

from dataclasses import replace

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.xpfs.relaxation.least_squares import Linearised, Problems, minimised

# The walk outwards takes steps of at most this much in a logarithm, so that each fit starts near its answer.
_LONGEST_STEP = 1.0
_MOST_STEPS = 40
# An end is found once √Δχ² is this close to its target, relatively.
_TOLERANCE = 0.005
# The cost grows as the square of the members. With more than these, what they share is known well enough
# for its error to be Gaussian.
_MOST_MEMBERS = 12


def _walk(
    problems: Problems, best: FloatArray, walked: FloatArray, first_step: FloatArray, sigmas: FloatArray
) -> FloatArray:
    """Return how far each fit can go along `walked`, ±1 at one parameter, before √Δχ² reaches `sigmas`.

    It is infinite where the parameter's limit comes first.
    """
    moved = walked != 0
    room = np.where(walked > 0, problems.upper - best, best - problems.lower)[moved]
    least = problems.chi2(best).sum(axis=1)
    # The furthest distance known to lie inside, and the nearest known to lie outside, each with its √Δχ².
    inner, inner_rise = np.zeros(len(best)), np.zeros(len(best))
    outer, outer_rise = np.full(len(best), np.inf), np.full(len(best), np.inf)
    latest, distance, going = best.copy(), np.minimum(first_step, room), np.arange(len(best))
    for _ in range(_MOST_STEPS):
        held = best[going] + walked[going] * distance[going, None, None]
        some = problems[going].limited(moved[going], held, held)
        found = minimised(some, latest[going])
        rise = np.sqrt((some.chi2(found).sum(axis=1) - least[going]).clip(0))
        inside = rise < sigmas[going]
        ins, outs = going[inside], going[~inside]
        inner[ins], inner_rise[ins], latest[ins] = distance[ins], rise[inside], found[inside]
        outer[outs], outer_rise[outs] = distance[outs], rise[~inside]
        arrived = np.abs(rise / sigmas[going] - 1) < _TOLERANCE
        arrived |= outer[going] - inner[going] < _TOLERANCE * inner[going]
        at_limit = inner[going] >= room[going]
        distance[going[at_limit]] = np.inf
        going = going[~arrived & ~at_limit]
        if not going.size:
            break
        near, near_rise = inner[going], inner_rise[going]
        onwards = np.minimum(near * 1.02 * sigmas[going] / near_rise.clip(1e-3), near + _LONGEST_STEP)
        share = ((sigmas[going] - near_rise) / (outer_rise[going] - near_rise)).clip(0.1, 0.9)
        between = near + share * (outer[going] - near)
        distance[going] = np.minimum(np.where(np.isinf(outer[going]), onwards, between), room[going])
    return distance


def _apart(problems: Problems, best: FloatArray) -> Problems:
    """Return each member as a fit of its own, with the common parameters held."""
    is_common = np.arange(best.shape[-1]) >= problems.own
    held = problems.limited(is_common, best, best)
    lower, upper = (limits.reshape(-1, 1, best.shape[-1]) for limits in (held.lower, held.upper))
    return replace(held, region=held.region.reshape(-1, 1), lower=lower, upper=upper)


def profile_interval(problems: Problems, best: FloatArray, parameter: int, sigmas: FloatArray) -> FloatArray:
    """Return the ends (2, fit, member) at which χ² has risen by `sigmas`². An open end is infinite."""
    fits, members, count = best.shape
    linear = Linearised(problems.slopes(best), problems.own)
    centre = best[..., parameter]
    if members > _MOST_MEMBERS:
        ends = profile_interval(
            _apart(problems, best), best.reshape(-1, 1, count), parameter, sigmas.reshape(-1, 1)
        )
        from_common = sigmas * np.linalg.norm(linear.common_shifts[..., parameter, :], axis=-1)
        below, above = np.hypot(ends.reshape(2, fits, members) - centre, from_common)
        return np.array([centre - below, centre + above])
    side, fit, member = np.indices((2, fits, members)).reshape(3, -1)
    walked = np.zeros((len(fit), members, count))
    walked[np.arange(len(fit)), member, parameter] = np.where(side, 1, -1)
    error = np.sqrt(linear.covariance[..., parameter, parameter])
    first_step = (sigmas * error).clip(1e-6, _LONGEST_STEP / 2)
    distances = _walk(problems[fit], best[fit], walked, first_step[fit, member], sigmas[fit, member])
    below, above = distances.reshape(2, fits, members)
    return np.array([centre - below, centre + above])
