"""streaking.train"""

from pathlib import Path
from typing import Literal

from felsight.core.calls import command
from felsight.core.errors import InputError
from felsight.learning.model import load_model
from felsight.learning.recipe import Recipe
from felsight.learning.session import TrainingOptions, require_torch, train_model
from felsight.run.result import Result
from felsight.streaking.api.options import InstrumentLike, as_instrument
from felsight.streaking.physics.instrument import PAPER
from felsight.streaking.restoration.scope import (
    ANY_RING,
    ARCHITECTURES,
    OUR_ARCHITECTURES,
    PAPER_RING,
    RestorerScope,
)
from felsight.streaking.training.recipes import PAPER_IMAGES, RECIPES

# The rate for fresh weights would undo most of what an earlier model knows.
_SPECIALISING_SLOWDOWN = 12


def _architecture(asked: str | None, noise: str, start_from: str | Path | None) -> str:
    if asked not in (None, *ARCHITECTURES):
        raise InputError(f"Unknown architecture {asked}. Choose from {', '.join(ARCHITECTURES)}.")
    if noise == "physical":
        if asked not in (None, ANY_RING):
            raise InputError(
                f"{asked} is for the paper's noise. Add --noise paper, or leave out --architecture."
            )
        return ANY_RING
    inherited = load_model("streaking", start_from).card.architecture if start_from else None
    if asked == ANY_RING:
        raise InputError(f"{ANY_RING} is for counted electrons. Leave out --noise or --architecture.")
    return asked or (inherited if inherited in ARCHITECTURES and inherited != ANY_RING else PAPER_RING)


def _usual_recipe(name: str, has_start: bool, intervals_only: bool) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"Unknown recipe {name}. Choose from {', '.join(RECIPES)}.")
    usual = RECIPES[name]
    if intervals_only:
        return usual.model_copy(update={"only": "interval"})
    if has_start and name == "ours":
        return usual.model_copy(update={"learning_rate": usual.learning_rate / _SPECIALISING_SLOWDOWN})
    return usual


@command("streaking train")
def train(
    output: str | Path,
    *,
    noise: Literal["physical", "paper"] = "physical",
    instrument: InstrumentLike | None = None,
    architecture: str | None = None,
    regime: str = "0-5",
    neighbour_probability: float = 0.5,
    recipe: str = "ours",
    optimiser: str | None = None,
    stored_images: int | None = None,
    intervals_only: bool = False,
    options: TrainingOptions,
) -> Result:
    """Train a restoration model on simulated shots, and write it to the folder `output`.

    It is for any ring, or with `instrument` for that one. After an interruption, the same call goes on.
    """
    require_torch()
    from felsight.streaking.training.task import restoration_task

    if stored_images is None:
        stored_images = PAPER_IMAGES if recipe == "paper" else 0
    scope = RestorerScope(
        noise=noise,
        instrument=as_instrument(instrument) if instrument else PAPER,
        any_ring=noise == "physical" and not instrument,
        regime=regime,
        neighbour_probability=neighbour_probability,
        stored_images=stored_images,
    )
    name = _architecture(architecture, noise, options.start_from)
    if noise == "physical" and (recipe == "paper" or stored_images):
        raise InputError("The paper's recipe and stored sets go with its noise. Add --noise paper.")
    if noise == "paper" and instrument:
        raise InputError(
            "The paper's noise protocol is for the paper's ring. Leave out --noise or --instrument."
        )
    has_intervals_to_train = options.start_from and name in OUR_ARCHITECTURES
    if intervals_only and not (has_intervals_to_train and recipe == "ours" and optimiser is None):
        raise InputError("--intervals-only goes with --start-from, and with our architecture and recipe.")
    usual = _usual_recipe(recipe, bool(options.start_from), intervals_only)
    found = train_model(
        restoration_task(scope, name), options.recipe(usual, optimiser=optimiser), output, options
    )
    return Result.of(found, "loss", written={"output": Path(output)})
