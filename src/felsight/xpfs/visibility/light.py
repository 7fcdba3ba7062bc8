"""How a run's light lies over its regions, and at which k̄ its pairs were counted."""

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
from felsight.xpfs.visibility.ratios import Chance, Ratios, quotient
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
        """From coarse to fine, because the profile and the size of static speckle each need the other."""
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
    def chance(self) -> Chance:
        products = self.profile.products(self.tables.regions, self.lags)
        return Chance(self.lags, products, self.tables.rough.squares)

    @cached_property
    def total(self) -> Ratios:
        """By region, over all groups."""
        return Ratios(self.tables.total, self.chance)

    @property
    def evenness(self) -> FloatArray:
        return (1 / (self.tables.regions.cells * self.chance.same).clip(1e-30)).clip(max=1)

    def kbar(self, sums: PairSums) -> FloatArray:
        return sums.photons / sums.frames / self.tables.regions.cells.clip(1)

    def pooled(self, corrections: Corrections | None = None) -> Pooled:
        """All regions as one row. Without corrections, the pairs as they were counted."""
        chance, total, tables = self.chance, self.tables.total, self.tables
        # The sums may reach further than these lags.
        side = round(tables.lag_pairs.shape[1] ** 0.5)
        own = np.ravel_multi_index(tuple(self.lags.offsets), (side, side))
        expected = chance.expected(total.chance, tables.sums.lag_lost[:, own], chance.products)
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
            weights[:, 0] @ chance.products,
            float(weights[:, 0] @ self.total.kbar),
            distortion,
            np.array([term.is_fitted for term in corrections.doubts] if corrections else [], bool),
        )

    def _mixture(self, kbars: FloatArray, frames: FloatArray) -> FloatArray:
        """Of regions whose levels hold these `kbars` (region, level) and `frames` (level,)."""
        cells = kbars[..., None] * self.profile.levels[:, None]
        weights = frames[:, None] * LEVEL_SHARES * cells**2
        return on_grid(cells.reshape(len(kbars), -1), weights.reshape(len(kbars), -1))

    @cached_property
    def mixture(self) -> FloatArray:
        """(region, k̄ of the response's grid): where the pairs of all groups come from."""
        by_level = self.tables.by_level
        return self._mixture(self.kbar(by_level).T, by_level.frames[:, 0])

    def group_mixture(self, number: int) -> FloatArray:
        """As `mixture`, of one group. Its regions are taken to flicker together."""
        tables = self.tables
        if len(tables.groups) == 1:
            return self.mixture
        frames, photons = tables.by_group_and_level.frames[number], tables.by_group_and_level.photons[number]
        flicker = photons / frames.clip(1) * frames.sum() / max(photons.sum(), 1)
        kbar = self.kbar(tables.group(tables.groups[number]))
        return self._mixture(np.outer(kbar, flicker[frames > 0]), frames[frames > 0])

    def level_mixtures(self) -> FloatArray:
        """(level, k̄ of the response's grid), with all regions as one."""
        cells = self.kbar(self.tables.by_level)[..., None] * self.profile.levels
        weights = self.tables.regions.cells[:, None] * LEVEL_SHARES * cells**2
        return on_grid(cells.reshape(len(cells), -1), weights.reshape(len(cells), -1))

    @cached_property
    def region_levels(self) -> Levels:
        sums = self.tables.by_level
        cubes = self.profile.levels**3 @ LEVEL_SHARES / self.tables.regions.cells.clip(1) ** 2.0
        expected = Ratios(sums, self.chance).expected[..., SAME]
        return Levels(sums.photons, sums.pairs[..., SAME], sums.triples, expected, sums.triple_chance * cubes)

    @cached_property
    def group_levels(self) -> Levels:
        """What was expected from the first frames' rough shares is scaled to what the profile gives."""
        sums, exact = self.tables.by_group_and_level, self.region_levels

        def scaled(rough: FloatArray, right: FloatArray) -> FloatArray:
            return rough.T * right.sum() / max(rough.sum(), 1e-300)

        return Levels(
            sums.photons.T,
            scaled(sums.pairs[..., SAME], exact.pairs),
            sums.triples.T,
            scaled(sums.chance - sums.lost[..., SAME], exact.expected_pairs),
            scaled(sums.triple_chance, exact.expected_triples),
        )

    @cached_property
    def sharing(self) -> FloatArray:
        """By region, the contrast that pairs of photons from two different frames show."""
        total = self.tables.total
        squares = self.tables.regions.totals(self.tables.image**2)
        within = total.pairs[:, SAME] + total.photons
        between = (total.photons * (total.photons - 1) - total.chance) * self.chance.same
        return np.where(between > 1, (squares - within) / between.clip(1) - 1, 0).clip(0)
