"""Find the elements that one side of a virtual dataset's mapping selects."""

import math
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from felsight.core.arrays import Array, IntArray
from felsight.io.formats.hdf5_file import read

Indices = range | IntArray


@dataclass(frozen=True)
class Hyperslab:
    """A Hyperslab holds rising indices along each axis, and selects every combination of them."""

    axes: tuple[Indices, ...]

    @classmethod
    def of(cls, space: Any, shape: tuple[int, ...]) -> "Hyperslab | None":
        """Return the part of an HDF5 selection within `shape`, or None if it is no product of indices."""
        if space.get_select_type() == h5py.h5s.SEL_ALL:
            return cls(tuple(map(range, shape)))
        if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
            return None
        if space.is_regular_hyperslab():
            return cls(tuple(map(_regular, *space.get_regular_hyperslab(), shape)))
        corners = space.get_select_hyper_blocklist().astype(int)
        axes = [
            np.unique(np.concatenate([np.arange(low, high + 1) for low, high in corners[:, :, axis]]))
            for axis in range(len(shape))
        ]
        if math.prod(map(len, axes)) != space.get_select_npoints():
            return None
        return cls(tuple(indices[indices < side] for indices, side in zip(axes, shape, strict=True)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def index(self) -> tuple[Any, ...]:
        """Return the selection as an index for a NumPy array."""
        slices = tuple(
            slice(axis.start, axis.stop, axis.step) for axis in self.axes if isinstance(axis, range)
        )
        return slices if len(slices) == len(self.axes) else np.ix_(*self.axes)

    def along(self, axis: int, indices: Indices) -> "Hyperslab":
        return Hyperslab((*self.axes[:axis], indices, *self.axes[axis + 1 :]))

    def elements(self, data: Any, start: int, stop: int) -> Array:
        """Read a dataset's selected elements from the `start`-th to the `stop`-th, and few others."""
        if self.size == 1:
            return np.ravel(self._read(data))
        slowest = next(axis for axis, length in enumerate(self.shape) if length > 1)
        each = self.size // self.shape[slowest]
        part = self.along(slowest, self.axes[slowest][start // each : math.ceil(stop / each)])
        skipped = start % each
        return part._read(data).ravel()[skipped : skipped + stop - start]

    def _read(self, data: Any) -> Array:
        if all(isinstance(axis, range) for axis in self.axes):
            return read(data, self.index)
        box = read(data, tuple(slice(axis[0], axis[-1] + 1) for axis in self.axes))
        return box[np.ix_(*(np.subtract(axis, axis[0]) for axis in self.axes))]


def _regular(start: int, stride: int, count: int, block: int, side: int) -> Indices:
    """Return the indices of `count` blocks along one axis. The count or the block may be unlimited."""
    if count == 1 or stride == block:
        return range(start, min(start + count * block, side))
    firsts = range(start, min(start + count * stride, side), stride)
    if block == 1:
        return firsts
    indices = np.add.outer(np.array(firsts, int), np.arange(block)).ravel()
    return indices[indices < side]
