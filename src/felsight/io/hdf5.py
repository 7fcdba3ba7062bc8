"""Finding the shots in HDF5, NeXus and CXI files."""

import re
from pathlib import Path

import h5py
import numpy as np

from felsight.core.errors import InputError
from felsight.io.hdf5_file import follow, linked_files, missing_file, open_hdf5, text, walk, written_rows
from felsight.io.hdf5_stack import Hdf5Stack, shapes
from felsight.io.layout import Wanted, choose_stack, listing
from felsight.io.lcls import detector_context, event_lists
from felsight.io.stack import Stack, ranges

# Places where facilities keep masks, pedestals and other images that are not shots.
_CONSTANTS = re.compile(r"/(UserDataCfg|detectorSpecific|Sums)/|/(pixel_)?mask$|/flatfield$")
_DECTRIS_PART = re.compile(r"/entry/data/data_\d{6}$")
_KNOWN_VALUES = {
    "id": ("/entry/id/data", "/event_time", "/timestamp"),
    "beam": ("/lightStatus/xray",),
    "monitor": ("/gasdet_after_att_mJ",),
}


def _declared(file: h5py.File) -> str | None:
    """The dataset that the chain of NeXus default attributes leads to."""
    group = file
    for _ in range(8):
        if "default" in group.attrs:
            group = group.get(text(group.attrs["default"]), file)
    return f"{group.name}/{text(group.attrs['signal'])}" if "signal" in group.attrs else None


def _channel(dataset: h5py.Dataset, asked: str) -> int | None:
    """Which threshold to read, where the file says that its second axis is channels and not panels."""
    group = dataset.parent
    axes = [text(axis) for axis in np.atleast_1d(group.attrs.get("axes", []))]
    if dataset.ndim != 4 or axes[1:2] != ["channel"]:
        return None
    names = [text(name) for name in group.get("channel", range(dataset.shape[1]))]
    usual = text(group.attrs["default_slice"][1]) if "default_slice" in group.attrs else ""
    if (chosen := asked or (names[0] if len(names) == 1 else usual)) not in names:
        raise InputError(
            f"{dataset.name} has the channels {', '.join(names)}. "
            f"Choose one, as in --dataset '{dataset.name}[{names[0]}]'."
        )
    return names.index(chosen)


def candidates(file: h5py.File, wanted: Wanted) -> dict[str, tuple[int, ...]]:
    """The shapes of the arrays that may be the shots. A file that names its own data has one."""
    for _, link in walk(file):
        if isinstance(link, h5py.ExternalLink):
            raise missing_file(file.filename, link.filename)
    declared = _declared(file)
    if declared and declared in file and wanted.suits(file[declared].shape):
        return {declared: file[declared].shape}
    lists = event_lists(file, wanted)
    others = ((name, shape) for name, shape in shapes(file).items() if not name.startswith(tuple(lists)))
    arrays = {name: shape for name, shape in others if wanted.suits(shape) and not _CONSTANTS.search(name)}
    return arrays | {
        name: (stack.layout.shots, *(wanted.ring or stack.layout.shape)) for name, stack in lists.items()
    }


def find_stacks(file: h5py.File, wanted: Wanted) -> list[str]:
    arrays = candidates(file, wanted)
    return sorted(filter(_DECTRIS_PART.match, arrays)) or [
        choose_stack(file.filename, arrays or shapes(file), wanted)
    ]


def _stack(path: Path, file: h5py.File, name: str, detail: str, wanted: Wanted) -> Stack:
    dataset, name = follow(file, name), "/" + name.strip("/")
    if isinstance(dataset, h5py.Group) and "signal" in dataset.attrs:
        return _stack(path, file, f"{name}/{text(dataset.attrs['signal'])}", detail, wanted)
    if not isinstance(dataset, h5py.Dataset):
        if name in (lists := event_lists(file, wanted)):
            return lists[name]
        arrays = shapes(file)
        large = [key for key, shape in arrays.items() if len(shape) > 1]
        raise InputError(f"{path} has no dataset {name}. It holds {listing(arrays, large)}.")
    channel = _channel(dataset, detail)
    shape = dataset.shape if channel is None else (dataset.shape[0], *dataset.shape[2:])
    layout = wanted.layout(shape, f"{name} in {path}", detail)
    written = written_rows(dataset)
    absent = {"never written": ranges(~np.array([written.all()]) if layout.single else ~written)}
    return Hdf5Stack(
        path,
        layout,
        name,
        detector_context(file, name, layout),
        absent,
        linked=linked_files(dataset),
        channel=channel,
    )


def known_values(file: h5py.File) -> dict[str, str]:
    """Where the file keeps its shot IDs, beam flags and pulse energies, in the layouts that have them."""
    return {
        meaning: name
        for meaning, names in _KNOWN_VALUES.items()
        for name in names
        if isinstance(found := file.get(name), h5py.Dataset) and found.ndim and found.dtype.kind in "buif"
    }


def hdf5_stacks(path: Path, dataset: str, detail: str, wanted: Wanted) -> list[Stack]:
    with open_hdf5(path) as file:
        stacks = [
            _stack(path, file, name, detail, wanted)
            for name in ([dataset] if dataset else find_stacks(file, wanted))
        ]
        if len(stacks) == 1:
            stacks[0].known_values |= known_values(file)
        return stacks
