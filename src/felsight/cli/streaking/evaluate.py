"""felsight streaking evaluate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result


def evaluate(
    output: Annotated[Path, Option("--output", "-o", help="The report (HTML).", show_default=False)],
    models: Annotated[
        list[str] | None, Argument(help="Names or folders.", show_default="paper mean wiener")
    ] = None,
    shots: Annotated[int, Option(min=2, help="For each scenario.")] = 5000,
    electrons: Annotated[
        float | None, Option(min=1, help="Use counted electrons, not the paper's noise.")
    ] = None,
    instrument: options.InstrumentFile = None,
    maps: Annotated[bool, Option(help="Also map the error by detector, pair and phase.")] = True,
    data: Annotated[Path | None, Option(help="Your own shots, to show the models side by side.")] = None,
    dataset: options.Dataset = None,
    seed: options.Seed = 1,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Score models on fresh simulated shots, in every scenario of the paper, and write a report."""
    result = felsight.streaking.evaluate(
        models,
        output=output,
        shots=shots,
        electrons=electrons,
        instrument=instrument,
        maps=maps,
        data=data,
        dataset=dataset,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    show_result(result, as_json)
