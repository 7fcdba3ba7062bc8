"""Write results as NeXus files, one NXdata group per quantity, which silx view and H5Web plot unasked."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from felsight.core.arrays import Array
from felsight.core.atomic import whole_or_nothing
from felsight.core.findings import SIGNALS, Findings, Quantities, Quantity, jsonable
from felsight.io.results.deflating import chunks_of
from felsight.io.results.guarded_file import GuardedFile

FORMAT_VERSION = 1
# A chunk is small enough that reading one shot costs little, and large enough that writing them does too.
_CHUNK_BYTES, _CHUNK_SHOTS = 1 << 18, 1 << 12
# How much is held in memory while shots are copied from one file to another.
_COPY_BYTES = 1 << 24


@contextmanager
def nexus_file(path: Path) -> Iterator[h5py.Group]:
    """Yield the NXentry of a file that appears at `path` only once it is complete."""
    with whole_or_nothing(path) as scratch, GuardedFile(scratch) as guarded, h5py.File(guarded, "w") as file:
        file.attrs.update(default="entry", creator="felsight", format_version=FORMAT_VERSION)
        entry = file.create_group("entry", track_order=True)
        entry.attrs["NX_class"] = "NXentry"
        entry["program_name"] = "felsight"
        entry["program_name"].attrs["version"] = version("felsight")
        yield entry


def _write_note(entry: h5py.Group, name: str, media_type: str, content: str) -> None:
    note = entry.create_group(name)
    note.attrs["NX_class"] = "NXnote"
    note["type"], note["data"] = media_type, content


def _write_json(entry: h5py.Group, name: str, content: dict[str, Any]) -> None:
    _write_note(entry, name, "application/json", json.dumps(jsonable(content), indent=1))


def _storable(values: Array) -> Array:
    return values.astype(h5py.string_dtype()) if np.asarray(values).dtype.kind == "U" else values


def _signals(quantity: Quantity) -> dict[str, Array]:
    return {SIGNALS[part]: values for part, values in quantity.arrays.items()}


def _describe(group: h5py.Group, quantity: Quantity) -> None:
    axes = [None] * (quantity.data.ndim - len(quantity.axes)) + list(quantity.axes)
    group.attrs.update(NX_class="NXdata", signal="data")
    group.attrs.create("axes", [axis.name if axis else "." for axis in axes], dtype=h5py.string_dtype())
    group["title"] = quantity.title
    for dimension, axis in enumerate(axes):
        if axis:
            group[axis.name], group.attrs[f"{axis.name}_indices"] = _storable(axis.values), dimension
            group[axis.name].attrs["units"] = axis.units
    for name in _signals(quantity):
        group[name].attrs.update(units=quantity.units, long_name=quantity.title)
    if len(quantity.axes) >= 2:
        group["data"].attrs["interpretation"] = "image"


def write_findings(entry: h5py.Group, found: Findings, shown: str) -> None:
    """`shown` names the quantity that a viewer opens on."""
    for name, quantity in found.quantities.items():
        if quantity.per_shot:
            _copy_shots(entry, name, quantity)
            continue
        group = entry.create_group(name)
        group.update({signal: _storable(np.asarray(values)) for signal, values in _signals(quantity).items()})
        _describe(group, quantity)
    _write_json(entry, "settings", found.settings)
    _write_json(entry, "summary", found.summary)
    _write_note(entry, "report", "text/plain", "\n".join(found.lines))
    if "date" in found.settings:
        entry["start_time"] = found.settings["date"]
    entry.attrs["default"] = shown if shown in entry else "shot"


def _copy_shots(entry: h5py.Group, name: str, quantity: Quantity) -> None:
    """Copy a few shots at a time, because they may lie in another file and not fit in memory."""
    shots = len(quantity.data)
    step = max(1, _COPY_BYTES * shots // max(quantity.data.nbytes, 1))
    for at in range(0, shots, step):
        some: dict[str, Any] = {part: values[at : at + step] for part, values in quantity.arrays.items()}
        append_shots(entry, {name: replace(quantity, **some)})


def _growing(group: h5py.Group, name: str, shape: tuple[int, ...], dtype: np.dtype) -> h5py.Dataset:
    """Maps of whole numbers are compressed, one shot per chunk. Noisy floats would gain nothing."""
    if name in group:
        return group[name]
    compressed = dtype.kind in "iu" and len(shape) >= 2
    rows = (
        1 if compressed else int(np.clip(_CHUNK_BYTES // (dtype.itemsize * np.prod(shape)), 1, _CHUNK_SHOTS))
    )
    filters = {"compression": "gzip", "compression_opts": 1, "shuffle": True} if compressed else {}
    return group.create_dataset(
        name, (0, *shape), dtype, maxshape=(None, *shape), chunks=(rows, *shape), **filters
    )


def append_shots(entry: h5py.Group, per_shot: Quantities) -> None:
    for name, quantity in per_shot.items():
        group = entry.require_group(name)
        for signal, values in _signals(quantity).items():
            dataset = _growing(group, signal, values.shape[1:], values.dtype)
            start = len(dataset)
            dataset.resize(start + len(values), axis=0)
            if not dataset.compression:
                dataset[start:] = values
                continue
            corner = [0] * (values.ndim - 1)
            for at, chunk in enumerate(chunks_of(values, dataset.dtype), start):
                dataset.id.write_direct_chunk((at, *corner), chunk)
        if "signal" not in group.attrs:
            _describe(group, quantity)


def append_entry(entry: h5py.Group, source: h5py.Group) -> None:
    """Add the per-shot quantities of another file's entry, without decompressing them."""
    for name, group in source.items():
        if "signal" not in group.attrs:
            continue
        if name not in entry:
            source.copy(name, entry)
            continue
        for signal in set(SIGNALS.values()) & set(group):
            _append_dataset(entry[name][signal], group[signal])


def _append_dataset(target: h5py.Dataset, rows: h5py.Dataset) -> None:
    start, corner = len(target), [0] * (rows.ndim - 1)
    target.resize(start + len(rows), axis=0)
    if rows.compression:
        for at in range(len(rows)):
            _, chunk = rows.id.read_direct_chunk((at, *corner))
            target.id.write_direct_chunk((start + at, *corner), chunk)
        return
    step = max(1, _COPY_BYTES * len(rows) // rows.nbytes)
    for at in range(0, len(rows), step):
        target[start + at : start + at + step] = rows[at : at + step]
