"""felsight streaking calibrate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import felsight
from felsight.cli import options
from felsight.cli.options import Selection, keywords
from felsight.cli.report import show_result


def calibrate(
    inputs: Annotated[
        list[Path],
        Argument(
            metavar="SCAN...",
            help="Raw traces, or a CSV with the columns tof, photon_energy_eV and peak_sample.",
        ),
    ],
    output: options.Output,
    selection: Selection,
    instrument: options.InstrumentFile = None,
    energy: Annotated[
        str | None, Option(help="The per-shot value that holds the scan's energy, in eV.")
    ] = None,
    monitor: Annotated[str | None, Option(help="Per-shot pulse energy, to divide out its drift.")] = None,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Calibrate the tubes on a photoline scan, and write their laws and electronics to a file."""
    result = felsight.streaking.calibrate(
        inputs,
        instrument,
        energy=energy,
        monitor=monitor,
        output=output,
        overwrite=overwrite,
        **keywords(selection),
    )
    show_result(result, as_json)
