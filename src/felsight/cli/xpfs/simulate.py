"""felsight xpfs simulate"""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

import felsight
from felsight.cli import options
from felsight.cli.report import show_result
from felsight.core.calls import Group


@dataclass(frozen=True)
class LightOptions(Group):
    kbar: Annotated[str, Option(help="Mean photons a cell, or a range.")] = "0.1"
    modes: Annotated[float | None, Option(help="Number of modes M.", show_default="2")] = None
    contrast: Annotated[float | None, Option(min=1e-3, max=1, help="C = 1/√M, in place of --modes.")] = None
    speckle_px: Annotated[
        float | None, Option(help="FWHM of physical speckle.", show_default="one to a cell")
    ] = None
    jitter: Annotated[float, Option(help="Relative spread of the pulse energy.")] = 0
    slope: Annotated[float, Option(help="Intensity at the last column over the first.")] = 1

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {"kbar": options.span(self.kbar, "--kbar")}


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

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {
            "delays": options.numbers(self.delays, "--delays") or None,
            "exposures": options.numbers(self.exposures, "--exposures") or None,
        }


def simulate(
    output: options.Output,
    light_options: LightOptions,
    motion_options: MotionOptions,
    frames: Annotated[int, Option("--frames", "--shots", min=1, help="How many.")] = 1000,
    detector: Annotated[str, Option(help="Detector file, or paper.")] = "paper",
    shape: Annotated[str, Option(help="Rows,columns in pixels.")] = "90,90",
    bin: options.Bin = None,
    hot_pixels: Annotated[int, Option(help="How many.")] = 0,
    cosmic_rays: Annotated[float, Option(help="Mean number of tracks a frame.")] = 0,
    seed: options.Seed = 0,
    device: Annotated[
        str,
        Option(help="Changes nothing: frames are made on the CPU, and a seed gives the same on any device."),
    ] = "cpu",
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate a run, and store the true photon maps beside its frames."""
    result = felsight.xpfs.simulate(
        frames,
        detector,
        output=output,
        shape=options.whole_numbers(shape or "?", "--shape", (1, 2)),
        bin=bin,
        hot_pixels=hot_pixels,
        cosmic_rays=cosmic_rays,
        seed=seed,
        device=device,
        overwrite=overwrite,
        **options.keywords(light_options, motion_options),
    )
    show_result(result, as_json)
