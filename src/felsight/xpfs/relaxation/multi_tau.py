"""Sums for g2 at lags that double from level to level, in time proportional to the photons.

Level l bins frames by 2ˡ. The first level gives lags of 1 to 7 frames, and each later one 4 to 7 of its bins.
Each cell keeps its photons in the last eight bins of each level, and is touched only when a photon arrives.
Products are linear in the later bin, so a bin may arrive in pieces, and batches may end anywhere.
"""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.core.events import Events
from felsight.xpfs.relaxation.tiles import Tiles

WINDOW = 8
_FIRST_LATER_LAG = WINDOW // 2
# What is summed for each column of totals x, with n the frames in a bin and a prime on the earlier bin.
BOTH, LATER, EARLIER = range(3)


@compiled
def _add_products(
    bins: IntArray, starts: IntArray, cell: IntArray, count: IntArray, tile: IntArray,
    first_lag: int, window: FloatArray, newest: IntArray, products: FloatArray, totals: FloatArray,
) -> None:  # fmt: skip
    """One level. `window` holds each cell's photons in its `newest` bin, and then in those before."""
    for row, now in enumerate(bins):
        for event in range(starts[row], starts[row + 1]):
            at, photons = np.uint32(cell[event]), np.float32(count[event])
            own_tile, age = np.uint32(tile[at]), now - newest[at]
            totals[row, own_tile] += photons
            newest[at] = now
            if age >= WINDOW:
                for lag in range(WINDOW):
                    window[at, lag] = 0
            else:
                for lag in range(WINDOW - 1, -1, -1):
                    window[at, lag] = window[at, np.uint32(max(lag - age, 0))] if lag >= age else 0
                for lag in range(first_lag, WINDOW):
                    products[own_tile, np.uint32(lag)] += photons * window[at, np.uint32(lag)]
            window[at, 0] += photons


@compiled
def _add_totals(
    bins: IntArray, totals: FloatArray, window: FloatArray, held: IntArray, sums: FloatArray
) -> None:
    """The same for columns of totals, whose last counts frames. `held` says which bins `window` has."""
    for row, now in enumerate(bins):
        frames = totals[row, -1]
        for lag in range(1, WINDOW):
            place = (now - lag) % WINDOW
            if held[place] == now - lag:
                for column in range(totals.shape[1]):
                    sums[BOTH, lag, column] += totals[row, column] * window[place, column]
                    sums[LATER, lag, column] += totals[row, column] * window[place, -1]
                    sums[EARLIER, lag, column] += frames * window[place, column]
        place = now % WINDOW
        for column in range(totals.shape[1]):
            window[place, column] = totals[row, column] + (window[place, column] if held[place] == now else 0)
        held[place] = now


@compiled
def _merge(
    groups: IntArray, starts: IntArray, cell: IntArray, count: IntArray, scratch: IntArray, merged: IntArray
) -> None:
    """Add up the rows from `groups[n]` to `groups[n + 1]`, in place. `merged` gets the new starts."""
    end = 0
    for group in range(len(groups) - 1):
        merged[group] = end
        for event in range(starts[groups[group]], starts[groups[group + 1]]):
            at = np.uint32(cell[event])
            is_new = scratch[at] == 0
            scratch[at] += count[event]
            cell[end] = at
            end += np.int64(is_new)
        for event in range(merged[group], end):
            at = np.uint32(cell[event])
            count[event], scratch[at] = scratch[at], 0
    merged[-1] = end


@dataclass(frozen=True)
class MultiTau:
    """The arrays are the whole state, and have a row for each level."""

    tiles: Tiles
    # The length of a train, in frames.
    slots: int
    window: FloatArray
    newest: IntArray
    total_window: FloatArray
    total_bins: IntArray
    # (level, tile, lag): Σ k k' over cells.
    products: FloatArray
    # (level, BOTH | LATER | EARLIER, lag, column). The columns are the tiles, the regions, and the frames.
    total_products: FloatArray

    @classmethod
    def empty(cls, tiles: Tiles, slots: int) -> "MultiTau":
        levels = max(1, (slots // (_FIRST_LATER_LAG + 1)).bit_length())
        cells, columns = len(tiles.cell), len(tiles.region) + len(tiles.regions.labels) + 1
        return cls(
            tiles,
            slots,
            window=np.zeros((levels, cells, WINDOW), np.float32),
            newest=np.zeros((levels, cells), np.int64),
            total_window=np.zeros((levels, WINDOW, columns)),
            total_bins=np.zeros((levels, WINDOW), np.int64),
            products=np.zeros((levels, len(tiles.region), WINDOW)),
            total_products=np.zeros((levels, 3, WINDOW, columns)),
        )

    @property
    def lags(self) -> tuple[IntArray, IntArray]:
        """The level of each lag, and the lag in bins of that level."""
        later = range(_FIRST_LATER_LAG, WINDOW)
        pairs = [(0, lag) for lag in range(1, WINDOW)]
        pairs += [(level, lag) for level in range(1, len(self.products)) for lag in later]
        level, lag = np.transpose(pairs)
        return level, lag

    def add(self, train: int, slots: IntArray, events: Events) -> FloatArray:
        """The next frames of one train, with the tiles' numbers for cells. Gives their totals by region."""
        tiles, count_of_tiles = self.tiles, len(self.tiles.region)
        starts, cell, count = events.starts, events.cell.copy(), events.count.copy()
        scratch, bins, frames = np.zeros(len(tiles.cell), np.int32), slots, np.ones(len(slots))
        for level in range(len(self.products)):
            # A train's last bin is left out if it is cut short. Trains lie further apart than any lag.
            whole = bins[: np.searchsorted(bins, self.slots >> level)] + train * (
                (self.slots >> level) + WINDOW
            )
            totals = np.zeros((len(whole), self.total_window.shape[-1]))
            first_lag = _FIRST_LATER_LAG if level else 1
            state = self.window[level], self.newest[level], self.products[level]
            _add_products(whole, starts, cell, count, tiles.tile, first_lag, *state, totals)
            totals[:, count_of_tiles:-1] = tiles.by_region(totals[:, :count_of_tiles])
            totals[:, -1] = frames[: len(whole)]
            _add_totals(
                whole, totals, self.total_window[level], self.total_bins[level], self.total_products[level]
            )
            if not level:
                by_region = totals[:, count_of_tiles:-1]
            bins, firsts = np.unique(bins // 2, return_index=True)
            if len(bins) < len(frames):
                merged = np.zeros(len(bins) + 1, np.int64)
                _merge(np.append(firsts, len(frames)), starts, cell, count, scratch, merged)
                starts, frames = merged, np.add.reduceat(frames, firsts)
        return by_region
