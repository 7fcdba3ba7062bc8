"""Take off what a digitiser adds to a trace: a baseline, a pattern that repeats along it, and a sign."""

from dataclasses import dataclass, replace

import numpy as np

from felsight.core.arrays import Array, FloatArray, IntArray
from felsight.core.batch import Batch
from felsight.core.compiling import compiled
from felsight.core.errors import InputError
from felsight.core.pixels import MISSING
from felsight.streaking.physics.tube import PATTERN_SAMPLES

# Of Gaussian noise.
SIGMA_PER_MAD = 1.4826
# Samples further from the median than this many median deviations, which is 3σ, are signal.
_BASELINE_REACH = 4.5
# A median needs only a few hundred samples. The baseline's mean takes more, and so does the pattern.
_MEDIAN_SAMPLES, _MOST_QUIET_SAMPLES, _MOST_PATTERN_SAMPLES = 256, 2048, 4096
# With fewer samples than this outside the signal's stretch, the whole trace gives the baseline.
_FEWEST_QUIET_SAMPLES = 64
# Whole numbers of no more bytes than this have no mark for missing data.
_SHORT_BYTES = 2
# A pattern is the median of at least this many repeats.
_FEWEST_REPEATS = 8
# A longer period always fits the noise a little better. It must beat a shorter one by this factor.
_LONGER_PERIOD_GAIN = 1.15


def robust_sigma(values: FloatArray) -> FloatArray:
    """Return the standard deviation along the last axis, whatever a minority of the values may be."""
    return SIGMA_PER_MAD * np.median(np.abs(values - np.median(values, axis=-1, keepdims=True)), axis=-1)


