"""felsight streaking simulate"""

from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.report import figure_beside, show
from felsight.core.calls import Group
from felsight.core.errors import InputError
from felsight.core.progress import progress


@dataclass(frozen=True)
class NoiseOptions(Group):
    electrons: Annotated[float, Option(help="Mean streaked electrons a shot.")] = 1000
    pulse_height_spread: Annotated[float, Option(help="Relative spread of one electron's signal.")] = 0.2
    background: Annotated[float, Option(help="Unstreaked electrons, as a share of the signal.")] = 0.05
    electronic: Annotated[float, Option(help="Electronic noise a pixel, in electrons.")] = 0.1
    spike_probability: Annotated[float, Option(help="Chance of a spike in each pixel.")] = 0.001
    gain_spread: Annotated[float, Option(help="Relative spread of the tubes' gains.")] = 0.05


def simulate(
    output: options.Output,
    physical: NoiseOptions,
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
    device: options.Device = "cpu",
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate a run, and store the truth beside its shots."""
    from felsight.core.atomic import check_outputs
    from felsight.core.figures import save_figure
    from felsight.io.nexus import write_shots
    from felsight.streaking.figures.simulate import draw
    from felsight.streaking.physics.failures import Scenario
    from felsight.streaking.physics.instrument import PAPER, Instrument
    from felsight.streaking.simulation.physical import Noise
    from felsight.streaking.simulation.shots import simulate_batches

    if noise == "paper" and physical != NoiseOptions():
        raise InputError("The paper's protocol fixes the noise. Leave out --electrons and the like.")
    counts = options.whole_numbers(random_failures, "--random-failures", (1, 2)) or (0,)
    if (failed and random_failures) or not 0 <= counts[0] <= counts[-1]:
        raise InputError("Give either --failed, or --random-failures with the lower number first.")
    check_outputs([output], [instrument], overwrite)
    figure = figure_beside(output, overwrite)
    ring = Instrument.read(instrument) if instrument else PAPER
    failures = Scenario(counts[0], counts[-1], 0.5, fixed=options.whole_numbers(failed, "--failed"))
    model = Noise.checked(asdict(physical), "The noise") if noise == "physical" else None
    arguments = model, ring, options.span(kick, "--kick") if kick else None, failures, seed
    settings = {
        "noise": model.model_dump() if model else noise,
        "instrument": ring.model_dump(mode="json"),
        "seed": seed,
        "device": device,
    }
    with progress("Shots", shots) as advance:
        write_shots(
            output,
            (batch.quantities(ring) for batch in simulate_batches(shots, *arguments)),
            settings,
            advance,
        )
    save_figure(draw(felsight.load(output), None), figure)
    show(
        [f"{shots:,} shots simulated with {noise} noise."],
        {"shots": shots} | settings,
        as_json,
        {"output": output, "figure": figure},
    )
