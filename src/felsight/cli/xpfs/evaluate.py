"""felsight xpfs evaluate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result


def evaluate(
    output: Annotated[Path, Option("--output", "-o", help="The report (HTML).", show_default=False)],
    counters: Annotated[
        list[str] | None,
        Argument(help="network, droplet, or model names or folders.", show_default="network droplet"),
    ] = None,
    detector: Annotated[str, Option(help="Detector file, or paper.")] = "paper",
    bin: options.Bin = None,
    frames: Annotated[int, Option(min=2, max=50_000, help="At each contrast of the lowest k̄ range.")] = 1000,
    seed: options.Seed = 1,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Score photon counters on fresh simulated frames, and write a report."""
    result = felsight.xpfs.evaluate(
        counters, output=output, detector=detector, bin=bin, frames=frames, seed=seed, overwrite=overwrite
    )
    show_result(result, as_json)
