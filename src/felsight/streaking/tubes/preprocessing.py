"""Every streaking analysis first bins raw shots, screens them, and finds which tubes have failed."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError, NoSignal
from felsight.core.findings import Findings, Quantities, Quantity
from felsight.core.records import storable
from felsight.streaking.physics.failures import without_failed
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.tubes import health
from felsight.streaking.tubes.binning import Binning
from felsight.streaking.tubes.evidence import NODE
from felsight.streaking.tubes.health_summary import Health, HealthSums, health_findings
from felsight.streaking.tubes.saturation import Monitor, MonitorSums
from felsight.streaking.tubes.screening import PixelScreen, Screened, full_scale_values, wholly_at_full_scale
from felsight.streaking.tubes.signal import has_signal

FEWEST_ELECTRONS = 25
# First shots serve to prepare an analysis if more than this share of them hold signal.
_LIT_SHARE = 0.1
# A tube that has failed in this many of the last of the first shots is suspected from then on.
_LASTING_SHOTS = 8


@dataclass(frozen=True)
class Shots:
    """These shots can be analysed. Failed detectors are at zero in the images, and each has a cause."""

    batch: Batch
    images: FloatArray
    causes: IntArray
    health: Health

    @property
    def failed(self) -> BoolArray:
        return self.causes != health.HEALTHY


@storable
@dataclass(frozen=True)
class TubeSums:
    health: HealthSums
    monitor: MonitorSums | None


def too_sparse(electrons: float, detail: str = "") -> NoSignal:
    return NoSignal(
        f"The shots are too sparse to restore: {detail}about {electrons:.2g} electrons per shot, "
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
        detail = f"{hits.sum():,} hits in {shots:,} shots"
        if not hits.all():
            detail += f", none at ports {', '.join(f'{port:g}' for port in ports[hits == 0])}"
        raise too_sparse(hits.sum() / shots, detail + "; ")
    if len(ports) != len(instrument.angles_deg) or np.abs(ports - instrument.angles_deg).max() > 1:
        raise InputError(
            f"The file's ports lie at {', '.join(f'{port:g}' for port in ports)}°. "
            "Give those as angles_deg, with --instrument."
        )


def _images(batch: Batch, binning: Binning | None) -> FloatArray:
    return binning(batch) if binning else batch.data.astype(np.float32)


def _lit_without_a_law(images: FloatArray, instrument: Instrument) -> BoolArray:
    """Say which tubes with a borrowed law are lit. Such a law does no harm in a tube that stays dark."""
    yields = np.median(images.sum(axis=1), axis=0)
    return np.array([tube.borrowed for tube in instrument.tubes]) & (yields > NODE * yields.max())


@dataclass(frozen=True)
class Preprocessor:
    """A Preprocessor turns each batch of a run into images, with the failed tubes found and set to zero."""

    instrument: Instrument
    # The cause for which each tube is left out of every shot.
    given: IntArray
    most_failed: int
    # "judged" finds failures from the data, "zeros" takes all-zero columns, "named" finds none.
    finding: str
    binning: Binning | None
    screen: PixelScreen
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
    ) -> "Preprocessor":
        tubes = len(instrument.angles_deg)
        if first.kind == "hits":
            _check_hits(first, instrument)
        binning = None if first.kind == "images" else Binning.prepare(instrument, first)
        images, given = _images(first, binning), np.zeros(tubes, np.uint8)
        if binning and instrument.tubes:
            given[_lit_without_a_law(np.nan_to_num(images), instrument)] = health.UNCALIBRATED
        given[np.array(failed, int) - 1] = health.NAMED
        no_suspects = np.zeros(tubes, bool)
        screen, gas_monitor = PixelScreen.prepare(images), Monitor.prepare(first, monitor)
        # No shot is skipped while the suspects are found.
        preprocessor = cls(instrument, given, tubes, finding, binning, screen, no_suspects, gas_monitor)
        shots = preprocessor.shots(first)
        last_failed = shots.failed[-_LASTING_SHOTS:]
        return replace(
            preprocessor,
            suspects=np.asarray(last_failed.all(axis=0)) if len(last_failed) else no_suspects,
            most_failed=most_failed,
            saw_signal=bool(has_signal(shots.images, shots.failed).sum() > _LIT_SHARE * len(first)),
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "instrument": self.instrument.model_dump(mode="json"),
            "named_failed": (np.flatnonzero(self.given == health.NAMED) + 1).tolist(),
            "finding": self.finding,
        }

    def _screened(self, batch: Batch) -> Screened:
        full_scale = () if self.binning else full_scale_values(batch.data.dtype)
        screened = self.screen(_images(batch, self.binning), full_scale)
        if self.binning:
            is_clipped = self.binning.clipped(batch) & (screened.causes != health.NO_DATA)
            screened.causes[is_clipped] = health.CLIPPED
        return replace(screened, causes=np.where(self.given == health.HEALTHY, screened.causes, self.given))

    def _search(self, images: FloatArray, known: IntArray, index: IntArray) -> tuple[IntArray, IntArray]:
        """Return the causes with those found added, and each shot's state."""
        causes, states = known.copy(), np.full(len(images), health.NOT_CHECKED)
        if self.finding == "zeros":
            empty = ~np.asarray(images.any(axis=1))
            causes[empty & ~empty.all(axis=1, keepdims=True) & (known == health.HEALTHY)] = health.DEAD
        elif self.finding == "judged":
            for rows in health.blocks(index):
                causes[rows], states[rows] = health.judge(
                    images[rows], known[rows], self.instrument, self.suspects
                )
        return causes, states

    def _too_many(self, clipping: bool) -> str:
        """Return why a shot is skipped, in words that stay the same through a run, since they are counted."""
        reason = f"with more than {self.most_failed} failed {'or clipped ' if clipping else ''}detectors"
        if self.suspects.sum() > self.most_failed:
            reason += f" (at first {', '.join(map(str, np.flatnonzero(self.suspects) + 1))})"
        return reason

    def shots(self, batch: Batch) -> Shots:
        if batch.kind != "hits":
            batch = batch.without(wholly_at_full_scale(batch.data), "wholly at full scale")
        screened = self._screened(batch)
        yields = np.einsum("sed->sd", screened.images)
        images = without_failed(screened.images, screened.causes)
        causes, states = self._search(images, screened.causes, batch.index)
        images = without_failed(images, causes)
        skipped = (causes != health.HEALTHY).sum(axis=1) > self.most_failed
        record = Health(causes, yields, screened.masked, states, skipped)
        if not skipped.any():
            return Shots(batch, images, causes, record)
        clipping = (causes == health.CLIPPED).any(axis=1)
        batch = batch.without(skipped & clipping, self._too_many(clipping=True))
        batch = batch.without(skipped[~(skipped & clipping)], self._too_many(clipping=False))
        return Shots(batch, images[~skipped], causes[~skipped], record)

    def account(self, shots: Shots) -> tuple[TubeSums, Quantities]:
        monitor = self.monitor.sums(shots.batch, shots.images, shots.failed) if self.monitor else None
        axes = (self.instrument.detector_axis,)
        legend = ", ".join(f"{code} {name}" for code, name in enumerate(health.CAUSES))
        return TubeSums(shots.health.sums, monitor), {
            "failed": Quantity(shots.failed, "Detectors judged failed", axes=axes),
            "failure_cause": Quantity(shots.causes, f"Why: {legend}", axes=axes),
        }

    def findings(self, sums: TubeSums) -> Findings:
        found = health_findings(sums.health, self.instrument.detector_axis)
        monitor = self.monitor.findings(sums.monitor) if self.monitor and sums.monitor else Findings()
        summary, lines = found.summary | monitor.summary, found.lines + monitor.lines
        if self.binning and self.binning.first_pulse_sample:
            summary["first_pulse_sample"] = self.binning.first_pulse_sample
            if self.instrument.first_pulse_sample is None:
                lines.append(
                    f"The prompt peak puts the first pulse at sample {self.binning.first_pulse_sample:,}."
                )
        return Findings(found.quantities | monitor.quantities, summary, lines)


@dataclass(frozen=True)
class RingAnalysis:
    """Every analysis of a ring's shots takes this part of `core.analysis.Analysis` from its preprocessor."""

    preprocessor: Preprocessor
    block: ClassVar[int] = health.BLOCK

    @property
    def saw_signal(self) -> bool:
        return self.preprocessor.saw_signal

    def examples(self, first: Batch) -> Quantities:
        """Return one of the brighter of the first shots, as measured, and its place in the input."""
        shots, instrument = self.preprocessor.shots(first[: self.block]), self.preprocessor.instrument
        if not len(shots.images):
            return {}
        at = np.argsort(shots.images.sum(axis=(1, 2)))[len(shots.images) * 2 // 3]
        axes = instrument.energy_axis, instrument.detector_axis
        return {
            "example_image": Quantity(shots.images[at], "One shot as measured", axes=axes),
            "example_shot": Quantity(np.array(shots.batch.index[at]), "That shot's place in the input"),
        }
