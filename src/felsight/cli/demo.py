"""felsight demo"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.report import show


def demo(
    output: Annotated[
        Path, Option("--output", "-o", help="A folder for the runs, results and figures.")
    ] = Path("felsight-demo"),
    live: Annotated[
        bool, Option("--live", help="Stream simulated shots and analyse them live, with its page.")
    ] = False,
    job: Annotated[Literal["streaking", "xpfs"], Option(help="Which instrument --live shows.")] = "streaking",
    port: Annotated[int, Option(min=0, max=65535, help="Of the live page.")] = 8050,
    max_shots: Annotated[int | None, Option(min=1, help="Stop the live demo after this many.")] = None,
    as_json: options.Json = False,
) -> None:
    """Simulate a run for each instrument, analyse it, and print the answers beside the truth."""
    found = felsight.demo(output, live=live, job=job, port=port, max_shots=max_shots)
    show(found.lines, found.summary, as_json, found.written)
