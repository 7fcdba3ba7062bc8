"""felsight xpfs simulate"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from felsight.cli import options
from felsight.cli.report import figure_beside, show
from felsight.core.calls import Group
from felsight.core.errors import InputError
from felsight.core.progress import progress


@dataclass(frozen=True)
class LightOptions(Group):
    kbar: Annotated[str, Option(help="Mean photons a cell, or a range.")] = "0.1"
    modes: Annotated[float | None, Option(help="Number of modes M.", show_default="2")] = None
    speckle_px: Annotated[
        float | None, Option(help="FWHM of physical speckle.", show_default="one to a cell")
    ] = None
    jitter: Annotated[float, Option(help="Relative spread of the pulse energy.")] = 0
    slope: Annotated[float, Option(help="Intensity at the last column over the first.")] = 1


@dataclass(frozen=True)
class MotionOptions(Group):
    tau: Annotated[float | None, Option(help="Relaxation time, for a delay scan or an exposure series.")] = (
        None
    )
    stretch: Annotated[float | None, Option(help="Exponent of the decay.", show_default="1")] = None
    delays: Annotated[str | None, Option(help="Delays between two pulses, as in 0,1,3,10.")] = None
    exposures: Annotated[str | None, Option(help="Exposure times, as in 1,3,10.")] = None
    split: Annotated[float | None, Option(help="The first pulse's mean share.", show_default="0.5")] = None
    split_jitter: Annotated[float | None, Option(help="Its standard deviation.", show_default="0.1")] = None
    overlap: Annotated[float | None, Option(help="Of the two pulses.", show_default="1")] = None


def simulate(
    output: options.Output,
    light_options: LightOptions,
    motion_options: MotionOptions,
    frames: Annotated[int, Option("--frames", "--shots", min=1, help="How many.")] = 1000,
    detector: Annotated[str, Option(help="Detector file, or paper.")] = "paper",
    shape: Annotated[str, Option(help="Rows,columns in pixels.")] = "90,90",
    cell_px: options.Bin = None,
    contrast: Annotated[float | None, Option(min=1e-3, max=1, help="C = 1/√M, in place of --modes.")] = None,
    hot_pixels: Annotated[int, Option(help="How many.")] = 0,
    cosmic_rays: Annotated[float, Option(help="Mean number of tracks a frame.")] = 0,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate a run, and store the true photon maps beside its frames."""
    from felsight.core.atomic import check_outputs
    from felsight.core.figures import panels, save_figure
    from felsight.io.nexus import write_shots
    from felsight.xpfs.figures.frames import draw_frame
    from felsight.xpfs.physics.presets import load_detector
    from felsight.xpfs.simulation.frames import Flaws, Light, Motion, simulate_batches

    if contrast and light_options.modes:
        raise InputError("Give either --contrast or --modes.")
    check_outputs([output], [Path(detector)], overwrite)
    figure, camera = figure_beside(output, overwrite), load_detector(detector)
    modes = round(contrast**-2, 9) if contrast else 2 if light_options.modes is None else light_options.modes
    light = Light.checked(
        asdict(light_options) | {"kbar": options.span(light_options.kbar, "--kbar"), "modes": modes},
        "The light",
    )
    moving = {key: value for key, value in asdict(motion_options).items() if value is not None}
    moving |= {
        key: options.numbers(moving[key], f"--{key}") for key in moving.keys() & {"delays", "exposures"}
    }
    motion = Motion.checked(moving, "The dynamics") if moving else None
    flaws = Flaws.checked({"hot_pixels": hot_pixels, "cosmic_rays": cosmic_rays}, "The flaws")
    sides, cell_px = options.whole_numbers(shape or "?", "--shape", (1, 2)), cell_px or camera.bin
    arguments = camera, frames, (sides[0], sides[-1]), light, cell_px, motion, flaws, seed, device
    settings = {"beta": light.beta(cell_px), "bin": cell_px, "seed": seed, "detector": camera.record}
    settings |= {
        "light": light.model_dump(),
        "motion": motion and motion.model_dump(),
        "flaws": flaws.model_dump(),
        "device": device,
    }
    with progress("Frames", frames) as advance:
        write_shots(output, (batch.quantities() for batch in simulate_batches(*arguments)), settings, advance)
    first, (drawing, axes) = next(simulate_batches(*arguments)), panels(1, 2, 4.4, 3.6)
    draw_frame(axes, first.adu[0], first.photons[0], cell_px, "Frame 0")
    save_figure(drawing, figure)
    line = (
        f"{frames:,} frames simulated. "
        f"One pulse has β = {light.beta(cell_px):.4f} in cells of {cell_px} pixels."
    )
    show([line], {"frames": frames} | settings, as_json, {"output": output, "figure": figure})
