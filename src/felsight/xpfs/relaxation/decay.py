"""From contrast against delay or exposure to a relaxation time, with f(t) = exp(−(t/τ)^γ).

Two pulses with split ratio r:  β = ⟨r²⟩β₁ + ⟨(1 − r)²⟩β₂ + 2⟨r(1 − r)⟩ √(β₁β₂) μ |f(t)|².
One exposure T:                 β = β₀ (2/T) ∫₀ᵀ (1 − t/T) |f(t)|² dt.

Whatever the user does not give is fitted along with τ, so that its error reaches τ's.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from felsight.core.arrays import FloatArray

Values = dict[str, float]
# The groups of shots that came through one branch alone.
FIRST_BRANCH, SECOND_BRANCH = -1.0, -2.0
_LIMITS = {
    "stretch": (0.2, 3.0),
    "overlap": (0.0, 3.0),
    "beta0": (0.0, 3.0),
    "beta1": (0.0, 3.0),
    "beta2": (0.0, 3.0),
}
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


def decay(times: FloatArray, values: Values) -> FloatArray:
    """|f(t)|²."""
    return np.exp(-2 * (times.clip(0) / np.exp(values["log_tau"])) ** values["stretch"])


def exposure_average(exposures: FloatArray, values: Values) -> FloatArray:
    # With t = T u⁴ the nodes crowd towards zero, where a fast decay has all its weight.
    u = (_NODES + 1) / 2
    return decay(np.multiply.outer(exposures, u**4), values) @ (_WEIGHTS * 4 * u**3 * (1 - u**4))


def two_pulse_terms(split: FloatArray, values: Values) -> tuple[FloatArray, FloatArray]:
    """β at full decay, and what |f|² = 1 adds to it. `split` holds ⟨r⟩ and ⟨r²⟩ on its last axis."""
    mean, square = np.moveaxis(split, -1, 0)
    floor = square * values["beta1"] + (1 - 2 * mean + square) * values["beta2"]
    return floor, 2 * (mean - square) * np.sqrt(values["beta1"] * values["beta2"]) * values["overlap"]


@dataclass(frozen=True)
class Fit:
    values: Values
    errors: Values
    chi2: float
    freedom: int
    # Whether the data bound τ on both sides.
    resolved: bool
    # Whether γ had to be held at 1, for want of points.
    stretch_held: bool = False

    @property
    def tau(self) -> tuple[float, float]:
        tau = float(np.exp(self.values["log_tau"]))
        return (tau, tau * self.errors["log_tau"]) if self.resolved else (np.nan, np.nan)


def _solve(
    model: Callable[[Values], FloatArray],
    beta: FloatArray,
    errors: FloatArray,
    start: Values,
    given: Values,
    times: FloatArray,
) -> Fit:
    names = [name for name in start if name not in given]
    span = np.log([times[times > 0].min(), times.max()])
    limits = np.transpose([(_LIMITS | {"log_tau": (span[0] - 5, span[1] + 5)})[name] for name in names])

    def residuals(x: FloatArray) -> FloatArray:
        return (model(given | dict(zip(names, x, strict=True))) - beta) / errors

    starts = (
        [(start | {"log_tau": log_tau})[name] for name in names]
        for log_tau in np.linspace(span[0], span[1] + 1, 4)
    )
    best = min(
        (
            least_squares(residuals, np.clip(x, limits[0] + 1e-3, limits[1] - 1e-3), bounds=limits)
            for x in starts
        ),
        key=lambda fit: fit.cost,
    )
    chi2, freedom = 2 * best.cost, len(beta) - len(names)
    spreads = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac + 1e-9 * np.eye(len(names)))))
    # Scatter well past what chance gives means that the law is not quite right, and the errors grow with it.
    spreads *= np.sqrt(chi2 / freedom) if freedom and chi2 > freedom + 3 * np.sqrt(2 * freedom) else 1
    at = names.index("log_tau")
    resolved = freedom >= 0 and spreads[at] < 1 and span[0] - 3 < best.x[at] < span[1] + 3
    return Fit(
        given | dict(zip(names, best.x, strict=True)),
        dict(zip(names, spreads, strict=True)),
        chi2,
        freedom,
        bool(resolved),
    )


def _with_stretch(
    model: Callable[[Values], FloatArray],
    beta: FloatArray,
    errors: FloatArray,
    start: Values,
    given: Values,
    times: FloatArray,
) -> Fit:
    start = {"log_tau": 0.0, "stretch": 1.0} | start
    fit = _solve(model, beta, errors, start, given, times)
    if "stretch" in given or (fit.freedom > 0 and fit.resolved and fit.errors["stretch"] < 0.6):
        return fit
    held = _solve(model, beta, errors, start, given | {"stretch": 1.0}, times)
    return replace(held, stretch_held=True)


def fit_delays(
    delays: FloatArray, beta: FloatArray, errors: FloatArray, split: FloatArray, given: Values
) -> Fit:
    def model(values: Values) -> FloatArray:
        floor, amplitude = two_pulse_terms(split, values)
        return floor + amplitude * decay(delays, values)

    return _with_stretch(
        model, beta, errors, {"beta1": beta.max(), "beta2": beta.max(), "overlap": 0.8}, given, delays
    )


def fit_exposures(exposures: FloatArray, beta: FloatArray, errors: FloatArray, given: Values) -> Fit:
    def model(values: Values) -> FloatArray:
        return values["beta0"] * exposure_average(exposures, values)

    return _with_stretch(model, beta, errors, {"beta0": beta.max()}, given, exposures)
