"""Read a result file back. Large arrays stay in the file until they are used."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from felsight.core.arrays import Array
from felsight.core.errors import InputError
from felsight.core.findings import SIGNALS, Axis, Findings, Quantity
from felsight.core.migrations import migrated, unnamed_analysis
from felsight.io.formats.hdf5_array import ArrayInFile
from felsight.io.formats.hdf5_file import open_hdf5, text
from felsight.io.results.nexus import FORMAT_VERSION

# Arrays up to this size are read as the file is opened.
_SMALL_BYTES = 1 << 22


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True, eq=False)
class StoredArray(ArrayInFile, NDArrayOperatorsMixin):
    """This is an array in a result file. Indexing reads only that part; anything else reads the whole."""

    stamp: tuple[int, int]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, index: Any) -> Array:
        if not self.path.exists() or _stamp(self.path) != self.stamp:
            raise InputError(f"{self.path} has been moved or replaced since it was loaded. Load it again.")
        parts = index if isinstance(index, tuple) else (index,)
        rows, *rest = parts or (slice(None),)
        with open_hdf5(self.path) as file:
            dataset = file[self.name]
            if rows is Ellipsis or rows is None:
                return dataset[()][index]
            # HDF5 takes rows only once each and in order. NumPy does the rest of the indexing.
            wanted = np.arange(len(self))[rows]
            distinct, back = np.unique(wanted, return_inverse=True)
            together = distinct.size and distinct[-1] - distinct[0] + 1 == distinct.size
            read = dataset[distinct[0] : distinct[-1] + 1] if together else dataset[distinct]
        if isinstance(rows, slice):
            return read[(slice(None, None, -1 if (rows.step or 1) < 0 else 1), *rest)]
        return read[(back.reshape(np.shape(wanted))[()], *rest)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        read = (np.asarray(item) if isinstance(item, StoredArray) else item for item in inputs)
        return getattr(ufunc, method)(*read, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)


def _values(dataset: h5py.Dataset) -> Any:
    if h5py.check_string_dtype(dataset.dtype):
        return np.asarray(dataset.asstr()[()], str)
    if dataset.nbytes <= _SMALL_BYTES:
        return np.asarray(dataset[()])
    path = Path(dataset.file.filename).absolute()
    return StoredArray(path, dataset.name, dataset.shape, dataset.dtype, _stamp(path))


def _quantity(group: h5py.Group) -> Quantity:
    data = group["data"]
    # Only per-shot arrays are written so that they can grow.
    per_shot = data.maxshape[:1] == (None,)
    names = [text(name) for name in group.attrs["axes"]][per_shot:]
    axes = tuple(
        None if name == "." else Axis(name, _values(group[name]), text(group[name].attrs["units"]))
        for name in names
    )
    arrays = {part: _values(group[signal]) for part, signal in SIGNALS.items() if signal in group}
    title, units = text(group["title"][()]), text(data.attrs["units"])
    return Quantity(title=title, units=units, axes=axes, per_shot=per_shot, **arrays)


def _note(entry: h5py.Group, name: str) -> dict[str, Any]:
    return json.loads(entry[name]["data"][()]) if name in entry else {}


def is_result(file: h5py.File) -> bool:
    return text(file.attrs.get("creator", "")) == "felsight" and "entry" in file


def analysis_of(file: h5py.File) -> str:
    """Return the command that made a result, as in "xpfs contrast"."""
    return _note(file["entry"], "settings").get("analysis") or unnamed_analysis(file["entry"])


def read_result(path: Path) -> tuple[Findings, str]:
    """Return what a result holds, and the name of its main quantity."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    with open_hdf5(path) as file:
        if not is_result(file):
            raise InputError(f"{path} is not a felsight result. `felsight inspect` shows what it holds.")
        if file.attrs["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later felsight, in a newer format. Upgrade felsight.")
        entry = file["entry"]
        quantities = {name: _quantity(group) for name, group in entry.items() if "signal" in group.attrs}
        lines = text(entry["report/data"][()]).splitlines() if "report" in entry else []
        found = Findings(quantities, _note(entry, "summary"), lines, _note(entry, "settings"))
        return migrated(found), text(entry.attrs["default"])
