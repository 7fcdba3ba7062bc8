"""What a run's pulses add up to: distributions, and why shots were not trusted."""

from dataclasses import dataclass

import numpy as np

from felsight.core.analysis import Sums
from felsight.core.arrays import FloatArray, IntArray
from felsight.core.findings import Axis, Findings, Quantities, Quantity
from felsight.streaking.retrieval.reading import FLAGS

# Fine enough for a median to 10 as.
_BINS = 4000


def _quantiles(counts: IntArray, centres: FloatArray) -> FloatArray:
    """At 10, 50 and 90%."""
    return centres[np.searchsorted(np.cumsum(counts), counts.sum() * np.array([0.1, 0.5, 0.9]))]


@dataclass(frozen=True)
class RunSummary:
    largest_kick_ev: float
    period_fs: float

    def _edges(self, name: str) -> FloatArray:
        return np.linspace(0, 1.001 * (self.largest_kick_ev if name == "kick" else self.period_fs), _BINS + 1)

    def sums(self, per_shot: Quantities) -> Sums:
        trusted, lit = per_shot["trusted"].data, ~per_shot["blank"].data
        sums: Sums = {name: per_shot[name].data.sum() for name in (*FLAGS, "trusted")}
        for name, counted in (("kick", lit), ("duration", trusted), ("rms_duration", trusted)):
            sums[name] = np.histogram(per_shot[name].data[counted], self._edges(name))[0]
        sums["upper limits"] = (trusted & (per_shot["duration"].low == 0)).sum()
        return sums

    def findings(self, sums: Sums) -> Findings:
        trusted, limits = int(sums["trusted"]), int(sums["upper limits"])
        found = Findings(summary={"trusted": trusted, "upper_limits": limits})
        for name, words, units, which in (
            ("kick", "kick", "eV", "shots"),
            ("rms_duration", "rms duration", "fs", "trusted shots"),
            ("duration", "duration (FWHM)", "fs", "trusted shots"),
        ):
            counts, edges = sums[name], self._edges(name)
            axis = Axis(name, (edges[1:] + edges[:-1]) / 2, units)
            found.quantities[f"{name}_histogram"] = Quantity(counts, f"Shots by {words}", axes=(axis,))
            low, median, high = _quantiles(counts, axis.values)
            found.summary[f"median_{name}_{units.lower()}"] = median if counts.any() else None
            if counts.any():
                found.lines.append(
                    f"Median {words} {median:.2f} {units}; "
                    f"80% of {counts.sum():,} {which} lie from {low:.2f} to {high:.2f}."
                )
        if limits:
            found.lines.append(
                f"{limits:,} trusted pulses are shorter than the ring resolves: quote their upper limits."
            )
        for name, title in FLAGS.items():
            found.summary[name] = int(sums[name])
            if sums[name]:
                found.lines.append(f"{int(sums[name]):,} flagged {name}: {title[0].lower()}{title[1:]}.")
        return found
