"""xpfs.dynamics"""

from dataclasses import asdict, dataclass

from felsight.core.calls import Group, command
from felsight.core.errors import InputError
from felsight.io.layout import Wanted
from felsight.io.run import Shots
from felsight.run.options import Selection, Work
from felsight.run.result import Result
from felsight.xpfs.api.contrast import RegionOptions
from felsight.xpfs.api.photons import CountingOptions, DetectorLike
from felsight.xpfs.relaxation.scans import DynamicsPlan, Scan


@dataclass(frozen=True)
class Given(Group):
    beta0: float | None = None
    beta1: float | None = None
    beta2: float | None = None
    overlap: float | None = None
    stretch: float | None = None


@command("xpfs dynamics")
def dynamics(
    frames: Shots,
    detector: DetectorLike = None,
    *,
    delay: str | None = None,
    split: str | float | None = None,
    exposure: str | None = None,
    group_step: float | None = None,
    time_unit: str = "",
    given: Given,
    counting: CountingOptions,
    where: RegionOptions,
    selection: Selection,
    work: Work,
) -> Result:
    """Turn a delay scan or an exposure series into |f(q, t)|² and a relaxation time."""
    values = {name: value for name, value in asdict(given).items() if value is not None}
    if bool(delay) == bool(exposure):
        raise InputError("Give --delay for a two-pulse scan, or --exposure for an exposure series.")
    if delay and not split:
        raise InputError(
            "A delay scan needs --split: the first pulse's share, as a per-shot value or one number."
        )
    unused = values.keys() & ({"beta0"} if delay else {"beta1", "beta2", "overlap"})
    if exposure and split:
        unused.add("split")
    if unused:
        raise InputError(
            f"--{min(unused)} does not apply to {'a delay scan' if delay else 'an exposure series'}."
        )
    share = float(split) if isinstance(split, str) and split.replace(".", "", 1).isdecimal() else split
    run = selection.open(frames, Wanted(), [delay or exposure, share if isinstance(share, str) else None])
    contrast = where.plan(counting.plan(detector, run.shape), run.shape)
    plan = DynamicsPlan(contrast, Scan(delay or exposure, group_step, share), values, time_unit)
    return work.analyse(plan, run, "isf", with_table=True)
