"""Count each frame's photon pairs by region and by lag, at a cost in proportion to its photons."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.core.events import Events
from felsight.xpfs.physics.brightest import NEVER_CUT
from felsight.xpfs.visibility.cuts import UsableCells, cut_frame, lost_products
from felsight.xpfs.visibility.lags import BANDS, SAME, Lags
from felsight.xpfs.visibility.regions import UNUSED

# Keeps a frame that has lost a whole region from dividing by zero.
_LEAST_LEFT = 1e-3


class Moments(NamedTuple):
    # (frame, region): the total T; Σk(k − 1)(k − 2); and the share of the light that fell on uncut cells.
    photons: FloatArray
    triples: FloatArray
    left: FloatArray
    # (frame, region, band): the pairs, and Σpp' over the pairs of cells that were cut.
    pairs: FloatArray
    lost: FloatArray
    # (region, lag), summed over the frames: the pairs, and the accidental ones that cut cells would hold.
    lag_pairs: FloatArray
    lag_lost: FloatArray
    # Each event's region, or UNUSED if it does not count.
    region: IntArray
    # (frame,)
    cells_cut: IntArray

    @property
    def all_pairs(self) -> FloatArray:
        """Return T(T − 1), the ordered pairs of a region's photons, as it would be with no cell cut."""
        return self.photons * (self.photons - 1) / self.left**2


@compiled
def _count_pairs(
    cell: IntArray,
    count: IntArray,
    region: IntArray,
    shape: tuple[int, ...],
    reach: int,
    band: IntArray,
    weight: FloatArray,
    frame: int,
    out: Moments,
) -> None:
    """Pair each event with the earlier ones, which each column keeps in a chain from its latest."""
    # Events are numbered from 1 here. Number 0 ends every chain, and lies out of all reach.
    lines = np.empty(len(cell) + 1, np.int64)
    homes, earlier = np.empty_like(lines), np.empty_like(lines)
    latest, lines[0] = np.zeros(shape[2] + 2 * reach, np.int64), -reach - 1
    pairs, lag_pairs = out.pairs[frame], out.lag_pairs
    for event in range(len(cell)):
        if region[event] == UNUSED:
            continue
        k, here = np.float64(count[event]), np.uint32(region[event])
        out.photons[frame, here] += k
        if k > 1:
            pairs[here, SAME] += k * (k - 1)
            lag_pairs[here, 0] += k * (k - 1)
            out.triples[frame, here] += k * (k - 1) * (k - 2)
        row = np.uint32(cell[event]) // np.uint32(shape[2])
        # Panels are set `reach` rows apart, so that no pair spans two.
        line, column = row + reach * (np.uint32(row) // np.uint32(shape[1])), cell[event] - row * shape[2]
        for step in range(2 * reach + 1):
            other = np.uint64(latest[np.uint64(column + step)])
            while line - lines[other] <= reach:
                if homes[other] == here:
                    lag = np.uint64((line - lines[other]) * (reach + 1) + abs(step - reach))
                    both_orders = 2 * k * count[other - np.uint64(1)]
                    lag_pairs[here, lag] += both_orders
                    pairs[here, np.uint64(band[lag])] += both_orders * weight[lag]
                other = np.uint64(earlier[other])
        own = np.uint64(column + reach)
        lines[event + 1], homes[event + 1], earlier[event + 1] = line, here, latest[own]
        latest[own] = event + 1


@compiled
def _fill(
    starts: IntArray,
    cell: IntArray,
    count: IntArray,
    cells: UsableCells,
    reach: int,
    band: IntArray,
    weight: FloatArray,
    out: Moments,
) -> None:
    gone = np.zeros(cells.region.shape, np.bool_)
    for frame in range(len(starts) - 1):
        own = slice(starts[frame], starts[frame + 1])
        places, counts, region = cell[own], count[own], out.region[own]
        lost, has_suspects = np.zeros(cells.regions), False
        for photons in counts:
            has_suspects |= (photons < 0) | (photons > NEVER_CUT)
        dropped = [np.int64(none) for none in range(0)]
        if has_suspects:
            dropped = cut_frame(places, counts, region, cells, gone, lost)
        _count_pairs(places, counts, region, gone.shape, reach, band, weight, frame, out)
        if not len(dropped):
            continue
        products = np.zeros(out.lag_lost.shape)
        lost_products(dropped, cells, gone, reach, products)
        for here in range(cells.regions):
            total, left = out.photons[frame, here], max(1 - lost[here], _LEAST_LEFT)
            out.left[frame, here] = left
            for lag in range(len(band)):
                out.lag_lost[here, lag] += products[here, lag] * total * (total - 1) / left**2
                out.lost[frame, here, band[lag]] += products[here, lag] * weight[lag]
        out.cells_cut[frame] = len(dropped)
        for place in dropped:
            gone.reshape(-1)[place] = False


def frame_moments(events: Events, cells: UsableCells, lags: Lags) -> Moments:
    shape = len(events), cells.regions
    out = Moments(
        photons=np.zeros(shape),
        triples=np.zeros(shape),
        left=np.ones(shape),
        pairs=np.zeros((*shape, BANDS)),
        lost=np.zeros((*shape, BANDS)),
        lag_pairs=np.zeros((cells.regions, len(lags))),
        lag_lost=np.zeros((cells.regions, len(lags))),
        region=cells.region.ravel()[events.cell],
        cells_cut=np.zeros(len(events), np.int64),
    )
    _fill(events.starts, events.cell, events.count, cells, lags.reach, lags.band, lags.weight, out)
    return out
