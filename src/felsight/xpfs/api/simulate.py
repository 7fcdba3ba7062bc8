"""xpfs.simulate"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from felsight.core.arrays import Array
from felsight.core.calls import Group, command
from felsight.core.devices import CPU, check_device
from felsight.core.errors import InputError
from felsight.core.findings import Findings, concatenated
from felsight.core.outputs import claimed
from felsight.core.progress import progress
from felsight.io.results.nexus import write_shots
from felsight.run.result import Result, load
from felsight.xpfs.api.photons import as_detector
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.simulation.frames import simulate_batches
from felsight.xpfs.simulation.settings import Flaws, Light, Motion

Built = TypeVar("Built")


@dataclass(frozen=True)
class LightOptions(Group):
    # Mean photons a cell, or the two ends of a range.
    kbar: float | Sequence[float] = 0.1
    # The number of modes M, which is 2 without this or the contrast C = 1/√M.
    modes: float | None = None
    contrast: float | None = None
    speckle_px: float | None = None
    jitter: float = 0
    slope: float = 1

    def settings(self) -> Light:
        if self.contrast is not None and self.modes is not None:
            raise InputError("Give either --contrast or --modes.")
        if self.contrast is not None and not 0 < self.contrast <= 1:
            raise InputError(f"--contrast is {self.contrast:g}, and must lie above 0 and at most at 1.")
        values = {key: value for key, value in self.keywords().items() if value is not None}
        if "contrast" in values:
            values["modes"] = round(values.pop("contrast") ** -2, 9)
        return Light.checked(values | {"kbar": _pair(self.kbar, "--kbar")}, "The light")


@dataclass(frozen=True)
class MotionOptions(Group):
    tau: float | None = None
    stretch: float | None = None
    delays: Sequence[float] | None = None
    exposures: Sequence[float] | None = None
    split: float | None = None
    split_jitter: float | None = None
    overlap: float | None = None

    def settings(self) -> Motion | None:
        values = {
            key: np.asarray(value).tolist() for key, value in self.keywords().items() if value is not None
        }
        return Motion.checked(values, "The dynamics") if values else None


@dataclass(frozen=True)
class FlawOptions(Group):
    hot_pixels: int = 0
    cosmic_rays: float = 0

    def settings(self) -> Flaws:
        return Flaws.checked(self.keywords(), "The flaws")


def _pair(values: Any, option: str) -> tuple[Any, Any]:
    """Two numbers, or one for both."""
    listed = np.ravel(values).tolist()
    if len(listed) not in (1, 2):
        raise InputError(f"{option} takes one number or two, not {len(listed)}.")
    return listed[0], listed[-1]


def _either(whole: Built | None, from_options: Built, usual: Built, name: str) -> Built:
    if whole is not None and from_options != usual:
        raise InputError(f"Give either `{name}` or the single options that it holds, not both.")
    return from_options if whole is None else whole


class SimulatedSpeckleRun(Result):
    """`adu` holds the frames, `photons` the true maps, and `values` each frame's k̄, delay and so on."""

    @property
    def adu(self) -> Array:
        return self["frames"]

    @property
    def values(self) -> dict[str, Array]:
        return {name: self[name] for name in self if name not in ("frames", "photons")}


@command("xpfs simulate")
def simulate(
    frames: int = 1000,
    detector: Detector | str | Path = "paper",
    light: Light | None = None,
    *,
    output: str | Path | None = None,
    shape: int | Sequence[int] = (90, 90),
    bin: int | None = None,
    motion: Motion | None = None,
    flaws: Flaws | None = None,
    light_options: LightOptions,
    motion_options: MotionOptions,
    flaw_options: FlawOptions,
    seed: int = 0,
    device: str = CPU,
    overwrite: bool = False,
) -> SimulatedSpeckleRun:
    """Frames in ADU, with their true photon maps. With `output` they are written as they are made.

    `light`, `motion` and `flaws` each stand for several options. Frames are made on the CPU for any `device`.
    """
    check_device(device)
    camera = as_detector(detector)
    cell_px = camera.bin if bin is None else bin
    if frames < 1 or cell_px < 1 or seed < 0:
        raise InputError("--frames and --bin must be 1 or more, and --seed 0 or more.")
    light = _either(light, light_options.settings(), Light(), "light")
    motion = _either(motion, motion_options.settings(), None, "motion")
    flaws = _either(flaws, flaw_options.settings(), Flaws(), "flaws")
    made = simulate_batches(camera, frames, _pair(shape, "--shape"), light, cell_px, motion, flaws, seed)
    batches, beta = (batch.quantities() for batch in made), light.beta(cell_px)
    settings = {
        "beta": beta,
        "bin": cell_px,
        "seed": seed,
        "detector": camera.record,
        "light": light.model_dump(),
        "motion": motion.model_dump() if motion else None,
        "flaws": flaws.model_dump(),
        "device": device,
    }
    summary = {"frames": frames} | settings
    lines = [f"{frames:,} frames simulated. One pulse has β = {beta:.4f} in cells of {cell_px} pixels."]
    if output is None:
        return SimulatedSpeckleRun.of(
            Findings(concatenated(list(batches)), summary, lines, settings), "frames"
        )
    with claimed(output, "HDF5", overwrite) as claim:
        with progress("Frames", frames) as advance:
            write_shots(claim.path, batches, settings, advance)
        run = SimulatedSpeckleRun.of(
            Findings(load(claim.path).quantities, summary, lines, settings), "frames"
        )
        run.write_side_files(claim)
    return run
