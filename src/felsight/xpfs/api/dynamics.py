"""xpfs.dynamics, and the options that describe a scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from felsight.core.calls import Group, command
from felsight.core.errors import InputError
from felsight.core.pixels import MISSING
from felsight.io.run import Run, Shots
from felsight.io.shot_axes import Wanted
from felsight.run.options import Selection, Work
from felsight.run.result import Result
from felsight.xpfs.api.contrast import RegionOptions
from felsight.xpfs.api.fit_options import FitOptions, names_in
from felsight.xpfs.api.photons import CountingOptions, DetectorLike
from felsight.xpfs.api.refit import check_options, refit, stored_results
from felsight.xpfs.relaxation.scans import DynamicsPlan
from felsight.xpfs.relaxation.shut_levels import find_diodes
from felsight.xpfs.relaxation.sorting import TimeScan
from felsight.xpfs.visibility.analysis import ContrastPlan

# The diodes' readings are looked at in stretches of this many shots, and thinned to about as many in all.
_READINGS = 1 << 17


@dataclass(frozen=True)
class ScanOptions(Group):
    # The per-shot value that holds the delay between two pulses.
    delay: str | None = None
    # The first pulse's share, as a per-shot value or one number; or the two branches' raw diodes.
    split: str | float | None = None
    monitors: str | Sequence[str] | None = None
    # What they read without light, where the run does not show it.
    monitor_offsets: Sequence[float] | None = None
    # The per-shot or per-file value that holds the exposure.
    exposure: str | None = None
    # The unit of the result's times. Values that state none are taken to be in it.
    time_unit: str = ""
    # For a stage: its reading at zero delay, and the time that one unit of it adds.
    time_zero: float = 0.0
    time_scale: float | None = None

    @property
    def chosen(self) -> bool:
        return bool(self.delay or self.exposure)

    @property
    def _split(self) -> str | float | None:
        try:
            return None if self.split is None else float(self.split)
        except ValueError:
            return self.split

    @property
    def values(self) -> list[str]:
        """The per-shot values that every shot needs."""
        return [
            name for name in (self.exposure, self._split, *names_in(self.monitors)) if isinstance(name, str)
        ]

    @property
    def optional(self) -> list[str]:
        """A shot with one pulse has no delay."""
        return [self.delay] if self.delay else []

    def scan(self, group_step: float | None = None) -> TimeScan:
        split, monitors = self._split, names_in(self.monitors)
        if bool(self.delay) == bool(self.exposure):
            raise InputError("Give --delay for a two-pulse scan, or --exposure for an exposure series.")
        if self.exposure and (split is not None or monitors):
            raise InputError(f"--{'monitors' if monitors else 'split'} does not apply to an exposure series.")
        if self.delay and (split is not None) == bool(monitors):
            raise InputError(
                "A delay scan needs either --split, the first pulse's share (a per-shot value or a number), "
                "or --monitors, the diodes of its two branches."
            )
        if monitors and not len(monitors) == len(set(monitors)) == 2:
            raise InputError("--monitors takes two different per-shot values, as in ipm4/sum,ipm5/sum.")
        offsets = () if self.monitor_offsets is None else tuple(np.ravel(self.monitor_offsets).astype(float))
        if offsets and (len(offsets) != len(monitors) or not np.isfinite(offsets).all()):
            raise InputError("--monitor-offsets takes one number for each of the two --monitors.")
        if isinstance(split, float) and not 0 <= split <= 1:
            raise InputError(f"--split is the first pulse's share, from 0 to 1, and cannot be {split:g}.")
        if self.time_scale == 0 or not np.isfinite([self.time_zero, self.time_scale or 1]).all():
            raise InputError("--time-zero and --time-scale must be finite, and the scale cannot be 0.")
        if not 0 <= (group_step or 0) < np.inf:
            raise InputError(f"--group-step must be a positive time, not {group_step}.")
        name = self.delay or self.exposure
        assert name
        times = self.time_unit, self.time_zero, self.time_scale
        return TimeScan(
            "delay" if self.delay else "exposure", name, split, monitors, offsets, group_step, *times
        )

    def plan(
        self, contrast: ContrastPlan, group_step: float | None, fit: FitOptions, partial: bool = False
    ) -> DynamicsPlan:
        scan, request = self.scan(group_step), fit.request()
        request.check(scan.kind)
        if contrast.estimator == "paper":
            raise InputError("The paper's estimator takes one group of shots, and a scan has several.")
        return DynamicsPlan(contrast, scan, request, partial)


def _with_diodes(scan: TimeScan, run: Run) -> TimeScan:
    """The shots with a shut branch may lie anywhere in the run, so all of it is looked at first."""
    pieces = []
    for start in range(0, run.shots, _READINGS):
        values = run.values(start, min(start + _READINGS, run.shots))
        readings = scan.readings(values)
        kept = np.isfinite(readings).all(axis=1) & (readings != MISSING).all(axis=1)
        for condition in run.conditions:
            kept &= condition.holds(values[condition.name])
        # At random, since every n-th shot might miss those that a pattern shuts.
        kept &= np.random.default_rng(start).random(len(kept)) < _READINGS / run.shots
        pieces.append(readings[kept])
    readings = np.concatenate(pieces)
    return replace(scan, diodes=find_diodes(readings, scan.monitor_offsets)) if len(readings) else scan


@command("xpfs dynamics")
def dynamics(
    frames: Shots | Result | Sequence[Result],
    detector: DetectorLike = None,
    *,
    scan: ScanOptions,
    estimator: Literal["corrected", "raw"] = "corrected",
    group_step: float | None = None,
    partial: bool = False,
    fit: FitOptions,
    counting: CountingOptions,
    where: RegionOptions,
    selection: Selection,
    work: Work,
) -> Result:
    """Turn a delay scan or an exposure series into |f(q, t)|² and τ, or fit stored results again."""
    results = stored_results(frames, frames_meant=scan.chosen)
    if results:
        grouped = any(result.analysis == "xpfs contrast" for result in results.values())
        check_options(dynamics, of_contrast=grouped)
        return refit(results, scan.scan() if grouped else None, scan.time_unit, fit.request(), partial, work)
    fit.request().check(scan.scan(group_step).kind)
    run = selection.open(frames, Wanted(), scan.values, scan.optional)  # type: ignore[arg-type]
    contrast = replace(where.plan(counting.plan(detector, run.shape), run.shape), estimator=estimator)
    plan = scan.plan(contrast, group_step, fit, partial)
    if plan.scan.monitors:
        plan = replace(plan, scan=_with_diodes(plan.scan, run))
    return work.analyse(plan, run, "tau", table_by="isf")
