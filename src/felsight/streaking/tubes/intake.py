"""What every streaking analysis does first: bin raw shots, and find which tubes have failed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from felsight.core.analysis import Sums
from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.batch import MISSING, Batch
from felsight.core.errors import InputError, NoSignal
from felsight.core.findings import Findings, Quantities, Quantity
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.tubes import health
from felsight.streaking.tubes.binning import Binning
from felsight.streaking.tubes.saturation import Monitor
from felsight.streaking.tubes.signal import has_signal

FEWEST_ELECTRONS = 25
_LARGEST_VALUE, _LIT_SHARE = 1e15, 0.1


@dataclass(frozen=True)
class Shots:
    """Binned images with failed detectors at zero, and each failure's cause."""

    batch: Batch
    images: FloatArray
    causes: IntArray

    @property
    def failed(self) -> BoolArray:
        return self.causes != health.HEALTHY


def too_sparse(electrons: float, detail: str = "") -> NoSignal:
    return NoSignal(
        f"The shots are too sparse to restore: {detail}about {electrons:.2g} electrons a shot, "
        f"where {FEWEST_ELECTRONS} or more are needed. Raise the gas pressure or the pulse energy."
    )


def check_named(failed: tuple[int, ...], tubes: int, most_failed: int) -> None:
    if wrong := [tube for tube in failed if not 1 <= tube <= tubes]:
        raise InputError(f"There is no detector {wrong[0]}. They are numbered from 1 to {tubes}.")
    if len(set(failed)) > most_failed:
        raise InputError(
            f"{len(set(failed))} detectors are named as failed, and at most {most_failed} can be rebuilt."
        )


def _check_hits(first: Batch, instrument: Instrument) -> None:
    hits, shots, ports = (first.context[name] for name in ("hits", "shots", "angles_deg"))
    if hits.sum() < FEWEST_ELECTRONS * shots / 2:
        silent = ", ".join(f"{port:g}" for port in ports[hits == 0])
        detail = f"{hits.sum():,} hits in {shots:,} shots" + f", none at ports {silent}" * bool(silent)
        raise too_sparse(hits.sum() / shots, detail + "; ")
    if len(ports) != len(instrument.angles_deg) or np.abs(ports - instrument.angles_deg).max() > 1:
        raise InputError(
            f"The file's ports lie at {', '.join(f'{port:g}' for port in ports)}°. "
            "Give those as angles_deg, with --instrument."
        )


@dataclass(frozen=True)
class ShotIntake:
    """Turns each batch of a run into images, with the failed tubes found and set to zero."""

    instrument: Instrument
    named: BoolArray
    most_failed: int
    # "judged" finds failures from the data, "zeros" takes all-zero columns, "named" finds none.
    finding: str
    binning: Binning | None
    suspects: BoolArray
    monitor: Monitor | None
    saw_signal: bool = False

    @classmethod
    def prepare(
        cls,
        instrument: Instrument,
        failed: tuple[int, ...],
        most_failed: int,
        finding: str,
        first: Batch,
        monitor: str = "monitor",
    ) -> "ShotIntake":
        tubes = len(instrument.angles_deg)
        if first.kind == "hits":
            _check_hits(first, instrument)
        binning = None if first.kind == "images" else Binning.prepare(instrument, first)
        named = np.isin(np.arange(1, tubes + 1), failed)
        intake = cls(
            instrument, named, tubes, finding, binning, np.zeros(tubes, bool), Monitor.prepare(first, monitor)
        )
        shots = intake.shots(first)
        saw_signal = bool(has_signal(shots.images, shots.failed).mean() > _LIT_SHARE)
        return replace(
            intake, suspects=np.all(shots.failed[-8:], axis=0), most_failed=most_failed, saw_signal=saw_signal
        )

    @property
    def settings(self) -> dict[str, Any]:
        named = (np.flatnonzero(self.named) + 1).tolist()
        return {
            "instrument": self.instrument.model_dump(mode="json"),
            "named_failed": named,
            "finding": self.finding,
        }

    def shots(self, batch: Batch) -> Shots:
        images = self.binning(batch) if self.binning else batch.data.astype(np.float32)
        known = np.tile(self.named * np.uint8(health.NAMED), (len(batch), 1))
        if not (images.min() > MISSING and images.max() < _LARGEST_VALUE):
            known[~((np.abs(images) < _LARGEST_VALUE) & (images != MISSING)).all(axis=1) & ~self.named] = (
                health.NO_DATA
            )
        if known.any():
            images = np.where(known[:, None] > 0, np.float32(0), images)
        causes = known
        if self.finding == "zeros":
            empty = ~np.asarray(images.any(axis=1))
            causes[empty & ~empty.all(axis=1, keepdims=True) & (known == health.HEALTHY)] = health.DEAD
        elif self.finding == "judged":
            for rows in health.blocks(batch.index):
                causes[rows] = health.judge(
                    images[rows], known[rows], self.instrument.angles_rad, self.suspects
                )
            images *= (causes == health.HEALTHY)[:, None]
        beyond = (causes != health.HEALTHY).sum(axis=1) > self.most_failed
        if beyond.any():
            worst = ", ".join(map(str, np.flatnonzero(causes[beyond][0]) + 1))
            batch = batch.without(
                beyond, f"with more than {self.most_failed} failed detectors (such as {worst})"
            )
            images, causes = images[~beyond], causes[~beyond]
        return Shots(batch, images, causes.astype(np.uint8))

    def examples(self, first: Batch) -> Quantities:
        """One of the brighter of the first shots, as measured, and its place in the input."""
        shots = self.shots(first)
        if not len(shots.images):
            return {}
        at = np.argsort(shots.images.sum(axis=(1, 2)))[len(shots.images) * 2 // 3]
        axes = self.instrument.energy_axis, self.instrument.detector_axis
        return {
            "example_image": Quantity(shots.images[at], "One shot as measured", axes=axes),
            "example_shot": Quantity(np.array(shots.batch.index[at]), "That shot's place in the input"),
        }

    def account(self, shots: Shots) -> tuple[Sums, Quantities]:
        sums: Sums = {"causes": (shots.causes[..., None] == np.arange(len(health.CAUSES))).sum(axis=0)}
        if self.monitor:
            sums |= self.monitor.sums(shots.batch, shots.images, shots.failed)
        axes = (self.instrument.detector_axis,)
        legend = ", ".join(f"{code} {name}" for code, name in enumerate(health.CAUSES))
        return sums, {
            "failed": Quantity(shots.failed, "Detectors judged failed", axes=axes),
            "failure_cause": Quantity(shots.causes, f"Why: {legend}", axes=axes),
        }

    def findings(self, sums: Sums) -> Findings:
        causes, shots = sums["causes"], int(sums["shots"])
        failed = {
            int(tube + 1): {
                name: int(count)
                for name, count in zip(health.CAUSES[1:], causes[tube, 1:], strict=True)
                if count
            }
            for tube in np.flatnonzero(causes[:, 1:].any(axis=1))
        }
        lines = [
            f"Detector {tube}: "
            + ", ".join(f"{name} in {count:,} of {shots:,} shots" for name, count in why.items())
            + "."
            for tube, why in failed.items()
        ]
        share = Quantity(
            causes[:, 1:].sum(axis=1) / shots,
            "Share of shots with this detector failed",
            axes=(self.instrument.detector_axis,),
        )
        monitor = self.monitor.findings(sums) if self.monitor else Findings()
        return Findings(
            {"failed_share": share} | monitor.quantities,
            {"failed": failed} | monitor.summary,
            (lines or ["No detector failed."]) + monitor.lines,
        )
