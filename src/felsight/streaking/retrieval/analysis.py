"""The `pulses` analysis: each shot's kick, spectrogram and time profile, from its measured tubes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from felsight.core.analysis import Processed, Sums
from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Axis, Findings, Quantities, Quantity
from felsight.streaking.physics.failures import most_failed
from felsight.streaking.physics.forward import PHASE_STEPS, time_pattern
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.retrieval import pulse_shape
from felsight.streaking.retrieval.pacman import pacman
from felsight.streaking.retrieval.spectrogram import retrieve
from felsight.streaking.tubes import health
from felsight.streaking.tubes.intake import ShotIntake, check_named
from felsight.streaking.tubes.signal import has_signal
from felsight.streaking.tubes.suitability import check_counts

PulseMethod = Literal["likelihood", "pacman"]
# name: (title, units)
_NUMBERS = {
    "kick": ("Streaking kick", "eV"),
    "duration": ("Full width at half maximum, between the outermost crossings", "fs"),
    "rms_duration": ("Standard deviation in time", "fs"),
    "spikes": ("Number of spikes", ""),
    "goodness": ("Structure left in the residuals; about 1 or less for a good fit", ""),
}
FLAGS = {
    "blank": "No signal above the noise",
    "unresolved": "The kick is too small to resolve time",
    "fills_period": "The pulse fills the laser period, so its start and end are not known",
    "kick_at_limit": "The kick is at the largest that was tried",
    "poor_fit": "The fit leaves more than noise",
}
_POOR_FIT, _FILLS, _HISTOGRAM = 2.5, 0.6, 400


def tube_shares(images: FloatArray, failed: BoolArray) -> FloatArray:
    """Each tube's streaked signal, averaged over the shots in which it is healthy: emission times gain."""
    weights = ~failed / np.maximum((~failed).sum(axis=0), 1)
    mean = np.einsum("sed,sd->ed", images, weights)
    # The floor is background, or else in proportion to the signal.
    signal = (mean - np.quantile(mean, 0.1, axis=0)).sum(axis=0)
    return signal.clip(1e-4 * signal.max() + 1e-30)


@dataclass(frozen=True)
class PulsesPlan:
    instrument: Instrument
    failed: tuple[int, ...] = ()
    find_failed: bool = True
    monitor: str = "monitor"
    method: PulseMethod = "likelihood"
    largest_kick_ev: float | None = None

    def __post_init__(self) -> None:
        if self.instrument.rotation is None:
            raise InputError(
                "The laser's sense of rotation cannot be read from the data, "
                "and the wrong one reverses every pulse in time. "
                'In a file given with --instrument, set rotation = "increasing" if the streak moves '
                'toward higher detector angles, or "decreasing".'
            )
        tubes = self.instrument.shape[1]
        check_named(self.failed, tubes, most_failed(tubes))
        window = self.instrument.energy_bins * self.instrument.energy_step_ev
        if self.largest_kick_ev is not None and not 0 < self.largest_kick_ev <= window:
            raise InputError(f"The largest kick must lie between 0 and the window's {window:g} eV.")

    def lead_shots(self, shape: tuple[int, ...]) -> int:
        return health.BLOCK

    def prepare(self, first: Batch) -> "PulseAnalysis":
        instrument, finding = self.instrument, "judged" if self.find_failed else "named"
        ring = ShotIntake.prepare(
            instrument, self.failed, most_failed(len(instrument.angles_deg)), finding, first, self.monitor
        )
        check_counts(ring.shots(first))
        return PulseAnalysis(ring, self.method, self.largest_kick_ev or instrument.usual_largest_kick_ev)


