"""From frames to photon maps: the set-up that every XPFS analysis shares, and the `photons` analysis."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, get_args

import numpy as np

from felsight.core.analysis import Processed, Sums
from felsight.core.arrays import Array, BoolArray, IntArray, digest
from felsight.core.batch import Batch
from felsight.core.devices import CPU, check_device
from felsight.core.errors import InputError, NoSignal
from felsight.core.events import UNKNOWN, Events
from felsight.core.findings import Findings, Quantities, Quantity
from felsight.xpfs.calibration.constants import calibrate, fit_response, is_clipped
from felsight.xpfs.calibration.mismatch import check_frames
from felsight.xpfs.counting.cosmic_rays import remove_cosmic_rays
from felsight.xpfs.counting.counter import Counter, Method, choose_model
from felsight.xpfs.counting.tally import Tally
from felsight.xpfs.physics.charge import Drift, as_panels, check_maps, levelled
from felsight.xpfs.physics.detector import Detector, Readout
from felsight.xpfs.physics.outliers import unmarked_pixels, usable_pixels
from felsight.xpfs.physics.speckle import binned

_LEAD_PIXELS, _USUAL_CLOUD_PX = 1 << 25, 0.3
HISTOGRAM_PHOTONS = 512


@dataclass(frozen=True)
class Counting:
    """A counter that is ready for one run's frames."""

    method: Method
    counter: Counter | Tally
    # (panel, row, column)
    good: BoolArray
    # What `prepare` found out, for the summary.
    notes: tuple[str, ...] = ()
    ensemble: tuple[Counter, ...] = ()

    @property
    def settings(self) -> dict[str, Any]:
        masked = {"masked_pixels": int((~self.good).sum()), "mask_sha256": digest(self.good)}
        return {"method": self.method, **self.counter.settings, **masked, "ensemble": len(self.ensemble)}

    @property
    def block(self) -> int:
        return 1

    def count(self, frames: Array) -> IntArray:
        return self.events(frames).maps()

    def events(self, frames: Array, drift: Drift | None = None) -> Events:
        frames = as_panels(frames)
        events = self.counter.events(frames, self.good, drift)
        if frames.shape[1] > 1:
            # A panel of zeros among lit ones has sent no data.
            photons = events.maps()
            silent = ~frames.any(axis=(2, 3)) & self.good.any(axis=(1, 2))
            photons[silent & (np.median(photons.sum(axis=(2, 3)), axis=1, keepdims=True) > 25)] = UNKNOWN
            return Events.from_maps(photons)
        return events

    def take(self, batch: Batch, drift: Drift | None = None) -> tuple[Batch, Events]:
        """The batch less the frames that are not like the others, and the photons of those that stay."""
        return batch, self.events(batch.data, drift)

    def examples(self, first: Batch) -> Quantities:
        """The first frame's first panel, and its photons."""
        frame = np.where(self.good, first.data[0].reshape(self.good.shape), np.nan)[0].astype(np.float32)
        photons = self.count(first.data[:1])[0, 0].clip(0)
        return {
            "example_frame": Quantity(frame, f"Frame {first.index[0]}", axes=(None, None)),
            "example_photons": Quantity(photons, f"Photons in frame {first.index[0]}", axes=(None, None)),
        }

    @staticmethod
    def holds_signal(photons: IntArray) -> bool:
        return bool((photons > 0).any(axis=(1, 2, 3)).mean() > 0.1)

    def cell_flags(self, pixels: BoolArray) -> BoolArray:
        """The cells that hold any of these pixels."""
        return binned(pixels.astype(np.int32), self.counter.cell_px) > 0


