"""Sort a scan's shots into groups, and keep each group's own times and split ratios."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Findings
from felsight.core.records import storable
from felsight.xpfs.relaxation.curves import FIRST_BRANCH, SECOND_BRANCH, Points, TimeKind
from felsight.xpfs.relaxation.diodes import EXACT, KBAR, ONE, DiodeScale, calibrate_diodes
from felsight.xpfs.relaxation.shut_levels import Diode, find_diodes, glitches
from felsight.xpfs.relaxation.times import TimeScale, as_typed

# The per-shot value that holds each shot's group.
GROUP = "scan_group"
# A shot with less than this share in one branch counts as the other branch alone.
_SHUT = 0.01
# A group's shots are kept apart in this many slices of time, so that the fit can average over their own.
_SLICES = 8


@storable
@dataclass(frozen=True)
class SliceSums:
    """These are sums over the shots in one slice of a group's times."""

    # Of each shot's vector (1, first pulse, second pulse, k̄) times itself.
    products: FloatArray
    # Of each shot's time, times its k̄².
    weighted_time: float


# By group, and then by slice.
ScanSums = dict[float, dict[float, SliceSums]]


class Sorted(NamedTuple):
    points: Points
    # The relative change of each point's 2⟨r(1 − r)⟩ with each error of the diodes, (error, point).
    share_shifts: FloatArray
    # What the summary says of them.
    notes: Findings


def _slices_of(sums: ScanSums, group: float) -> list[SliceSums]:
    """Return a group's slices in order of time. The contrast's groups are rounded, and the scan's are not."""
    alike = [sums[own] for own in sorted(sums) if np.isclose(own, group, atol=0, rtol=1e-11)]
    return [slices[number] for slices in alike for number in sorted(slices)]


@dataclass(frozen=True)
class TimeScan:
    """A TimeScan names the per-shot values that describe a scan, and how to read them."""

    kind: TimeKind
    name: str
    # The first pulse's share, as a value's name or one number; or the names of two diodes.
    split: str | float | None = None
    monitors: tuple[str, ...] = ()
    monitor_offsets: tuple[float, ...] = ()
    step: float | None = None
    time_unit: str = ""
    time_zero: float = 0.0
    time_scale: float | None = None
    # As the whole run shows them. A stream has only its first shots to go by.
    diodes: tuple[Diode, Diode] | None = None

    def readings(self, values: dict[str, Any]) -> FloatArray:
        """Return the two diodes' readings, (shot, 2)."""
        return np.column_stack([values[name] for name in self.monitors]).astype(float)

    def sorter(self, first: Batch) -> "Sorter":
        stated = first.units.get(self.name, "")
        scale = TimeScale.of(self.name, stated, self.time_unit, self.time_zero, self.time_scale)
        if self.monitors and not self.diodes:
            diodes = find_diodes(self.readings(first.values), self.monitor_offsets, more_to_come=True)
            return Sorter(replace(self, diodes=diodes), scale)
        return Sorter(self, scale)