@dataclass(frozen=True)
class PulseAnalysis:
    ring: ShotIntake
    method: PulseMethod
    largest_kick_ev: float
    block: ClassVar[int] = health.BLOCK

    @property
    def saw_signal(self) -> bool:
        return self.ring.saw_signal

    @property
    def settings(self) -> dict[str, Any]:
        return self.ring.settings | {"method": self.method, "largest_kick_ev": self.largest_kick_ev}

    @cached_property
    def _pattern(self) -> FloatArray:
        return time_pattern(self.ring.instrument)

    def one_shot(
        self, image: FloatArray, healthy: BoolArray, shares: FloatArray
    ) -> tuple[FloatArray, dict[str, float]]:
        """The spectrogram, scaled to the healthy tubes' total, and the shot's numbers and flags."""
        instrument = self.ring.instrument
        if not has_signal(image[None], ~healthy[None])[0] or image.sum() <= 0:
            return np.zeros((len(image), PHASE_STEPS)), {"blank": True, "unresolved": True}
        largest = self.largest_kick_ev / instrument.energy_step_ev
        step_fs = instrument.period_fs / PHASE_STEPS
        measured = np.ascontiguousarray(image.T[healthy].clip(0))
        pattern = np.ascontiguousarray(self._pattern[:, healthy])
        shares = (shares[healthy] / shares[healthy].sum()).astype(np.float32)
        kick, spectrogram, model = (pacman if self.method == "pacman" else retrieve)(
            measured, shares, pattern, largest
        )
        profile = pulse_shape.above_floor(spectrogram.sum(axis=0))
        goodness = pulse_shape.misfit(measured, model)
        return spectrogram * image[:, healthy].sum(), {
            "kick": kick * instrument.energy_step_ev,
            "duration": pulse_shape.full_width(profile) * step_fs,
            "rms_duration": pulse_shape.standard_deviation(profile) * step_fs,
            "spikes": pulse_shape.spike_count(profile),
            "goodness": goodness,
            # A streak that is no wider than the line itself cannot be told from the line's own shape.
            "unresolved": kick
            < max(2, 1.5 * pulse_shape.standard_deviation(spectrogram.sum(axis=1) ** 2) * 2**0.5),
            "fills_period": pulse_shape.share_of_period(profile) > _FILLS,
            "kick_at_limit": kick > 0.98 * largest,
            "poor_fit": goodness > _POOR_FIT,
        }

    @cached_property
    def _bins(self) -> dict[str, FloatArray]:
        tops = {"kick": self.largest_kick_ev, "duration": self.ring.instrument.period_fs}
        return {name: np.linspace(0, 1.001 * top, _HISTOGRAM + 1) for name, top in tops.items()}

    def process(self, batch: Batch) -> Processed:
        shots, instrument = self.ring.shots(batch), self.ring.instrument
        if not len(shots.batch):
            return Processed(shots.batch, {}, {})
        sums, per_shot = self.ring.account(shots)
        fits = []
        for rows in health.blocks(shots.batch.index):
            images, failed = shots.images[rows], shots.failed[rows]
            shares = tube_shares(images, failed)
            fits += [
                self.one_shot(image, ~flags, shares) for image, flags in zip(images, failed, strict=True)
            ]
        spectrograms = np.array([spectrogram for spectrogram, _ in fits], np.float32)
        time = Axis("time", np.arange(PHASE_STEPS) * instrument.period_fs / PHASE_STEPS, "fs")
        per_shot["spectrogram"] = Quantity(spectrograms, "Spectrogram", axes=(instrument.energy_axis, time))
        per_shot["profile"] = Quantity(
            spectrograms.sum(axis=1), "Time profile, modulo one laser period", axes=(time,)
        )
        for name, (title, units) in _NUMBERS.items():
            per_shot[name] = Quantity(
                np.array([fit.get(name, 0) for _, fit in fits], np.int32 if name == "spikes" else float),
                title,
                units,
            )
        for name, title in FLAGS.items():
            per_shot[name] = Quantity(np.array([fit.get(name, False) for _, fit in fits], bool), title)
            sums[name] = per_shot[name].data.sum()
        timed = ~np.any([per_shot[name].data for name in FLAGS], axis=0)
        per_shot["trusted"] = Quantity(timed, "None of the flags is set")
        for name, counted in (("kick", ~per_shot["blank"].data), ("duration", timed)):
            sums[name] = np.histogram(per_shot[name].data[counted], self._bins[name])[0]
        return Processed(shots.batch, sums, per_shot)

    def examples(self, first: Batch) -> Quantities:
        return self.ring.examples(first[: self.block])

    def finish(self, sums: Sums) -> Findings:
        found = self.ring.findings(sums)
        quantities, summary, lines = dict(found.quantities), dict(found.summary), []
        for name, edges in self._bins.items():
            counts, units = sums[name], _NUMBERS[name][1]
            axis = Axis(name, (edges[1:] + edges[:-1]) / 2, units)
            quantities[f"{name}_histogram"] = Quantity(counts, f"Shots by {name}", axes=(axis,))
            low, median, high = axis.values[
                np.searchsorted(np.cumsum(counts), counts.sum() * np.array([0.1, 0.5, 0.9]))
            ]
            summary[f"median_{name}_{units.lower()}"] = median if counts.any() else None
            if counts.any():
                which = "unflagged " * (name == "duration")
                lines.append(
                    f"Median {name} {median:.1f} {units}; "
                    f"80% of {counts.sum():,} {which}shots lie from {low:.1f} to {high:.1f}."
                )
        lines += [
            f"{int(sums[name]):,} flagged {name}: {title[0].lower()}{title[1:]}."
            for name, title in FLAGS.items()
            if sums[name]
        ]
        return Findings(quantities, summary | {name: int(sums[name]) for name in FLAGS}, lines + found.lines)