@dataclass(frozen=True)
class PhotonsPlan:
    """Without a full `detector`, what is missing is calibrated from the first frames."""

    detector: Readout | None = None
    cell_px: int | None = None
    method: Method | None = None
    model: str | None = None
    good_pixels: BoolArray | None = None
    ensemble: bool = False
    keep_cosmic_rays: bool = False
    device: str = CPU

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.method not in (None, *get_args(Method)):
            raise InputError(f"Unknown method {self.method}. Choose from {', '.join(get_args(Method))}.")
        if not isinstance(self.detector, Readout | None):
            raise InputError("The detector must be a Detector, a preset's name or a file's path.")

    def lead_shots(self, shape: tuple[int, ...]) -> int:
        return int(
            np.clip(_LEAD_PIXELS // math.prod(shape), 1 if math.prod(shape) > _LEAD_PIXELS // 4 else 16, 1024)
        )

    def _completed(self, frames: Array, good: BoolArray) -> tuple[Detector, list[str]]:
        detector = self.detector
        if not isinstance(detector, Detector):
            detector = calibrate(frames, readout=detector, good_pixels=good).detector
            return detector, [f"Calibrated from the first {len(frames):,} frames: {detector.describe()}."]
        check_maps(detector, good.shape)
        sample = levelled(frames[: max(1, 4_000_000 // good.size)], detector, good).reshape(
            -1, *good.shape[1:]
        )
        if detector.clipped is None:
            detector = detector.model_copy(update={"clipped": is_clipped(sample)})
        if detector.cloud_sigmas_px:
            check_frames(sample, detector)
            return detector, []
        if knows_pedestal := "pedestal_adu" in detector.model_fields_set or bool(detector.common_mode):
            check_frames(sample, detector)
        try:
            found, _ = fit_response(sample, detector.adu_per_photon)
        except NoSignal:
            check_frames(sample, detector)
            note = (
                "Too few photons to measure the charge clouds, "
                f"so they are taken as {_USUAL_CLOUD_PX} pixels."
            )
            return detector.model_copy(update={"cloud_sigmas_px": (_USUAL_CLOUD_PX,)}), [note]
        keys = [
            "cloud_sigmas_px",
            "cloud_weights",
            "gain_spread",
            *["pedestal_adu", "clipped"] * (not knows_pedestal),
        ]
        completed = detector.model_copy(update={key: found[key] for key in keys})
        check_frames(sample - np.float32(completed.pedestal_adu - detector.pedestal_adu), completed)
        return completed, [f"Completed from the first frames: {completed.describe()}."]

    def counting(self, first: Batch) -> Counting:
        frames = as_panels(first.data)
        method = self.method or ("counts" if first.kind == "photons" else "network")
        good = np.ones(frames.shape[1:], bool)
        for mask in (self.good_pixels, first.context.get("good_pixels")):
            if mask is not None and mask.shape != first.data.shape[1:]:
                raise InputError(f"The mask is {mask.shape}, but the frames are {first.data.shape[1:]}.")
            good &= True if mask is None else mask.reshape(good.shape).astype(bool)
        if not good.any():
            raise InputError(
                "The mask leaves no pixels. --good-pixels takes 1 as good, and --bad-pixels 1 as bad."
            )
        if first.kind == "photons" and method != "counts":
            raise InputError("These are lists of photons, already counted. Leave out --method.")
        if (self.model or self.ensemble or self.device != CPU) and method in ("counts", "droplet"):
            raise InputError(
                f"--method {method} uses no network. Leave out --model, --ensemble and --device."
            )
        cell_px = self.cell_px or getattr(self.detector, "bin", 1)
        if method == "counts" and getattr(self.detector, "adu_per_photon", 1) != 1:
            raise InputError(
                "--method counts is for frames that hold photons, and this detector's hold ADU. "
                "Leave out one of the two."
            )
        if method == "counts":
            return Counting(method, Tally(cell_px), good & unmarked_pixels(frames, counted=True))
        detector, notes = self._completed(frames, good)
        model = None if method == "droplet" else choose_model(method, self.model, detector, cell_px)
        counter = Counter(detector, cell_px, model, self.device)
        usable = usable_pixels(frames, detector, good)
        if lost := int((good & ~usable).sum()):
            notes.append(f"{lost:,} hot, dead or marked pixels were masked.")
        snapshots = model.snapshots if model and self.ensemble else []
        if self.ensemble and len(snapshots) < 2:
            raise InputError(f"The model {self.model} has no snapshots. Train it with --snapshots 10.")
        # On a GPU each snapshot's graphs would keep a gigabyte to themselves.
        ensemble = tuple(replace(counter, model=snapshot, device=CPU) for snapshot in snapshots)
        return Counting(method, counter, usable, tuple(notes), ensemble)

    def prepare(self, first: Batch) -> "Photons":
        counting, usual = self.counting(first), None
        some = counting.count(first.data[:: 1 + len(first) // 32])
        if counting.method != "counts" and not self.keep_cosmic_rays:
            usual = ((some > 0).sum(axis=0) > max(1, 0.4 * len(some))) & (
                np.median(some, axis=0) > 4 * some.mean()
            )
        return Photons(counting, first.data.ndim == 4, usual, counting.holds_signal(some))


@dataclass(frozen=True)
class Photons:
    counting: Counting
    many_panels: bool
    # Where cosmic rays are removed: the cells that are usually lit, and so are left alone.
    usual: BoolArray | None
    saw_signal: bool
    block: ClassVar[int] = 1

    @property
    def settings(self) -> dict[str, Any]:
        return self.counting.settings | {"cosmic_rays_removed": self.usual is not None}

    def _shaped(self, maps: Array) -> Array:
        return maps if self.many_panels else maps[..., 0, :, :]

    def process(self, batch: Batch) -> Processed:
        per_shot = {}
        if self.counting.ensemble:
            maps = np.array(
                [
                    counter.count(as_panels(batch.data), self.counting.good)
                    for counter in self.counting.ensemble
                ]
            )
            photons = np.sort(maps, axis=0)[(len(maps) - 1) // 2]
            spread = self._shaped(maps.std(axis=0, ddof=1, dtype=np.float32))
            per_shot["spread"] = Quantity(
                spread, "Standard deviation over the ensemble", "photons", (None, None)
            )
        else:
            photons = self.counting.count(batch.data)
        unknown = (photons == UNKNOWN).sum(axis=(1, 2, 3))
        photons = photons.clip(0)
        cosmic = (
            np.zeros(len(photons), int) if self.usual is None else remove_cosmic_rays(photons, self.usual)
        )
        per_shot["cosmic_photons"] = Quantity(cosmic, "Charge removed as cosmic rays", "photons")
        per_shot["photons"] = Quantity(self._shaped(photons), "Photons a cell", "photons", (None, None))
        per_shot["unknown_cells"] = Quantity(
            unknown, "Cells stored as 0 because a pixel was saturated or missing"
        )
        seen = np.bincount(photons[photons > 0].clip(max=HISTOGRAM_PHOTONS - 1), minlength=HISTOGRAM_PHOTONS)
        sums: Sums = {
            "histogram": seen,
            "image": photons.sum(axis=0, dtype=np.int64),
            "unknown": unknown.sum(),
        }
        return Processed(batch, sums | {"cosmic": cosmic.sum()}, per_shot)

    def examples(self, first: Batch) -> Quantities:
        return self.counting.examples(first)

    def finish(self, sums: Sums) -> Findings:
        total, masked = int(sums["image"].sum()), self.counting.cell_flags(~self.counting.good)
        kbar = float(sums["image"][~masked].sum() / sums["shots"] / max((~masked).sum(), 1))
        lines = [*self.counting.notes, f"{total:,} photons, {kbar:.4g} a cell on average."]
        if sums["cosmic"]:
            lines.append(
                f"Cosmic rays with the charge of {sums['cosmic']:,} photons were removed; "
                "--keep-cosmic-rays keeps them."
            )
        if sums["unknown"]:
            lines.append(
                f"{sums['unknown']:,} cells had a saturated or missing pixel; unknown_cells counts them."
            )
        quantities = {
            "mean_photons": Quantity(
                self._shaped(sums["image"] / sums["shots"]), "Mean photons a cell", "photons", (None, None)
            ),
            "masked": Quantity(self._shaped(masked), "Cells with a masked pixel", axes=(None, None)),
            "histogram": Quantity(
                sums["histogram"], "Cells with each number of photons from 1; the last bin holds the rest"
            ),
        }
        summary = {
            "photons": total,
            "kbar": kbar,
            "cosmic_photons": sums["cosmic"],
            "unknown_cells": sums["unknown"],
            **self.settings,
        }
        return Findings(quantities, summary, lines)
