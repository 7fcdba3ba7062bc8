"""felsight xpfs evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from felsight.cli import options
from felsight.cli.report import show

if TYPE_CHECKING:
    from felsight.xpfs.counting.counter import Counter
    from felsight.xpfs.physics.detector import Detector


def _counter(name: str, detector: "Detector", cell_px: int) -> "Counter":
    from felsight.learning.model import load_model
    from felsight.xpfs.counting.counter import Counter, choose_model

    if name in ("droplet", "network"):
        return Counter(
            detector, cell_px, None if name == "droplet" else choose_model("network", None, detector, cell_px)
        )
    is_unet = load_model("xpfs", name, ("network", "droplet")).card.architecture == "unet"
    return Counter(detector, cell_px, choose_model("unet" if is_unet else "network", name, detector, cell_px))


def evaluate(
    output: Annotated[Path, Option("--output", "-o", help="The report (HTML).", show_default=False)],
    counters: Annotated[
        list[str] | None,
        Argument(help="network, droplet, or model names or folders.", show_default="network droplet"),
    ] = None,
    detector: Annotated[str, Option(help="Detector file, or paper.")] = "paper",
    cell_px: options.Bin = None,
    frames: Annotated[int, Option(min=2, max=50_000, help="At each contrast of the lowest k̄ range.")] = 1000,
    seed: options.Seed = 1,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Score photon counters on fresh simulated frames, and write a report."""
    from felsight.core.atomic import check_outputs
    from felsight.io.report_page import Page
    from felsight.xpfs.physics.presets import load_detector
    from felsight.xpfs.training import evaluation

    check_outputs([output], [Path(detector)], overwrite)
    given, camera = counters or ["network", "droplet"], load_detector(detector)
    chosen = [_counter(name, camera, cell_px or camera.bin) for name in given]
    names = [Path(name).name for name in given]
    found = evaluation.accuracy(chosen, frames, seed)
    (by_kbar, by_side) = evaluation.rates(chosen, seed)
    ranges = [f"k̄ {low:g} to {high:g}" for low, high in evaluation.RANGES]
    page = Page("Photon counters")
    page.section(
        "Method",
        f"Detector {detector}, independent speckle, C from 0.1 to 1, seed {seed}. "
        "Contrasts are the paper's estimator, with no correction.",
    )
    tables = {
        "wrong_cells": ("Wrong cells", found.wrong, "{:.3%}"),
        "correlation": ("Correlation of measured and true contrast", found.correlation, "{:.4f}"),
        "contrast_error": (
            "Root-mean-square contrast error, against the true maps",
            found.contrast_error,
            "{:.4f}",
        ),
    }
    for title, values, form in tables.values():
        page.section(title)
        page.table(
            ["Counter", *ranges],
            [[name, *map(form.format, row)] for name, row in zip(names, values, strict=False)],
        )
    page.section("Parity and accuracy")
    page.figure(
        evaluation.parity_figure(names, found), "Measured against true contrast, and wrong cells against k̄"
    )
    page.section("Confusion", "Per cent of the cells with each true count. 8 stands for 8 or more.")
    page.figure(evaluation.confusion_figure(names, found), "Confusion matrices")
    page.section("Rate", "From charge in memory to photon maps, on one core.")
    page.figure(
        evaluation.rate_figure(names, by_kbar, by_side, chosen[0].cell_px), "Rate against k̄ and frame size"
    )
    page.write(output)
    summary = {
        "counters": names,
        "ranges": evaluation.RANGES,
        "rate_kbars": evaluation.RATE_KBARS,
        "rate_by_kbar": by_kbar,
    }
    summary |= {key: values[: len(names)] for key, (_, values, _) in tables.items()}
    lines = [
        f"{name}: {row[0]:.3%} of cells wrong at {ranges[0]}, {row[3]:.2%} at {ranges[3]}."
        for name, row in zip(names, found.wrong, strict=False)
    ]
    show(lines, summary, as_json, {"output": output})
