"""A photon counter: one method, set up for one detector and one cell size."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.devices import CPU
from felsight.core.errors import InputError
from felsight.core.pixels import marked
from felsight.learning.model import Model, load_model
from felsight.learning.runtime import infer
from felsight.xpfs.counting.droplets import count_droplets, tuned_thresholds
from felsight.xpfs.counting.rounding import keeps_totals, nearest_photons, whole_photons
from felsight.xpfs.counting.screening import screen_for
from felsight.xpfs.physics import patches
from felsight.xpfs.physics.charge import padded_charge
from felsight.xpfs.physics.detector import PAPER, Detector
from felsight.xpfs.physics.scope import Scope
from felsight.xpfs.physics.speckle import binned

Method = Literal["network", "unet", "droplet", "counts"]
# In a photon map: a cell whose number is not known in this frame.
UNKNOWN = -1
_PASS_PIXELS, _STRIP_CELLS, _UNET_STEP = 1 << 18, 1 << 18, 18


@dataclass(frozen=True)
class Counter:
    """Counts from charge, with a network or with droplets."""

    detector: Detector
    cell_px: int
    model: Model | None = None
    device: str = CPU

    @property
    def settings(self) -> dict[str, Any]:
        model = {"model": self.model.name, "model_sha256": self.model.sha256} if self.model else {}
        return {"detector": self.detector.record, "bin": self.cell_px, **model, "device": self.device}

    @cached_property
    def _physics(self) -> Detector:
        """The detector as a key for what is tuned to it. Each task's copy of the maps would be a new key."""
        return self.detector.model_copy(update={"maps": None})

    def _on_device(self, images: FloatArray) -> FloatArray:
        from felsight.xpfs.counting.networks import accelerated

        assert self.model
        return accelerated(self.model, self._physics, self.cell_px, self.device)(images)

    def _in_strips(self, charge: FloatArray) -> FloatArray:
        """The patch network on every cell. Its layers for a whole large frame would not fit in memory."""
        step = self.cell_px * max(1, _STRIP_CELLS * self.cell_px // charge.shape[2])
        margins = 2 * patches.MARGIN_PX
        strips = (
            charge[:, None, top : top + step + margins] for top in range(0, charge.shape[1] - margins, step)
        )
        return np.concatenate([self._on_device(strip)[:, 0] for strip in strips], axis=1)

    def from_charge(self, charge: FloatArray) -> IntArray:
        """Photon maps (image, row, column) of padded images in photons."""
        rows, columns = ((side - 2 * patches.MARGIN_PX) // self.cell_px for side in charge.shape[1:])
        photons = np.zeros((len(charge), rows, columns), np.int32)
        if self.model is None:
            count_droplets(charge, self.cell_px, *tuned_thresholds(self._physics, self.cell_px), photons)
        elif self.model.card.architecture == "unet":
            inner = charge[
                :, None, patches.MARGIN_PX : -patches.MARGIN_PX, patches.MARGIN_PX : -patches.MARGIN_PX
            ]
            whole = np.pad(inner, [(0, 0), (0, 0), *((0, -side % _UNET_STEP) for side in inner.shape[2:])])
            expected = infer(self.model, whole, 4) if self.device == CPU else self._on_device(whole)
            photons[:] = np.rint(expected[:, 0, :rows, :columns]).clip(0)
        else:
            everywhere = None if self.device == CPU else self._in_strips(charge)
            cells, expected = screen_for(self.model, self._physics, self.cell_px)(charge, everywhere)
            rounding = whole_photons if keeps_totals(self.detector, self.cell_px) else nearest_photons
            rounding(expected, cells, photons)
        return photons

    def count(self, frames: Array, good: BoolArray) -> IntArray:
        """Photon maps (frame, panel, row, column) of raw frames of that layout."""
        maps, step = [], max(1, _PASS_PIXELS // good.size) if self.device == CPU else len(frames)
        for at in range(0, len(frames), step):
            charge, (images, rows, columns) = padded_charge(
                frames[at : at + step], self.detector, good, self.cell_px
            )
            maps.append(self.from_charge(charge))
            maps[-1][images, rows // self.cell_px, columns // self.cell_px] = UNKNOWN
        return np.concatenate(maps).reshape(*frames.shape[:2], *maps[0].shape[1:])


@dataclass(frozen=True)
class Tally:
    """Takes a photon-counting detector's numbers as they are."""

    cell_px: int

    @property
    def settings(self) -> dict[str, Any]:
        return {"bin": self.cell_px}

    def count(self, frames: Array, good: BoolArray) -> IntArray:
        lost = marked(frames, counted=True)
        counts = np.where(lost | ~good, 0, frames)
        if (
            counts.min() < 0
            or (frames.dtype.kind == "f" and (counts % 1).any())
            or counts.max() >= 2**31 / self.cell_px**2
        ):
            raise InputError(
                "--method counts takes whole, positive numbers of photons, "
                "and these frames hold other values. Leave out --method to count photons from charge."
            )
        photons = binned(counts.astype(np.int32), self.cell_px)
        if (lost := lost & good).any():
            photons[binned(lost.astype(np.int32), self.cell_px) > 0] = UNKNOWN
        return photons


def choose_model(method: Method, name: str | None, detector: Detector, cell_px: int) -> Model:
    """The named model or the shipped one that suits, refused if the detector is outside its training."""
    remedy = f"Train one for it: felsight xpfs train --detector DETECTOR.toml --bin {cell_px} -o DIR"
    if name is None and method == "unet":
        raise InputError("--method unet needs --model DIR, from `felsight xpfs train --architecture unet`.")
    if name is None:
        if cell_px > 3:
            raise InputError(
                f"The shipped networks are for cells of 1, 2 and 3 pixels, not {cell_px}. {remedy}"
            )
        is_paper = (
            detector.cloud_sigmas_px == PAPER.cloud_sigmas_px
            and detector.cloud_weights == PAPER.cloud_weights
        )
        name = (
            "paper"
            if is_paper and not Scope(cell_px=3, detector=PAPER).mismatch(detector, cell_px)
            else f"cell-{cell_px}"
        )
    model = load_model("xpfs", name)
    if (model.card.architecture == "unet") != (method == "unet"):
        raise InputError(f"The model {name} goes with --method {'network' if method == 'unet' else 'unet'}.")
    if reason := Scope.checked(model.card.trained_for, name).mismatch(detector, cell_px):
        raise InputError(f"The model {name} does not suit this detector: {reason}. {remedy}")
    return model
