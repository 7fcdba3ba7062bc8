"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Output = Annotated[Path, Option("--output", "-o", help="Where to write the result.", show_default=False)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result of that name.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Seed = Annotated[int, Option(min=0, help="Seed of the random numbers.")]
Device = Annotated[Literal["cpu", "cuda"], Option(help="Where the network runs. cuda needs the train extra.")]
InstrumentFile = Annotated[
    Path | None, Option("--instrument", help="Instrument file (TOML).", show_default="the paper's ring")
]
Bin = Annotated[
    int | None,
    Option("--bin", min=1, max=16, help="Side of a speckle cell in pixels.", show_default="the detector's"),
]
Steps = Annotated[int | None, Option(min=1, help="Optimiser steps.", show_default="the recipe's")]
BatchSize = Annotated[int | None, Option(min=2, help="Shots a step.", show_default="the recipe's")]
LearningRate = Annotated[float | None, Option(help="Peak learning rate.", show_default="the recipe's")]
Epochs = Annotated[int | None, Option(min=1, help="How often to validate.", show_default="the recipe's")]
RecipeName = Annotated[Literal["ours", "paper"], Option("--recipe", help="Whose optimiser and schedule.")]
