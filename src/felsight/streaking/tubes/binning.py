"""Bin digitiser traces and hit lists into images of energy against detector.

Every step is linear, so that an electron counts the same whether it comes alone or among others.
"""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray
from felsight.core.batch import Batch
from felsight.core.compiling import compiled
from felsight.core.errors import InputError
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.tube import PATTERN_SAMPLES
from felsight.streaking.tubes import health
from felsight.streaking.tubes.clipping import clipped
from felsight.streaking.tubes.digitiser import Digitiser
from felsight.streaking.tubes.response import without_response

# A tail lasts some tens of samples, even where it has not been measured.
_TAIL_SAMPLES = 64
# Irrational steps, from shot to shot and from hit to hit, which fill an interval evenly.
_SHOT_STEP, _HIT_STEP = 0.618034, 0.414214


@compiled
def _rebin(traces: FloatArray, edges: FloatArray) -> FloatArray:
    """Sum the charge between falling `edges` (detector, bin + 1). Sample n spans n ± ½, and may be cut."""
    images = np.empty((len(traces), edges.shape[1] - 1, traces.shape[1]), np.float32)
    for shot in range(len(traces)):
        for tube in range(traces.shape[1]):
            trace = traces[shot, tube]
            for e in range(images.shape[1]):
                early, late = edges[tube, e + 1] + 0.5, edges[tube, e] + 0.5
                total = 0.0
                for sample in range(int(early), min(int(np.ceil(late)), len(trace))):
                    total += trace[sample] * (min(late, sample + 1) - max(early, sample))
                images[shot, e, tube] = total
    return images


def _count_hits(batch: Batch, edges: FloatArray) -> FloatArray:
    images = np.zeros((len(batch), edges.shape[1] + 1, len(edges)))
    # A hit at sample n lies anywhere within n ± ½. A fixed scatter stops whole numbers from beating with the
    # bins.
    scatter = (batch.index[:, None] * _SHOT_STEP + np.arange(batch.data.shape[2]) * _HIT_STEP) % 1 - 0.5
    for tube, tube_edges in enumerate(edges):
        hits = batch.data[:, tube]
        bins = np.searchsorted(-tube_edges, -np.where(hits % 1 == 0, hits + scatter, hits))
        np.add.at(images[:, :, tube], (np.arange(len(batch))[:, None], bins), 1)
    return images[:, 1:-1]


def _edges_from_table(energies_ev: FloatArray, edges_ev: FloatArray) -> FloatArray:
    """Return where a tube's tabulated energies cross the bin edges, on their last falling stretch."""
    known = np.flatnonzero(np.isfinite(energies_ev))
    known = known[np.argmax(energies_ev[known]) :] if len(known) else known
    known = known[: np.argmax(np.append(np.diff(energies_ev[known]) >= 0, True)) + 1]
    if len(known) < 2:
        return np.full(len(edges_ev), np.nan)
    return np.interp(edges_ev, energies_ev[known][::-1], known[::-1], left=np.nan, right=np.nan)


def _share_with_empty_bins(images: FloatArray, empty: Array) -> FloatArray:
    """Fill a bin without samples as the paper does: with a third of each neighbour, or half of a lone one."""
    repaired = images.copy()
    for e, tube in zip(*np.nonzero(empty), strict=True):
        beside = [at for at in (e - 1, e + 1) if 0 <= at < len(empty) and not empty[at, tube]]
        for at in beside:
            moved = images[:, at, tube] / (1 + len(beside))
            repaired[:, e, tube] += moved
            repaired[:, at, tube] -= moved
    return repaired


