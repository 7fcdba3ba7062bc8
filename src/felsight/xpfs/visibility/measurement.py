"""From a run's sums to β for each group of shots and each region."""

from dataclasses import dataclass, replace

import numpy as np

from felsight.core.analysis import Sums
from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.errors import InputError
from felsight.xpfs.counting.counter import Counter
from felsight.xpfs.physics.outliers import outliers
from felsight.xpfs.physics.speckle import LARGEST_CELLS, cells_in_speckle
from felsight.xpfs.visibility.estimate import (
    FRAMES,
    OUTER,
    PHOTONS,
    SPLIT,
    VECTOR,
    WIDTH,
    Pairs,
    corrected,
    invert,
)
from felsight.xpfs.visibility.likelihood import paper_beta
from felsight.xpfs.visibility.pair_sums import Binned
from felsight.xpfs.visibility.profile import LEVEL_SHARES, Profile, fit_profile
from felsight.xpfs.visibility.regions import Regions

# With fewer pairs expected than this, β would be noise with an error bar that does not hold either.
_FEWEST_PAIRS = 1.0


@dataclass(frozen=True)
class Measurement:
    """Arrays are (group, region), with NaN where there are too few photons for any estimate."""

    groups: FloatArray
    beta: FloatArray
    statistical: FloatArray
    # From the simulated correction and from the gain. Groups and regions largely share it.
    systematic: FloatArray
    raw: FloatArray
    raw_error: FloatArray
    kbar: FloatArray
    frames: FloatArray
    # Photon pairs that light without speckle would give.
    pairs: FloatArray
    speckle_cells: float
    # The mean split ratio and its mean square, as the estimator weighs shots, (group, region, 2).
    split: FloatArray
    # β from each snapshot of the ensemble, (snapshot, group, region).
    ensemble: FloatArray
    # For the sanity plots: k̄, raw β and its error, each (level, region); and each region's light, as
    # `Profile.levels`.
    by_kbar: tuple[FloatArray, FloatArray, FloatArray]
    level_frames: FloatArray
    levels: FloatArray
    late_hot_cells: int

    @property
    def error(self) -> FloatArray:
        return np.hypot(self.statistical, self.systematic)

    def by_papers_estimator(self, sums: Sums) -> "Measurement":
        if len(self.groups) > 1 or sums["histogram"][:, -1].any():
            raise InputError("The paper's estimator takes one group of shots, with up to 510 photons a cell.")
        fits = np.array(
            [paper_beta(*terms) for terms in zip(sums["histogram"], sums["mean_terms"], strict=True)]
        )
        beta, error = np.where(np.isnan(self.beta), np.nan, fits.T[:, None])
        return replace(self, beta=beta, statistical=error)


def _rows(
    table: FloatArray, regions: Regions, profile: Profile, usable: BoolArray | None = None
) -> tuple[Pairs, BoolArray]:
    """The entries of a table (..., region, WIDTH) that hold enough pairs, and where they are."""
    if usable is None:
        usable = (table[..., VECTOR][..., 2] * profile.same >= _FEWEST_PAIRS) & (regions.cells > 3)
    region = np.nonzero(usable)[-1]
    part = Profile(profile.same[region], profile.next[region], profile.levels[region])
    return Pairs(table[usable], regions.cells[region].astype(float), part), usable


def _placed(values: FloatArray, where: BoolArray) -> FloatArray:
    full = np.full(where.shape, np.nan)
    full[where] = values
    return full


def _profile(sums: Sums, table: FloatArray, regions: Regions) -> Profile:
    """From coarse to fine, because the profile and the size of static speckle each need the other."""
    image = sums["image"].astype(float)
    profile = fit_profile(image, regions, LARGEST_CELLS, 1.0)
    for _ in range(5):
        pairs, usable = _rows(table, regions, profile)
        if not usable.any():
            raise InputError(
                f"The regions hold {int(image.sum()):,} photons in all, too few to pair up for a contrast. "
                "Give more frames, larger regions or a larger --bin."
            )
        raw, before = invert(pairs), profile
        profile = fit_profile(
            image, regions, raw.speckle_cells, float(cells_in_speckle(raw.typical(raw.correlation)))
        )
        if np.allclose(profile.same, before.same, rtol=0.005, atol=0):
            break
    return profile


