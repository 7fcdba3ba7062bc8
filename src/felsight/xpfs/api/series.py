"""The options that place a series' frames in time, and a run read in that order."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from felsight.core.arrays import Array, IntArray
from felsight.core.batch import Batch, Source, joined
from felsight.core.calls import Group
from felsight.core.errors import InputError
from felsight.io.run import Run
from felsight.xpfs.relaxation.timeline import Timeline
from felsight.xpfs.relaxation.times import conversion, unit_of
from felsight.xpfs.relaxation.two_time import LARGEST_SIDE

# A shot ID this large is a psana timestamp: seconds in its upper 32 bits, and nanoseconds in the lower.
_PACKED_TIME = 1 << 58


@dataclass(frozen=True)
class InTimeOrder:
    """A run that several processes wrote out of order. A batch's index is its shots' rank in time."""

    run: Run
    rows: IntArray

    @property
    def shots(self) -> int:
        return self.run.shots

    @property
    def shape(self) -> tuple[int, ...]:
        return self.run.shape

    @cached_property
    def _places(self) -> IntArray:
        return np.argsort(self.rows)

    def read(self, start: int, stop: int) -> Batch:
        rows = self.rows[start:stop]
        stretches = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        batch = joined([self.run.read(int(stretch[0]), int(stretch[-1]) + 1) for stretch in stretches])
        return replace(batch, index=self._places[batch.index])


def _by_ids(ids: Array) -> Timeline:
    """Evenly spaced IDs, in order, show which shots the files lack. Others give nothing but the order."""
    if ids.dtype.kind in "iu" and ids[0] >= _PACKED_TIME:
        seconds, nanoseconds = np.divmod(ids.astype(np.int64), 1 << 32)
        ids = (seconds - seconds[0]) * 10**9 + nanoseconds
    steps = np.diff(ids).astype(float)
    if steps.size and steps.min() > 0:
        usual = np.median(steps[steps < 1.5 * np.quantile(steps, 0.1)])
        if np.mean(np.abs(steps / usual - np.rint(steps / usual)) < 0.1) > 0.9:
            return Timeline.of_clock(ids - ids[0], usual)
    return Timeline.even(len(ids))


@dataclass(frozen=True)
class SeriesOptions(Group):
    # From one frame to the next, in seconds.
    frame_time: float
    # The unit of the result's times.
    time_unit: str = "s"
    # What parts the frames into trains, unless the file has train IDs: a per-shot value, or a train's length.
    train: str | None = None
    train_frames: int | None = None
    # A per-shot value with each frame's time, for a series that lacks some frames altogether.
    clock: str | None = None
    # The most bins along a side of the two-time map.
    two_time_side: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.frame_time < math.inf:
            raise InputError(f"--frame-time must be a positive number of seconds, not {self.frame_time}.")
        if sum(option is not None for option in (self.train, self.train_frames, self.clock)) > 1:
            raise InputError("Give only one of --train, --train-frames and --clock.")
        if self.train_frames is not None and self.train_frames < 1:
            raise InputError(f"A train cannot have {self.train_frames} frames.")
        if self.two_time_side is not None and not 2 <= self.two_time_side <= LARGEST_SIDE:
            raise InputError(f"--two-time-side must lie between 2 and {LARGEST_SIDE:,}.")
        conversion("s", self.time_unit)

    @property
    def values(self) -> list[str | None]:
        """The per-shot values to read. Every run knows each shot's file."""
        return [self.clock, None if self.train == "source_file" else self.train]

    def _keys(self, values: dict[str, Array]) -> list[str]:
        """The per-shot values that put the shots in order, the most significant first."""
        if self.clock:
            return [self.clock]
        train = [self.train or "train_id"] if self.train or "train_id" in values else []
        within = "pulse_id" if train and "pulse_id" in values else "id"
        return [*train, within] if within in values else train

    def arranged(self, run: Run) -> tuple[Source, Timeline]:
        """The run in order of time, and each of its shots' place."""
        keys = self._keys(run.values(0, 1))
        if not keys:
            return run, Timeline.even(run.shots, self.train_frames)
        values = run.values(0, run.shots)
        for key in keys:
            if key not in values or not np.isfinite(values[key]).all():
                raise InputError(f"Some shots have no value of {key}, so they have no place in time.")
        rows = np.lexsort([values[key] for key in reversed(keys)])
        source = run if (np.diff(rows) == 1).all() else InTimeOrder(run, rows)
        first = values[keys[0]][rows]
        if self.train_frames:
            return source, Timeline.even(run.shots, self.train_frames)
        if self.clock:
            seconds = conversion(unit_of(self.clock, run.units.get(self.clock, "")), "s")
            return source, Timeline.of_clock((first - first[0]) * seconds, self.frame_time)
        if keys[0] == "id":
            return source, _by_ids(first)
        return source, Timeline.of_trains(first, values["pulse_id"][rows] if "pulse_id" in keys else None)
