"""Place a series' frames in time, and read a run in that order."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from felsight.core.arrays import Array, IntArray
from felsight.core.batch import Batch, Source, joined
from felsight.core.errors import InputError
from felsight.io.run import Run
from felsight.options.xpfs import SeriesOptions
from felsight.xpfs.relaxation.timeline import Timeline
from felsight.xpfs.relaxation.times import conversion, unit_of

# A shot ID this large is a psana timestamp: seconds in its upper 32 bits, and nanoseconds in the lower.
_PACKED_TIME = 1 << 58


@dataclass(frozen=True)
class InTimeOrder:
    """This reads a run that was written out of order. A batch's index is its shots' rank in time."""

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
    """Return the timeline of sorted IDs. Evenly spaced ones show which shots the files lack."""
    if ids.dtype.kind in "iu" and ids[0] >= _PACKED_TIME:
        seconds, nanoseconds = np.divmod(ids.astype(np.int64), 1 << 32)
        ids = (seconds - seconds[0]) * 10**9 + nanoseconds
    steps = np.diff(ids).astype(float)
    if steps.size and steps.min() > 0:
        usual = np.median(steps[steps < 1.5 * np.quantile(steps, 0.1)])
        if np.mean(np.abs(steps / usual - np.rint(steps / usual)) < 0.1) > 0.9:
            return Timeline.of_clock(ids - ids[0], usual)
    return Timeline.even(len(ids))


def series_values(options: SeriesOptions) -> list[str | None]:
    """Return the per-shot values that place a frame in time. Every run knows each shot's file."""
    if sum(option is not None for option in (options.train, options.train_frames, options.clock)) > 1:
        raise InputError("Give only one of --train, --train-frames and --clock.")
    return [options.clock, None if options.train == "source_file" else options.train]


def _time_keys(options: SeriesOptions, values: dict[str, Array]) -> list[str]:
    """Return the per-shot values that put the shots in order, the most significant first."""
    if options.clock:
        return [options.clock]
    train = [options.train or "train_id"] if options.train or "train_id" in values else []
    within = "pulse_id" if train and "pulse_id" in values else "id"
    return [*train, within] if within in values else train


def in_time_order(options: SeriesOptions, run: Run) -> tuple[Source, Timeline]:
    """Return the run in order of time, and the place of each of its shots."""
    keys = _time_keys(options, run.values(0, 1))
    if not keys:
        return run, Timeline.even(run.shots, options.train_frames)
    values = run.values(0, run.shots)
    for key in keys:
        if key not in values or not np.isfinite(values[key]).all():
            raise InputError(f"Some shots have no value of {key}, so they have no place in time.")
    rows = np.lexsort([values[key] for key in reversed(keys)])
    source = run if (np.diff(rows) == 1).all() else InTimeOrder(run, rows)
    first = values[keys[0]][rows]
    if options.train_frames:
        return source, Timeline.even(run.shots, options.train_frames)
    if options.clock:
        seconds = conversion(unit_of(options.clock, run.units.get(options.clock, "")), "s")
        return source, Timeline.of_clock((first - first[0]) * seconds, options.frame_time)
    if keys[0] == "id":
        return source, _by_ids(first)
    return source, Timeline.of_trains(first, values["pulse_id"][rows] if "pulse_id" in keys else None)
