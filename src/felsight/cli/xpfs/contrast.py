"""felsight xpfs contrast, and the options that say in which regions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.options import Selection, Work, keywords
from felsight.cli.report import show_result
from felsight.cli.xpfs.photons import CountingOptions
from felsight.core.calls import Group

Estimator = Annotated[
    Literal["corrected", "raw", "paper"],
    Option(help="raw leaves the counter's distortion in; paper is the paper's own, with no corrections."),
]
GroupStep = Annotated[float | None, Option(min=0, help="Round the grouping value to multiples of this.")]


@dataclass(frozen=True)
class RegionOptions(Group):
    regions: Annotated[
        Path | None, Option(help="Label image; 0 is unused.", show_default="the whole frame")
    ] = None
    flatfield: Annotated[Path | None, Option(help="Each pixel's relative sensitivity.")] = None
    q: Annotated[
        str | None, Option("--q", help="Ring centres in 1/Å, as in 0.003,0.004; or each region's q.")
    ] = None
    dq: Annotated[float | None, Option(help="Half-width of each ring in 1/Å.")] = None
    poni: Annotated[Path | None, Option(help="pyFAI geometry for the rings.")] = None
    centre: Annotated[str | None, Option(help="Beam centre as row,column in pixels, from 0.")] = None
    distance_mm: Annotated[float | None, Option(help="From the sample to the detector.")] = None
    pixel_um: Annotated[float | None, Option(help="Pixel size.", show_default="the detector's")] = None
    energy_kev: Annotated[float | None, Option(help="Photon energy.")] = None
    precision: Annotated[float, Option(min=1e-6, help="Say how many frames this error of β needs.")] = 0.02
    background: Annotated[
        str | None, Option(help="Share of the photons that has no speckle: one, or one for each region.")
    ] = None
    empty_cell: Annotated[Path | None, Option(help="A run without the sample, for the background.")] = None
    empty_cell_scale: Annotated[
        float, Option(help="The sample run's pulse energy times its transmission, over the empty cell's.")
    ] = 1.0
    background_error: Annotated[float, Option(help="The background's relative standard error.")] = 0.0

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {
            "q": options.numbers(self.q, "--q") or None,
            "background": options.numbers(self.background, "--background") or None,
            "centre": options.numbers(self.centre, "--centre", (2,)) or None,
        }


def contrast(
    inputs: options.Inputs,
    work: Work,
    selection: Selection,
    counting: CountingOptions,
    where: RegionOptions,
    estimator: Estimator = "corrected",
    group_by: Annotated[
        str | None, Option(help="Give a contrast for each value of this per-shot value.")
    ] = None,
    group_step: GroupStep = None,
    as_json: options.Json = False,
) -> None:
    """Measure the speckle contrast of each region."""
    given = keywords(work, selection, counting, where)
    result = felsight.xpfs.contrast(
        inputs, estimator=estimator, group_by=group_by, group_step=group_step, **given
    )
    show_result(result, as_json)
