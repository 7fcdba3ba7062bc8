"""felsight xpfs dynamics"""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.options import Selection, Work, keywords
from felsight.cli.report import show_result
from felsight.cli.xpfs.contrast import GroupStep, RegionOptions
from felsight.cli.xpfs.photons import CountingOptions
from felsight.core.calls import Group

_FROM_RUN = "from the run"


@dataclass(frozen=True)
class Given(Group):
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


def dynamics(
    inputs: options.Inputs,
    work: Work,
    selection: Selection,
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
    as_json: options.Json = False,
) -> None:
    """Turn a delay scan or an exposure series into |f(q, t)|² and a relaxation time."""
    result = felsight.xpfs.dynamics(
        inputs,
        delay=delay,
        split=split,
        exposure=exposure,
        group_step=group_step,
        time_unit=time_unit,
        **keywords(work, selection, counting, where, given),
    )
    show_result(result, as_json)