def _without_late_hot_cells(binned: Binned, sums: Sums, regions: Regions) -> tuple[Binned, Regions]:
    """Take out the cells that the whole run shows to be hot, though its first frames did not.

    Their photons and pairs are known only in all, so each region's sums shrink evenly.
    """
    hot, _ = outliers(sums["image"].astype(float), regions.index)
    if not hot.any():
        return binned, regions
    kept = regions.without(hot, spreads=False)
    photons, pairs = (
        kept.totals(sums[name]) / regions.totals(sums[name]).clip(1) for name in ("image", "pair_image")
    )
    if len(binned.groups) > 1 and (photons**2 / pairs.clip(1e-9)).max() > 1.005:
        places = "; ".join(", ".join(map(str, place)) for place in np.argwhere(hot)[:5])
        raise InputError(
            f"{hot.sum()} cells turned hot after the first frames, at (panel, row, column) {places}. "
            "They would weigh on some groups more than others. Mask them with --bad-pixels."
        )
    vector = np.transpose([pairs, photons**2, photons**2])
    scale = np.ones((len(photons), WIDTH))
    scale[:, PHOTONS], scale[:, VECTOR], scale[:, SPLIT] = photons, vector, vector[:, 2:]
    scale[:, OUTER] = (vector[:, :, None] * vector[:, None]).reshape(-1, 9)
    return Binned(binned.groups, binned.sums * scale), kept


def measure(
    sums: Sums, regions: Regions, counter: Counter | None, gain_slopes: tuple[float, float], snapshots: int
) -> Measurement:
    """`counter` is the one whose response to undo, if any."""
    every_cell = regions
    binned, regions = _without_late_hot_cells(Binned.of(sums, "pairs"), sums, regions)
    table, cells = binned.sums.sum(axis=1), regions.cells.clip(1)
    profile = _profile(sums, table.sum(axis=0), regions)
    pairs, usable = _rows(table, regions, profile)
    if counter:
        pairs, usable = _rows(table, regions, profile, usable & (profile.next > 0))
    if not usable.any():
        raise InputError(
            "No group of shots holds enough photon pairs in neighbouring cells. Use larger groups or regions."
        )
    found = raw = invert(pairs)
    systematic = found.simulation
    if counter:
        by_level = binned.sums.swapaxes(1, 2)[usable]
        means = by_level[..., PHOTONS] / by_level[..., FRAMES].clip(1) / pairs.cells[:, None]
        kbars = (means[..., None] * pairs.profile.levels[:, None]).reshape(len(means), -1)
        weights = (by_level[..., FRAMES, None] * LEVEL_SHARES).reshape(kbars.shape) * kbars**2
        found = corrected(pairs, counter, kbars.clip(1e-7), weights / weights.sum(axis=1, keepdims=True))
        from_gain = counter.detector.gain_error * (found.slopes * pairs.ratios) @ gain_slopes
        systematic = np.hypot(found.simulation, from_gain)
    members = [
        _rows(
            _without_late_hot_cells(Binned.of(sums, f"snapshot {n}"), sums, every_cell)[0].sums.sum(axis=1),
            regions,
            profile,
            usable,
        )[0]
        for n in range(snapshots)
    ]
    ensemble = [
        found.beta + (found.slopes * (member.ratios - pairs.ratios)).sum(axis=1) for member in members
    ]
    levels = binned.sums.sum(axis=0)
    level_pairs, filled = _rows(levels, regions, profile)
    by_level_fit = invert(level_pairs)
    return Measurement(
        binned.groups,
        beta=_placed(found.beta, usable),
        statistical=_placed(found.statistical, usable),
        systematic=_placed(systematic, usable),
        raw=_placed(raw.beta, usable),
        raw_error=_placed(raw.statistical, usable),
        kbar=table[..., PHOTONS] / table[..., FRAMES] / cells,
        frames=table[..., FRAMES],
        pairs=table[..., VECTOR][..., 2] * profile.same / 2,
        speckle_cells=found.speckle_cells,
        split=table[..., SPLIT] / np.maximum(table[..., VECTOR][..., 2:], 1e-30),
        ensemble=np.array([_placed(beta, usable) for beta in ensemble]),
        by_kbar=(
            levels[..., PHOTONS] / levels[..., FRAMES] / cells,
            _placed(by_level_fit.beta, filled),
            _placed(by_level_fit.statistical, filled),
        ),
        level_frames=levels[..., FRAMES],
        levels=profile.levels,
        late_hot_cells=int((every_cell.cells - regions.cells).sum()),
    )
