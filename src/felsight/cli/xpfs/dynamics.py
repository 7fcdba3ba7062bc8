"""felsight xpfs dynamics, and the options that describe a scan."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import felsight
from felsight.cli import options
from felsight.cli.options import Selection, Work, keywords
from felsight.cli.report import show_result
from felsight.cli.xpfs.contrast import GroupStep, RegionOptions
from felsight.cli.xpfs.fit_options import FitOptions
from felsight.cli.xpfs.photons import CountingOptions
from felsight.core.calls import Group


@dataclass(frozen=True)
class ScanOptions(Group):
    delay: Annotated[
        str | None, Option(help="The per-shot value that holds the delay between two pulses.")
    ] = None
    split: Annotated[str | None, Option(help="The first pulse's share: a per-shot value, or one number.")] = (
        None
    )
    monitors: Annotated[
        str | None, Option(metavar="FIRST,SECOND", help="The two branches' raw diodes, in place of --split.")
    ] = None
    monitor_offsets: Annotated[
        str | None, Option(help="Their readings without light.", show_default="from the run")
    ] = None
    exposure: Annotated[
        str | None, Option(help="The per-shot or per-file value that holds the exposure.")
    ] = None
    time_unit: Annotated[
        str,
        Option(
            help="The result's unit, such as ps. Times that state none are in it.", show_default="their own"
        ),
    ] = ""
    time_zero: Annotated[float, Option(help="The stage's reading at zero delay.")] = 0.0
    time_scale: Annotated[float | None, Option(help="The time that one unit of that reading adds.")] = None

    def keywords(self) -> dict[str, Any]:
        offsets = options.numbers(self.monitor_offsets, "--monitor-offsets", (2,))
        return super().keywords() | {"monitor_offsets": offsets or None}


def dynamics(
    inputs: Annotated[
        list[Path], Argument(metavar="IN|RESULT...", help="The frames of one scan, or results to fit again.")
    ],
    work: Work,
    scan: ScanOptions,
    fit: FitOptions,
    selection: Selection,
    counting: CountingOptions,
    where: RegionOptions,
    estimator: Annotated[
        Literal["corrected", "raw"], Option(help="raw leaves the counter's distortion in.")
    ] = "corrected",
    group_step: GroupStep = None,
    partial: Annotated[
        bool,
        Option("--partial", help="Store a run that cannot be fitted alone, to fit it with others later."),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Turn a delay scan or an exposure series into |f(q, t)|² and τ, or fit stored results again."""
    given = keywords(work, scan, fit, selection, counting, where)
    result = felsight.xpfs.dynamics(
        inputs, estimator=estimator, group_step=group_step, partial=partial, **given
    )
    show_result(result, as_json)