@dataclass(frozen=True)
class Sorter:
    scan: TimeScan
    scale: TimeScale

    @property
    def settings(self) -> dict[str, Any]:
        scan, scale = self.scan, self.scale
        times = {"time_zero": scale.zero, "time_scale": scale.factor, "time_unit": scale.unit}
        return {"name": scan.name, "step": scan.step, "split": scan.split, "monitors": scan.monitors} | times

    def _times(self, batch: Batch) -> FloatArray:
        """Return each shot's time, or NaN if blank. Which of two pulses comes first makes no difference."""
        times = self.scale(batch.values[self.scan.name])
        if self.scan.kind == "exposure" and (times <= 0).any():
            raise InputError(
                f"{self.scan.name} holds an exposure of {times.min():g}. Exposures must be positive."
            )
        return np.abs(times)

    def _split(self, batch: Batch) -> FloatArray:
        split = self.scan.split
        if not isinstance(split, str):
            # An exposure has no split, and any will do.
            return np.full(len(batch), 0.5 if split is None else split)
        shares = batch.values[split].astype(float)
        wrong = shares[(shares < -_SHUT) | (shares > 1 + _SHUT)]
        if wrong.size:
            raise InputError(
                f"A split ratio of {wrong[0]:g} was found. It must be the first pulse's share, from 0 to 1. "
                "For the readings of two diodes, give --monitors."
            )
        return shares.clip(0, 1)

    def _readings(self, batch: Batch, diodes: tuple[Diode, Diode]) -> FloatArray:
        return self.scan.readings(batch.values) * [diode.polarity for diode in diodes]

    def _shut(self, batch: Batch) -> BoolArray:
        """Return whether each branch is shut, (2, shot)."""
        diodes = self.scan.diodes
        if diodes:
            return (self._readings(batch, diodes) <= [diode.shut.threshold for diode in diodes]).T
        split = self._split(batch)
        return np.array([split < _SHUT, split > 1 - _SHUT])

    def sorted(self, batch: Batch) -> Batch:
        """Return the batch with each shot's group, and less the shots that belong in none."""
        diodes, step = self.scan.diodes, self.scan.step
        if diodes:
            batch = batch.without(glitches(self._readings(batch, diodes), diodes), "with a glitch in a diode")
        batch = batch.without(np.asarray(self._shut(batch).all(axis=0)), "with neither pulse")
        first_shut, second_shut = self._shut(batch)
        rounded = self._times(batch)
        if step:
            # The group of zero stands for zero delay. No exposure belongs in it.
            least = step / 4 if self.scan.kind == "exposure" else 0
            rounded = as_typed((np.rint(rounded / step) * step).clip(least))
        groups = np.select([second_shut, first_shut], [FIRST_BRANCH, SECOND_BRANCH], rounded)
        batch = replace(batch, values=batch.values | {GROUP: groups})
        return batch.without(~np.isfinite(groups), f"with no value of {self.scan.name}")

    def sums(self, batch: Batch, kbar: FloatArray) -> ScanSums:
        """Sum the shots' times and pulses, weighed by k̄² as their photon pairs weigh them in β."""
        groups, times = batch.values[GROUP], np.nan_to_num(self._times(batch), posinf=0)
        if self.scan.diodes:
            pulses = self._readings(batch, self.scan.diodes)
        else:
            split = self._split(batch)
            pulses = np.column_stack([split * kbar, (1 - split) * kbar])
        vectors = np.column_stack([np.ones(len(batch)), pulses, kbar])
        slices = np.floor(_SLICES * (times - groups) / (self.scan.step or np.inf))
        slices[groups < 0] = 0
        keys, key_of = np.unique(np.column_stack([groups, slices]), axis=0, return_inverse=True)
        sums: ScanSums = {}
        for at, (group, time_slice) in enumerate(keys.tolist()):
            here = key_of == at
            of_slice = SliceSums(vectors[here].T @ vectors[here], times[here] @ kbar[here] ** 2)
            sums.setdefault(group, {})[time_slice] = of_slice
        return sums

    def _calibration(self, outer: FloatArray) -> tuple[DiodeScale, Findings]:
        if not self.scan.diodes:
            return EXACT, Findings()
        first, second = self.scan.monitors
        try:
            found = calibrate_diodes(outer, self.scan.diodes)
        except InputError as error:
            raise InputError(
                f"{first} and {second} give no split ratio: {error}. "
                "Check that each is the diode of one branch, add the single-pulse runs, or give --split."
            ) from None
        ratio = found.gains[0] / found.gains[1]
        offsets = found.offsets * [diode.polarity for diode in self.scan.diodes]
        line = (
            f"For equal light, {second} reads {ratio:.4g} ± {ratio * found.ratio_error:.2g} times as much "
            f"as {first}. Their offsets are {offsets[0]:.3g} ({first}) and {offsets[1]:.3g} ({second})"
        )
        if all(np.isnan(diode.shut.offset) for diode in self.scan.diodes):
            line += ", if the split does not depend on the pulse energy: no shots have a branch shut"
        summary = {"gain_ratio": ratio, "gain_ratio_error": ratio * found.ratio_error, "offsets": offsets}
        return found, Findings(summary={"monitors": summary}, lines=[line + "."])

    def points(self, sums: ScanSums, groups: FloatArray) -> Sorted:
        products = [of_slice.products for slices in sums.values() for of_slice in slices.values()]
        calibration, notes = self._calibration(np.sum(products, axis=0))
        by_group = [_slices_of(sums, group) for group in groups]
        outer = np.zeros((len(groups), max(map(len, by_group)), 4, 4))
        nodes = np.zeros(outer.shape[:2])
        for at, slices in enumerate(by_group):
            outer[at, : len(slices)] = [of_slice.products for of_slice in slices]
            nodes[at, : len(slices)] = [of_slice.weighted_time for of_slice in slices]
        weights, frames = outer[..., KBAR, KBAR], outer[..., ONE, ONE].sum(axis=1)
        nodes = np.where(weights > 0, nodes / weights.clip(1e-300), groups.clip(0)[:, None])
        weights = weights.clip(1e-300)
        weights /= weights.sum(axis=1, keepdims=True)
        shares, *moved = (each.shares(outer.sum(axis=1)) for each in (calibration, *calibration.moved()))
        share_shifts = np.where(groups >= 0, np.array(moved)[..., 2] / shares[:, 2].clip(1e-9) - 1, 0)
        lines = [self.scale.note] if self.scale.note else []
        if (groups < 0).any():
            first, second = (int(frames[groups == branch].sum()) for branch in (FIRST_BRANCH, SECOND_BRANCH))
            lines.append(f"{first:,} shots had the first pulse alone, and {second:,} the second.")
        points = Points(groups, nodes, weights, shares, frames, np.zeros(len(groups), int))
        return Sorted(points, share_shifts, replace(notes, lines=[*notes.lines, *lines]))
