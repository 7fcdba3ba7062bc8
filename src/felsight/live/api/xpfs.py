"""live.xpfs"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from felsight.core.analysis import Analysis, Plan
from felsight.core.batch import Batch
from felsight.core.calls import command
from felsight.core.errors import InputError
from felsight.io.shot_axes import Wanted
from felsight.live.api.following import follow
from felsight.live.api.options import Job, LiveOptions
from felsight.live.page.xpfs import XpfsView
from felsight.run.result import Result
from felsight.xpfs.api.contrast import RegionOptions
from felsight.xpfs.api.dynamics import ScanOptions
from felsight.xpfs.api.fit_options import FitOptions
from felsight.xpfs.api.photons import CountingOptions, DetectorLike
from felsight.xpfs.visibility.analysis import ContrastPlan, Estimator, Grouping


@dataclass(frozen=True)
class _OnceShapeIsKnown:
    """Masks and rings are read for the frames' shape, which a stream tells only with its first message."""

    # The same plan without them.
    unmasked: Plan
    for_shape: Callable[[tuple[int, ...]], Plan]

    def first_shots_wanted(self, shape: tuple[int, ...]) -> int:
        return self.unmasked.first_shots_wanted(shape)

    def prepare(self, first: Batch) -> Analysis:
        return self.for_shape(first.data.shape[1:]).prepare(first)


def _check_present(*files: object) -> None:
    """Now, and not when the first frames have been collected."""
    for file in files:
        if isinstance(file, str | Path) and not Path(str(file).partition("::")[0]).exists():
            raise InputError(f"{file} does not exist.")


@command("xpfs live")
def xpfs(
    url: str | Path,
    detector: DetectorLike = None,
    *,
    estimator: Estimator = "corrected",
    group_by: str | None = None,
    group_step: float | None = None,
    counting: CountingOptions,
    where: RegionOptions,
    scan: ScanOptions,
    fit: FitOptions,
    live: LiveOptions,
) -> Result:
    """`contrast` on frames as they arrive; or `dynamics`, given a `delay` or an `exposure`."""
    if scan.chosen and (group_by or estimator != "corrected"):
        raise InputError(
            "A scan is grouped by its times and corrected. Leave out --group-by and --estimator."
        )
    if not scan.chosen and (scan != ScanOptions() or fit != FitOptions()):
        raise InputError("The options of a scan and of its fit need --delay or --exposure.")
    if group_step and not (group_by or scan.chosen):
        raise InputError("--group-step needs --group-by, --delay or --exposure.")
    _check_present(counting.good_pixels, counting.bad_pixels, where.regions, where.flatfield, where.poni)

    def completed(contrast: ContrastPlan) -> Plan:
        if scan.chosen:
            return scan.plan(contrast, group_step, fit, partial=True)
        return replace(contrast, estimator=estimator, grouping=Grouping(group_by, group_step))

    unmasked = replace(counting, good_pixels=None, bad_pixels=None).plan(detector, ())
    plan = _OnceShapeIsKnown(
        completed(ContrastPlan(unmasked)),
        cache(lambda shape: completed(where.plan(counting.plan(detector, shape), shape))),
    )
    view = XpfsView(where.precision, group_by)
    if scan.chosen:
        return follow(
            url, Job("xpfs dynamics", "tau", plan, Wanted(), view, scan.values, scan.optional, "isf"), live
        )
    return follow(url, Job("xpfs contrast", "beta", plan, Wanted(), view, [group_by]), live)
