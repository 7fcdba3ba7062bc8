"""felsight xpfs train"""

from typing import Annotated, Literal

from typer import Context, Option

from felsight.cli import options
from felsight.cli.training import require_torch, run_training
from felsight.core.errors import InputError


def train(
    context: Context,
    output: options.Output,
    detector: Annotated[
        str | None, Option(help="Detector file or preset to match.", show_default="a wide range of detectors")
    ] = None,
    cell_px: options.Bin = None,
    architecture: Annotated[Literal["patch", "unet"], Option(help="Ours, or the paper's U-Net.")] = "patch",
    mix: Annotated[
        Literal["wide", "low", "full"], Option(help="Mix of k̄: ours, or one of the paper's two.")
    ] = "wide",
    recipe: options.RecipeName = "ours",
    start_from: options.StartFrom = None,
    steps: options.Steps = None,
    batch: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    epochs: options.Epochs = None,
    snapshots: Annotated[
        int | None, Option(min=0, help="Keep this many epochs as an ensemble.", show_default="10")
    ] = None,
    seed: options.Seed = 0,
    half: options.Half = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a photon counter on simulated frames. Run it again to go on after an interruption."""
    require_torch()
    from felsight.xpfs.physics.presets import load_detector
    from felsight.xpfs.physics.scope import Scope
    from felsight.xpfs.training.task import RECIPES, counting_task

    matched = load_detector(detector) if detector else None
    scope = Scope(cell_px=cell_px or (matched.bin if matched else 1), detector=matched, mix=mix)
    if architecture == "unet" and (matched is None or scope.cell_px != 3):
        raise InputError(
            "The paper's U-Net is for one detector and cells of 3 pixels. Give --detector and --bin 3."
        )
    run_training(context, counting_task(scope, architecture), RECIPES[recipe])