def _medians(rows: FloatArray) -> FloatArray:
    """Return each row's median. NumPy sorts short rows several times as fast as its own median selects."""
    ordered, length = np.sort(rows, axis=1), rows.shape[1]
    return (ordered[:, (length - 1) // 2] + ordered[:, length // 2]) / 2


@compiled
def _mean_near(traces: FloatArray, middles: FloatArray, reaches: FloatArray, levels: FloatArray) -> None:
    for row in range(len(traces)):
        total = count = np.float32(0)
        for at in range(traces.shape[1]):
            away = traces[row, at] - middles[row]
            total += away if abs(away) <= reaches[row] else np.float32(0)
            count += np.float32(1) if abs(away) <= reaches[row] else np.float32(0)
        levels[row] = middles[row] + total / count


def _means_near_median(traces: FloatArray) -> FloatArray:
    """Return each row's mean near its median. A median alone would stick to the digitiser's whole steps."""
    some, levels = traces[:, :: 1 + traces.shape[1] // _MEDIAN_SAMPLES], np.empty(len(traces), np.float32)
    middles = _medians(some)
    _mean_near(traces, middles, _BASELINE_REACH * _medians(np.abs(some - middles[:, None])), levels)
    return levels


def _first_samples(batch: Batch) -> IntArray:
    """Return where each shot began in the digitiser's own trace."""
    return batch.values.get("first_sample", np.zeros(len(batch))).astype(int)


def _repeating_part(mean_traces: FloatArray, period: int) -> FloatArray:
    repeats = mean_traces.reshape(len(mean_traces), -1, period)
    pattern = np.median(repeats - repeats.mean(axis=2, keepdims=True), axis=1)
    return np.tile(pattern - pattern.mean(axis=1, keepdims=True), PATTERN_SAMPLES // period)


def measure_pattern(mean_traces: FloatArray) -> FloatArray:
    """Return what repeats along traces (tube, sample) that begin at phase 0, as (tube, `PATTERN_SAMPLES`)."""
    repeats = mean_traces.shape[1] // PATTERN_SAMPLES
    traces = mean_traces[:, : repeats * PATTERN_SAMPLES]
    best: FloatArray = np.zeros((len(traces), PATTERN_SAMPLES))
    least = np.inf
    for period in (1, 2, 4, 8, 16, 32):
        if traces.shape[1] < max(_FEWEST_REPEATS * period, PATTERN_SAMPLES):
            break
        pattern = _repeating_part(traces, period)
        roughness = robust_sigma(np.diff(traces - np.tile(pattern, repeats))).mean()
        if roughness * _LONGER_PERIOD_GAIN < least:
            best, least = pattern, roughness
    return best


def shortest_repeat(pattern: FloatArray) -> FloatArray:
    """Return one period of a pattern (tube, sample)."""
    half = pattern.shape[1] // 2
    is_doubled = half > 0 and np.array_equal(pattern[:, :half], pattern[:, half:])
    return shortest_repeat(pattern[:, :half]) if is_doubled else pattern


def _mean_in_phase(traces: FloatArray, first_samples: IntArray) -> FloatArray:
    """Return the mean trace, with each shot trimmed to begin where the pattern does."""
    length = max(traces.shape[2] - PATTERN_SAMPLES, 0)
    starts = -first_samples % PATTERN_SAMPLES
    return np.mean([shot[:, at : at + length] for shot, at in zip(traces, starts, strict=True)], axis=0)


def _quiet_samples(samples: int, given: tuple[int, int] | None, busy: slice) -> IntArray:
    if given:
        if not given[0] < given[1] <= samples:
            raise InputError(
                f"baseline_samples = {list(given)} is not a range within traces of {samples:,} samples."
            )
        return np.arange(*given)
    quiet = np.delete(np.arange(samples), busy)
    quiet = quiet if len(quiet) >= _FEWEST_QUIET_SAMPLES else np.arange(samples)
    return quiet[:: 1 + len(quiet) // _MOST_QUIET_SAMPLES]


@dataclass(frozen=True)
class Digitiser:
    # (tube, PATTERN_SAMPLES)
    pattern: FloatArray
    # The samples that give the baseline, and whether the user vouches that they hold no signal.
    quiet: IntArray
    is_surely_quiet: bool
    # -1 where electrons push a trace downward, as on most digitisers.
    polarity: int = 1

    @classmethod
    def measure(
        cls,
        shots: Batch,
        baseline_samples: tuple[int, int] | None = None,
        busy: slice = slice(0),
        known_pattern: FloatArray | None = None,
    ) -> "Digitiser":
        """Measure the pattern and sign. `busy` is where electrons are expected, if that is known."""
        _, tubes, samples = shots.data.shape
        pattern = np.zeros((tubes, PATTERN_SAMPLES)) if known_pattern is None else known_pattern
        found = cls(pattern, _quiet_samples(samples, baseline_samples, busy), bool(baseline_samples))
        start = np.nan_to_num(found.upright(shots, slice(_MOST_PATTERN_SAMPLES)))
        found = replace(
            found, pattern=pattern + measure_pattern(_mean_in_phase(start, _first_samples(shots)))
        )
        # Electrons push one way only. Each trace's vote is at most 1, so that no glitch decides.
        traces = found.upright(shots, busy if busy.stop else slice(None)).astype(float)
        squares = traces * traces
        skews = (squares * traces).sum(axis=2) / np.maximum(squares.sum(axis=2), 1e-100) ** 1.5
        return replace(found, polarity=-1) if np.nansum(skews) < 0 else found

    def _less_pattern(self, batch: Batch, samples: Array) -> FloatArray:
        traces = np.take(batch.data, samples, axis=2).astype(np.float32)
        if batch.data.itemsize > _SHORT_BYTES:
            traces[~np.isfinite(traces) | (traces == MISSING)] = np.nan
        phases = _first_samples(batch) % PATTERN_SAMPLES
        for phase in np.unique(phases):
            pattern = self.pattern[:, (phase + samples) % PATTERN_SAMPLES].astype(np.float32)
            for shot in np.flatnonzero(phases == phase):
                traces[shot] -= pattern
        return traces

    def upright(self, batch: Batch, stretch: slice = slice(None)) -> FloatArray:
        """Return that stretch of each trace, upright on a baseline of zero, and NaN where data lack."""
        quiet = self._less_pattern(batch, self.quiet)
        if self.is_surely_quiet:
            baselines = quiet.mean(axis=2, dtype=float)
        else:
            baselines = _means_near_median(quiet.reshape(-1, len(self.quiet))).reshape(quiet.shape[:2])
        traces = self._less_pattern(batch, np.arange(batch.data.shape[2])[stretch])
        traces -= baselines[..., None]
        traces *= self.polarity
        return traces

    def noise(self, shots: Batch) -> FloatArray:
        """Return each tube's standard deviation in one sample without electrons."""
        quiet = np.nan_to_num(self._less_pattern(shots, self.quiet))
        return np.median(robust_sigma(quiet), axis=0)
