"""xpfs.photons, and the options that say how every XPFS analysis counts them."""

from dataclasses import dataclass, replace
from pathlib import Path

from felsight.core.arrays import BoolArray, IntArray
from felsight.core.calls import Group, command
from felsight.core.devices import CPU
from felsight.core.errors import InputError
from felsight.io.run import Image, Run, Shots, read_image
from felsight.io.shot_axes import Wanted
from felsight.run.options import Selection, Work, check_none_skipped
from felsight.run.result import Result
from felsight.xpfs.counting.analysis import PhotonsPlan
from felsight.xpfs.counting.counter import Method
from felsight.xpfs.physics.detector import Detector, Readout
from felsight.xpfs.physics.presets import load_detector, load_readout

# A Detector, its file, "paper", or a readout preset. Without one, the frames are calibrated first.
DetectorLike = Readout | str | Path | None


def as_detector(detector: Detector | str | Path) -> Detector:
    """Where the whole response must be known beforehand."""
    if isinstance(detector, Detector) and not detector.cloud_sigmas_px:
        raise InputError("The detector has no cloud_sigmas_px, so its photons cannot be simulated.")
    return detector if isinstance(detector, Detector) else load_detector(detector)


def read_masks(
    good_pixels: Image | None, bad_pixels: Image | None, shape: tuple[int, ...]
) -> BoolArray | None:
    """The pixels that both masks leave, or None without either."""
    if isinstance(good_pixels, str | Path) and Path(good_pixels).suffix.lower() == ".msk":
        raise InputError(
            f"{good_pixels} is a Fit2D mask, in which 1 is a masked pixel. Give it as --bad-pixels."
        )
    good = None if good_pixels is None else read_image(good_pixels, shape, "mask") > 0
    if bad_pixels is None:
        return good
    unflagged = read_image(bad_pixels, shape, "mask") == 0
    return unflagged if good is None else good & unflagged


@dataclass(frozen=True)
class CountingOptions(Group):
    # The side of a speckle cell in pixels.
    bin: int | None = None
    method: Method | None = None
    model: str | Path | None = None
    # Masks, with 1 for a good pixel and with 1 for a bad one.
    good_pixels: Image | None = None
    bad_pixels: Image | None = None
    # Whether to run the model's snapshots too.
    ensemble: bool = False
    device: str = CPU

    def plan(self, detector: DetectorLike, shape: tuple[int, ...]) -> PhotonsPlan:
        readout = load_readout(detector) if isinstance(detector, str | Path) else detector
        good = read_masks(self.good_pixels, self.bad_pixels, shape)
        model = None if self.model is None else str(self.model)
        return PhotonsPlan(readout, self.bin, self.method, model, good, self.ensemble, device=self.device)


def _counted(
    frames: Shots,
    detector: DetectorLike,
    keep_cosmic_rays: bool,
    keep_odd_frames: bool,
    counting: CountingOptions,
    selection: Selection,
    work: Work,
) -> tuple[Result, Run]:
    run = selection.open(frames, Wanted())
    plan = replace(
        counting.plan(detector, run.shape),
        keep_cosmic_rays=keep_cosmic_rays,
        keep_odd_frames=keep_odd_frames and run.in_memory and work.output is None,
    )
    return work.analyse(plan, run, "photons"), run


@command("xpfs photons")
def photons_in_full(
    frames: Shots,
    detector: DetectorLike = None,
    *,
    keep_cosmic_rays: bool = False,
    counting: CountingOptions,
    selection: Selection,
    work: Work,
) -> Result:
    """As `photons`, with all that the command stores: which frames they are, what was masked and removed."""
    return _counted(frames, detector, keep_cosmic_rays, False, counting, selection, work)[0]


@command("xpfs photons")
def photons(
    frames: Shots,
    detector: DetectorLike = None,
    *,
    keep_cosmic_rays: bool = False,
    counting: CountingOptions,
    selection: Selection,
    work: Work,
) -> IntArray:
    """Whole photons a cell, (frame, [panel,] row, column). An array's flooded and blank frames stay in."""
    result, run = _counted(frames, detector, keep_cosmic_rays, True, counting, selection, work)
    check_none_skipped(result, run)
    maps = result["photons"]
    shape: tuple[int, ...] = getattr(frames, "shape", ())
    has_lone_panel = len(shape) == 4 and shape[1] == 1 and shape[-1] > 1
    return maps[:, None] if has_lone_panel else maps
