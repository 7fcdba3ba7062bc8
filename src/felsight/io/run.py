"""Many files as one run of shots."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from felsight.core.arrays import Array, FloatArray, digest
from felsight.core.batch import MISSING, Batch, joined
from felsight.core.errors import InputError
from felsight.io.euxfel import euxfel_stacks, is_euxfel_run
from felsight.io.hdf5 import hdf5_stacks
from felsight.io.image_files import fabio_stacks, tiff_stacks
from felsight.io.layout import Wanted
from felsight.io.names import FORMATS, file_format, run_files
from felsight.io.numpy_files import npy_stacks, npz_stacks
from felsight.io.selection import Condition, table_values
from felsight.io.stack import ArrayStack, Stack

# An array, a path, a pattern or a list of paths.
Shots = Array | str | PathLike[str] | Sequence[str | PathLike[str]]
# A mask, label image or flat field: an array, or its file.
Image = Array | str | PathLike[str]

_READERS = {
    "hdf5": hdf5_stacks,
    "npy": npy_stacks,
    "npz": npz_stacks,
    "tiff": tiff_stacks,
    "fabio": fabio_stacks,
}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever its library raises when it is damaged."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}, which may be damaged or cut short: {error}.") from None


@dataclass(frozen=True)
class Run:
    stacks: list[Stack]
    # Each stack's first shot, and then the number of shots.
    starts: Array
    names: tuple[str, ...]
    conditions: tuple[Condition, ...]
    tabled: list[dict[str, FloatArray]]
    units: dict[str, str]

    @property
    def in_memory(self) -> bool:
        return isinstance(self.stacks[0], ArrayStack)

    @property
    def notes(self) -> list[str]:
        """What the files say of themselves, for the summary."""
        return list(dict.fromkeys(note for stack in self.stacks for note in stack.notes))

    @property
    def shots(self) -> int:
        return int(self.starts[-1])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stacks[0].layout.shape

    @cached_property
    def files(self) -> dict[Path, int]:
        """Every file that is read, with its place in the record."""
        stacks = [] if self.in_memory else self.stacks
        paths = dict.fromkeys(path for stack in stacks for path in (stack.path, *stack.linked))
        return {path: place for place, path in enumerate(paths)}

    @property
    def record(self) -> dict[str, Any]:
        """What was read, as a result's settings keep it.

        A file that has since changed gives another record.
        """
        files = [
            {
                "path": str(path.resolve()),
                "bytes": (stat := path.stat()).st_size,
                "changed_ns": stat.st_mtime_ns,
            }
            for path in self.files
        ]
        tabled = [digest(values) for columns in self.tabled for values in columns.values()]
        return {
            "inputs": files,
            "dataset": self.stacks[0].dataset,
            "keep": list(map(str, self.conditions)),
            "table_sha256": tabled,
        }

    def without_beam_flags(self) -> "Run":
        """For darks, in which every shot lacks beam."""
        return replace(self, stacks=[replace(stack, known_values={}) for stack in self.stacks])

    def read(self, start: int, stop: int) -> Batch:
        first, last = np.searchsorted(self.starts, [start, stop - 1], side="right") - 1
        batches = []
        for at in range(first, last + 1):
            offset, end = self.starts[at : at + 2].tolist()
            with reading(self.stacks[at].path):
                batches.append(self._read(at, max(start, offset) - offset, min(stop, end) - offset))
        return joined(batches)

    def _read(self, at: int, start: int, stop: int) -> Batch:
        stack, tabled = self.stacks[at], self.tabled[at]
        values = {}
        for meaning, name in (stack.known_values | {name: name for name in self.names}).items():
            rows = (
                stack.per_shot(name, tabled[name], start, stop)
                if name in tabled
                else stack.value(name, start, stop)
            )
            # A monitor with several channels counts as their mean.
            values[meaning] = rows if rows.ndim == 1 else rows.reshape(len(rows), -1).mean(axis=1)
        if not self.in_memory:
            values["source_file"] = np.full(stop - start, self.files[stack.path], np.int32)
        data, offset = stack.layout.arrange(stack.stored(start, stop)), self.starts[at]
        batch = Batch(
            data, offset + np.arange(start, stop), stack.layout.kind, values, stack.context, units=self.units
        )
        for reason, spans in stack.absent.items():
            edges = offset + np.ravel(spans)
            batch = batch.without(np.searchsorted(edges, batch.index, side="right") % 2 == 1, reason)
        return select(batch.without_missing(), self.names, self.conditions)


def select(batch: Batch, names: Sequence[str], conditions: Sequence[Condition]) -> Batch:
    """Less the shots that had no beam, that lack a value, or that fail a condition."""
    if "beam" in batch.values:
        batch = batch.without(~(batch.values["beam"] > 0), "without beam")
    for name in names:
        values = batch.values[name].astype(float)
        batch = batch.without(~np.isfinite(values) | (values == MISSING), f"with no value of {name}")
    for condition in conditions:
        batch = batch.without(~condition.holds(batch.values[condition.name]), f"failing {condition}")
    return batch


def split_dataset(dataset: str | None) -> tuple[str, str]:
    """ "/entry/data[threshold_1]" as the name and the detail in brackets."""
    match = re.fullmatch(r"(.*?)(?:\[(.*)\])?", dataset or "", re.DOTALL)
    assert match
    return match[1], (match[2] or "").replace(" ", "")


def open_stacks(paths: Sequence[str | Path], dataset: str | None, wanted: Wanted) -> list[Stack]:
    name, detail = split_dataset(dataset)
    stacks = []
    runs = [Path(path) for path in paths if Path(path).is_dir() and is_euxfel_run(Path(path))]
    for path in runs if len(runs) == len(paths) else run_files(paths):
        kind = file_format(path)
        reader = euxfel_stacks if is_euxfel_run(path) else _READERS.get(kind or "")
        if reader is None:
            raise InputError(f"{path} has an unknown ending. The known ones are {', '.join(FORMATS)}.")
        if name and kind in ("npy", "tiff", "fabio"):
            raise InputError(f"{path} holds one stack and no named datasets. Leave out --dataset.")
        with reading(path):
            stacks += reader(path, name, detail, wanted)
    for stack in stacks:
        # Workers may start in another folder.
        stack.path = stack.path.absolute()
    return stacks


def _stacks_of(shots: Shots, dataset: str | None, wanted: Wanted) -> list[Stack]:
    if isinstance(shots, str | PathLike):
        return open_stacks([Path(shots)], dataset, wanted)
    shots = shots if hasattr(shots, "shape") else list(shots)
    if isinstance(shots, list) and all(isinstance(name, str | PathLike) for name in shots):
        return open_stacks(shots, dataset, wanted)
    name, detail = split_dataset(dataset)
    if name:
        raise InputError("An array has no named datasets. Leave out `dataset`.")
    array = np.asarray(shots) if isinstance(shots, list) else shots
    layout = wanted.layout(array.shape, "The array", detail or "energy,detector")
    return [ArrayStack(Path("The array"), layout, shots=array)]


def open_run(
    shots: Shots,
    wanted: Wanted,
    dataset: str | None = None,
    values: Sequence[str] = (),
    keep: Sequence[str] = (),
    table: Path | None = None,
) -> Run:
    """The shots of these files, with the named per-shot `values`, less those that fail a `keep` condition."""
    stacks = [stack for stack in _stacks_of(shots, dataset, wanted) if stack.layout.shots]
    if not stacks:
        raise InputError("The input holds no shots.")
    first = stacks[0]
    compared = 1 if first.layout.kind == "hits" else None
    for stack in stacks:
        if (stack.layout.kind, stack.layout.shape[:compared]) != (
            first.layout.kind,
            first.layout.shape[:compared],
        ):
            raise InputError(
                f"{stack.path} holds {stack.layout.kind} of {stack.layout.shape}, "
                f"but {first.path} holds {first.layout.kind} of {first.layout.shape}. They cannot be one run."
            )
        if stack.known_values.keys() != first.known_values.keys():
            raise InputError(
                f"Only one of {first.path} and {stack.path} has shot IDs or beam flags. "
                "They cannot be one run."
            )
        for key in ("sample_energies_ev", "angles_deg"):
            if not np.array_equal(stack.context.get(key, 0), first.context.get(key, 0), equal_nan=True):
                raise InputError(
                    f"{first.path} and {stack.path} differ in their {key}. Analyse them one by one."
                )
        if "good_pixels" in stack.context:
            first.context["good_pixels"] = stack.context["good_pixels"] & first.context.get(
                "good_pixels", True
            )
        stack.context = first.context
    conditions = tuple(map(Condition.parse, keep))
    names = tuple(dict.fromkeys([*values, *(condition.name for condition in conditions)]))
    tabled = table_values(table, names, stacks) if table else [{} for _ in stacks]
    units = {name: first.units(name) for name in names if name not in tabled[0]}
    starts = np.cumsum([0, *(stack.layout.shots for stack in stacks)])
    return Run(stacks, starts, names, conditions, tabled, units)


def read_image(path: Image, shape: tuple[int, ...], meaning: str) -> Array:
    """A mask, label image or flat field for frames of this shape. "FILE::DATASET" picks one of many."""
    if not isinstance(path, str | PathLike):
        if np.shape(path) not in (shape, (1, *shape)):
            raise InputError(f"The {meaning} is {np.shape(path)}, but the frames are {shape}.")
        return np.reshape(path, shape)
    name, _, dataset = str(path).partition("::")
    stack, *others = open_stacks([name], dataset, Wanted())
    stored = (stack.layout.shots, *stack.layout.shape)
    if others or stored not in (shape, (1, *shape)):
        swapped = " Its rows and columns look swapped." if stored[:-3:-1] == shape[-2:] != stored[-2:] else ""
        raise InputError(
            f"The {meaning} {path} is {stored[stored[0] == 1 :]}, but the frames are {shape}.{swapped}"
        )
    with reading(stack.path):
        return stack.layout.arrange(stack.stored(0, stack.layout.shots)).reshape(shape)
