"""Plan a shift: find the frames that a wanted error takes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from felsight.core.errors import InputError
from felsight.core.outputs import claimed_if_named
from felsight.options.functions import command
from felsight.options.xpfs_simulation import PlanOptions
from felsight.run.result import Result
from felsight.run.workers import on_one_thread
from felsight.xpfs.physics.presets import load_detector
from felsight.xpfs.relaxation.planning import Experiment, planned
from felsight.xpfs.relaxation.request import FitRequest

# In units of τ. They follow |f|² from 0.8 down to 0.02.
_USUAL_DELAYS = (0.1, 0.25, 0.5, 1.0, 2.0)


def _delays_in_taus(delays: Sequence[float] | None, tau: float | None) -> list[float]:
    if delays is None:
        return list(_USUAL_DELAYS)
    if tau is None:
        raise InputError("--delays needs --tau, the relaxation time that you expect, in the same unit.")
    ratios = np.abs(np.atleast_1d(delays)) / tau
    if not (np.isfinite(ratios).all() and ratios.any()):
        raise InputError("--delays needs a finite delay above zero.")
    return ratios.tolist()


def _experiment(options: PlanOptions) -> Experiment:
    camera = load_detector(options.detector) if isinstance(options.detector, str | Path) else options.detector
    cell_px, pixels = options.bin or (camera.bin if camera else 1), options.pixels
    if pixels < 4 * cell_px**2:
        raise InputError(
            f"--pixels counts all of the region's pixels, and {pixels} are fewer than four cells."
        )
    return Experiment(camera, cell_px, options.kbar, options.beta, pixels, options.rate, options.speckle_px)


@command("xpfs plan", PlanOptions)
def plan(options: PlanOptions) -> Result:
    """Say how many frames and minutes a wanted error in β or τ takes, and which cell size is best.

    Returns
    -------
    Result
        `frames_needed` holds the frames that bring β to `precision`, for each size of cell.

    Examples
    --------
    >>> xpfs.plan(kbar=0.2, beta=0.4, pixels=50_000, rate=120, precision=0.005).table()
    """
    request = FitRequest(given={} if options.stretch is None else {"stretch": options.stretch})
    request.check("delay")
    experiment, delays = _experiment(options), _delays_in_taus(options.delays, options.tau)
    work = partial(
        planned, experiment, options.precision, options.tau_precision, delays, options.overlap, request
    )
    with claimed_if_named(options.output, "HDF5", options.overwrite) as claim:
        result = Result.of(on_one_thread(work), "frames_needed")
        if claim:
            result.write_to(claim)
    return result
