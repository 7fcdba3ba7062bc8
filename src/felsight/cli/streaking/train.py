"""felsight streaking train"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result
from felsight.cli.training_options import Training

Architecture = Literal[
    "any-ring", "ring-2", "cae-32", "cae-64", "cae-128", "cae-256", "cae-512", "cae-1024",
    "ccnn", "padded-1", "padded-2", "dense", "unet",
]  # fmt: skip
Regime = Literal["0-5", "1tof", "2tof", "3tof", "general", "spec", "1-4", "1-5"]


def train(
    output: options.Output,
    training: Training,
    noise: Annotated[
        Literal["physical", "paper"], Option(help="Counted electrons, or the paper's.")
    ] = "physical",
    instrument: Annotated[
        Path | None,
        Option(help="Instrument file (TOML) of the one ring to train for.", show_default="any ring"),
    ] = None,
    architecture: Annotated[
        Architecture | None,
        Option(
            help="The rings are ours; the rest are the paper's.",
            show_default="any-ring; for the paper's noise, --start-from's or ring-2",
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
    intervals_only: Annotated[
        bool, Option("--intervals-only", help="Train only its error estimates.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Train a restoration model on simulated shots. Run it again to go on after an interruption."""
    result = felsight.streaking.train(
        output,
        noise=noise,
        instrument=instrument,
        architecture=architecture,
        regime=regime,
        neighbour_probability=neighbour_probability,
        recipe=recipe,
        optimiser=optimiser,
        stored_images=stored_images,
        intervals_only=intervals_only,
        **training.keywords(),
    )
    show_result(result, as_json)
