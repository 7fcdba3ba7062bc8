"""Opening HDF5 files, and finding the parts that read as data but were never measured."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (registers the facilities' compression filters)
import numpy as np

from felsight.core.arrays import BoolArray
from felsight.core.errors import InputError


def open_hdf5(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        reason = str(error)
    if "truncated" in reason:
        raise InputError(f"{path} is cut short. Copy it again.")
    if "lock" in reason or "open for write" in reason:
        raise InputError(f"{path} is still being written. Wait for it to close, or follow it with `live`.")
    raise InputError(f"{path} cannot be read as HDF5: {reason}.")


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def walk(group: h5py.Group, prefix: str = "", seen: set[Any] | None = None) -> Iterator[tuple[str, Any]]:
    """Each dataset once, by path.

    A broken external link gives the link itself, which visititems would hide.
    """
    seen = set() if seen is None else seen
    for key in group:
        item, link = group.get(key), group.get(key, getlink=True)
        if item is None:
            yield from [(f"{prefix}/{key}", link)] * isinstance(link, h5py.ExternalLink)
        elif item.id not in seen:
            seen.add(item.id)
            if isinstance(item, h5py.Group):
                yield from walk(item, f"{prefix}/{key}", seen)
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                yield f"{prefix}/{key}", item


def missing_file(path: Path | str, name: str) -> InputError:
    return InputError(f"{path} keeps its data in {name}, which is missing. Put that file beside it.")


def follow(file: h5py.File, name: str) -> Any:
    """The object at a path, or None. A broken external link on the way is refused."""
    item = file
    for key in filter(None, name.split("/")):
        link = item.get(key, getlink=True) if isinstance(item, h5py.Group) else None
        item = item.get(key) if link else None
        if item is None and isinstance(link, h5py.ExternalLink):
            raise missing_file(file.filename, link.filename)
    return item


def _selected(space: Any, shape: tuple[int, ...]) -> Any:
    """The rows that a dataspace selection touches."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return np.arange(shape[0])
    if not space.is_regular_hyperslab():
        blocks = space.get_select_hyper_blocklist()
        return np.unique(np.concatenate([np.arange(low[0], high[0] + 1) for low, high in blocks]).astype(int))
    start, stride, count, block = (min(values[0], shape[0]) for values in space.get_regular_hyperslab())
    rows = (start + stride * np.arange(count)[:, None] + np.arange(block)).ravel()
    return rows[rows < shape[0]]


def _virtual_rows(dataset: h5py.Dataset) -> BoolArray:
    # A row is whole when it has as many written sources, such as modules, as the fullest row has sources.
    mapped, written = np.zeros((2, len(dataset)), np.int32)
    here = Path(dataset.file.filename)
    for source in dataset.virtual_sources():
        places = [here.parent / source.file_name, here.parent / Path(source.file_name).name]
        path = here if source.file_name == "." else next(filter(os.path.exists, places), None)
        if path is None:
            raise missing_file(here, source.file_name)
        with open_hdf5(path) as file:
            origin = follow(file, source.dset_name)
            if not isinstance(origin, h5py.Dataset):
                raise InputError(
                    f"{here} keeps its data in {source.dset_name} of {path}, which is not there."
                )
            there, rows = written_rows(origin), _selected(source.vspace, dataset.shape)
            if origin.ndim == dataset.ndim or len(rows) > 1:
                taken = there[_selected(source.src_space, origin.shape)]
                there = np.pad(taken, (0, max(0, len(rows) - len(taken))))
        mapped[rows] += 1
        written[rows] += there if len(there) == len(rows) else there.all()
    return written == max(mapped.max(initial=0), 1)


def linked_files(dataset: h5py.Dataset) -> tuple[Path, ...]:
    """The file that a dataset really lies in, and the sources of a virtual one."""
    here = Path(dataset.file.filename).absolute()
    sources = (
        here.parent / source.file_name for source in (dataset.virtual_sources() if dataset.is_virtual else ())
    )
    return here, *dict.fromkeys(filter(Path.is_file, sources))


def written_rows(dataset: h5py.Dataset) -> BoolArray:
    """Which rows were written. The others would read as the fill value."""
    if dataset.is_virtual:
        return _virtual_rows(dataset)
    if dataset.chunks is None:
        return np.full(len(dataset), dataset.id.get_storage_size() > 0)
    grid = [-(-side // chunk) for side, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() == math.prod(grid):
        return np.ones(len(dataset), bool)
    rows: list[int] = []
    dataset.id.chunk_iter(lambda chunk: rows.append(chunk.chunk_offset[0] // dataset.chunks[0]))
    whole = np.bincount(np.array(rows, int), minlength=grid[0]) == math.prod(grid[1:])
    return whole.repeat(dataset.chunks[0])[: len(dataset)]
