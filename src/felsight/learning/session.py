"""The two `train` functions share this: their recipe, their output folder, and what they report."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from felsight.core.calls import COMMAND_LINE, current_call
from felsight.core.errors import needs_extra
from felsight.core.findings import Axis, Findings, Quantity
from felsight.core.outputs import claimed
from felsight.core.progress import progress
from felsight.learning.model import CARD, Card, load_model
from felsight.learning.publishing import check_replaceable
from felsight.learning.recipe import Recipe
from felsight.options.shared import TrainingOptions

if TYPE_CHECKING:
    from felsight.learning.loop import Task


def require_torch() -> None:
    """Call this before importing a task."""
    needs_extra("train", "torch", "onnx")


def chosen_recipe(options: TrainingOptions, usual: Recipe) -> Recipe:
    """Return the usual recipe, with each of its keys that an option of the same name sets."""
    given = {key: value for key in Recipe.model_fields if (value := getattr(options, key, None)) is not None}
    on_a_card = options.device.startswith("cuda")
    return Recipe.checked(usual.model_dump() | {"half": on_a_card} | given, "The recipe")


def _command(options: TrainingOptions) -> str:
    """Return the call as a command, with files by name alone so that a card can be shared."""
    words = ["felsight", *current_call().name.split()]
    for option in options.changed():
        name, value, flag = option.name, getattr(options, option.name), option.flag.removeprefix("--")
        if name in ("output", "overwrite"):
            continue
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, str | Path | int | float):
            words += [f"--{flag}", Path(str(value)).name]
        else:
            # Settings that came from no file are in the card's `trained_for`.
            words += [f"--{flag}", f"{name}.toml"]
    return shlex.join(words)


def _findings(card: Card, recipe: Recipe) -> Findings:
    scores = ", ".join(f"{name} {value:.4g}" for name, value in card.scores.items())
    steps = Axis("step", np.array(recipe.epoch_ends))
    curve = Quantity(np.array(card.training["losses"]), "Validation loss", axes=(steps,))
    lines = [f"Trained for {recipe.steps} steps. On fresh simulated data: {scores}."]
    return Findings({"loss": curve}, card.model_dump(), lines)


def train_model(task: "Task", recipe: Recipe, options: TrainingOptions) -> Findings:
    """Train as the options ask, and write the model's folder. The summary is the model's card."""
    from felsight.learning.loop import train

    start = load_model(task.job, options.start_from) if options.start_from else None
    in_use = [start.folder / CARD] if start else []
    with (
        claimed(options.output, "a folder", options.overwrite, in_use) as claim,
        progress("Training", recipe.steps) as advance,
    ):
        check_replaceable(claim.path)

        def report(step: int, scores: dict[str, float]) -> None:
            advance(step)
            if scores and COMMAND_LINE.get() is not None:
                print(f"step {step}: validation loss {scores['loss']:.4g}", file=sys.stderr, flush=True)

        return _findings(
            train(task, recipe, claim.path, _command(options), options.device, start, report), recipe
        )
