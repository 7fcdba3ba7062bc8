"""Define the laws of decay, and what each kind of experiment sees of them.

stretched  f(t) = exp(−(t/τ)^γ)
plateau    f(t) = A + (1 − A) exp(−(t/τ)^γ)
two-step   f(t) = (1 − A) exp(−t/τ_fast) + A exp(−(t/τ)^γ)

Two pulses, split r  β = ⟨r²⟩β₁ + ⟨(1 − r)²⟩β₂ + 2⟨r(1 − r)⟩ √(β₁β₂) μ |f(t)|²
One exposure T       β = β₀ (2/T) ∫₀ᵀ (1 − t/T) |f(t)|² dt
Two frames           g2 = B (1 + β₀ |f(t)|²)
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.options.xpfs_shared import Decay
from felsight.xpfs.relaxation.curves import Points, TimeKind

# Parameters by name, as arrays of one shape. The times are "log_tau" and "log_tau_fast".
Values = Mapping[str, FloatArray]


class Parameter(NamedTuple):
    symbol: str
    meaning: str
    # What the user may hold it at.
    allowed: tuple[float, float]
    # What a fit may reach. Where noise can carry a true value past its physical limit, there is room.
    limits: tuple[float, float]


_CONTRAST = (1e-4, 1.0), (1e-5, 2.0)
PARAMETERS = {
    "stretch": Parameter("γ", "The exponent of the decay", (0.2, 3.0), (0.2, 3.0)),
    "plateau": Parameter("A", "The height of f's plateau", (0.0, 1.0), (0.0, 1.0)),
    "beta0": Parameter("β₀", "The contrast at zero time", *_CONTRAST),
    "beta1": Parameter("β₁", "The first pulse's own β", *_CONTRAST),
    "beta2": Parameter("β₂", "The second pulse's own β", *_CONTRAST),
    "overlap": Parameter("μ", "The overlap of the two pulses", *_CONTRAST),
    # Whatever stands still in the image can only raise it.
    "baseline": Parameter(
        "B", "g2 after the decay, with smooth light divided out", (0.5, 20.0), (0.98, 20.0)
    ),
}
_OF_DECAY = {
    "stretched": ("log_tau", "stretch"),
    "plateau": ("log_tau", "stretch", "plateau"),
    "two-step": ("log_tau", "log_tau_fast", "stretch", "plateau"),
}
_OF_EXPERIMENT = {
    "delay": ("beta1", "beta2", "overlap"),
    "exposure": ("beta0",),
    "lag": ("beta0", "baseline"),
}


def _exposure_quadrature() -> tuple[FloatArray, FloatArray]:
    """Return nodes and weights. With t = T u⁴ they crowd towards zero, where a fast decay has its weight."""
    nodes, weights = np.polynomial.legendre.leggauss(48)
    u = (nodes + 1) / 2
    return u**4, weights * 4 * u**3 * (1 - u**4)


_EXPOSURE_NODES, _EXPOSURE_WEIGHTS = _exposure_quadrature()


@dataclass(frozen=True)
class DecayLaw:
    kind: TimeKind
    decay: Decay

    @property
    def names(self) -> tuple[str, ...]:
        return _OF_DECAY[self.decay] + _OF_EXPERIMENT[self.kind]

    def _field(self, times: FloatArray, values: Values) -> FloatArray:
        """Return f at each of the times, on a new last axis."""
        log_tau = values["log_tau"][..., None]
        slow = np.exp(-((times / np.exp(log_tau)) ** values["stretch"][..., None]))
        if self.decay == "stretched":
            return slow
        plateau = values["plateau"][..., None]
        if self.decay == "plateau":
            return plateau + (1 - plateau) * slow
        # The two steps cannot change places.
        tau_fast = np.exp(np.minimum(values["log_tau_fast"][..., None], log_tau))
        return (1 - plateau) * np.exp(-times / tau_fast) + plateau * slow

    def seen(self, times: FloatArray, values: Values) -> FloatArray:
        """Return |f|², or its average over an exposure of that length. The axes of `times` come last."""
        shape = (*values["log_tau"].shape, *times.shape)
        if self.kind != "exposure":
            return self._field(times.ravel(), values).reshape(shape) ** 2
        within = self._field(np.multiply.outer(times, _EXPOSURE_NODES).ravel(), values) ** 2
        return within.reshape(*shape, len(_EXPOSURE_NODES)) @ _EXPOSURE_WEIGHTS

    def isf(self, points: Points, values: Values) -> FloatArray:
        """Return `seen`, averaged over each point's own times."""
        return (self.seen(points.nodes, values) * points.weights).sum(axis=-1)

    def floor_and_amplitude(self, points: Points, values: Values) -> tuple[FloatArray, FloatArray]:
        """Return what each point measures at full decay, and what |f|² = 1 adds to that."""
        if self.kind == "delay":
            first, second, both = points.shares.T
            beta1, beta2, overlap = (values[name][..., None] for name in _OF_EXPERIMENT["delay"])
            return first * beta1 + second * beta2, both * np.sqrt(beta1 * beta2) * overlap
        beta0 = values["beta0"][..., None] * np.ones(len(points))
        if self.kind == "exposure":
            return np.zeros_like(beta0), beta0
        baseline = values["baseline"][..., None] * np.ones(len(points))
        return baseline, baseline * beta0

    def expected(self, points: Points, values: Values) -> FloatArray:
        floor, amplitude = self.floor_and_amplitude(points, values)
        return floor + amplitude * self.isf(points, values)
