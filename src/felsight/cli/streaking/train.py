"""felsight streaking train"""

from typing import Annotated, Literal

from typer import Context, Option

from felsight.cli import options
from felsight.cli.training import require_torch, run_training
from felsight.core.errors import InputError

Architecture = Literal[
    "ring-2", "ring", "cae-32", "cae-64", "cae-128", "cae-256", "cae-512", "cae-1024",
    "ccnn", "padded-1", "padded-2", "dense", "unet",
]  # fmt: skip
Regime = Literal["0-5", "1tof", "2tof", "3tof", "general", "spec", "1-4", "1-5"]


def train(
    context: Context,
    output: options.Output,
    noise: Annotated[
        Literal["physical", "paper"], Option(help="Counted electrons, or the paper's.")
    ] = "physical",
    instrument: options.InstrumentFile = None,
    architecture: Annotated[
        Architecture | None,
        Option(
            help="The rings are ours; the rest are the paper's.",
            show_default="--start-from's; else ring, or ring-2 for the paper's noise",
        ),
    ] = None,
    regime: Annotated[Regime, Option(help="Which detectors fail in training.")] = "0-5",
    neighbour_probability: Annotated[float, Option(min=0, max=1, help="The paper's ξ.")] = 0.5,
    recipe: options.RecipeName = "ours",
    optimiser: Annotated[Literal["muon", "adamw", "adam"] | None, Option(show_default="the recipe's")] = None,
    stored_images: Annotated[
        int | None,
        Option(min=0, help="Size of a fixed training set; 0 for fresh.", show_default="the recipe's"),
    ] = None,
    start_from: options.StartFrom = None,
    intervals_only: Annotated[
        bool, Option("--intervals-only", help="Train only its error estimates.")
    ] = False,
    steps: options.Steps = None,
    batch: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    epochs: options.Epochs = None,
    seed: options.Seed = 0,
    half: options.Half = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a restoration model on simulated shots. Run it again to go on after an interruption."""
    require_torch()
    from felsight.learning.model import load_model
    from felsight.streaking.physics.instrument import PAPER, Instrument
    from felsight.streaking.restoration.scope import Scope
    from felsight.streaking.training.task import PAPER_IMAGES, RECIPES, restoration_task

    inherited = load_model("streaking", start_from).card.architecture if start_from else None
    name = architecture or inherited or ("ring-2" if noise == "paper" else "ring")
    ours = name.startswith("ring")
    if ours and inherited not in (None, name):
        raise InputError(f"The model {start_from} is {inherited}, not {name}. Leave out --architecture.")
    if noise == "physical" and (not ours or recipe == "paper" or stored_images):
        raise InputError(
            "The paper's architectures, recipe and stored sets go with its noise. Add --noise paper."
        )
    if noise == "paper" and instrument:
        raise InputError(
            "The paper's noise protocol is for the paper's ring. Leave out --noise or --instrument."
        )
    if intervals_only and (not start_from or not ours or recipe != "ours" or optimiser):
        raise InputError("--intervals-only goes with --start-from, and with our architecture and recipe.")
    if stored_images is None:
        stored_images = PAPER_IMAGES if recipe == "paper" else 0
    values = {
        "noise": noise,
        "instrument": Instrument.read(instrument) if instrument else PAPER,
        "regime": regime,
        "neighbour_probability": neighbour_probability,
        "stored_images": stored_images,
    }
    usual = RECIPES[recipe].model_copy(update={"only": "interval" * intervals_only})
    if start_from and recipe == "ours" and not intervals_only:
        # The rate for fresh weights would undo most of what the earlier model knows.
        usual = usual.model_copy(update={"learning_rate": usual.learning_rate / 4})
    run_training(context, restoration_task(Scope.checked(values, "train"), name), usual)
