"""Fit a law of decay to each region's curve. What the user does not give is fitted along with τ."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import chdtri

from felsight.core.arrays import BoolArray, FloatArray
from felsight.xpfs.relaxation.curves import Curves, Points
from felsight.xpfs.relaxation.intervals import profile_interval
from felsight.xpfs.relaxation.laws import PARAMETERS, DecayLaw
from felsight.xpfs.relaxation.least_squares import Problems, best_of, minimised
from felsight.xpfs.relaxation.request import FitRequest
from felsight.xpfs.relaxation.uncertainty import SIGMAS_90, Uncertainty, uncertainty_of

# τ is sought this far beyond the shortest and the longest time, in its logarithm: a factor of 1,000.
_REACH = 7.0
_STARTS = 5
# With a larger error than this, or than this share of itself, γ is held at 1.
_LOOSE_STRETCH, _LOOSE_STRETCH_SHARE = 0.6, 0.45
# A loose γ is kept only if its gain in χ² over γ = 1 has a p-value under this.
_REJECTED = 0.05
# Where it is held, τ's interval allows the range that samples show.
USUAL_STRETCH = (0.5, 2.0)
TIMES = ("log_tau", "log_tau_fast")


@dataclass(frozen=True)
class DecayFit:
    """A DecayFit's arrays have a row for each region, with NaN where it could not be fitted."""

    law: DecayLaw
    # The points that were asked for.
    chosen: BoolArray
    values: dict[str, FloatArray]
    # NaN for a parameter that was held.
    errors: dict[str, FloatArray]
    # Each parameter's correlation coefficient with log τ.
    correlations: dict[str, FloatArray]
    # The 90% intervals of the TIMES, (region, 2). An open end is infinite.
    intervals: dict[str, FloatArray]
    # How log τ moves with each error of the parameters that regions share, (region, error).
    common_shifts: FloatArray
    chi2: FloatArray
    freedom: FloatArray
    # Where γ had to be held at 1.
    stretch_held: BoolArray

    def bounded(self, name: str = "log_tau") -> BoolArray:
        return np.asarray(np.isfinite(self.intervals[name]).all(axis=1))


def _whitening(curves: Curves, used: BoolArray, level: FloatArray) -> FloatArray:
    """Return each region's whitening matrix. β's shared errors enter here, and g2's after the fit."""
    covariance = np.where(used, curves.errors, 1)[..., None] ** 2 * np.eye(len(curves.points))
    if curves.kind != "lag":
        shifts = np.where(used, curves.shifts, 0)
        covariance += np.einsum("sri,srj->rij", shifts, shifts)
    return np.where(used[:, None], np.linalg.inv(np.linalg.cholesky(covariance)), 0) * level[..., None]


def _log_span(points: Points) -> FloatArray:
    times = points.times[points.group > 0]
    return np.log([times.min(), times.max()])


def _starts(problems: Problems, names: list[str], law: DecayLaw, span: FloatArray) -> FloatArray:
    """Return the fit's starts: τ all through the span of times, and the rest as the data suggest."""
    data = np.where(problems.whitening.any(axis=1), problems.data, np.nan)[problems.region]
    top = np.nanmax(data, axis=-1)
    guesses = {"stretch": 1.0, "plateau": 0.5, "overlap": 0.8, "beta0": top, "beta1": top, "beta2": top}
    if law.kind == "lag":
        baseline = np.nanmin(data, axis=-1).clip(1)
        guesses |= {"baseline": baseline, "beta0": top / baseline - 1}
    taus = np.linspace(span[0], span[1] + 1, _STARTS)
    fast_taus = taus[:-1] - 1 if law.decay == "two-step" else [-np.inf]
    starts = []
    for log_tau, log_tau_fast in product(taus, fast_taus):
        if log_tau_fast < log_tau:
            start = guesses | {"log_tau": log_tau, "log_tau_fast": log_tau_fast}
            starts.append(np.stack([np.broadcast_to(start[name], top.shape) for name in names], axis=-1))
    stacked = np.array(starts)
    stacked[..., problems.own :] = stacked[..., problems.own :].mean(axis=-2, keepdims=True)
    return stacked


def _problems(
    curves: Curves, request: FitRequest, names: list[str], used: BoolArray, span: FloatArray
) -> Problems:
    """Return one fit for each region that has points to use, or one for all if they share a parameter."""
    law, given = DecayLaw(curves.kind, request.decay), request.given
    if curves.kind == "lag" and request.decay == "plateau" and "plateau" not in given:
        # A plateau and a raised baseline look the same.
        given = {"baseline": 1.0} | given
    limits = {name: parameter.limits for name, parameter in PARAMETERS.items()}
    limits |= dict.fromkeys(TIMES, (span[0] - _REACH, span[1] + _REACH))
    limits |= {name: (value, value) for name, value in given.items()}
    fitted = np.flatnonzero(used.any(axis=1))
    region = fitted[None] if request.shared else fitted[:, None]
    lower, upper = (np.tile([limits[name][end] for name in names], (*region.shape, 1)) for end in (0, 1))
    level = np.where(used.any(axis=1, keepdims=True), curves.level, 1)

    def model(parameters: FloatArray) -> FloatArray:
        return law.expected(curves.points, dict(zip(names, np.moveaxis(parameters, -1, 0), strict=True)))

    data = np.where(used, curves.values / level, 0)
    own = len(names) - len(request.shared)
    return Problems(model, data, _whitening(curves, used, level), region, lower, upper, own)


