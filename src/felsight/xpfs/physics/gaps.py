"""Find gaps between modules, and dead chips, where a file stores them as zero.

They differ from a shadow, from the dark side of steep light and from dark speckle in their edges, which are
straight, lie along rows or columns, and go from full light to none at all within a pixel.
"""

import numpy as np

from felsight.core.arrays import Array, BoolArray, IntArray
from felsight.core.compiling import compiled

# A straight edge has at least this many pixels, or crosses its panel.
_SHORTEST_EDGE = 32
# Lit pixels along the two edges of a gap, and along each. Between so many, no line stays dark by accident.
_LIT_ON_EDGES, _LIT_ON_EACH = 32, 8


@compiled
def _mark_bands(lit: IntArray, good: IntArray, length: int, gaps: BoolArray) -> None:
    """Mark the dark bands of rows in each window of `length` columns.

    `lit` and `good` are running counts of such pixels, (column + 1, row).
    """
    rows = lit.shape[1]
    for left in range(len(lit) - length):
        above, lit_above = -1, 0
        for row in range(rows + 1):
            lit_here = lit[left + length, row] - lit[left, row] if row < rows else 0
            if row < rows and not lit_here:
                continue
            has_edges = (above < 0 or lit_above >= _LIT_ON_EACH) and (row == rows or lit_here >= _LIT_ON_EACH)
            if row - above > 1 and has_edges and lit_above + lit_here >= _LIT_ON_EDGES:
                for dark in range(above + 1, row):
                    # A few good pixels in a masked line may be dark by chance.
                    if 2 * (good[left + length, dark] - good[left, dark]) >= length:
                        for column in range(left, left + length):
                            gaps[dark, column] = True
            above, lit_above = row, lit_here


def _running(flags: BoolArray) -> IntArray:
    return np.ascontiguousarray(np.pad(flags.T, [(1, 0), (0, 0)]).cumsum(axis=0, dtype=np.int32))


def _gaps_along_rows(lit: BoolArray, good: BoolArray) -> BoolArray:
    gaps, columns = np.zeros(lit.shape, bool), lit.shape[1]
    counts = _running(lit), _running(good)
    # Sparse light needs long edges, and a gap that ends within the panel needs short ones.
    length = _SHORTEST_EDGE
    while length < columns:
        _mark_bands(*counts, length, gaps)
        length *= 4
    _mark_bands(*counts, columns, gaps)
    return gaps


def zero_gaps(frames: Array, good: BoolArray) -> BoolArray:
    """Return the good pixels that lie in a gap, from frames (frame, panel, row, column)."""
    lit, gaps = frames.any(axis=0) & good, np.zeros(good.shape, bool)
    for panel in np.flatnonzero((good & ~lit).sum(axis=(1, 2)) >= _LIT_ON_EDGES // 2):
        gaps[panel] = _gaps_along_rows(lit[panel], good[panel])
        gaps[panel] |= _gaps_along_rows(lit[panel].T, good[panel].T).T
    return gaps & good
