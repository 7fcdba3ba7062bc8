"""felsight xpfs calibrate"""

from pathlib import Path
from typing import Annotated

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result


def calibrate(
    inputs: options.Inputs,
    output: options.Output,
    dark: Annotated[
        Path | None, Option(help="Frames without beam, for each pixel's pedestal and noise.")
    ] = None,
    dataset: options.Dataset = None,
    dark_dataset: Annotated[
        str | None, Option(help="The stack in --dark.", show_default="as --dataset")
    ] = None,
    keep: options.Keep = None,
    preset: Annotated[str | None, Option(help="epix100, jungfrau or pnccd: the detector's banks.")] = None,
    common_mode: Annotated[
        str | None, Option(help="none, or any of banks,rows,columns.", show_default="what the frames show")
    ] = None,
    bank: Annotated[str | None, Option(help="A bank's rows,columns.", show_default="a whole panel")] = None,
    gain_map: Annotated[Path | None, Option(help="Each pixel's relative ADU a photon.")] = None,
    good_pixels: options.GoodPixels = None,
    bad_pixels: options.BadPixels = None,
    bin: options.Bin = None,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Find pedestal, noise, ADU a photon and charge-cloud widths from your own frames."""
    result = felsight.xpfs.calibrate(
        inputs,
        dark,
        output=output,
        dataset=dataset,
        dark_dataset=dark_dataset,
        keep=keep,
        preset=preset,
        common_mode=common_mode,
        bank=options.whole_numbers(bank, "--bank", (2,)) or None,
        gain_map=gain_map,
        good_pixels=good_pixels,
        bad_pixels=bad_pixels,
        bin=bin,
        overwrite=overwrite,
    )
    show_result(result, as_json)
