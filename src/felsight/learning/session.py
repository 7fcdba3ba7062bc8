"""What the two `train` functions share: their options, their output folder, and what they report."""

import inspect
import pkgutil
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from felsight.core.calls import COMMAND_LINE, Group, current_call
from felsight.core.devices import CPU
from felsight.core.errors import needs_extra
from felsight.core.findings import Axis, Findings, Quantity
from felsight.core.outputs import claimed
from felsight.core.progress import progress
from felsight.learning.model import CARD, Card, load_model
from felsight.learning.publishing import check_replaceable
from felsight.learning.recipe import Recipe

if TYPE_CHECKING:
    from felsight.learning.loop import Task


def require_torch() -> None:
    """Call this before importing a task."""
    needs_extra("train", "torch", "onnx")


@dataclass(frozen=True)
class TrainingOptions(Group):
    """None leaves a value as the recipe has it."""

    # A model whose weights to start from.
    start_from: str | Path | None = None
    steps: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    epochs: int | None = None
    seed: int = 0
    # Whether to train in bfloat16. None means yes on a GPU.
    half: bool | None = None
    device: str = CPU
    overwrite: bool = False

    def recipe(self, usual: Recipe, **more: Any) -> Recipe:
        """The usual recipe with these options, and `more` of its keys, wherever they are not None."""
        given = {key: value for key, value in (self.keywords() | more).items() if key in Recipe.model_fields}
        changes = {key: value for key, value in given.items() if value is not None}
        return Recipe.checked(
            usual.model_dump() | {"half": self.device.startswith("cuda")} | changes, "The recipe"
        )


def _command() -> str:
    """The call in progress as a command, with files by name alone so that a card can be shared."""
    call = current_call()
    words = ["felsight", *call.name.split()]
    for name, parameter in inspect.signature(pkgutil.resolve_name(call.function)).parameters.items():
        value, flag = call.arguments[name], name.replace("_", "-")
        if name in ("output", "overwrite") or value == parameter.default:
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


def train_model(task: "Task", recipe: Recipe, output: str | Path, options: TrainingOptions) -> Findings:
    """Train as the call in progress asks, and write the folder `output`. The summary is the model's card."""
    from felsight.learning.loop import train

    start = load_model(task.job, options.start_from) if options.start_from else None
    in_use = [start.folder / CARD] if start else []
    with (
        claimed(output, "a folder", options.overwrite, in_use) as claim,
        progress("Training", recipe.steps) as advance,
    ):
        check_replaceable(claim.path)

        def report(step: int, scores: dict[str, float]) -> None:
            advance(step)
            if scores and COMMAND_LINE.get() is not None:
                print(f"step {step}: validation loss {scores['loss']:.4g}", file=sys.stderr, flush=True)

        return _findings(train(task, recipe, claim.path, _command(), options.device, start, report), recipe)
