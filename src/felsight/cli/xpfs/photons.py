"""felsight xpfs photons, and the options that say how every XPFS command counts them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.options import Selection, Work, keywords
from felsight.cli.report import show_result
from felsight.core.calls import Group


@dataclass(frozen=True)
class CountingOptions(Group):
    detector: Annotated[
        str | None,
        Option(help="Detector file, paper, or a readout preset.", show_default="calibrate from the input"),
    ] = None
    bin: options.Bin = None
    method: Annotated[
        Literal["network", "unet", "droplet", "counts"] | None,
        Option(help="counts takes a photon-counting detector's numbers as they are.", show_default="network"),
    ] = None
    model: Annotated[
        str | None, Option(help="A model folder.", show_default="the shipped one that suits")
    ] = None
    good_pixels: options.GoodPixels = None
    bad_pixels: options.BadPixels = None
    ensemble: Annotated[bool, Option("--ensemble", help="Also run the model's ten snapshots.")] = False
    device: options.Device = "cpu"


def photons(
    inputs: options.Inputs,
    work: Work,
    selection: Selection,
    counting: CountingOptions,
    keep_cosmic_rays: Annotated[
        bool, Option("--keep-cosmic-rays", help="Count small, very bright blobs as photons too.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Count the photons in each cell of each frame."""
    given = keywords(work, selection, counting)
    show_result(felsight.xpfs.photons_in_full(inputs, keep_cosmic_rays=keep_cosmic_rays, **given), as_json)
