"""Look an HDF5 dataset over once, so that any rows of it are then cheap to read.

Virtual datasets are put together here and not by HDF5, which fills in silently for a source that it cannot
find or lock, and which goes through every mapping each time that the dataset is opened.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from felsight.core.arrays import Array, BoolArray, IntArray
from felsight.core.errors import InputError
from felsight.io.formats.hdf5_file import files_on_the_way, follow, locate, open_hdf5, read, text
from felsight.io.formats.hdf5_selection import Hyperslab
from felsight.io.spans import depths, spans_of, spans_of_rows, within


@dataclass(frozen=True, eq=False)
class ArrayInFile:
    """An ArrayInFile tells a dataset's shape and type as an array does, and holds no open file."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(frozen=True, eq=False)
class Hdf5Array(ArrayInFile):
    """An Hdf5Array slices like its dataset."""

    units: str
    # Spans of rows that were never written, and would read as the fill value.
    unwritten: IntArray
    # Every file that it draws on.
    files: tuple[Path, ...]
    virtual: "Virtual | None"

    @classmethod
    def of(cls, file: h5py.File, name: str) -> "Hdf5Array":
        dataset = follow(file, name)
        if not isinstance(dataset, h5py.Dataset):
            raise InputError(f"{file.filename} has no dataset {name}.")
        path, home = Path(file.filename).absolute(), Path(dataset.file.filename).absolute()
        files = [path] if home == path else [path, *files_on_the_way(file, name), home]
        files += [locate(home, raw_file) for raw_file, *_ in dataset.external or ()]
        virtual = Virtual.of(dataset) if dataset.is_virtual and dataset.ndim else None
        if virtual:
            files += [source for mapping in virtual.mappings for source in mapping.source.files]
        return cls(
            path,
            name,
            dataset.shape,
            dataset.dtype,
            text(dataset.attrs.get("units", "")),
            virtual.unwritten() if virtual else unwritten_spans(dataset),
            tuple(dict.fromkeys(files)),
            virtual,
        )

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Yield something that can be sliced many times."""
        if self.virtual:
            yield self.virtual
        else:
            with open_hdf5(self.path) as file:
                yield file[self.name]

    def __getitem__(self, selection: Any) -> Array:
        with self.opened() as data:
            return np.asarray(read(data, selection))

    def never_written(self, start: int, stop: int) -> BoolArray:
        return within(self.unwritten, np.arange(start, stop))


def read_whole(file: h5py.File, name: str) -> Array:
    """Read a small dataset of a file that may have no name on disk."""
    return Hdf5Array.of(file, name)[()] if file[name].is_virtual else read(file[name])


def unwritten_spans(dataset: h5py.Dataset) -> IntArray:
    """Return the rows of an ordinary dataset that lack any of their chunks."""
    if dataset.chunks is None:
        rows = len(dataset) if dataset.ndim else 1
        return spans_of(np.array([dataset.id.get_storage_size() == 0 < rows])) * rows
    grid = [math.ceil(side / chunk) for side, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() == math.prod(grid):
        return np.zeros((0, 2), int)
    first_rows: list[int] = []
    dataset.id.chunk_iter(lambda chunk: first_rows.append(chunk.chunk_offset[0]))
    present = np.bincount(np.array(first_rows, int) // dataset.chunks[0], minlength=grid[0])
    return np.minimum(spans_of(present < math.prod(grid[1:])) * dataset.chunks[0], len(dataset))


@dataclass(frozen=True)
class Mapping:
    """The elements `taken` from a source fill those of the `target`, in order."""

    target: Hyperslab
    source: Hdf5Array
    taken: Hyperslab

    @property
    def row_size(self) -> int:
        return math.prod(self.target.shape[1:])

    @property
    def rows(self) -> range | IntArray:
        """Return the rows that it fills. A source may be shorter than was planned."""
        return self.target.axes[0][: self.taken.size // self.row_size]

    def written_spans(self) -> IntArray:
        if not len(self.source.unwritten) or not len(self.rows):
            return spans_of_rows(self.rows)
        source_rows = np.asarray(self.taken.axes[0] if self.taken.axes else [0])
        lacking_before = np.append(0, np.cumsum(within(self.source.unwritten, source_rows)))
        # Where each of its rows begins and ends, in rows of the source.
        edges = np.arange(len(self.rows) + 1) * self.row_size / (self.taken.size // len(source_rows))
        whole = lacking_before[np.ceil(edges[1:]).astype(int)] == lacking_before[edges[:-1].astype(int)]
        return spans_of_rows(np.asarray(self.rows)[whole])

    def fill(self, block: Array, start: int, data: Any) -> None:
        """Fill its part of a block of rows that begins at `start`, from the opened source."""
        first, last = bisect_left(self.rows, start), bisect_left(self.rows, start + len(block))
        if first == last:
            return
        rows = self.rows[first:last]
        if isinstance(rows, range):
            place = self.target.along(0, range(rows.start - start, rows.stop - start, rows.step))
        else:
            place = self.target.along(0, rows - start)
        elements = self.taken.elements(data, first * self.row_size, last * self.row_size)
        block[place.index] = elements.reshape(place.shape)


@dataclass(frozen=True, eq=False)
class Virtual:
    shape: tuple[int, ...]
    dtype: np.dtype
    fill_value: Any
    mappings: tuple[Mapping, ...]
    # Each mapping's first and last row.
    reach: IntArray

    @classmethod
    def of(cls, dataset: h5py.Dataset) -> "Virtual":
        home, shape = Path(dataset.file.filename).absolute(), dataset.shape
        sources: dict[tuple[str, str], Hdf5Array] = {}
        mappings = []
        for entry in dataset.virtual_sources():
            names = (entry.file_name, entry.dset_name)
            if names not in sources:
                sources[names] = _source(home, *names)
            target = Hyperslab.of(entry.vspace, shape)
            taken = Hyperslab.of(entry.src_space, sources[names].shape)
            if target is None or taken is None:
                raise InputError(
                    f"{dataset.name} in {home} is a virtual dataset with irregular mappings, which is "
                    "unsupported. Name its source files, or copy it to an ordinary dataset."
                )
            if target.size:
                mappings.append(Mapping(target, sources[names], taken))
        reach = np.array([[each.target.axes[0][0], each.target.axes[0][-1]] for each in mappings], int)
        return cls(shape, dataset.dtype, dataset.fillvalue, tuple(mappings), reach.reshape(-1, 2))

    def unwritten(self) -> IntArray:
        """Return the spans of rows of which less was written than is mapped of the fullest row."""
        sizes = [mapping.row_size for mapping in self.mappings]
        planned = [spans_of_rows(mapping.target.axes[0]) for mapping in self.mappings]
        fullest = depths(planned, sizes, self.shape[0])[1].max(initial=1)
        edges, written = depths([mapping.written_spans() for mapping in self.mappings], sizes, self.shape[0])
        return edges[spans_of(written < fullest)]

    def mapped_pixels(self) -> BoolArray:
        """Return which of a row's elements any source fills. The others lie between modules."""
        mapped = np.zeros(self.shape[1:], bool)
        for mapping in self.mappings:
            if mapping.row_size == mapped.size:
                return np.ones_like(mapped)
            mapped[Hyperslab(mapping.target.axes[1:]).index] = True
        return mapped

    def __getitem__(self, selection: Any) -> Array:
        rows, *others = (selection if isinstance(selection, tuple) else (selection,)) or (slice(None),)
        start, stop, step = rows.indices(self.shape[0])
        block = np.full((max(stop - start, 0), *self.shape[1:]), self.fill_value, self.dtype)
        touching = np.flatnonzero((self.reach[:, 0] < stop) & (self.reach[:, 1] >= start))
        for source, mappings in groupby((self.mappings[at] for at in touching), lambda each: each.source):
            with source.opened() as data:
                for mapping in mappings:
                    mapping.fill(block, start, data)
        return block[::step, *others]


def _source(home: Path, file_name: str, name: str) -> Hdf5Array:
    if "%b" in file_name + name:
        raise InputError(
            f"{home} names its sources by the pattern {file_name}, which is unsupported. Name those files."
        )
    path = home if file_name == "." else locate(home, file_name.replace("%%", "%"))
    with open_hdf5(path) as file:
        if not isinstance(follow(file, name), h5py.Dataset):
            raise InputError(f"{home} keeps its data in {name} of {path}, which is not there.")
        return Hdf5Array.of(file, name)
