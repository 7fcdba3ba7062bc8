"""Comparing rings by what is lost when tubes fail.

Every ring gets the same pulses and the same number of electrons a tube. The pulse fit stands in for a
network, so no ring needs a training of its own.
"""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from felsight.core.arrays import FloatArray
from felsight.core.figures import literal, panels
from felsight.streaking.physics.failures import Scenario
from felsight.streaking.physics.forward import emission, time_pattern
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.retrieval.spectrogram import retrieve
from felsight.streaking.simulation.physical import Noise, streaked
from felsight.streaking.simulation.shots import joined_shots, simulate_batches


@dataclass(frozen=True)
class Losses:
    """By number of failed tubes from 0: the mean and its standard error, (2, failures)."""

    ring: Instrument
    kick_error_ev: FloatArray
    # The share of the time profile that lands in the wrong place.
    profile_error: FloatArray
    # Squared error of the whole image, relative to its power.
    image_error: FloatArray
    # By tube, its part of that error when it is among the failed.
    by_tube: FloatArray


def losses(
    ring: Instrument,
    shots: int,
    most_failed: int,
    electrons_a_tube: float,
    kicks_ev: tuple[float, float],
    seed: int,
) -> Losses:
    bins, tubes = ring.shape
    run = joined_shots(
        simulate_batches(shots, Noise(electrons=electrons_a_tube * tubes), ring, kicks_ev, seed=seed)
    )
    assert run.spectrograms is not None
    pattern = time_pattern(ring)
    weights = emission(ring.angles_rad, np.radians(ring.polarisation_deg), ring.beta2)
    rng, errors = np.random.default_rng(seed), np.zeros((3, most_failed + 1, shots))
    by_tube, times = np.zeros((2, tubes))
    for count in range(most_failed + 1):
        for shot, failed in enumerate(Scenario(count, count, related=0.5).draw(rng, shots, tubes)):
            shares = (weights[~failed] / weights[~failed].sum()).astype(np.float32) + np.float32(1e-5)
            measured = np.ascontiguousarray(run.noisy[shot].T[~failed]) + np.float32(1e-9)
            kick, spectrogram, _ = retrieve(
                measured, shares, np.ascontiguousarray(pattern[:, ~failed]), 0.6 * bins
            )
            image = streaked(np.ascontiguousarray(spectrogram.T), kick * pattern, weights)
            squares = (
                (image * measured.sum() / max(image[:, ~failed].sum(), 1e-9) - run.clean[shot]) ** 2
            ).sum(axis=0)
            squares /= (run.clean[shot] ** 2).sum()
            misplaced = np.abs((spectrogram - run.spectrograms[shot]).sum(axis=0)).sum() / 2
            errors[:, count, shot] = (
                abs(kick * ring.energy_step_ev - run.kicks_ev[shot]),
                misplaced,
                squares.sum(),
            )
            by_tube, times = by_tube + squares * failed, times + failed
    kick_error, profile, whole = np.stack([errors.mean(axis=2), errors.std(axis=2) / np.sqrt(shots)], axis=1)
    return Losses(ring, kick_error, profile, whole, np.where(times > 0, by_tube / times.clip(1), np.nan))


def design_figure(rings: dict[str, Losses]) -> Figure:
    figure, axes = panels(2, 2, 5)
    for name, lost in rings.items():
        for panel, (mean, error) in zip(
            axes, (lost.image_error, lost.kick_error_ev, lost.profile_error), strict=False
        ):
            panel.errorbar(range(len(mean)), mean, error, marker="o", capsize=2, label=literal(name))
            panel.set(xlabel="Failed tubes", xticks=range(len(mean)))
        order = np.argsort(np.mod(lost.ring.angles_deg, 360))
        axes[3].plot(np.mod(lost.ring.angles_deg, 360)[order], lost.by_tube[order], marker="o")
    labels = (
        "Relative squared error of the image",
        "Kick error (eV)",
        "Misplaced share of the time profile",
        "Error left in that tube",
    )
    for panel, label in zip(axes, labels, strict=True):
        panel.set(ylabel=label, ylim=(0, None))
    axes[3].set_xlabel("Angle of a failed tube (°)")
    axes[0].legend()
    return figure
