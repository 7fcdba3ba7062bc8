"""The paper's saturation check: the ring's total signal should rise in line with the gas monitor."""

from dataclasses import dataclass

import numpy as np

from felsight.core.analysis import Sums
from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.batch import Batch
from felsight.core.findings import Axis, Findings, Quantity

_BINS, _TOP, _NO_LASING = 60, 6.0, 0.1
_TOLERATED = 0.05


@dataclass(frozen=True)
class Monitor:
    name: str
    typical: float

    @classmethod
    def prepare(cls, first: Batch, name: str) -> "Monitor | None":
        values = first.values.get(name, np.zeros(0))
        return cls(name, float(np.quantile(values[values > 0], 0.75))) if (values > 0).any() else None

    def sums(self, batch: Batch, images: FloatArray, failed: BoolArray) -> Sums:
        """Count, Σx, Σy and Σy² in bins of the monitor, for shots that lased."""
        x = batch.values[self.name].astype(float)
        used = x > _NO_LASING * self.typical
        y = images.sum(axis=(1, 2), dtype=float)[used] / (1 - failed.mean(axis=1)[used])
        bins = (x[used] / self.typical * _BINS / _TOP).clip(max=_BINS - 1).astype(int)
        return {
            "monitor": np.array(
                [np.bincount(bins, values, _BINS) for values in (np.ones(len(y)), x[used], y, y**2)]
            )
        }

    def findings(self, sums: Sums) -> Findings:
        count, x, y, squares = sums["monitor"][:, sums["monitor"][0] >= 3]
        if len(count) < 5:
            return Findings(
                lines=["Saturation was not checked: too few shots, or too little spread of pulse energy."]
            )
        x, y = x / count, y / count
        scatter = (
            np.sqrt(
                (squares - count * y**2).clip(0).sum()
                / (count * y.clip(0)).sum().clip(1e-30)
                * y.clip(1e-3 * np.abs(y).max() + 1e-30)
                / count
            )
            + 1e-3 * np.abs(y)
            + 1e-30
        )
        top = x[np.searchsorted(np.cumsum(count), 0.97 * count.sum())]
        (bend, slope, offset), covariance = np.polyfit(x / top, y, 2, w=1 / scatter, cov="unscaled")
        shortfall, error = -bend / slope, np.sqrt(covariance[0, 0]) / abs(slope)
        saturated = bool(shortfall > max(_TOLERATED, 3 * error))
        verdict = "The tubes saturate" if saturated else "No sign of saturation"
        line = (
            f"{verdict}: the brightest shots fall {shortfall:.1%} ± {error:.1%} short of a straight "
            "line against the monitor."
        )
        signal = Quantity(
            y - offset, "Total signal against the monitor", axes=(Axis("monitor", x),), errors=scatter
        )
        return Findings(
            {"saturation": signal}, {"saturated": saturated, "saturation_shortfall": shortfall}, [line]
        )
