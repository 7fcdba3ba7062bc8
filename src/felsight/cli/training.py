"""What the two `train` commands share."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from felsight.cli.report import show
from felsight.core.errors import needs_extra
from felsight.core.progress import progress

if TYPE_CHECKING:
    from felsight.learning.loop import Task
    from felsight.learning.recipe import Recipe


def require_torch() -> None:
    needs_extra("train", "torch", "onnx")


def _command(context: typer.Context, job: str) -> str:
    """The options that shape the model, with files by name alone so that a card can be shared."""
    words = ["felsight", job, "train"]
    for option in context.command.params:
        value = context.params[str(option.name)]
        if value != option.default and option.name not in ("output", "overwrite", "as_json"):
            flag = (option.secondary_opts if value is False else option.opts)[0]
            words += [flag] if isinstance(value, bool) else [flag, Path(str(value)).name]
    return shlex.join(words)


def run_training(context: typer.Context, task: "Task", usual: "Recipe") -> None:
    """Train by the usual recipe, changed by whichever of its values the user gave."""
    from felsight.core.atomic import check_outputs
    from felsight.learning.loop import train
    from felsight.learning.model import load_model

    given: dict[str, Any] = context.params
    changes = {key: given[key] for key in type(usual).model_fields if given.get(key) is not None}
    changes.setdefault("half", given["device"].startswith("cuda"))
    recipe = usual.checked(usual.model_dump() | changes, "The recipe")
    output = Path(given["output"])
    check_outputs([output], [], given["overwrite"])
    start = load_model(task.job, given["start_from"]) if given["start_from"] else None
    with progress("Training", recipe.steps) as advance:

        def report(step: int, scores: dict[str, float]) -> None:
            advance(step)
            if scores:
                print(f"step {step}: validation loss {scores['loss']:.4g}", file=sys.stderr, flush=True)

        card = train(task, recipe, output, _command(context, task.job), given["device"], start, report)
    scores = ", ".join(f"{name} {value:.4g}" for name, value in card.scores.items())
    lines = [f"Trained for {recipe.steps} steps. On fresh simulated data: {scores}."]
    show(lines, card.model_dump(), given["as_json"], {"output": output})
