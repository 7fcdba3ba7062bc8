"""Find bright cells that touch, as a cosmic ray leaves them."""

import numpy as np

from felsight.core.arrays import BoolArray, IntArray
from felsight.core.compiling import compiled


@compiled
def events_near(cell: IntArray, shape: tuple[int, ...], centre: int, reach: int) -> list[int]:
    """Return the events of one frame within `reach` rows and columns of the cell `centre`, on its panel.

    `cell` holds the frame's rising flat indices into `shape`, (panel, row, column).
    """
    rows, columns = shape[1], shape[2]
    line, x = divmod(centre, columns)
    y = line % rows
    # Numba learns an empty list's type from the range.
    near = list(range(0))
    for other in range(line - min(reach, y), line + min(reach, rows - 1 - y) + 1):
        event = int(np.searchsorted(cell, other * columns + max(x - reach, 0)))
        while event < len(cell) and cell[event] <= other * columns + min(x + reach, columns - 1):
            near.append(event)
            event += 1
    return near


@compiled
def joined_events(
    cell: IntArray, count: IntArray, shape: tuple[int, ...], seed: int, least: int, taken: BoolArray
) -> list[int]:
    """Return the event `seed`, and all of `least` photons or more that join it by sides or corners.

    They are marked in `taken`, and events that are marked there already join nothing.
    """
    blob, visited = [seed], 0
    taken[seed] = True
    while visited < len(blob):
        for event in events_near(cell, shape, cell[blob[visited]], 1):
            if count[event] >= least and not taken[event]:
                taken[event] = True
                blob.append(event)
        visited += 1
    return blob
