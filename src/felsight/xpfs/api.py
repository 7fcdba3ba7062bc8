"""The XPFS commands, on arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.batch import ArraySource
from felsight.core.devices import CPU
from felsight.core.errors import InputError
from felsight.core.in_memory import analyse, analyse_every_shot
from felsight.core.result import Result
from felsight.xpfs.counting.analysis import PhotonsPlan
from felsight.xpfs.counting.counter import Method
from felsight.xpfs.physics.detector import Detector, Readout
from felsight.xpfs.physics.presets import load_detector, load_readout
from felsight.xpfs.simulation.frames import Flaws, Frames, Light, Motion, joined_frames, simulate_batches
from felsight.xpfs.visibility.analysis import ContrastPlan, Estimator

DetectorLike = Readout | str | Path | None


@dataclass(frozen=True)
class Contrasts:
    """By region, in the order of the labels. `result` holds all that the command would store."""

    beta: FloatArray
    beta_errors: FloatArray
    contrast: FloatArray
    contrast_errors: FloatArray
    raw_beta: FloatArray
    result: Result


def _source(frames: Array) -> ArraySource:
    frames = np.asarray(frames)
    frames = frames[..., 0] if frames.ndim > 2 and frames.shape[-1] == 1 else frames
    if not 2 <= frames.ndim <= 4 or 0 in frames.shape[-2:]:
        raise InputError(f"Frames must be ([frame,] [panel,] row, column), not {frames.shape}.")
    return ArraySource(frames[None] if frames.ndim == 2 else frames, "frames")


def _readout(detector: DetectorLike) -> Readout | None:
    return load_readout(detector) if isinstance(detector, str | Path) else detector


def photons(
    frames: Array,
    detector: DetectorLike = None,
    *,
    bin: int | None = None,
    method: Method = "network",
    model: str | None = None,
    good_pixels: BoolArray | None = None,
    keep_cosmic_rays: bool = False,
    device: str = CPU,
) -> IntArray:
    """Whole photons a cell, (frame, [panel,] row, column).

    Without a detector, the frames are calibrated first.
    """
    plan = PhotonsPlan(
        _readout(detector), bin, method, model, good_pixels, keep_cosmic_rays=keep_cosmic_rays, device=device
    )
    return analyse_every_shot(plan, _source(frames))["photons"]


def contrast(
    frames: Array,
    detector: DetectorLike = None,
    *,
    regions: Array | None = None,
    flatfield: Array | None = None,
    estimator: Estimator = "corrected",
    bin: int | None = None,
    method: Method = "network",
    model: str | None = None,
    good_pixels: BoolArray | None = None,
    device: str = CPU,
) -> Contrasts:
    """β = 1/M and C = √β, for each region of a label image or for the whole frame."""
    counting = PhotonsPlan(_readout(detector), bin, method, model, good_pixels, device=device)
    result = analyse(ContrastPlan(counting, regions, flatfield, estimator=estimator), _source(frames))
    names = "beta", "beta_errors", "contrast", "contrast_errors", "raw_beta"
    return Contrasts(**{name: result.summary[name] for name in names}, result=result)


def simulate(
    frames: int,
    detector: Detector | str | Path = "paper",
    light: Light = Light(),  # noqa: B008 (frozen)
    *,
    shape: tuple[int, int] = (90, 90),
    bin: int | None = None,
    motion: Motion | None = None,
    flaws: Flaws = Flaws(),  # noqa: B008
    seed: int = 0,
    device: str = CPU,
) -> Frames:
    """Frames in ADU, with their true photon maps."""
    detector = detector if isinstance(detector, Detector) else load_detector(detector)
    return joined_frames(simulate_batches(detector, frames, shape, light, bin, motion, flaws, seed, device))
