"""Read shots in an HDF5 file, and the per-shot values beside them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from felsight.core.arrays import Array, IntArray
from felsight.core.errors import InputError
from felsight.io.facilities.smalldata import UNRECORDED, events_without_detector
from felsight.io.formats.hdf5_array import Hdf5Array
from felsight.io.formats.hdf5_description import Description, apply_frame_masks
from felsight.io.formats.hdf5_file import follow, open_hdf5, shapes, text
from felsight.io.masks import Mask
from felsight.io.shot_axes import ShotAxes, listing
from felsight.io.spans import spans_of
from felsight.io.stack import Stack


def signal_of(file: h5py.File, name: str) -> str:
    """Return the name of a NeXus group's signal. Any other name stays."""
    item = follow(file, name)
    if isinstance(item, h5py.Group) and "signal" in item.attrs:
        return f"{name.rstrip('/')}/{text(item.attrs['signal'])}"
    return name


@dataclass
class Hdf5Shots(Stack):
    """This holds what stacks, photon lists and hit lists share."""

    # The datasets that were looked over so far, by the name that they were asked for.
    arrays: dict[str, Hdf5Array] = field(default_factory=dict)
    frame_masks: list[Mask] = field(default_factory=list)

    @classmethod
    def described(
        cls,
        file: h5py.File,
        name: str,
        axes: ShotAxes,
        description: Description,
        arrays: dict[str, Hdf5Array],
        absent: dict[str, IntArray],
        **own_fields: Any,
    ) -> Self:
        """Make one from the `arrays` that hold the shots, and the spans that are `absent`, by reason."""
        beside = [*description.known_values.values(), *(mask.name for mask in description.frame_masks)]
        arrays = arrays | {other: Hdf5Array.of(file, other) for other in beside}
        files = [path for array in arrays.values() for path in array.files] + description.mask_files
        lacking = spans_of(events_without_detector(file, name, axes.shots))
        absent = absent | {UNRECORDED: lacking}
        return cls(
            Path(file.filename),
            axes,
            name,
            context=dict(description.context),
            absent={reason: spans for reason, spans in absent.items() if len(spans)},
            known_values=dict(description.known_values),
            linked=tuple(dict.fromkeys(files)),
            notes=tuple(description.notes),
            arrays=arrays,
            frame_masks=description.frame_masks,
            **own_fields,
        )

    def _values(self, name: str) -> Hdf5Array:
        if name not in self.arrays:
            with open_hdf5(self.path) as file:
                path = signal_of(file, name if name in file else self.known_values.get(name, name))
                if not isinstance(follow(file, path), h5py.Dataset):
                    fitting = ((), (self.axes.shots,))
                    found = {key: shape for key, shape in shapes(file).items() if shape in fitting}
                    raise InputError(
                        f"{self.path} has no {name}. Its per-shot values: {listing(found, list(found))}."
                    )
                self.arrays[name] = Hdf5Array.of(file, path)
        return self.arrays[name]

    def value(self, name: str, start: int, stop: int) -> Array:
        values: Any = self._values(name)
        rows = self.per_shot(name, values, start, stop)
        if name == self.known_values.get("cell_id") and rows.ndim > 1:
            # A virtual CXI file gives each module's cell, and 0 for a module that is absent.
            return rows.reshape(len(rows), -1).max(axis=1)
        lacking = values.never_written(start, stop)
        if values.size == 1 or not lacking.any():
            return rows
        return np.where(lacking.reshape(-1, *[1] * (rows.ndim - 1)), np.nan, rows)

    def units(self, name: str) -> str:
        return self._values(name).units


@dataclass
class Hdf5Stack(Hdf5Shots):
    # Which of a Dectris detector's thresholds to read, along the second axis.
    channel: int | None = None

    def stored(self, start: int, stop: int) -> Array:
        rows = () if self.axes.single else slice(start, stop)
        frames = self.arrays[self.dataset][rows if self.channel is None else (rows, self.channel)]
        return apply_frame_masks(frames, self.frame_masks, lambda name: self.arrays[name][rows])
