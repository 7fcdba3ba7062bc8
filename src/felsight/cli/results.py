"""felsight export and felsight plot"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import felsight
from felsight.cli import options

ResultFile = Annotated[Path, Argument(help="A result, or a simulated run.")]


def export(
    result: ResultFile,
    output: Annotated[Path, Option("--output", "-o", help="The table (CSV).", show_default=False)],
    by: Annotated[
        str | None,
        Option(help="shot, or a quantity whose axes give the rows.", show_default="the result's main one"),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a result as a table, with a row for each shot or for each region."""
    felsight.export(result, output, by=by, overwrite=overwrite)
    print(f"Wrote {output}.")


def plot(
    result: ResultFile,
    output: Annotated[
        Path, Option("--output", "-o", help="The figure (PNG, PDF or SVG).", show_default=False)
    ],
    shot: Annotated[int | None, Option(min=0, help="Draw the shot with this place in the input.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw a result, or one of its shots."""
    felsight.plot(result, output, shot=shot, overwrite=overwrite)
    print(f"Wrote {output}.")
