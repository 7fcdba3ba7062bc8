"""From digitiser traces and hit lists to images of energy against detector."""

from dataclasses import dataclass, replace

import numpy as np

from felsight.core.arrays import Array, FloatArray, IntArray
from felsight.core.batch import Batch
from felsight.core.compiling import compiled
from felsight.core.errors import InputError
from felsight.streaking.physics.instrument import Instrument

_NO_LAW = "Run `felsight streaking calibrate` on a photoline scan, and give its file with --instrument."


@compiled
def _baseline(trace: Array) -> float:
    """The mean of the samples near the median. A median alone would stick to the digitiser's whole steps."""
    some = trace[:: 1 + len(trace) // 512].astype(np.float64)
    level = np.median(some)
    reach = 4.5 * np.median(np.abs(some - level))
    total, count = 0.0, 0
    for value in trace:
        near = abs(value - level) <= reach
        total, count = total + value * near, count + near
    return total / count


@compiled
def _rebin(traces: Array, edges: FloatArray, quiet: IntArray) -> FloatArray:
    """Charge between falling `edges` (detector, bin + 1). Sample n spans n ± ½, and is shared where cut."""
    images = np.empty((len(traces), edges.shape[1] - 1, traces.shape[1]), np.float32)
    for shot in range(len(traces)):
        for tube in range(traces.shape[1]):
            trace = traces[shot, tube]
            level = trace[quiet[0] : quiet[1]].mean() if quiet[1] else _baseline(trace)
            for e in range(images.shape[1]):
                early, late = edges[tube, e + 1] + 0.5, edges[tube, e] + 0.5
                total = 0.0
                for sample in range(int(early), min(int(np.ceil(late)), len(trace))):
                    total += (trace[sample] - level) * (min(late, sample + 1) - max(early, sample))
                images[shot, e, tube] = total
    return images


def _edges_from_table(energies_ev: FloatArray, edges_ev: FloatArray) -> FloatArray:
    """Where a tube's tabulated energies cross the bin edges, on their last falling stretch."""
    known = np.flatnonzero(np.isfinite(energies_ev))
    known = known[np.argmax(energies_ev[known]) :] if len(known) else known
    known = known[: np.argmax(np.append(np.diff(energies_ev[known]) >= 0, True)) + 1]
    if len(known) < 2:
        return np.full(len(edges_ev), np.nan)
    return np.interp(edges_ev, energies_ev[known][::-1], known[::-1], left=np.nan, right=np.nan)


def _share_with_empty_bins(images: FloatArray, empty: Array) -> FloatArray:
    """The paper's repair of a bin without samples: a third of each neighbour, or half of a lone one."""
    repaired = images.copy()
    for e, tube in zip(*np.nonzero(empty), strict=True):
        beside = [at for at in (e - 1, e + 1) if 0 <= at < len(empty) and not empty[at, tube]]
        for at in beside:
            moved = images[:, at, tube] / (1 + len(beside))
            repaired[:, e, tube] += moved
            repaired[:, at, tube] -= moved
    return repaired


@dataclass(frozen=True)
class Binning:
    instrument: Instrument
    # Flight times of the bin edges in samples, (detector, bin + 1).
    edges: FloatArray
    # (energy, detector)
    transmission: FloatArray
    polarity: int

    @classmethod
    def prepare(cls, instrument: Instrument, first: Batch) -> "Binning":
        energies, table = instrument.energies_ev, first.context.get("sample_energies_ev")
        edges_ev = (
            np.append(energies, energies[-1] + instrument.energy_step_ev) - instrument.energy_step_ev / 2
        )
        if instrument.tubes:
            edges = np.array([tube.sample(edges_ev) for tube in instrument.tubes])
        elif table is not None and table.shape == first.data.shape[1:]:
            edges = np.array([_edges_from_table(row.astype(float), edges_ev) for row in table])
        else:
            raise InputError(
                f"The input holds {first.kind} in flight time, and nothing gives their energies. {_NO_LAW}"
            )
        if "energy_start_ev" not in instrument.model_fields_set:
            raise InputError(
                "Raw data needs an energy window. Set energy_start_ev in a file given with --instrument."
            )
        last = first.data.shape[2] - 0.5 if first.kind == "waveforms" else np.inf
        if not (covered := ((edges >= -0.5) & (edges <= last)).all(axis=1)).all():
            raise InputError(
                f"The record of detector {np.argmin(covered) + 1} does not cover {edges_ev[0]:g} to "
                f"{edges_ev[-1]:g} eV. Move or narrow the window with energy_start_ev and energy_bins."
            )
        quiet = instrument.baseline_samples
        if quiet and first.kind == "waveforms" and not quiet[0] < quiet[1] <= first.data.shape[2]:
            raise InputError(
                f"baseline_samples = {list(quiet)} is not a range within traces of "
                f"{first.data.shape[2]:,} samples."
            )
        curves = [np.interp(energies, tube.transmission_ev, tube.transmission) for tube in instrument.tubes]
        binning = cls(instrument, edges, np.transpose(curves) if curves else np.ones(instrument.shape), 1)
        # Electrons push a trace one way only, which is downward on most digitisers.
        return replace(binning, polarity=-1) if np.nansum(binning._signed(first) ** 3.0) < 0 else binning

    def _signed(self, batch: Batch) -> FloatArray:
        if batch.kind == "hits":
            images = np.zeros((len(batch), self.edges.shape[1] + 1, len(self.edges)))
            for tube, edges in enumerate(self.edges):
                # A hit at sample n lies anywhere within n ± ½. A fixed scatter stops whole numbers from
                # beating with the bins.
                hits = batch.data[:, tube]
                scatter = (batch.index[:, None] * 0.618034 + np.arange(hits.shape[1]) * 0.414214) % 1 - 0.5
                bins = np.searchsorted(-edges, -(hits + scatter * (hits % 1 == 0)))
                np.add.at(images[:, :, tube], (np.arange(len(batch))[:, None], bins), 1)
            return images[:, 1:-1]
        edges = np.floor(self.edges) + 0.5 if self.instrument.binning == "paper" else self.edges
        images = _rebin(batch.data, edges, np.array(self.instrument.baseline_samples or (0, 0))).astype(float)
        return (
            _share_with_empty_bins(images, np.diff(edges).T == 0)
            if self.instrument.binning == "paper"
            else images
        )

    def __call__(self, batch: Batch) -> FloatArray:
        images = self.polarity * self._signed(batch) / self.transmission
        return (images.clip(0) if self.instrument.binning == "paper" else images).astype(np.float32)
