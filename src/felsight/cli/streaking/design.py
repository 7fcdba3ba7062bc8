"""felsight streaking design"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from felsight.cli import options
from felsight.cli.report import figure_beside, show
from felsight.core.progress import progress


def design(
    rings: Annotated[list[Path], Argument(help="An instrument file for each candidate ring.")],
    output: Annotated[Path, Option("--output", "-o", help="CSV file for the numbers.", show_default=False)],
    shots: Annotated[int, Option(min=10, help="For each ring and each number of failed tubes.")] = 300,
    most_failed: Annotated[int, Option(min=1, max=5, help="Fail from none up to this many tubes.")] = 3,
    electrons_a_tube: Annotated[float, Option(min=2, max=1e5, help="Mean electrons a tube and a shot.")] = 60,
    kick: Annotated[str, Option(help="Kick in eV, or a range.")] = "8,22",
    seed: options.Seed = 0,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare candidate rings by how much is lost when tubes fail."""
    from felsight.core.atomic import check_outputs
    from felsight.core.figures import save_figure
    from felsight.io.table import write_table
    from felsight.streaking.physics.instrument import Instrument
    from felsight.streaking.training.design import design_figure, losses

    check_outputs([output], rings, overwrite)
    figure, lost = figure_beside(output, overwrite), {}
    distinct = len({path.stem for path in rings}) == len(rings)
    instruments = {path.stem if distinct else str(path): Instrument.read(path) for path in rings}
    with progress("Rings", len(rings)) as advance:
        for name, ring in instruments.items():
            lost[name] = losses(
                ring, shots, most_failed, electrons_a_tube, options.span(kick, "--kick"), seed
            )
            advance(len(lost))
    rows = [(name, count) for name in lost for count in range(most_failed + 1)]
    columns: dict[str, list[object]] = {
        "ring": [name for name, _ in rows],
        "failed": [count for _, count in rows],
    }
    for key in ("image_error", "kick_error_ev", "profile_error"):
        for part, heading in enumerate((key, f"{key}_se")):
            columns[heading] = [float(f"{getattr(lost[name], key)[part, count]:.4g}") for name, count in rows]
    write_table(output, columns)
    save_figure(design_figure(lost), figure)
    lines = [
        f"{name}: with {most_failed} failed, the image error goes from {found.image_error[0, 0]:.3f} "
        f"to {found.image_error[0, -1]:.3f}, and the misplaced share of the time profile from "
        f"{found.profile_error[0, 0]:.1%} to {found.profile_error[0, -1]:.1%}."
        for name, found in lost.items()
    ]
    show(lines, columns, as_json, {"output": output, "figure": figure})