def _cannot_fix_stretch(
    problems: Problems, free: FloatArray, known: Uncertainty, simple: FloatArray, at: int
) -> BoolArray:
    """Tell where γ is loose in the `free` fit, and the `simple` one with γ = 1 is about as good."""
    stretch, error = free[..., at], np.sqrt(known.covariance[..., at, at])
    at_limit = (stretch <= problems.lower[..., at]) | (stretch >= problems.upper[..., at])
    loose = at_limit | (error > np.minimum(_LOOSE_STRETCH, _LOOSE_STRETCH_SHARE * stretch))
    loss = (problems.chi2(simple) - problems.chi2(free)) * (SIGMAS_90 / known.sigmas_90[..., at]) ** 2
    is_own = at < problems.own
    # What members share ties their losses together, so they may also pass as a whole.
    as_good = loss.sum(axis=1, keepdims=True) < chdtri(loss.shape[1] if is_own else 1, _REJECTED)
    if is_own:
        as_good = as_good | (loss < chdtri(1, _REJECTED))
    return problems.free[..., at] & loose & as_good


def usable_points(curves: Curves, request: FitRequest, chosen: BoolArray) -> BoolArray:
    """Return the points to fit, (region, point). A region that lacks what the fit needs has none."""
    has_shares = np.isfinite(curves.points.shares).all(axis=1)
    used = np.isfinite(curves.values) & (curves.errors > 0) & chosen & has_shares
    complete = [not request.lacking(curves.kind, curves.points.group[row]) for row in used]
    return used & np.array(complete)[:, None]


def fit_curves(curves: Curves, request: FitRequest, chosen: BoolArray) -> DecayFit:
    law, used = DecayLaw(curves.kind, request.decay), usable_points(curves, request, chosen)
    names = sorted(law.names, key=lambda name: name in request.shared)
    times = [name for name in TIMES if name in names]
    if not used.any():
        return _no_fit(law, chosen, len(used))
    span = _log_span(curves.points[chosen])
    problems = _problems(curves, request, names, used, span)
    starts = _starts(problems, names, law, span)
    is_stretch = np.array(names) == "stretch"
    simple = best_of(problems.limited(is_stretch & problems.free, 1, 1), starts)
    free = best_of(problems, np.concatenate([simple[None], starts]))
    held = _cannot_fix_stretch(
        problems, free, uncertainty_of(curves, problems, free, used), simple, names.index("stretch")
    )
    reported = problems.limited(is_stretch & held[..., None], 1, 1)
    best = best_of(reported, np.array([simple, free]))
    known = uncertainty_of(curves, reported, best, used)

    relaxed = problems.limited(is_stretch & held[..., None], *USUAL_STRETCH)
    centre = minimised(relaxed, best)
    intervals = {}
    for name in times:
        at = names.index(name)
        sigmas = known.sigmas_90[..., at]
        low, high = profile_interval(relaxed, centre, at, sigmas)
        # It must also hold the interval of the fit that is reported.
        some = np.asarray(held.any(axis=1))
        if some.any():
            simple_low, simple_high = profile_interval(reported[some], best[some], at, sigmas[some])
            low[some], high[some] = np.minimum(low[some], simple_low), np.maximum(high[some], simple_high)
        intervals[name] = np.stack([low, high], axis=-1)

    def by_region(values: FloatArray) -> FloatArray:
        full = np.full((len(used), *values.shape[2:]), np.nan)
        full[problems.region] = values
        return full

    def by_name(values: FloatArray) -> dict[str, FloatArray]:
        return {name: by_region(values[..., names.index(name)]) for name in law.names}

    errors = np.sqrt(np.diagonal(known.covariance, axis1=-2, axis2=-1)).clip(1e-30)
    tau = names.index("log_tau")
    return DecayFit(
        law,
        chosen,
        values=by_name(best),
        errors=by_name(np.where(reported.free, errors, np.nan)),
        correlations=by_name(known.covariance[..., tau, :] / errors / errors[..., tau, None]),
        intervals={name: by_region(ends) for name, ends in intervals.items()},
        common_shifts=by_region(known.common_shifts[..., tau, :]),
        chi2=by_region(known.chi2),
        freedom=by_region(known.freedom),
        stretch_held=by_region(held.astype(float)) == 1,
    )


def _no_fit(law: DecayLaw, chosen: BoolArray, regions: int) -> DecayFit:
    unknown = np.full(regions, np.nan)
    by_name = dict.fromkeys(law.names, unknown)
    intervals = {name: np.full((regions, 2), np.nan) for name in TIMES if name in law.names}
    shifts, held = np.zeros((regions, 0)), np.zeros(regions, bool)
    return DecayFit(law, chosen, by_name, by_name, by_name, intervals, shifts, unknown, unknown, held)
