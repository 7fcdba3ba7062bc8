"""Read smalldata's lists of photons as frames of counts.

An entry has a `row`, a `col`, a `tile` and, in `data`, its number of photons. The lists of a run are flat
with a length for each shot, or padded with zeros to one length, or ragged, with a row for each shot.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from felsight.core.arrays import Array, IntArray
from felsight.core.errors import InputError
from felsight.io.facilities.smalldata import Product
from felsight.io.formats.hdf5_array import Hdf5Array
from felsight.io.formats.hdf5_description import describe
from felsight.io.formats.hdf5_stack import Hdf5Shots
from felsight.io.masks import without_ones
from felsight.io.shot_axes import ShotAxes, check_frame_size
from felsight.io.spans import spans_of
from felsight.io.stack import Stack

_COLUMNS = ("tile", "row", "col", "data")
# Lists from other functions hold droplets or pixels, in ADU.
_ROWS_OF_PHOTONS = re.compile(r"((?!/UserDataCfg).*phot[^/]*)([/_])row")
# Flat lists keep the place of one shot in this many, and add up the lengths from there.
_INDEX_STEP = 1 << 14
# How many shots show what `data` holds.
_SAMPLE_SHOTS = 64
# The energies of single photons lie within this factor. A pair would have twice the least.
_ONE_PHOTON_SPREAD = 1.5

Columns = dict[str, Array]


def photon_list_names(datasets: list[str]) -> list[str]:
    """Return the names that --dataset takes, from those of a file's datasets."""
    matches = filter(None, map(_ROWS_OF_PHOTONS.fullmatch, datasets))
    return [match[1] for match in matches if f"{match[1]}{match[2]}col" in datasets]


@dataclass
class PhotonList(Hdf5Shots):
    columns: dict[str, Hdf5Array] = field(default_factory=dict)
    # Whether `data` holds each photon's energy, in place of a number of photons.
    holds_energies: bool = False

    def entries(self, start: int, stop: int) -> tuple[IntArray, Columns]:
        """Return each entry's shot, counted from `start`, and its columns."""
        raise NotImplementedError

    def stored(self, start: int, stop: int) -> Array:
        shots, columns = self.entries(start, stop)
        frames = np.zeros((stop - start, *(1, *self.axes.shape)[-3:]), np.int32)
        places = np.ravel_multi_index((shots, *self._pixels(columns, frames.shape[1:])), frames.shape)
        np.add.at(frames.reshape(-1), places, self._photons(columns))
        return frames

    def _photons(self, columns: Columns) -> IntArray:
        if self.holds_energies or "data" not in columns:
            return np.ones(len(columns["row"]), np.int32)
        if (columns["data"] % 1 != 0).any() or (columns["data"] < 0).any():
            raise InputError(
                f"The data of {self.dataset} in {self.path} are not whole numbers of photons. "
                "Use the frames, or a list from droplet2Photons or photonFunc."
            )
        return columns["data"].astype(np.int32)

    def _pixels(self, columns: Columns, shape: tuple[int, ...]) -> IntArray:
        """Return each entry's (panel, row, column), from its centre of mass. A pixel's centre is whole."""
        if "tile" not in columns and shape[0] > 1:
            raise InputError(
                f"{self.dataset} in {self.path} has no tile numbers, so its panels cannot be told apart."
            )
        tiles = columns.get("tile", np.zeros_like(columns["row"]))
        places = np.floor(np.array([tiles, columns["row"], columns["col"]], float) + 0.5)
        last = np.array(shape)[:, None] - 1
        # A fitted position may lie in the pixel past the edge. More means another geometry.
        slack = np.array([[0], [1], [1]])
        if not ((places >= -slack) & (places <= last + slack)).all():
            raise InputError(f"{self.dataset} in {self.path} has photons outside its {self.axes.shape} mask.")
        return places.clip(0, last).astype(int)


@dataclass
class PaddedList(PhotonList):
    def entries(self, start: int, stop: int) -> tuple[IntArray, Columns]:
        padded = {key: column[start:stop] for key, column in self.columns.items()}
        used = padded["data"] > 0
        return np.nonzero(used)[0], {key: values[used] for key, values in padded.items()}


