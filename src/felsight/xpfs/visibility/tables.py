"""Hold a run's merged sums as tables, less the cells that turned hot after its first frames."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.errors import InputError
from felsight.core.records import merge
from felsight.xpfs.physics.outliers import outliers
from felsight.xpfs.visibility.grouping import check_groups
from felsight.xpfs.visibility.pair_sums import ContrastSums, PairSums, RoughPowers
from felsight.xpfs.visibility.regions import Regions

# Each cell's pairs and triples are summed with those of the cells a multiple of this prime away. That is
# enough to take a hot cell's out again, and spares each batch two arrays as large as a frame.
_BUCKETS = 32771
# Groups may share the correction for late hot cells while it moves their β by less than this.
_HARMLESS = 0.005


def multiples(cell: IntArray, count: IntArray, cells: int) -> FloatArray:
    """Return the events' pairs and triples, (pairs or triples, bucket)."""
    several = np.flatnonzero(count > 1)
    places, k = cell.take(several), count.take(several).astype(float)
    # NumPy divides five times as fast as it takes remainders.
    buckets = (places - places // _BUCKETS * _BUCKETS).astype(np.intp)
    size = min(cells, _BUCKETS)
    return np.array([np.bincount(buckets, k * (k - 1) * more, size) for more in (1, k - 2)], float)


@dataclass(frozen=True)
class Tables:
    sums: ContrastSums
    regions: Regions
    rough: RoughPowers
    # By region, the shares of the photons, and of the pairs and triples in one cell, that hot cells leave.
    left: FloatArray
    late_hot_cells: int = 0

    @classmethod
    def of(cls, sums: ContrastSums, regions: Regions, rough: RoughPowers) -> "Tables":
        whole = cls(sums, regions, rough, np.ones((3, len(regions.labels))))
        check_groups(len(whole.groups))
        hot, _ = outliers(whole.image, regions.index)
        return whole._without(hot) if hot.any() else whole

    def _without(self, hot: BoolArray) -> "Tables":
        """Shrink each region's sums evenly, since the hot cells' photons and pairs are known only in all."""
        cells, total = np.flatnonzero(hot), self.total
        in_hot = self.image.ravel()[cells], *self.sums.multiples[:, cells % _BUCKETS]
        in_all = total.photons, total.pairs[:, 0], total.triples
        taken = [np.bincount(self.regions.index.flat[cells], own, len(total.frames)) for own in in_hot]
        left = (1 - np.array(taken) / np.maximum(in_all, 1)).clip(0)
        if len(self.groups) > 1 and (left[0] ** 2 / left[1].clip(1e-9)).max() > 1 + _HARMLESS:
            places = "; ".join(", ".join(map(str, place)) for place in np.argwhere(hot)[:5])
            raise InputError(
                f"{len(cells)} cells turned hot after the first frames, at (panel, row, column) {places}. "
                "They would weigh on some groups more than others. Mask them with --bad-pixels."
            )
        return Tables(self.sums, self.regions.without(hot, spreads=False), self.rough, left, len(cells))

    def _by_region(self, packed: FloatArray) -> PairSums:
        sums = PairSums.unpacked(packed)
        return sums.shrunk(*self.left) if self.late_hot_cells else sums

    @cached_property
    def image(self) -> FloatArray:
        """Return each cell's photons over the whole run."""
        return np.asarray(self.sums.image).astype(float)

    @cached_property
    def groups(self) -> FloatArray:
        return np.array(sorted(self.sums.groups), float)

    @cached_property
    def levels(self) -> IntArray:
        """Return the levels of k̄ that hold any frame."""
        return np.array(sorted(self.sums.levels))

    def group(self, group: float) -> PairSums:
        """Return one group's sums by region."""
        return self._by_region(self.sums.groups[group].by_region)

    @cached_property
    def by_level(self) -> PairSums:
        """Return the sums (level, region), over all groups."""
        return self._by_region(np.array([self.sums.levels[level] for level in self.levels.tolist()]))

    @cached_property
    def total(self) -> PairSums:
        """Return the sums by region, over all groups."""
        return PairSums(*(field.sum(axis=0) for field in self.by_level))

    @cached_property
    def by_group_and_level(self) -> PairSums:
        """Return the sums (group, level), with all regions as one."""
        packed = [self.sums.groups[group].by_level[self.levels] for group in self.groups.tolist()]
        return PairSums.unpacked(np.array(packed))

    @cached_property
    def lag_pairs(self) -> FloatArray:
        """Return the pairs (region, lag), over all groups."""
        pairs = self.sums.lag_pairs * self.left[0, :, None] ** 2
        pairs[:, 0] = self.total.pairs[:, 0]
        return pairs

    @cached_property
    def bunching(self) -> FloatArray:
        """Return how much closer in time each group's shots lie than those of the whole run."""
        timings = [self.sums.groups[group].timing for group in self.groups.tolist()]
        return reduce(merge, timings).spread / np.array([timing.spread for timing in timings])
