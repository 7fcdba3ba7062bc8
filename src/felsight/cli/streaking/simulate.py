"""felsight streaking simulate"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result
from felsight.core.calls import Group


@dataclass(frozen=True)
class NoiseOptions(Group):
    electrons: Annotated[float, Option(help="Mean streaked electrons a shot.")] = 1000
    pulse_height_spread: Annotated[float, Option(help="Relative spread of one electron's signal.")] = 0.2
    background: Annotated[float, Option(help="Unstreaked electrons, as a share of the signal.")] = 0.05
    electronic: Annotated[float, Option(help="Electronic noise a pixel, in electrons.")] = 0.1
    spike_probability: Annotated[float, Option(help="Chance of a spike in each pixel.")] = 0.001
    gain_spread: Annotated[float, Option(help="Relative spread of the tubes' gains.")] = 0.05


@dataclass(frozen=True)
class BeamOptions(Group):
    pulse: Annotated[
        Literal["spiky", "sase", "gaussian", "double"], Option(help="The kind of X-ray pulse.")
    ] = "spiky"
    fwhm: Annotated[str | None, Option(help="In fs, or a range: of each Gaussian, or of the envelope.")] = (
        None
    )
    delay: Annotated[str | None, Option(help="In fs, or a range: between a double pulse's halves.")] = None
    bandwidth: Annotated[float | None, Option(help="FWHM in eV.")] = None
    jitter: Annotated[float, Option(help="Standard deviation of the photon energy, in eV.")] = 0.0

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {
            "fwhm": _range(self.fwhm, "--fwhm"),
            "delay": _range(self.delay, "--delay"),
        }


def _range(typed: str | None, option: str) -> tuple[float, float] | None:
    return options.span(typed, option) if typed else None


def simulate(
    output: options.Output,
    physical: NoiseOptions,
    beam: BeamOptions,
    shots: Annotated[int, Option(min=1, help="How many.")] = 1000,
    noise: Annotated[
        Literal["physical", "paper"], Option(help="Counted electrons, or the paper's.")
    ] = "physical",
    instrument: options.InstrumentFile = None,
    kick: Annotated[
        str | None, Option(help="Kick in eV, or a range.", show_default="8 to 40% of the window")
    ] = None,
    failed: Annotated[str | None, Option(help="Detectors that read zero in every shot, as in 8,13.")] = None,
    random_failures: Annotated[str | None, Option(help="How many fail in each shot, as in 1,3.")] = None,
    seed: options.Seed = 0,
    device: Annotated[
        str, Option(help="Shots are made on the CPU, so a seed gives the same ones on any device.")
    ] = "cpu",
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate a run, and store the truth beside its shots."""
    run = felsight.streaking.simulate(
        shots,
        noise,
        instrument=instrument,
        kick=_range(kick, "--kick"),
        failed=options.whole_numbers(failed, "--failed") or None,
        random_failures=_range(random_failures, "--random-failures"),
        seed=seed,
        device=device,
        output=output,
        overwrite=overwrite,
        **options.keywords(physical, beam),
    )
    show_result(run, as_json)
