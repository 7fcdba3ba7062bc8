"""The `contrast` analysis: β by region, and by group of shots."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from scipy.ndimage import maximum_filter

from felsight.core.analysis import Processed, Sums
from felsight.core.arrays import Array, FloatArray, IntArray, digest
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Findings, Quantities, Quantity
from felsight.xpfs.counting.analysis import HISTOGRAM_PHOTONS, Counting, PhotonsPlan
from felsight.xpfs.counting.counter import Counter
from felsight.xpfs.physics.charge import as_panels
from felsight.xpfs.physics.outliers import local_mean, outliers
from felsight.xpfs.visibility.likelihood import mean_terms
from felsight.xpfs.visibility.measurement import Measurement, measure
from felsight.xpfs.visibility.moments import CUT, NEXT, SAME, TOTAL, frame_moments, most_photons
from felsight.xpfs.visibility.pair_sums import level_bins, pair_sums
from felsight.xpfs.visibility.regions import Regions, cell_regions
from felsight.xpfs.visibility.report import report

Estimator = Literal["corrected", "raw", "paper"]
_GAIN_TRIAL, _TRIAL_PIXELS = 0.03, 1 << 22


@dataclass(frozen=True)
class Grouping:
    """Which per-shot value sorts the shots into groups, and the multiple that it is rounded to."""

    name: str | None = None
    step: float | None = None

    def __call__(self, batch: Batch) -> tuple[FloatArray, FloatArray]:
        """Each shot's group, and its split ratio where that matters."""
        values = batch.values[self.name].astype(float) if self.name else np.zeros(len(batch))
        unique, back = np.unique(
            np.rint(values / self.step) * self.step if self.step else values, return_inverse=True
        )
        # Rounded, so that a value stored in single precision is the one that was typed.
        digits = 7 if self.name and batch.values[self.name].dtype == np.float32 else 13
        return np.array([f"{value:.{digits}g}" for value in unique], float)[back], np.zeros(len(batch))


@dataclass(frozen=True)
class ContrastPlan:
    photons: PhotonsPlan = field(default_factory=PhotonsPlan)
    labels: Array | None = None
    flatfield: Array | None = None
    # Each region's scattering vector in 1/Å, where the regions are rings.
    q: tuple[float, ...] = ()
    estimator: Estimator = "corrected"
    grouping: Grouping = Grouping()
    # The standard error of β for which the summary says how many more frames are needed.
    precision: float = 0.02

    def __post_init__(self) -> None:
        if self.estimator not in get_args(Estimator):
            raise InputError(
                f"Unknown estimator {self.estimator}. Choose from {', '.join(get_args(Estimator))}."
            )

    def lead_shots(self, shape: tuple[int, ...]) -> int:
        return self.photons.lead_shots(shape)

    def prepare(self, first: Batch) -> "Contrast":
        counting = self.photons.counting(first)
        spreads = isinstance(counting.counter, Counter)
        regions = cell_regions(counting.good, counting.counter.cell_px, self.labels, self.flatfield, spreads)
        if not regions.cells.any():
            raise InputError("No cell of any region is clear of the masked pixels and the frame's edges.")
        photons = counting.count(first.data)
        # Capped, so that one cosmic ray does not pass for a hot pixel.
        cap = most_photons(float(photons.mean(axis=0)[regions.index >= 0].clip(0).mean()) * 3)
        total = photons.clip(0, cap).sum(axis=0).astype(float)
        hot, dead = outliers(total, regions.index)
        if lost := int((hot | dead).sum()):
            counting = replace(
                counting, notes=(*counting.notes, f"{lost:,} hot or dead cells were left out.")
            )
        regions = regions.without(hot | dead, spreads)
        analysis = Contrast(
            replace(self, labels=None, flatfield=None),
            counting,
            regions,
            _shares(total, regions),
            counting.holds_signal(photons),
        )
        return replace(analysis, gain_slopes=analysis.respond_to_gain(first.data))


def _shares(total: FloatArray, regions: Regions) -> FloatArray:
    """A rough share of its region's light for each cell, and a bound that the true share stays under."""
    used = regions.index >= 0
    # Three photons' worth of even light steadies the estimate where the first frames hold few.
    rough = (local_mean(total, regions.index) + 3 / 400) * regions.sensitivity * used
    shares = rough / np.maximum(regions.totals(rough), 1e-30)[regions.index]
    even = 1 / regions.cells.clip(1)[regions.index]
    return np.array([shares, np.maximum(maximum_filter(shares, (1, 5, 5)), even)])


