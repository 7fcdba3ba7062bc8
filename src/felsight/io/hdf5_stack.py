"""A dataset of shots in an HDF5 file, and the per-shot values beside it."""

from dataclasses import dataclass

import h5py
import numpy as np

from felsight.core.arrays import Array
from felsight.core.errors import InputError
from felsight.io.hdf5_file import follow, open_hdf5, text, walk, written_rows
from felsight.io.layout import listing
from felsight.io.stack import Stack


@dataclass
class Hdf5Stack(Stack):
    channel: int | None = None

    def stored(self, start: int, stop: int) -> Array:
        with open_hdf5(self.path) as file:
            rows = () if self.layout.single else slice(start, stop)
            return np.asarray(file[self.dataset][rows if self.channel is None else (rows, self.channel)])

    def value(self, name: str, start: int, stop: int) -> Array:
        with open_hdf5(self.path) as file:
            values = follow(file, name)
            if isinstance(values, h5py.Group) and "signal" in values.attrs:
                values = values[values.attrs["signal"]]
            if not isinstance(values, h5py.Dataset):
                found = {
                    key: shape for key, shape in shapes(file).items() if shape in ((), (self.layout.shots,))
                }
                raise InputError(
                    f"{self.path} has no {name}. Its per-shot values: {listing(found, list(found))}."
                )
            rows = self.per_shot(name, values, start, stop)
            if values.size > 1 and not (written := written_rows(values)[start:stop]).all():
                return np.where(written.reshape(-1, *[1] * (rows.ndim - 1)), rows, np.nan)
            return rows

    def units(self, name: str) -> str:
        with open_hdf5(self.path) as file:
            values = follow(file, name)
            if isinstance(values, h5py.Group) and "signal" in values.attrs:
                values = values[values.attrs["signal"]]
            return "" if values is None else text(values.attrs.get("units", ""))


def shapes(file: h5py.File) -> dict[str, tuple[int, ...]]:
    """Of every array of numbers."""
    datasets = ((name, item) for name, item in walk(file) if isinstance(item, h5py.Dataset))
    return {name: item.shape for name, item in datasets if item.dtype.kind in "buif"}
