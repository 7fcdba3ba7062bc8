"""Cut the cells of single frames that no speckle could have made, or that have no measurement."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.physics.blobs import joined_events
from felsight.xpfs.physics.brightest import MOST, NEVER_CUT, most_photons
from felsight.xpfs.visibility.regions import UNUSED

# A track goes on through cells of this share of the most that speckle gives.
_TRACK_SHARE = 3
# A frame's level is judged from no less than this share of a region.
_LEAST_LEFT = 0.05


class UsableCells(NamedTuple):
    """UsableCells say which cells are paired. Arrays are (panel, row, column)."""

    # Each cell's region, or UNUSED.
    region: IntArray
    # A rough share of its region's light, and a bound that the true share stays under.
    share: FloatArray
    bound: FloatArray
    regions: int
    # How many cells round a cut one go with it, because its charge reaches them.
    margin: int


@compiled
def _drop(
    cell: np.int64, cells: UsableCells, gone: BoolArray, dropped: list[np.int64], lost: FloatArray
) -> None:
    rows, columns = gone.shape[1:]
    line, x = divmod(cell, columns)
    panel, y = divmod(line, rows)
    for i in range(max(y - cells.margin, 0), min(y + cells.margin + 1, rows)):
        for j in range(max(x - cells.margin, 0), min(x + cells.margin + 1, columns)):
            if cells.region[panel, i, j] != UNUSED and not gone[panel, i, j]:
                gone[panel, i, j] = True
                lost[cells.region[panel, i, j]] += cells.share[panel, i, j]
                dropped.append((panel * rows + i) * columns + j)


@compiled
def cut_frame(
    cell: IntArray, count: IntArray, region: IntArray, cells: UsableCells, gone: BoolArray, lost: FloatArray
) -> list[np.int64]:
    """Return the cells to leave out of one frame's events.

    They are marked in `gone`, their events' `region` becomes UNUSED, and `lost` gains their shares.
    """
    dropped = [np.int64(none) for none in range(0)]
    taken = np.zeros(len(cell), np.bool_)
    bound, is_gone = cells.bound.reshape(-1), gone.reshape(-1)
    # A cosmic ray raises the frame's total, and so its own limit: cut again until nothing more goes.
    while True:
        before, levels = len(dropped), np.zeros(cells.regions)
        for event in range(len(cell)):
            if region[event] != UNUSED and count[event] > 0:
                levels[region[event]] += count[event] / max(1 - lost[region[event]], _LEAST_LEFT)
        for event in range(len(cell)):
            is_unknown = count[event] < 0
            if taken[event] or not (is_unknown or (count[event] > NEVER_CUT and region[event] != UNUSED)):
                continue
            most = MOST[-1] if is_unknown else most_photons(levels[region[event]] * bound[cell[event]])
            if is_unknown or count[event] > most:
                least = max(2, most // _TRACK_SHARE)
                for member in joined_events(cell, count, gone.shape, event, least, taken):
                    _drop(np.int64(cell[member]), cells, gone, dropped, lost)
        if len(dropped) == before:
            return dropped
        for event in range(len(cell)):
            if is_gone[cell[event]]:
                region[event] = UNUSED


@compiled
def lost_products(
    dropped: list[np.int64], cells: UsableCells, gone: BoolArray, reach: int, products: FloatArray
) -> None:
    """Add to `products` (region, lag) the shares' products over the pairs that hold a dropped cell."""
    rows, columns = gone.shape[1:]
    for cell in dropped:
        line, x = divmod(cell, columns)
        panel, y = divmod(line, rows)
        region, share = cells.region[panel, y, x], cells.share[panel, y, x]
        for i in range(max(y - reach, 0), min(y + reach + 1, rows)):
            for j in range(max(x - reach, 0), min(x + reach + 1, columns)):
                if cells.region[panel, i, j] == region:
                    # Two dropped cells each count their pair once.
                    orders = 1 if gone[panel, i, j] else 2
                    lag = abs(i - y) * (reach + 1) + abs(j - x)
                    products[region, lag] += orders * share * cells.share[panel, i, j]
