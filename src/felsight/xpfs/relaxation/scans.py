"""The `dynamics` analysis: |f(q, t)|² and τ(q) from a delay scan or an exposure series."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from felsight.core.analysis import Processed, Sums
from felsight.core.arrays import FloatArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Axis, Findings, Quantities, Quantity, flattened
from felsight.xpfs.relaxation import decay as relaxation
from felsight.xpfs.relaxation.decay import FIRST_BRANCH, SECOND_BRANCH, Fit, Values
from felsight.xpfs.visibility.analysis import Contrast, ContrastPlan, Grouping
from felsight.xpfs.visibility.measurement import Measurement
from felsight.xpfs.visibility.report import FEW_PAIRS, region_axis

# A shot with less than this share in one branch counts as the other branch alone.
_SHUT = 0.01


@dataclass(frozen=True)
class Scan(Grouping):
    """Groups by delay or by exposure.

    `split` is a per-shot value's name or one number, and None for exposures.
    """

    split: str | float | None = None

    def __call__(self, batch: Batch) -> tuple[FloatArray, FloatArray]:
        times, _ = super().__call__(batch)
        if self.split is None:
            if (times <= 0).any():
                raise InputError(
                    f"{self.name} holds an exposure of {times.min():g}. Exposures must be positive."
                )
            return times, np.zeros(len(batch))
        split = (
            batch.values[self.split].astype(float)
            if isinstance(self.split, str)
            else np.full(len(batch), self.split)
        )
        if (wrong := split[(split < -_SHUT) | (split > 1 + _SHUT)]).size:
            raise InputError(
                f"A split ratio of {wrong[0]:g} was found. It must be the first pulse's share, from 0 to 1."
            )
        return np.select(
            [split > 1 - _SHUT, split < _SHUT], [FIRST_BRANCH, SECOND_BRANCH], np.abs(times)
        ), split.clip(0, 1)


@dataclass(frozen=True)
class DynamicsPlan:
    contrast: ContrastPlan
    scan: Scan
    # Any of beta0, beta1, beta2, overlap and stretch.
    given: Values = field(default_factory=dict)
    time_unit: str = ""

    def lead_shots(self, shape: tuple[int, ...]) -> int:
        return self.contrast.lead_shots(shape)

    def prepare(self, first: Batch) -> "Dynamics":
        return Dynamics(
            replace(self.contrast, grouping=self.scan).prepare(first), self.scan, self.given, self.time_unit
        )


@dataclass(frozen=True)
class Dynamics:
    contrast: Contrast
    scan: Scan
    given: Values
    time_unit: str
    block: ClassVar[int] = 1

    @property
    def settings(self) -> dict[str, Any]:
        return self.contrast.settings

    @property
    def saw_signal(self) -> bool:
        return self.contrast.saw_signal

    def process(self, batch: Batch) -> Processed:
        return self.contrast.process(batch)

    def _missing(self, groups: FloatArray) -> str | None:
        """What keeps these groups from fixing τ without an assumption."""
        if self.scan.split is not None:
            for name, group, source in (
                ("beta1", FIRST_BRANCH, "shots with a split ratio of 1"),
                ("beta2", SECOND_BRANCH, "shots with a split ratio of 0"),
                ("overlap", 0.0, "shots at zero delay"),
            ):
                if name not in self.given and group not in groups:
                    return f"it has no {source}, so {name} is not known. Give --{name}"
        needed = 1 if self.scan.split is not None or "beta0" in self.given else 2
        return (
            None if (groups > 0).sum() >= needed else f"it has too few values of {self.scan.name} above zero"
        )

    def _region(self, found: Measurement, region: int) -> tuple[Fit | None, FloatArray]:
        """The fit; and by group |f|² (averaged over any exposure), its error and its fitted value."""
        used = np.isfinite(found.beta[:, region]) & (found.pairs[:, region] >= FEW_PAIRS)
        times, beta, errors = found.groups, found.beta[:, region], found.error[:, region]
        if self._missing(times[used]):
            return None, np.full((3, len(times)), np.nan)
        if self.scan.split is None:
            fit = relaxation.fit_exposures(times[used], beta[used], errors[used], self.given)
            floor, amplitude = np.zeros_like(times), np.full_like(times, fit.values["beta0"])
            curve = relaxation.exposure_average(times, fit.values)
        else:
            fit = relaxation.fit_delays(
                times[used], beta[used], errors[used], found.split[used, region], self.given
            )
            floor, amplitude = relaxation.two_pulse_terms(found.split[:, region], fit.values)
            curve = relaxation.decay(times, fit.values)
        amplitude = np.where(amplitude > 1e-6, amplitude, np.nan)
        return fit, np.array([(beta - floor) / amplitude, errors / amplitude, curve])

    def examples(self, first: Batch) -> Quantities:
        return {}

    def finish(self, sums: Sums) -> Findings:
        found = self.contrast.measure(sums)
        if missing := self._missing(found.groups):
            raise InputError(f"The run cannot give a relaxation time: {missing}.")
        contrast = self.contrast.report(found, sums)
        axis = region_axis(self.contrast.regions, self.contrast.plan.q)
        fits, curves = zip(*(self._region(found, region) for region in range(len(axis.values))), strict=True)
        timed, delays = found.groups >= 0, self.scan.split is not None
        measured, errors, fitted = np.array(curves)[:, :, timed].transpose(1, 0, 2)
        axes = (axis, Axis("delay" if delays else "exposure", found.groups[timed], self.time_unit))
        title = "|f|²" if delays else "|f|² averaged over the exposure"
        tau, tau_errors = np.transpose([fit.tau if fit else (np.nan, np.nan) for fit in fits])
        quantities = {
            "tau": Quantity(
                tau,
                "Relaxation time of f; NaN where the data do not bound it",
                self.time_unit,
                (axis,),
                tau_errors,
            ),
            "isf": Quantity(measured, title, axes=axes, errors=errors),
            "isf_fit": Quantity(fitted, f"{title}, fitted", axes=axes),
        }
        for name in ("stretch", "beta1", "beta2", "overlap") if delays else ("stretch", "beta0"):
            values, spreads = np.transpose(
                [(fit.values[name], fit.errors.get(name, 0)) if fit else (np.nan, np.nan) for fit in fits]
            )
            quantities[name] = Quantity(
                values, f"{name}; an error of 0 marks a value that was held", axes=(axis,), errors=spreads
            )
        summary: dict[str, Any] = {
            "given": self.given,
            "chi2": [fit and fit.chi2 for fit in fits],
            "degrees_of_freedom": [fit and fit.freedom for fit in fits],
        }
        lines = [
            f"{axis.name} {value:g}: {self._describe(fit)}"
            for value, fit in zip(axis.values, fits, strict=True)
        ]
        return Findings(
            contrast.quantities | quantities,
            contrast.summary | summary | flattened(quantities),
            [*self.contrast.counting.notes, *lines],
        )

    def _describe(self, fit: Fit | None) -> str:
        if fit is None:
            return (
                "too few photon pairs to fit; "
                "`contrast` with --group-by says how many more frames are needed."
            )
        if not fit.resolved:
            return "these data do not bound τ. Widen the range of times, or take more frames."
        stretch = f"γ = {fit.values['stretch']:.2f}" + (
            f" ± {fit.errors['stretch']:.2f}" if "stretch" in fit.errors else ""
        )
        held = " (held: the data cannot fix it)" * fit.stretch_held
        return (
            f"τ = {fit.tau[0]:.3g} ± {fit.tau[1]:.2g} {self.time_unit}".strip()
            + f", {stretch}{held}, χ² {fit.chi2:.1f} for {fit.freedom} degrees of freedom."
        )
