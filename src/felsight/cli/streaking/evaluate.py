"""felsight streaking evaluate"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from felsight.cli import options
from felsight.cli.report import show
from felsight.core.errors import InputError
from felsight.core.progress import progress

if TYPE_CHECKING:
    from felsight.io.report_page import Page
    from felsight.streaking.training.evaluation import Bench, Scores


def _tables(
    page: "Page", names: list[str], scores: dict[str, "Scores"], published: dict[str, dict[str, float]]
) -> None:
    heading = ["Failed", *scores]
    tables = (
        (
            "MSE",
            "Over all pixels. This is what the paper's tables call RMSE.",
            lambda s, at: f"{s.mse[at]:.2e}",
        ),
        ("RMSE", "The square root of the MSE.", lambda s, at: f"{s.mse[at] ** 0.5:.4f}"),
        ("MSE of the rebuilt detectors alone", "", lambda s, at: f"{s.rebuilt_mse[at]:.2e}"),
        (
            "Behind the best model",
            "The paired 99% interval of the difference in MSE. One that leaves out zero is significant.",
            lambda s, at: (
                "{:.1e} to {:.1e}".format(*s.behind_best[at]) if s.behind_best[at].any() else "best"
            ),
        ),
        (
            "Coverage of the 90% interval",
            "Over all pixels, and over rebuilt detectors.",
            lambda s, at: f"{s.coverage_90[at]:.3f} / {s.rebuilt_coverage_90[at]:.3f}",
        ),
    )
    for title, text, cell in tables:
        rows = [
            [name, *(cell(found, at).replace("nan", "–") for found in scores.values())]
            for at, name in enumerate(names)
        ]
        for name, values in published.items() if title == "MSE" else ():
            rows.append(
                [f"Published: {name}", *(f"{values[key]:.2e}" if key in values else "–" for key in scores)]
            )
        page.section(title, text)
        page.table(heading, rows)


def _maps(page: "Page", names: list[str], bench: "Bench", shots: int) -> None:
    from felsight.streaking.figures import evaluate as figures

    each = max(2, shots // 40)
    by_pair = bench.by_pair(each)
    page.section("By failed detector, and by pair", f"The same {each:,} shots for every choice.")
    page.figure(figures.by_position(names, by_pair), "MSE against the failed detector")
    page.figure(
        figures.maps(names, by_pair, "Other failed detector", 1), "MSE for each pair of failed detectors"
    )
    if bench.noise is None:
        each = max(1, shots // 400)
        page.section("By phase", f"One peak at each phase step, {each:,} shots for each square.")
        page.figure(
            figures.maps(names, bench.by_phase(each), "Phase step", 0),
            "MSE against phase and failed detector",
        )


def _users_shots(page: "Page", bench: "Bench", data: Path, dataset: str | None) -> None:
    from felsight.core.lead import first_shots
    from felsight.io.layout import Wanted
    from felsight.io.run import open_run
    from felsight.streaking.api.options import shots_of
    from felsight.streaking.figures.evaluate import side_by_side
    from felsight.streaking.restoration.restorer import Restorer
    from felsight.streaking.tubes.intake import ShotIntake

    instrument, restorers = bench.instrument, bench.restorers
    first = first_shots(shots_of(open_run([data], Wanted(instrument.shape), dataset), instrument), 64)
    shots = ShotIntake.prepare(instrument, (), instrument.shape[1] // 2, "judged", first).shots(first)
    if not len(shots.images):
        raise InputError(f"More than half the detectors of {data} have failed.")
    restorers = restorers + [Restorer("wiener")] * all(restorer.name != "wiener" for restorer in restorers)
    page.section(
        f"On {data.name}",
        "The brightest of the first shots: as it is, and with detectors 8 and 13 hidden. "
        "A model trained on the paper's protocol takes counted electrons for noise, and comes out blank.",
    )
    page.figure(side_by_side(restorers, shots, instrument, (8, 13)), "One shot as each model restores it")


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
    from felsight.core.atomic import check_outputs
    from felsight.io.report_page import Page
    from felsight.streaking.physics.failures import SCENARIOS
    from felsight.streaking.physics.instrument import PAPER, Instrument
    from felsight.streaking.restoration.restorer import Restorer
    from felsight.streaking.simulation.physical import Noise
    from felsight.streaking.training.evaluation import PUBLISHED_MSE, Bench

    check_outputs([output], [instrument, data], overwrite)
    names = models or ["default" if electrons else "paper", "mean", "wiener"]
    ring = Instrument.read(instrument) if instrument else PAPER
    restorers = [Restorer.load(name, device).for_ring(ring) for name in names]
    bench = Bench(
        restorers, ring, Noise.checked({"electrons": electrons}, "--electrons") if electrons else None, seed
    )
    protocol = (
        f"{electrons:g} Poisson electrons a shot, scaled to a clean maximum of 1"
        if electrons
        else "the paper's protocol"
    )
    page, users = Page("Restoration of streaking shots"), Page("")
    if data:
        _users_shots(users, bench, data, dataset)
    page.section(
        "Method",
        f"{shots:,} fresh shots for each scenario under {protocol}, seed {seed}. "
        "Every model is told which detectors failed.",
    )
    with progress("Scenarios", len(SCENARIOS)) as advance:
        scores = bench.scenarios(shots, advance)
    _tables(page, names, scores, {} if electrons else PUBLISHED_MSE)
    if maps:
        _maps(page, names, bench, shots)
    page.parts += users.parts
    page.write(output)
    lines = [
        f"{name}: MSE {mse:.3e} with 1-3 failed detectors."
        for name, mse in zip(names, scores["1-3"].mse, strict=True)
    ]
    show(
        lines,
        {"models": names, "scenarios": {name: asdict(found) for name, found in scores.items()}},
        as_json,
        {"output": output},
    )
