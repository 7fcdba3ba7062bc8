"""felsight xpfs train"""

from typing import Annotated, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result
from felsight.cli.training_options import Training


def train(
    output: options.Output,
    training: Training,
    detector: Annotated[
        str | None, Option(help="Detector file or preset to match.", show_default="a wide range of detectors")
    ] = None,
    bin: options.Bin = None,
    architecture: Annotated[Literal["patch", "unet"], Option(help="Ours, or the paper's U-Net.")] = "patch",
    mix: Annotated[
        Literal["wide", "low", "full"], Option(help="Mix of k̄: ours, or one of the paper's two.")
    ] = "wide",
    recipe: options.RecipeName = "ours",
    snapshots: Annotated[
        int | None, Option(min=0, help="Keep this many epochs as an ensemble.", show_default="10")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train a photon counter on simulated frames. Run it again to go on after an interruption."""
    result = felsight.xpfs.train(
        output,
        detector=detector,
        bin=bin,
        architecture=architecture,
        mix=mix,
        recipe=recipe,
        snapshots=snapshots,
        **training.keywords(),
    )
    show_result(result, as_json)