@dataclass(frozen=True)
class Contrast:
    plan: ContrastPlan
    counting: Counting
    regions: Regions
    shares: FloatArray
    saw_signal: bool
    # How the logarithms of the two pair ratios change with that of the gain.
    gain_slopes: tuple[float, float] = (0.0, 0.0)
    block: ClassVar[int] = 1

    @property
    def settings(self) -> dict[str, Any]:
        plan, regions = self.plan, self.regions
        own = {"estimator": plan.estimator, "grouping": vars(plan.grouping), "q": plan.q}
        return (
            self.counting.settings
            | own
            | {"regions_sha256": digest(regions.index), "flatfield_sha256": digest(regions.sensitivity)}
        )

    @cached_property
    def _squared_shares(self) -> FloatArray:
        return self.regions.totals(self.shares[0] ** 2).clip(1e-30)

    def _moments(self, photons: IntArray) -> tuple[FloatArray, Sums]:
        histogram = np.zeros((len(self.regions.labels), HISTOGRAM_PHOTONS), np.int64)
        image = np.zeros((2, *self.regions.index.shape), np.int64)
        reach = int(isinstance(self.counting.counter, Counter))
        moments = frame_moments(photons, self.regions.index, self.shares, reach, histogram, image)
        return moments, {
            "histogram": histogram,
            "image": image[0],
            "pair_image": image[1],
            "cut": moments[..., CUT].sum(),
        }

    def respond_to_gain(self, frames: Array) -> tuple[float, float]:
        counter = self.counting.counter
        if not isinstance(counter, Counter) or not counter.detector.gain_error:
            return 0.0, 0.0
        frames, ratios = as_panels(frames[: max(1, _TRIAL_PIXELS // frames[0].size)]), []
        for factor in np.exp([-_GAIN_TRIAL, _GAIN_TRIAL]):
            detector = counter.detector.model_copy(
                update={"adu_per_photon": counter.detector.adu_per_photon * factor}
            )
            moments, _ = self._moments(replace(counter, detector=detector).count(frames, self.counting.good))
            # Ten pairs more on each side keep a handful of them from giving a wild slope.
            ratios.append(
                (moments[..., [SAME, NEXT]].sum(axis=(0, 1)) + 10) / ((moments[..., TOTAL] ** 2).sum() + 1)
            )
        same, beside = np.log(ratios[1] / ratios[0]) / (2 * _GAIN_TRIAL)
        return float(same), float(beside)

    def process(self, batch: Batch) -> Processed:
        moments, sums = self._moments(self.counting.count(batch.data))
        cells = self.regions.cells
        kbars = moments[..., TOTAL].sum(axis=1) / cells.sum()
        squares = self._squared_shares
        keys = level_bins(kbars), *self.plan.grouping(batch)
        sums |= pair_sums("pairs", moments, squares, *keys)
        for number, counter in enumerate(self.counting.ensemble):
            moments_of_one, _ = self._moments(counter.count(as_panels(batch.data), self.counting.good))
            sums |= pair_sums(f"snapshot {number}", moments_of_one, squares, *keys)
        if self.plan.estimator == "paper":
            sums["mean_terms"] = mean_terms(moments[..., TOTAL] / cells.clip(1), cells)
        return Processed(
            batch, sums, {"kbar": Quantity(kbars, "Mean photons a cell, over all regions", "photons")}
        )

    def measure(self, sums: Sums) -> Measurement:
        counter = self.counting.counter
        undone = counter if isinstance(counter, Counter) and self.plan.estimator == "corrected" else None
        return measure(sums, self.regions, undone, self.gain_slopes, len(self.counting.ensemble))

    def report(self, found: Measurement, sums: Sums) -> Findings:
        plan, counting = self.plan, self.counting
        result = report(
            found, sums, self.regions, plan.q, plan.grouping.name, plan.precision, counting.counter.cell_px
        )
        return Findings(
            result.quantities, result.summary | counting.settings, [*counting.notes, *result.lines]
        )

    def examples(self, first: Batch) -> Quantities:
        return self.counting.examples(first)

    def finish(self, sums: Sums) -> Findings:
        found = self.measure(sums)
        return self.report(found.by_papers_estimator(sums) if self.plan.estimator == "paper" else found, sums)
