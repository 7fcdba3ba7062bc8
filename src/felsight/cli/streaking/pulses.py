"""felsight streaking pulses"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.options import Selection, Work, keywords
from felsight.cli.report import show_result
from felsight.cli.streaking.options import RingOptions


def pulses(
    inputs: options.Inputs,
    work: Work,
    selection: Selection,
    ring: RingOptions,
    method: Annotated[Literal["likelihood", "pacman"], Option(help="Ours, or the baseline.")] = "likelihood",
    largest_kick: Annotated[float | None, Option(help="In eV.", show_default="0.6 of the window")] = None,
    save_instrument: Annotated[
        Path | None, Option(help="Write the instrument that the run calibrated to this TOML file.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Find each shot's duration, kick and spectrogram, on a ring that the run calibrates."""
    given = keywords(work, selection, ring)
    result = felsight.streaking.pulses(
        inputs, method=method, largest_kick=largest_kick, save_instrument=save_instrument, **given
    )
    show_result(result, as_json)
