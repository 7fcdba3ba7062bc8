"""felsight xpfs correlate"""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.options import Selection, Work, keywords
from felsight.cli.report import show_result
from felsight.cli.xpfs.contrast import RegionOptions
from felsight.cli.xpfs.fit_options import FitOptions
from felsight.cli.xpfs.photons import CountingOptions
from felsight.core.calls import Group


@dataclass(frozen=True)
class SeriesOptions(Group):
    frame_time: Annotated[float, Option(metavar="SECONDS", help="From one frame to the next.")]
    time_unit: Annotated[str, Option(help="The result's unit, such as us.")] = "s"
    train: Annotated[
        str | None,
        Option(help="The per-shot value that names each frame's train.", show_default="the train ID"),
    ] = None
    train_frames: Annotated[int | None, Option(help="The frames of each train, in place of --train.")] = None
    clock: Annotated[
        str | None, Option(help="The per-shot value with each frame's time, if the files lack some frames.")
    ] = None
    two_time_side: Annotated[
        int | None, Option(help="The most bins along a side of the two-time map.", show_default="up to 512")
    ] = None


def correlate(
    inputs: options.Inputs,
    work: Work,
    series: SeriesOptions,
    fit: FitOptions,
    selection: Selection,
    counting: CountingOptions,
    where: RegionOptions,
    estimator: Annotated[
        Literal["corrected", "raw"],
        Option(help="corrected divides out uneven light and pulse energy; raw is the plain g2."),
    ] = "corrected",
    as_json: options.Json = False,
) -> None:
    """Correlate a series of frames: g2, the two-time map and τ."""
    given = keywords(work, series, fit, selection, counting, where)
    show_result(felsight.xpfs.correlate(inputs, estimator=estimator, **given), as_json)
