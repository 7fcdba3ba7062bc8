"""felsight inspect"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from felsight.cli import options
from felsight.cli.report import show


def inspect(
    path: Annotated[Path, Argument(metavar="FILE", help="A file, a folder or a quoted pattern.")],
    dataset: options.Dataset = None,
    as_json: options.Json = False,
) -> None:
    """Show what a file holds, what is missing from it, and the command that would analyse it."""
    from felsight.io import survey

    found = survey.inspect(path, dataset)
    show(found.lines, found.summary, as_json)
