"""Find each shot's place in time. A run is one series of evenly spaced frames, or many trains of them."""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import Array, IntArray
from felsight.core.errors import InputError

_FEWEST_SLOTS = 4
# A clock may be off the even spacing by this share of it.
_CLOCK_JITTER = 0.25
# A series with more empty slots than this for each frame has a wrong clock or frame time.
_MOST_SLOTS_PER_SHOT = 10_000


@dataclass(frozen=True)
class Timeline:
    # By shot, skipped ones included: its train, and its place in that train in frame times, from 0.
    train: IntArray
    slot: IntArray

    def __post_init__(self) -> None:
        if self.slots < _FEWEST_SLOTS:
            what = "The longest train" if self.trains > 1 else "The series"
            raise InputError(
                f"{what} is too short: g2 needs {_FEWEST_SLOTS} frames, and it has {self.slots}."
            )
        if self.slots > _MOST_SLOTS_PER_SHOT * len(self.slot):
            raise InputError(
                f"{len(self.slot):,} shots are spread over {self.slots:,} frame times. "
                "Check --frame-time and the shots' times."
            )

    @property
    def trains(self) -> int:
        return int(self.train[-1]) + 1

    @property
    def slots(self) -> int:
        return int(self.slot.max()) + 1

    @classmethod
    def even(cls, shots: int, train_frames: int | None = None) -> "Timeline":
        return cls(*np.divmod(np.arange(shots), train_frames or shots))

    @classmethod
    def of_trains(cls, train_ids: Array, pulse_ids: Array | None = None) -> "Timeline":
        """Place shots by IDs in order. Without pulse IDs, a train's frames follow each other without gaps."""
        begins = np.append(True, train_ids[1:] != train_ids[:-1])
        if begins.all():
            # With one frame per train, the trains are the series.
            return cls.of_clock(train_ids - train_ids.min(), 1)
        train = np.cumsum(begins) - 1
        if pulse_ids is None:
            return cls(train, np.arange(len(train)) - np.flatnonzero(begins)[train])
        pulses = np.asarray(pulse_ids).astype(np.int64)
        if (np.diff(pulses)[~begins[1:]] <= 0).any():
            raise InputError("Two shots have the same train ID and pulse ID. Was a file given twice?")
        pulses -= pulses.min()
        step = np.gcd.reduce(np.diff(pulses)[~begins[1:]])
        return cls(train, pulses // step)

    @classmethod
    def of_clock(cls, times: Array, frame_time: float) -> "Timeline":
        """Place shots by time. A step that is no whole number of frame times begins a new train."""
        steps = np.diff(np.asarray(times, float)) / frame_time
        if not (steps > 0).all():
            raise InputError("Two shots have the same time, so they have no order. Check --clock.")
        whole = np.rint(steps)
        pause = (np.abs(steps - whole) > _CLOCK_JITTER) | (whole == 0)
        if pause.mean() > 0.5 or (whole != 1).all():
            raise InputError(
                f"The shots are typically {np.median(steps):.4g} frame times apart. Check --frame-time."
            )
        begins = np.append(True, pause)
        train, elapsed = np.cumsum(begins) - 1, np.append(0, np.cumsum(whole)).astype(np.int64)
        return cls(train, elapsed - elapsed[begins][train])
