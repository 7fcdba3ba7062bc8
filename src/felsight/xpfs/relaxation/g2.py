"""Compute g2 and its errors from the multi-tau sums.

raw        Σ k k' / (N ⟨k⟩⟨k'⟩), the plain ⟨II⟩ / ⟨I⟩⟨I⟩ over a region's cells and frames
corrected  Σ k k' / (Σ T T' Σ p²), with frames' totals T and cells' shares p of the smooth light, as in β
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from felsight.core.arrays import FloatArray
from felsight.core.findings import Axis
from felsight.xpfs.physics.outliers import local_mean
from felsight.xpfs.physics.speckle import LARGEST_CELLS, cells_in_speckle, size_from_correlation
from felsight.xpfs.relaxation.curves import Curves, Points
from felsight.xpfs.relaxation.multi_tau import BOTH, EARLIER, LATER, MultiTau
from felsight.xpfs.visibility.profile import fit_profile
from felsight.xpfs.visibility.regions import Regions
from felsight.xpfs.visibility.report import FEW_PAIRS

# The tiles' scatter at one lag is noisy, so it is averaged over this many.
_SMOOTHED_LAGS = 5


def _ratio(above: FloatArray, below: FloatArray) -> FloatArray:
    return above / np.where(below > 0, below, np.nan)


def _neighbour_correlation(image: FloatArray, smooth: FloatArray, regions: Regions) -> float:
    """Return that of any speckle which the sum of all frames still holds, or 0 if it is lost in noise."""
    used = regions.index >= 0
    left = np.where(used, image - smooth, 0)
    variance, noise = (left**2 - image)[used].mean(), np.sqrt(2 * (smooth[used] ** 2).mean() / used.sum())
    pairs = (used[:, 1:] & used[:, :-1]).sum() + (used[..., 1:] & used[..., :-1]).sum()
    covariance = ((left[:, 1:] * left[:, :-1]).sum() + (left[..., 1:] * left[..., :-1]).sum()) / max(pairs, 1)
    return float(covariance * variance / (variance**2 + (3 * noise) ** 2 + 1e-30))


@dataclass(frozen=True)
class Correlated:
    sums: MultiTau
    # The photons of all frames, (panel, row, column).
    image: FloatArray
    corrected: bool

    @cached_property
    def _rough_light(self) -> FloatArray:
        regions = self.sums.tiles.regions
        flat = np.where(regions.index >= 0, regions.sensitivity, 1)
        return local_mean(self.image / flat, regions.index) * flat

    @cached_property
    def squared_shares(self) -> FloatArray:
        """Return Σ p² of each region's smooth light."""
        regions = self.sums.tiles.regions
        correlation = _neighbour_correlation(self.image, self._rough_light, regions)
        size = min(size_from_correlation(correlation), LARGEST_CELLS)
        return fit_profile(self.image, regions, size, float(cells_in_speckle(correlation))).same

    @property
    def divisor(self) -> FloatArray:
        """Return, by region, what turns Σ k k' / T T' into g2."""
        cells = self.sums.tiles.regions.cells
        return self.squared_shares.clip(1e-30) if self.corrected else 1 / cells.clip(1)

    def _tile_scatter(self, products: FloatArray, total_products: FloatArray) -> FloatArray:
        """Return how far each tile pulls its region's g2 from the others', relatively, (lag, tile)."""
        tiles = self.sums.tiles
        light = self._rough_light.ravel()[tiles.cell] + 1e-9
        accidental = total_products * np.bincount(tiles.tile, light**2) / np.bincount(tiles.tile, light) ** 2
        region_products, region_accidental = (
            tiles.by_region(each)[:, tiles.region] for each in (products, accidental)
        )
        share = _ratio(accidental, region_accidental)
        # A tile that holds much of the light draws the mean towards itself.
        return np.nan_to_num((_ratio(products, region_products) - share) / np.sqrt((1 - share).clip(1e-3)))

    def _points(self, frame_time: float, frame_pairs: FloatArray) -> Points:
        """Return the lags, each as two nodes with the mean and variance of its bins' triangle of lags."""
        level, bins_apart = self.sums.lags
        lags, spread = bins_apart * 2.0**level, np.sqrt((4.0**level - 1) / 6)
        nodes = frame_time * np.column_stack([lags - spread, lags + spread])
        shares, run = np.zeros((len(lags), 3)), np.zeros(len(lags), int)
        return Points(frame_time * lags, nodes, np.full(nodes.shape, 0.5), shares, frame_pairs, run)

    def curves(self, axis: Axis, frame_time: float, time_unit: str) -> Curves:
        tiles, (level, lag) = self.sums.tiles, self.sums.lags
        count = len(tiles.region)
        products, totals = self.sums.products[level, :, lag], self.sums.total_products[level, :, lag]
        frame_pairs, of_regions = totals[:, BOTH, -1], totals[..., count:-1]
        plain = _ratio(of_regions[:, LATER] * of_regions[:, EARLIER], frame_pairs[:, None])
        accidental = (of_regions[:, BOTH] if self.corrected else plain) * self.divisor
        g2 = _ratio(tiles.by_region(products), accidental)
        scatter = self._tile_scatter(products, totals[:, BOTH, :count]) * np.nan_to_num(g2)[:, tiles.region]
        shot_noise = _ratio(g2.clip(1), accidental)
        excess = np.nan_to_num(tiles.by_region(scatter**2) / shot_noise, nan=1)
        errors = np.sqrt(
            shot_noise * uniform_filter1d(excess, _SMOOTHED_LAGS, axis=0, mode="nearest").clip(1)
        )
        place = np.arange(count) - np.searchsorted(tiles.region, tiles.region)
        shifts = np.zeros((place.max() + 1, *g2.T.shape))
        shifts[place, tiles.region] = scatter.T
        values, seen = np.where(accidental >= FEW_PAIRS, g2, np.nan), frame_pairs > 0
        points = self._points(frame_time, frame_pairs)[seen]
        light_level = np.where(self.squared_shares > 0, self.squared_shares / self.divisor, np.nan)
        return Curves(
            "lag", time_unit, axis, points, values[seen].T, errors[seen].T, shifts[..., seen], light_level
        )
