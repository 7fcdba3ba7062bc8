"""felsight xpfs plan"""

from pathlib import Path
from typing import Annotated

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result


def plan(
    kbar: Annotated[float, Option(help="Mean photons a cell.")],
    beta: Annotated[float, Option(help="The β that you expect of one pulse, in those cells.")],
    pixels: Annotated[int, Option(help="The number of pixels in the region.")],
    rate: Annotated[float, Option(help="Frames a second.")],
    detector: Annotated[
        str | None, Option(help="Detector file, or paper.", show_default="one that counts photons")
    ] = None,
    bin: options.Bin = None,
    speckle_px: Annotated[
        float | None, Option(help="The speckle's FWHM, to compare cell sizes.", show_default="one to a cell")
    ] = None,
    precision: Annotated[float, Option(help="The wanted standard error of β.")] = 0.02,
    tau_precision: Annotated[float, Option(help="The wanted standard error of τ, over τ.")] = 0.1,
    tau: Annotated[float | None, Option(help="The τ that you expect, in the unit of --delays.")] = None,
    delays: Annotated[
        str | None, Option(help="The scan's delays, as in 1,3,10.", show_default="five from 0.1 τ to 2 τ")
    ] = None,
    overlap: Annotated[float, Option(help="Of the two pulses.")] = 1.0,
    stretch: Annotated[
        float | None, Option(help="The exponent γ, if you will hold it.", show_default="fitted")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write the plan and its figure.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Say how many frames and minutes a wanted error in β or τ takes, and which cell size is best."""
    result = felsight.xpfs.plan(
        detector,
        kbar=kbar,
        beta=beta,
        pixels=pixels,
        rate=rate,
        bin=bin,
        speckle_px=speckle_px,
        precision=precision,
        tau_precision=tau_precision,
        tau=tau,
        delays=options.numbers(delays, "--delays") or None,
        overlap=overlap,
        stretch=stretch,
        output=output,
        overwrite=overwrite,
    )
    show_result(result, as_json)
