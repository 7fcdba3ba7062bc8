"""Compare rings by what is lost when tubes fail.

Every ring gets the same pulses and the same number of electrons per tube. The pulse fit stands in for a
network, so no ring needs a training of its own.
"""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.streaking.physics.failures import Scenario
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.retrieval.fitter import PulseFitter
from felsight.streaking.simulation.physical import Noise
from felsight.streaking.simulation.shots import joined_shots, simulate_batches

# The probability that a further failed tube is a neighbour or an opposite of the first.
_RELATED_FAILURES = 0.5


@dataclass(frozen=True)
class Losses:
    """These are a ring's errors, each as (failed tubes from 0, shot)."""

    # Squared error of the whole image, relative to its power.
    image_error: FloatArray
    kick_error_ev: FloatArray
    # The share of the time profile that lands in the wrong place.
    profile_error: FloatArray
    # By tube, its mean part of the image's error when it is among the failed.
    by_tube: FloatArray


def losses(
    ring: Instrument,
    shots: int,
    most_failed: int,
    electrons_per_tube: float,
    kicks_ev: tuple[float, float],
    seed: int,
) -> Losses:
    tubes = ring.shape[1]
    noise = Noise(electrons=electrons_per_tube * tubes)
    run = joined_shots(simulate_batches(shots, noise, ring, kicks_ev, seed=seed, pulse_seed=seed))
    assert run.truth
    fitter, rng = PulseFitter(ring, max(ring.usual_largest_kick_ev, kicks_ev[1])), np.random.default_rng(seed)
    scenarios = [Scenario(count, count, _RELATED_FAILURES) for count in range(most_failed + 1)]
    failed = np.array([scenario.draw(rng, shots, tubes) for scenario in scenarios])
    squares = np.empty(failed.shape)
    kick_errors, misplaced = np.empty((2, *failed.shape[:2]))
    for count, shot in np.ndindex(kick_errors.shape):
        out, clean = failed[count, shot], run.clean[shot]
        reading = fitter.read(np.where(out, 0, run.noisy[shot]), out)
        squares[count, shot] = ((reading.fit - clean) ** 2).sum(axis=0) / (clean**2).sum()
        kick_errors[count, shot] = abs(reading.kick.value - run.kicks_ev[shot])
        found, true = reading.spectrogram.sum(axis=0), run.truth.spectrogram[shot].sum(axis=0)
        misplaced[count, shot] = np.abs(found / max(found.sum(), 1e-9) - true).sum() / 2
    times = failed.sum(axis=(0, 1))
    by_tube = np.where(times > 0, squares.sum(axis=(0, 1), where=failed) / times.clip(1), np.nan)
    return Losses(squares.sum(axis=2), kick_errors, misplaced, by_tube)
