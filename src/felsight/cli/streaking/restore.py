"""felsight streaking restore and check"""

from pathlib import Path
from typing import Annotated

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.options import Selection, Work, keywords
from felsight.cli.report import show_result
from felsight.cli.streaking.options import ModelName, RingOptions


def restore(
    inputs: options.Inputs,
    work: Work,
    selection: Selection,
    ring: RingOptions,
    model: ModelName = "default",
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Denoise each shot and rebuild its failed detectors."""
    given = keywords(work, selection, ring)
    show_result(felsight.streaking.restore_in_full(inputs, model=model, device=device, **given), as_json)


def check(
    inputs: options.Inputs,
    selection: Selection,
    ring: RingOptions,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write a result and its figure.")
    ] = None,
    model: ModelName = "default",
    max_shots: Annotated[int, Option(min=1, help="How many of the first shots to use.")] = 1024,
    workers: options.Workers = 1,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Score a model on your own data, by hiding each healthy detector in turn."""
    result = felsight.streaking.check(
        inputs,
        output=output,
        model=model,
        max_shots=max_shots,
        workers=workers,
        device=device,
        overwrite=overwrite,
        **keywords(selection, ring),
    )
    show_result(result, as_json)
