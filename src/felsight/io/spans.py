"""Hold sets of rows as arrays of (start, stop), in rising order. A list of a billion photons has few."""

from collections.abc import Sequence

import numpy as np

from felsight.core.arrays import Array, BoolArray, IntArray


def spans_of(flags: BoolArray) -> IntArray:
    """Return the runs of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def spans_of_rows(rows: range | IntArray) -> IntArray:
    if isinstance(rows, range) and rows.step == 1:
        return np.array([[rows.start, rows.stop]])
    return np.add.outer(np.asarray(rows, int), [0, 1])


def within(spans: IntArray, rows: Array) -> BoolArray:
    return np.searchsorted(spans.ravel(), rows, side="right") % 2 == 1


def depths(layers: Sequence[IntArray], weights: Sequence[int], length: int) -> tuple[IntArray, IntArray]:
    """Return edges that cut `length` rows into stretches, and the layers' summed weight over each."""
    spans = np.concatenate([np.zeros((0, 2), int), *layers])
    weight = np.repeat(np.array(weights, int), [len(layer) for layer in layers])
    edges = np.union1d(spans, [0, length])
    steps = np.zeros(len(edges), int)
    np.add.at(steps, np.searchsorted(edges, spans[:, 0]), weight)
    np.subtract.at(steps, np.searchsorted(edges, spans[:, 1]), weight)
    return edges, np.cumsum(steps)[:-1]