def _bin_edges(instrument: Instrument, first: Batch) -> FloatArray:
    """Return the bins' edges in samples, as (detector, bin + 1)."""
    energies, step = instrument.energies_ev, instrument.energy_step_ev
    edges_ev = np.append(energies, energies[-1] + step) - step / 2
    table = first.context.get("sample_energies_ev")
    if instrument.tubes:
        edges = np.array([tube.sample(edges_ev) for tube in instrument.tubes])
    elif table is not None and table.shape == first.data.shape[1:]:
        edges = np.array([_edges_from_table(row.astype(float), edges_ev) for row in table])
    else:
        raise InputError(
            f"The input holds {first.kind} in flight time, and nothing gives their energies. "
            "Run `felsight streaking calibrate` on a photoline scan, and give its file with --instrument."
        )
    if "energy_start_ev" not in instrument.model_fields_set:
        raise InputError(
            "Raw data needs an energy window. Set energy_start_ev in a file given with --instrument."
        )
    last = first.data.shape[2] - 0.5 if first.kind == "waveforms" else np.inf
    covered = ((edges >= -0.5) & (edges <= last)).all(axis=1)
    if not covered.all():
        raise InputError(
            f"The record of detector {np.argmin(covered) + 1} does not cover {edges_ev[0]:g} to "
            f"{edges_ev[-1]:g} eV. Move or narrow the window with energy_start_ev and energy_bins."
        )
    return edges


def _stretch(edges: FloatArray, before: int = 0, after: int = 0) -> slice:
    """Return the samples that these edges touch, with margins."""
    return slice(max(int(edges.min() + 0.5) - before, 0), int(np.ceil(edges.max() + 0.5)) + after)


@dataclass(frozen=True)
class Binning:
    instrument: Instrument
    # Flight times of the bin edges in samples, (detector, bin + 1).
    edges: FloatArray
    # (energy, detector)
    transmission: FloatArray
    # Hit lists have none.
    digitiser: Digitiser | None
    # Where the first pulse's record began in the digitiser's trace.
    first_pulse_sample: int = 0

    @classmethod
    def prepare(cls, instrument: Instrument, first: Batch) -> "Binning":
        edges, tubes = _bin_edges(instrument, first), instrument.tubes
        transmission, pattern = np.ones(instrument.shape), None
        if tubes:
            transmission = np.transpose([tube.transmission_at(instrument.energies_ev) for tube in tubes])
            pattern = np.array([np.resize(tube.baseline_pattern, PATTERN_SAMPLES) for tube in tubes])
        if first.kind == "hits":
            return cls(instrument, edges, transmission, None)
        busy = _stretch(edges, after=_TAIL_SAMPLES)
        digitiser = Digitiser.measure(first, instrument.baseline_samples, busy, pattern)
        pulse, spacing = first.index[-1] % instrument.pulses_per_trace, instrument.pulse_spacing_samples or 0
        start = first.values["first_sample"][-1] - pulse * spacing if "first_sample" in first.values else 0
        return cls(instrument, edges, transmission, digitiser, int(start))

    def __call__(self, batch: Batch) -> FloatArray:
        images = self._charge(batch, self.digitiser) if self.digitiser else _count_hits(batch, self.edges)
        return (images / self.transmission).astype(np.float32)

    def _charge(self, batch: Batch, digitiser: Digitiser) -> FloatArray:
        responses = [tube.response for tube in self.instrument.tubes]
        # Electrons from before the window trail into it.
        reach = max(map(len, responses), default=1) - 1
        stretch = _stretch(self.edges, before=2 * reach, after=reach // 4 + 1)
        traces = digitiser.upright(batch, stretch)
        if reach:
            traces = without_response(traces, responses)
        traces /= self.instrument.electron_charge
        edges = self.edges - stretch.start
        if self.instrument.binning == "conserving":
            return _rebin(traces, edges)
        edges = np.floor(edges) + 0.5
        return _share_with_empty_bins(_rebin(traces, edges), np.diff(edges).T == 0).clip(0)

    def clipped(self, batch: Batch) -> BoolArray:
        """Say which traces clip within the energy window, (shot, detector)."""
        found = np.zeros(batch.data.shape[:2], bool)
        if self.digitiser:
            for rows in health.blocks(batch.index):
                for tube, edges in enumerate(self.edges):
                    traces = batch.data[rows, tube, _stretch(edges)]
                    found[rows, tube] = clipped(traces, self.digitiser.polarity)
        return found
