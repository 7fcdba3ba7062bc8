"""felsight streaking design"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result


def design(
    rings: Annotated[list[Path], Argument(help="An instrument file for each candidate ring.")],
    output: Annotated[Path, Option("--output", "-o", help="CSV file for the numbers.", show_default=False)],
    shots: Annotated[int, Option(min=10, help="For each ring and each number of failed tubes.")] = 300,
    most_failed: Annotated[int, Option(min=1, max=5, help="Fail from none up to this many tubes.")] = 3,
    electrons_a_tube: Annotated[float, Option(min=2, max=1e5, help="Mean electrons a tube and a shot.")] = 60,
    kick: Annotated[str, Option(help="Kick in eV, or a range.")] = "8,22",
    pacman_shots: Annotated[
        int, Option(min=0, help="Shots of each case that PACMAN gets too; at most a twelfth of --shots.")
    ] = 6,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare candidate rings by the durations they resolve, and by what failed tubes cost."""
    result = felsight.streaking.design(
        rings,
        shots=shots,
        most_failed=most_failed,
        electrons_a_tube=electrons_a_tube,
        kick=options.span(kick, "--kick"),
        pacman_shots=pacman_shots,
        seed=seed,
        output=output,
        overwrite=overwrite,
    )
    show_result(result, as_json)
