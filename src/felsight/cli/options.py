"""Options that several commands share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from felsight.core.calls import Group
from felsight.core.errors import InputError

Inputs = Annotated[
    list[Path], Argument(metavar="IN...", help="Files, a folder or a quoted pattern: one run.")
]
Output = Annotated[Path, Option("--output", "-o", help="Where to write the result.", show_default=False)]
Dataset = Annotated[str | None, Option(help="The stack to read, where a file holds several.")]
Keep = Annotated[
    list[str] | None, Option(help="Keep only shots that meet this, as in 'ipm2/sum>0.5'. May repeat.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result of that name.")]
Workers = Annotated[int, Option(min=1, max=1024, help="Processes on this machine, of one thread each.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Seed = Annotated[int, Option(min=0, help="Seed of the random numbers.")]
Half = Annotated[
    bool | None, Option("--half/--no-half", help="Train in bfloat16.", show_default="on with --device cuda")
]
Device = Annotated[str, Option(help="cpu, cuda, or cuda:N for one of several cards.")]
InstrumentFile = Annotated[
    Path | None, Option("--instrument", help="Instrument file (TOML).", show_default="the paper's ring")
]
Bin = Annotated[
    int | None,
    Option("--bin", min=1, max=16, help="Side of a speckle cell in pixels.", show_default="the detector's"),
]
GoodPixels = Annotated[Path | None, Option(help="Mask with 1 for a good pixel, as LCLS writes them.")]
BadPixels = Annotated[Path | None, Option(help="Mask with 1 for a bad pixel, as pyFAI writes them.")]
Steps = Annotated[int | None, Option(min=1, help="Optimiser steps.", show_default="the recipe's")]
BatchSize = Annotated[int | None, Option(min=2, help="Shots a step.", show_default="the recipe's")]
LearningRate = Annotated[float | None, Option(help="Peak learning rate.", show_default="the recipe's")]
Epochs = Annotated[int | None, Option(min=1, help="How often to validate.", show_default="the recipe's")]
StartFrom = Annotated[str | None, Option(help="A model whose weights to start from, where they fit.")]
RecipeName = Annotated[Literal["ours", "paper"], Option("--recipe", help="Whose optimiser and schedule.")]


@dataclass(frozen=True)
class Selection(Group):
    dataset: Dataset = None
    keep: Keep = None
    table: Annotated[Path | None, Option(help="CSV of per-shot values: a row a shot, or a row a file.")] = (
        None
    )


@dataclass(frozen=True)
class Work(Group):
    output: Output
    workers: Workers = 1
    scheduler: Annotated[str | None, Option(help="Address of a Dask scheduler to send the work to.")] = None
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run.")] = False
    overwrite: Overwrite = False


def keywords(*groups: Group) -> dict[str, Any]:
    """These options as the Python function takes them."""
    return {name: value for group in groups for name, value in group.keywords().items()}


def numbers(typed: str | None, option: str, counts: tuple[int, ...] = ()) -> list[float]:
    """A list such as "8,13". `counts` holds the lengths that it may have."""
    try:
        values = [float(word) for word in re.split(r"[,;\s]+", (typed or "").strip(" ,")) if word]
    except ValueError:
        values = [float("nan")]
    if not all(abs(value) < 1e300 for value in values) or (typed and counts and len(values) not in counts):
        what = f"{' or '.join(map(str, counts))} numbers" if counts else "numbers"
        raise InputError(f"{option} takes {what} separated by commas, not {typed!r}.")
    return values


def whole_numbers(typed: str | None, option: str, counts: tuple[int, ...] = ()) -> tuple[int, ...]:
    if any(value % 1 for value in numbers(typed, option, counts)):
        raise InputError(f"{option} takes whole numbers, not {typed!r}.")
    return tuple(map(int, numbers(typed, option)))


def span(typed: str, option: str) -> tuple[float, float]:
    """One number, or the two ends of a range."""
    values = numbers(typed or "?", option, (1, 2))
    return values[0], values[-1]
