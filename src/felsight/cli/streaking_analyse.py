"""felsight streaking restore, pulses and check"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from felsight.cli import options
from felsight.cli.files import Files
from felsight.cli.report import show
from felsight.cli.ring_options import ModelName, RingOptions

if TYPE_CHECKING:
    from felsight.core.analysis import Plan
    from felsight.core.batch import Source
    from felsight.io.run import Run
    from felsight.streaking.physics.instrument import Instrument


def shots_of(run: "Run", instrument: "Instrument") -> "Source":
    from felsight.io.traces import PulseTrains

    spacing = instrument.pulse_spacing_samples
    return PulseTrains(run, instrument.pulses_per_trace, spacing) if spacing else run


def _analyse(
    files: Files,
    ring: RingOptions,
    plan: "Plan",
    instrument: "Instrument",
    shown: str,
    draw: Callable[..., Any],
) -> None:
    from felsight.io.layout import Wanted

    run = files.open(Wanted(instrument.shape), [ring.monitor])
    files.analyse(plan, run, shown, draw, [ring.instrument], shots_of(run, instrument))


def restore(
    files: Files, ring: RingOptions, model: ModelName = "default", device: options.Device = "cpu"
) -> None:
    """Denoise each shot and rebuild its failed detectors."""
    from felsight.streaking.figures import restoration_figure

    plan = ring.restore_plan(model, device)
    _analyse(files, ring, plan, plan.ring, "restored", restoration_figure)


def pulses(
    files: Files,
    ring: RingOptions,
    method: Annotated[Literal["likelihood", "pacman"], Option(help="Ours, or the baseline.")] = "likelihood",
    largest_kick: Annotated[float | None, Option(help="In eV.", show_default="0.6 of the window")] = None,
) -> None:
    """Find each shot's kick, spectrogram and time profile."""
    from felsight.streaking.figures import pulses_figure

    plan = ring.pulses_plan(method, largest_kick)
    _analyse(files, ring, plan, plan.instrument, "profile", pulses_figure)


def check(
    inputs: options.Inputs,
    ring: RingOptions,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write a result and its figure.")
    ] = None,
    model: ModelName = "default",
    max_shots: Annotated[int, Option(min=1, help="How many of the first shots to use.")] = 1024,
    dataset: options.Dataset = None,
    keep: options.Keep = None,
    workers: Annotated[int, Option(min=1, max=1024, help="Processes on this machine.")] = 1,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model on your own data, by hiding each healthy detector in turn."""
    from felsight.core.batch import Head
    from felsight.io.layout import Wanted
    from felsight.run.offline import analyse_to_file
    from felsight.run.workers import Workers
    from felsight.streaking.restoration.check import CheckPlan, check_figure

    plan = ring.restore_plan(model, device)
    files = Files(inputs, Path(), dataset, keep, workers=workers, as_json=as_json, overwrite=overwrite)
    run = files.open(Wanted(plan.ring.shape), [ring.monitor])
    source = Head(shots_of(run, plan.ring), max_shots)
    if output:
        replace(files, output=output).analyse(
            CheckPlan(plan), run, "model_mse", check_figure, [ring.instrument], source
        )
        return
    with TemporaryDirectory() as folder:
        result = analyse_to_file(
            CheckPlan(plan), source, Path(folder) / "check.h5", "", {}, Workers(workers)
        ).result
    show(result.lines, result.summary, as_json)
