"""Photons as a list of the cells that hold any, so that work on them costs in proportion to the photons."""

import math
from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import IntArray

# The count of a cell that has no measurement in one frame, as where a pixel saturated.
UNKNOWN = -1


@dataclass(frozen=True)
class Events:
    """Frame f has the events from `starts[f]` up to `starts[f + 1]`, in order of `cell`, each cell once."""

    # One frame's cells, (panel, row, column).
    shape: tuple[int, ...]
    starts: IntArray
    # Each event's flat index into `shape`, and its photons or UNKNOWN. Both are int32.
    cell: IntArray
    count: IntArray

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def frame(self) -> IntArray:
        """Each event's frame."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @classmethod
    def from_maps(cls, maps: IntArray) -> "Events":
        """From photons a cell, (frame, panel, row, column)."""
        cells = math.prod(maps.shape[1:])
        places = np.flatnonzero(maps != 0)
        starts = np.searchsorted(places, cells * np.arange(len(maps) + 1))
        counts = maps.ravel()[places].astype(np.int32)
        return cls(maps.shape[1:], starts, (places % cells).astype(np.int32), counts)

    def maps(self) -> IntArray:
        maps = np.zeros((len(self), math.prod(self.shape)), np.int32)
        maps[self.frame, self.cell] = self.count
        return maps.reshape(len(self), *self.shape)
