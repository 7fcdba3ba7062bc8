"""felsight xpfs dynamics"""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from felsight.cli.files import Files
from felsight.cli.xpfs_options import CountingOptions, GroupStep, RegionOptions
from felsight.core.errors import InputError

if TYPE_CHECKING:
    from felsight.core.result import Result

_FROM_RUN = "from the run"


@dataclass(frozen=True)
class Given:
    beta0: Annotated[
        float | None, Option(min=1e-4, max=1, help="β of a vanishing exposure.", show_default=_FROM_RUN)
    ] = None
    beta1: Annotated[
        float | None, Option(min=1e-4, max=1, help="β of the first pulse.", show_default=_FROM_RUN)
    ] = None
    beta2: Annotated[
        float | None, Option(min=1e-4, max=1, help="β of the second pulse.", show_default=_FROM_RUN)
    ] = None
    overlap: Annotated[
        float | None, Option(min=1e-4, max=1, help="Of the two pulses.", show_default=_FROM_RUN)
    ] = None
    stretch: Annotated[
        float | None, Option(min=0.2, max=3, help="Hold the exponent γ.", show_default="fitted")
    ] = None


def _as_table(result: "Result") -> dict[str, list[object]]:
    """A row for each region and time. A region's fitted values repeat down its rows."""
    import numpy as np

    isf = result.quantities["isf"]
    regions, times = isf.axes
    assert regions and times
    columns = {regions.name: regions.values[:, None], times.name: times.values}
    for name in ("isf", "isf_fit", "tau", "stretch"):
        quantity = result.quantities[name]
        for heading, values in ((name, quantity.data), (f"{name}_error", quantity.errors)):
            columns |= {} if values is None else {heading: values.reshape(len(values), -1)}
    flat = {
        name: np.broadcast_to(values, isf.data.shape).ravel().tolist() for name, values in columns.items()
    }
    return {name: [None if np.isnan(value) else value for value in values] for name, values in flat.items()}


def dynamics(
    files: Files,
    counting: CountingOptions,
    where: RegionOptions,
    given: Given,
    delay: Annotated[
        str | None, Option(help="The per-shot value that holds the delay between two pulses.")
    ] = None,
    split: Annotated[
        str | None, Option(help="The first pulse's share: a per-shot value, or one number.")
    ] = None,
    exposure: Annotated[
        str | None, Option(help="The per-shot or per-file value that holds the exposure.")
    ] = None,
    group_step: GroupStep = None,
    time_unit: Annotated[str, Option(help="The unit of those times, for labels.")] = "",
) -> None:
    """Turn a delay scan or an exposure series into |f(q, t)|² and a relaxation time."""
    from felsight.io.layout import Wanted
    from felsight.xpfs.figures import dynamics_figure
    from felsight.xpfs.relaxation.scans import DynamicsPlan, Scan

    values = {name: value for name, value in asdict(given).items() if value is not None}
    if bool(delay) == bool(exposure):
        raise InputError("Give --delay for a two-pulse scan, or --exposure for an exposure series.")
    if delay and not split:
        raise InputError(
            "A delay scan needs --split: the first pulse's share, as a per-shot value or one number."
        )
    if unused := values.keys() & ({"beta0"} if delay else {"beta1", "beta2", "overlap"}) | (
        {"split"} if exposure and split else set()
    ):
        raise InputError(
            f"--{min(unused)} does not apply to {'a delay scan' if delay else 'an exposure series'}."
        )
    share = float(split) if split and split.replace(".", "", 1).isdecimal() else split
    run = files.open(Wanted(), [delay or exposure, share if isinstance(share, str) else None])
    scan = Scan(delay or exposure, group_step, share)
    plan = DynamicsPlan(where.plan(counting.plan(run.shape), run.shape), scan, values, time_unit)
    files.analyse(plan, run, "tau", dynamics_figure, counting.files + where.files, as_table=_as_table)
