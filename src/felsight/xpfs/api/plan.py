"""xpfs.plan"""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from felsight.core.calls import command
from felsight.core.errors import InputError
from felsight.core.outputs import claimed
from felsight.run.result import Result
from felsight.run.workers import on_one_thread
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.presets import load_detector
from felsight.xpfs.relaxation.planning import Experiment, planned
from felsight.xpfs.relaxation.request import FitRequest

# In units of τ. They follow |f|² from 0.8 down to 0.02.
_USUAL_DELAYS = (0.1, 0.25, 0.5, 1.0, 2.0)
_LARGEST = {
    "kbar": 100,
    "beta": 1,
    "overlap": 1,
    "bin": 16,
    "speckle-px": 50,
    "tau-precision": 1,
    "precision": 1,
}


def _check_ranges(values: dict[str, float | None]) -> None:
    for name, value in values.items():
        if value is not None and not (0 < value <= _LARGEST.get(name, math.inf) and math.isfinite(value)):
            limit = f" and at most {_LARGEST[name]}" if name in _LARGEST else ""
            raise InputError(f"--{name} must be above 0{limit}, not {value:g}.")


def _delays_in_taus(delays: Sequence[float] | None, tau: float | None) -> list[float]:
    if delays is None:
        return list(_USUAL_DELAYS)
    if tau is None:
        raise InputError("--delays needs --tau, the relaxation time that you expect, in the same unit.")
    ratios = np.abs(np.atleast_1d(delays)) / tau
    if not (np.isfinite(ratios).all() and ratios.any()):
        raise InputError("--delays needs a finite delay above zero.")
    return ratios.tolist()


@command("xpfs plan")
def plan(
    detector: Detector | str | Path | None = None,
    *,
    kbar: float,
    beta: float,
    pixels: int,
    rate: float,
    bin: int | None = None,
    speckle_px: float | None = None,
    precision: float = 0.02,
    tau_precision: float = 0.1,
    tau: float | None = None,
    delays: Sequence[float] | None = None,
    overlap: float = 1.0,
    stretch: float | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
) -> Result:
    """The frames and minutes that a wanted error in β or τ takes, and the best cell size.

    `kbar` and `beta` are those of cells of `bin` pixels, in a region of `pixels` pixels, at `rate` frames a
    second. Without a `detector`, photons are counted without fault. `tau_precision` is relative.
    """
    ranges = {
        "kbar": kbar,
        "beta": beta,
        "pixels": pixels,
        "rate": rate,
        "bin": bin,
        "speckle-px": speckle_px,
    }
    _check_ranges(
        ranges | {"precision": precision, "tau-precision": tau_precision, "tau": tau, "overlap": overlap}
    )
    request = FitRequest(given={} if stretch is None else {"stretch": stretch})
    request.check("delay")
    camera = load_detector(detector) if isinstance(detector, str | Path) else detector
    cell_px = bin or (camera.bin if camera else 1)
    if pixels < 4 * cell_px**2:
        raise InputError(
            f"--pixels counts all of the region's pixels, and {pixels} are fewer than four cells."
        )
    experiment = Experiment(camera, cell_px, kbar, beta, pixels, rate, speckle_px)
    work = partial(
        planned, experiment, precision, tau_precision, _delays_in_taus(delays, tau), overlap, request
    )
    if output is None:
        return Result.of(on_one_thread(work), "frames_needed")
    with claimed(output, "HDF5", overwrite) as claim:
        result = Result.of(on_one_thread(work), "frames_needed")
        result.write_to(claim)
    return result