@dataclass
class RaggedList(PhotonList):
    def entries(self, start: int, stop: int) -> tuple[IntArray, Columns]:
        ragged = {key: column[start:stop] for key, column in self.columns.items()}
        shots = np.repeat(np.arange(stop - start), [len(row) for row in ragged["row"]])
        return shots, {key: np.concatenate(list(rows)).astype(float) for key, rows in ragged.items()}


@dataclass
class FlatList(PhotonList):
    # How many entries come before every `_INDEX_STEP`-th shot.
    offsets: Any = None

    def entries(self, start: int, stop: int) -> tuple[IntArray, Columns]:
        step, beyond = divmod(start, _INDEX_STEP)
        lengths = self.arrays["lengths"][start - beyond : stop].astype(np.int64).clip(0)
        first, lengths = self.offsets[step] + lengths[:beyond].sum(), lengths[beyond:]
        columns = {
            key: _written(column, first, first + lengths.sum()) for key, column in self.columns.items()
        }
        return np.repeat(np.arange(stop - start), lengths), columns


def _written(column: Hdf5Array, first: int, last: int) -> Array:
    """Return entries, counted without the gaps that psana2 leaves for a part file that has no such list."""
    for gap_start, gap_stop in column.unwritten:
        if gap_start <= first:
            first += gap_stop - gap_start
        if gap_start < last:
            last += gap_stop - gap_start
    values = column[first : max(first, last)]
    return values[~column.never_written(first, first + len(values))] if len(column.unwritten) else values


def _frame_shape(file: h5py.File, name: str) -> tuple[int, ...]:
    """Return the shape of the list's masks. Positions in an ROI are counted from the ROI's corner."""
    product = Product.of(file, name)
    masks = list(product.masks().values()) if product else []
    if not masks:
        raise InputError(
            f"{file.filename} has photon lists but no UserDataCfg/{name.split('/')[1]}/mask "
            "to give the frame's shape."
        )
    shape = (*without_ones(masks[0].shape[:-2]), *masks[0].shape[-2:])
    check_frame_size(shape, f"{name} in {file.filename}")
    return shape


def _offsets(lengths: IntArray, rows: Hdf5Array, name: str) -> IntArray:
    offsets = np.append(0, np.cumsum(lengths.clip(0)))
    listed = len(rows) - np.diff(rows.unwritten).sum()
    if offsets[-1] != listed:
        raise InputError(
            f"{name} in {rows.path} lists {listed:,} photons, but its lengths add up to {offsets[-1]:,}."
        )
    return offsets[::_INDEX_STEP]


def _holds_energies(stack: PhotonList) -> bool:
    data = stack.entries(0, min(stack.axes.shots, _SAMPLE_SHOTS))[1].get("data", np.ones(0))
    return bool((data % 1 != 0).any() and data.max() < _ONE_PHOTON_SPREAD * data.min())


def photon_list(file: h5py.File, name: str) -> Stack:
    prefix = f"{name}/" if f"{name}/row" in file else f"{name}_"
    columns = {key: Hdf5Array.of(file, prefix + key) for key in _COLUMNS if prefix + key in file}
    arrays = {column.name: column for column in columns.values()}
    own_fields: dict[str, Any] = {"columns": columns}
    kind: type[PhotonList]
    if f"{name}_len" in file:
        kind, by_shot = FlatList, Hdf5Array.of(file, f"{name}_len")
        arrays["lengths"], lengths = by_shot, by_shot[()].astype(np.int64)
        absent = {"marked as missing": spans_of(lengths < 0)}
        own_fields["offsets"] = _offsets(lengths, columns["row"], name)
    elif columns["row"].dtype.kind == "O":
        kind, by_shot, absent = RaggedList, columns["row"], {}
    elif columns["row"].ndim == 2 and "data" in columns:
        kind, by_shot, ends = PaddedList, columns["data"], columns["data"][:, -1]
        absent = {
            "with more photons than the list holds": spans_of(ends > 0),
            "marked as missing": spans_of(~(ends >= 0)),
        }
    else:
        raise InputError(f"{name} in {file.filename} has no {name}_len to say which shot a photon is in.")
    axes = ShotAxes("photons", len(by_shot), _frame_shape(file, name))
    absent = {"never written": by_shot.unwritten} | absent
    stack = kind.described(file, name, axes, describe(file, name, axes), arrays, absent, **own_fields)
    if axes.shots and _holds_energies(stack):
        stack.holds_energies = True
        stack.notes += (f"The data of {name} are the energies of single photons, so an entry counts as one.",)
    return stack
