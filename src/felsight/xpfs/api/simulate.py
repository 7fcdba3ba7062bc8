"""Simulate a run of speckle frames, with its truth."""

from typing import Any

import numpy as np

from felsight.core.arrays import Array
from felsight.core.errors import InputError
from felsight.core.findings import Findings
from felsight.options.declaring import Options
from felsight.options.functions import command
from felsight.options.xpfs_simulation import (
    FlawOptions,
    LightOptions,
    MotionOptions,
    SpeckleSimulationOptions,
)
from felsight.run.result import Result
from felsight.run.simulating import simulated_run
from felsight.xpfs.api.photons import as_detector
from felsight.xpfs.simulation.frames import simulate_batches
from felsight.xpfs.simulation.settings import Flaws, Light, Motion


def _given(options: Options, group: type[Options]) -> dict[str, Any]:
    values = options.values_of(group)
    return {name: np.asarray(value).tolist() for name, value in values.items() if value is not None}


def _light(options: LightOptions) -> Light:
    if options.contrast is not None and options.modes is not None:
        raise InputError("Give either --contrast or --modes.")
    values = _given(options, LightOptions)
    if "contrast" in values:
        values["modes"] = round(values.pop("contrast") ** -2, 9)
    return Light.checked(values | {"kbar": _pair(options.kbar, "--kbar")}, "The light")


def _motion(options: MotionOptions) -> Motion | None:
    values = _given(options, MotionOptions)
    return Motion.checked(values, "The dynamics") if values else None


def _pair(values: Any, option: str) -> tuple[Any, Any]:
    """Return two numbers, where one may stand for both."""
    listed = np.ravel(values).tolist()
    if len(listed) not in (1, 2):
        raise InputError(f"{option} takes one number or two, not {len(listed)}.")
    return listed[0], listed[-1]


def _check_given_once(options: SpeckleSimulationOptions) -> None:
    for name, group in (("light", LightOptions), ("motion", MotionOptions), ("flaws", FlawOptions)):
        if getattr(options, name) is not None and options.changed(group):
            raise InputError(f"Give either `{name}` or the single options that it holds, not both.")


class SimulatedSpeckleRun(Result):
    """`adu` holds the frames, `photons` the true maps, and `values` each frame's k̄, delay and so on."""

    @property
    def adu(self) -> Array:
        return self["frames"]

    @property
    def values(self) -> dict[str, Array]:
        return {name: self[name] for name in self if name not in ("frames", "photons")}


@command("xpfs simulate", SpeckleSimulationOptions)
def simulate(options: SpeckleSimulationOptions) -> SimulatedSpeckleRun:
    """Simulate frames with their true photon maps. With `output` they are written as they are made.

    Returns
    -------
    Result
        `adu` holds the frames in ADU, `photons` the true maps, and `values` each frame's k̄, delay and so on.

    Examples
    --------
    >>> run = xpfs.simulate(100, kbar=0.5, modes=4)
    >>> run.adu.shape, run.photons.mean()
    """
    _check_given_once(options)
    camera, frames, seed = as_detector(options.detector), options.frames, options.seed
    cell_px, shape = options.bin or camera.bin, _pair(options.shape, "--shape")
    light = options.light or _light(options)
    motion = options.motion or _motion(options)
    flaws = options.flaws or Flaws.checked(_given(options, FlawOptions), "The flaws")
    made = simulate_batches(camera, frames, shape, light, cell_px, motion, flaws, seed)
    batches, beta = (batch.quantities() for batch in made), light.beta(cell_px)
    settings = {
        "beta": beta,
        "bin": cell_px,
        "seed": seed,
        "detector": camera.record,
        "light": light.model_dump(),
        "motion": motion.model_dump() if motion else None,
        "flaws": flaws.model_dump(),
    }
    lines = [f"{frames:,} frames simulated. One pulse has β = {beta:.4f} in cells of {cell_px} pixels."]
    found = Findings({}, {"frames": frames} | settings, lines, settings)
    return simulated_run(SimulatedSpeckleRun, options, batches, frames, found, "frames")
