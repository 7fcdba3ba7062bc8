"""Read the frames or traces of a European XFEL run, with their masks and their per-shot values."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from felsight.core.arrays import Array, BoolArray, IntArray
from felsight.core.errors import InputError
from felsight.core.pixels import with_marks
from felsight.io.facilities.euxfel_files import Located, opened_run
from felsight.io.facilities.euxfel_sources import Part, label_named, matching
from felsight.io.stack import Stack


@dataclass(frozen=True)
class Trains:
    """This says how a run's trains divide into shots."""

    ids: IntArray
    # Each train's first shot, and then the number of shots.
    starts: IntArray
    # Whether every module or channel recorded the train alike.
    whole: BoolArray
    # JUNGFRAU keeps a train's memory cells in one entry. Other detectors have an entry for each frame.
    in_one_entry: bool

    def of_shots(self, start: int, stop: int) -> IntArray:
        return np.searchsorted(self.starts, np.arange(start, stop), side="right") - 1

    def stretches(self, start: int, stop: int) -> list[tuple[int, slice]]:
        """Return the whole trains among these shots, each with the slice of its frames that is among them."""
        trains = np.unique(self.of_shots(start, stop))
        firsts, ends = self.starts[trains], self.starts[trains + 1]
        limits = zip(trains, np.maximum(start - firsts, 0), np.minimum(stop, ends) - firsts, strict=True)
        return [(int(train), slice(int(low), int(high))) for train, low, high in limits if self.whole[train]]

    def for_each_shot(self, values: Located) -> tuple[Array, BoolArray] | None:
        """Return a key's number for each shot, and which shots have one; or None if they do not match."""
        shots, each = np.diff(self.starts), math.prod(values.entry_shape)
        held = values.entries * each
        for_train, for_frame = held == 1, held == shots
        if (self.whole & (held > 1) & ~for_frame).any():
            return None
        trains = self.of_shots(0, self.starts[-1])
        nth = np.where(for_train[trains], 0, np.arange(len(trains)) - self.starts[trains])
        known = (for_train | for_frame)[trains]
        entries = values.small_entries(trains[known], nth[known] // each).reshape(-1, each)
        numbers = np.zeros(len(trains), values.dtype)
        numbers[known] = entries[np.arange(len(entries)), nth[known] % each]
        return numbers, known


@dataclass(frozen=True)
class Module:
    """A Module is one module of a detector, or one channel of a digitiser."""

    data: Located
    mask: Located | None

    def shots(self, trains: Trains, start: int, stop: int) -> Array:
        """Return those of these shots that lie in whole trains, less any axes of length 1."""
        stretches = trains.stretches(start, stop)
        frames = np.concatenate(list(self.data.stretches(stretches, trains.in_one_entry)))
        if self.mask is None:
            return frames
        flags = np.concatenate(list(self.mask.stretches(stretches, trains.in_one_entry)))
        return with_marks(frames, flags != 0)


@dataclass
class EuxfelStack(Stack):
    trains: Any = None
    # None for one that recorded nothing.
    modules: tuple[Module | None, ...] = ()
    run_files: tuple[Path, ...] = ()
    # Per-shot values of the whole run, as far as they were asked for, and their units.
    values: dict[str, Array] = field(default_factory=dict)
    value_units: dict[str, str] = field(default_factory=dict)

    def stored(self, start: int, stop: int) -> Array:
        whole = self.trains.whole[self.trains.of_shots(start, stop)]
        size = math.prod(self.axes.shape) // len(self.modules)
        shots = np.zeros((stop - start, len(self.modules), size), self._dtype)
        for panel, module in enumerate(self.modules):
            if module and whole.any():
                shots[whole, panel] = module.shots(self.trains, start, stop).reshape(-1, size)
        return shots

    @property
    def _dtype(self) -> np.dtype:
        module = next(filter(None, self.modules))
        empty = np.zeros((1, 1), module.data.dtype)
        return with_marks(empty, empty != 0).dtype if module.mask else empty.dtype

    def value(self, name: str, start: int, stop: int) -> Array:
        return self._values(name)[start:stop]

    def units(self, name: str) -> str:
        self._values(name)
        return self.value_units.get(name, "")

    def _values(self, name: str) -> Array:
        label = label_named(name)
        if label in ("id", "train_id"):
            label = "train_id"
        if label not in self.values:
            with opened_run(self.run_files) as run:
                part = self._part(run, name)
                located = Located.of(run, part)
                self.value_units[name] = run[part.source, part.key].units or ""
            if located.dtype.kind not in "buif":
                raise InputError(f"{name} in {self.path} does not hold numbers.")
            found = self.trains.for_each_shot(located)
            if found is None:
                raise InputError(
                    f"{name} in {self.path} has several values per train, so they cannot be matched to shots."
                )
            numbers, known = found
            self.values[label] = numbers if known.all() else np.where(known, numbers, np.nan)
        return self.values[label]

    def _part(self, run: Any, name: str) -> Part:
        """Return the part that this name stands for. With a * for the module, it is the first module's."""
        key = name.partition(",")[2]
        for part in matching(name, (Part(source, key) for source in run.all_sources)):
            source = run.legacy_sources.get(part.source, part.source)
            if key and key in run[source]:
                return Part(source, key)
        labels = ", ".join(label for label in ("train_id", "pulse_id", "cell_id") if label in self.values)
        raise InputError(f"{self.path} has no {name}. Name a value as SOURCE,KEY, or one of {labels}.")
