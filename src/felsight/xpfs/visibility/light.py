"""Describe how a run's light lies over its regions, and at which k̄ its pairs were counted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.errors import InputError
from felsight.xpfs.physics.speckle import LARGEST_CELLS, cells_in_speckle
from felsight.xpfs.visibility.corrections import Corrections, Distortion
from felsight.xpfs.visibility.harmonics import Levels
from felsight.xpfs.visibility.lags import SAME, Lags
from felsight.xpfs.visibility.pair_sums import PairSums
from felsight.xpfs.visibility.profile import LEVEL_SHARES, LightProfile, fit_profile
from felsight.xpfs.visibility.ratios import AccidentalPairs, Ratios, quotient
from felsight.xpfs.visibility.response import CounterResponse, on_grid
from felsight.xpfs.visibility.speckle_fit import Pooled
from felsight.xpfs.visibility.tables import Tables

# The profile is fitted again until Σp² changes by less than this share.
_SETTLED = 0.005


@dataclass(frozen=True)
class RegionLight:
    tables: Tables
    profile: LightProfile
    lags: Lags

    @classmethod
    def of(cls, tables: Tables, lags: Lags) -> "RegionLight":
        """Fit from coarse to fine, because the profile and the size of static speckle need each other."""
        image = tables.image
        light = cls(tables, fit_profile(image, tables.regions, LARGEST_CELLS, 1.0), Lags(1))
        for _ in range(5):
            if not (light.total.usable & (tables.regions.cells > 3)).any():
                raise InputError(
                    f"The regions hold {int(image.sum()):,} photons in all, too few to pair up "
                    "for a contrast. Give more frames, larger regions or a larger --bin."
                )
            raw, before = light.pooled().local, light.profile.same
            area = float(cells_in_speckle(raw.correlation))
            light = cls(tables, fit_profile(image, tables.regions, raw.shape.size, area), Lags(1))
            if np.allclose(light.profile.same, before, rtol=_SETTLED, atol=0):
                break
        return light if lags.reach == 1 else cls(tables, light.profile, lags)

    @cached_property
    def accidental(self) -> AccidentalPairs:
        products = self.profile.products(self.tables.regions, self.lags)
        return AccidentalPairs(self.lags, products, self.tables.rough.squares)

    @cached_property
    def total(self) -> Ratios:
        """Return the pair ratios by region, over all groups."""
        return Ratios(self.tables.total, self.accidental)

    @property
    def evenness(self) -> FloatArray:
        return (1 / (self.tables.regions.cells * self.accidental.same).clip(1e-30)).clip(max=1)

    def kbar(self, sums: PairSums) -> FloatArray:
        return sums.photons / sums.frames / self.tables.regions.cells.clip(1)

    def pooled(self, corrections: Corrections | None = None) -> Pooled:
        """Return all regions as one row. Without corrections, the pairs are as they were counted."""
        accidental, total, tables = self.accidental, self.tables.total, self.tables
        # The sums may reach further than these lags.
        side = round(tables.lag_pairs.shape[1] ** 0.5)
        own = np.ravel_multi_index(tuple(self.lags.offsets), (side, side))
        expected = accidental.expected(total.all_pairs, tables.sums.lag_lost[:, own], accidental.products)
        weights = expected / expected.sum(axis=0).clip(1e-300)
        if corrections:
            distortion = corrections.distortion(self.mixture, total.photons, expected).pooled(weights)
        else:
            ideal = CounterResponse.ideal(self.lags)
            distortion = Distortion(ideal.kept, 1 + ideal.offset, *ideal[2:], np.zeros((0, 1, len(own))))
        return Pooled(
            self.lags,
            quotient(tables.lag_pairs[:, own].sum(axis=0), expected.sum(axis=0)),
            expected.sum(axis=0),
            weights[:, 0] @ accidental.products,
            float(weights[:, 0] @ self.total.kbar),
            distortion,
            np.array([term.is_fitted for term in corrections.nuisances] if corrections else [], bool),
        )

    def _mixture(self, kbars: FloatArray, frames: FloatArray) -> FloatArray:
        """Return the mixture of regions whose levels hold these `kbars` (region, level) and `frames`."""
        cells = kbars[..., None] * self.profile.levels[:, None]
        weights = frames[:, None] * LEVEL_SHARES * cells**2
        return on_grid(cells.reshape(len(kbars), -1), weights.reshape(len(kbars), -1))

    @cached_property
    def mixture(self) -> FloatArray:
        """Return where the pairs of all groups come from, (region, k̄ of the response's grid)."""
        by_level = self.tables.by_level
        return self._mixture(self.kbar(by_level).T, by_level.frames[:, 0])

    def group_mixture(self, number: int) -> FloatArray:
        """Return one group's `mixture`. Its regions are taken to flicker together."""
        tables = self.tables
        if len(tables.groups) == 1:
            return self.mixture
        frames, photons = tables.by_group_and_level.frames[number], tables.by_group_and_level.photons[number]
        flicker = photons / frames.clip(1) * frames.sum() / max(photons.sum(), 1)
        kbar = self.kbar(tables.group(tables.groups[number]))
        return self._mixture(np.outer(kbar, flicker[frames > 0]), frames[frames > 0])

    def level_mixtures(self) -> FloatArray:
        """Return the mixtures with all regions as one, (level, k̄ of the response's grid)."""
        cells = self.kbar(self.tables.by_level)[..., None] * self.profile.levels
        weights = self.tables.regions.cells[:, None] * LEVEL_SHARES * cells**2
        return on_grid(cells.reshape(len(cells), -1), weights.reshape(len(cells), -1))

    @cached_property
    def region_levels(self) -> Levels:
        sums = self.tables.by_level
        cubes = self.profile.levels**3 @ LEVEL_SHARES / self.tables.regions.cells.clip(1) ** 2.0
        expected = Ratios(sums, self.accidental).expected[..., SAME]
        return Levels(sums.photons, sums.pairs[..., SAME], sums.triples, expected, sums.all_triples * cubes)

    @cached_property
    def group_levels(self) -> Levels:
        """Return the counts by level and group, with what was expected scaled to the fitted profile."""
        sums, exact = self.tables.by_group_and_level, self.region_levels

        def scaled(rough: FloatArray, right: FloatArray) -> FloatArray:
            return rough.T * right.sum() / max(rough.sum(), 1e-300)

        return Levels(
            sums.photons.T,
            scaled(sums.pairs[..., SAME], exact.pairs),
            sums.triples.T,
            scaled(sums.all_pairs - sums.lost[..., SAME], exact.expected_pairs),
            scaled(sums.all_triples, exact.expected_triples),
        )

    @cached_property
    def sharing(self) -> FloatArray:
        """Return, by region, the contrast that pairs of photons from two different frames show."""
        total = self.tables.total
        squares = self.tables.regions.totals(self.tables.image**2)
        within = total.pairs[:, SAME] + total.photons
        between = (total.photons * (total.photons - 1) - total.all_pairs) * self.accidental.same
        return np.where(between > 1, (squares - within) / between.clip(1) - 1, 0).clip(0)
