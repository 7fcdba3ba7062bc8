"""Streaking accuracy: `health`, `intervals`, `other DATA_FOLDER` or `ring MODEL`."""

import sys
import time
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
from scipy.ndimage import gaussian_filter1d

from felsight import streaking
from felsight.streaking import Instrument, Noise
from felsight.streaking.physics.forward import emission
from felsight.streaking.tubes.baselines import mean_of_neighbours

FAULTS = {
    "dead": lambda rng, tube: 0,
    "stuck": lambda rng, tube: tube[0] + 0.1,
    "noise only": lambda rng, tube: (
        rng.poisson(tube.mean(), tube.shape) if rng.random() < 0.5 else rng.normal(0, tube.std(), tube.shape)
    ),
    "gain ÷ 3": lambda rng, tube: tube / 3,
    "gain × 3": lambda rng, tube: tube * 3,
}


def health():
    """Runs of 100 shots with up to three faults, half of which begin in mid-run."""
    rng, found, false_alarms = np.random.default_rng(21), defaultdict(list), []
    for seed in range(600):
        ring = Instrument(
            polarisation_deg=rng.uniform(0, 180),
            beta2=rng.choice([2, 2, 1]),
            ellipticity=rng.choice([1, 0.73]),
        )
        noise = Noise(
            electrons=100 * 1000 ** rng.random(),
            pulse_height_spread=0.3 * (seed % 2),
            background=0.1 * rng.random(),
            electronic=0.2 * (seed % 3 == 0),
            spike_probability=0.002 * (seed % 4 == 0),
            gain_spread=0.1,
        )
        shots = streaking.simulate(100, noise, instrument=ring, seed=1000 + seed).noisy
        pattern = emission(ring.angles_rad, np.radians(ring.polarisation_deg), ring.beta2)
        tubes = rng.choice(np.flatnonzero(pattern > 0.1 * pattern.max()), rng.integers(4), replace=False)
        faults = [(tube, rng.choice(list(FAULTS)), rng.choice([0, rng.integers(10, 80)])) for tube in tubes]
        for tube, fault, start in faults:
            shots[start:, :, tube] = FAULTS[fault](rng, shots[start:, :, tube])
        failed = streaking.restore_in_full(shots, model="mean")["failed"]
        for tube, fault, start in faults:
            found[fault].append(failed[start:, tube].mean() > 0.5)
        false_alarms += list(np.delete(failed, tubes, axis=1).any(axis=0))
    print(*(f"{fault}: {np.mean(hits):.1%} of {len(hits)}" for fault, hits in found.items()), sep="\n")
    print(
        f"all: {np.mean(np.concatenate(list(found.values()))):.1%}; healthy tubes flagged: "
        f"{np.mean(false_alarms):.2%}"
    )


def against_smoothing(model, ring, failed):
    for electrons in (100, 1000, 10_000, 100_000):
        noise = Noise(electrons=electrons, pulse_height_spread=0.2, background=0.05, electronic=0.1)
        run = streaking.simulate(1000, noise, instrument=ring, failed=failed, seed=22)
        restored = streaking.restore_in_full(run.noisy, failed, model=model, instrument=ring).quantities[
            "restored"
        ]
        filled = mean_of_neighbours(run.noisy, run.failed)
        smoothed = min(
            ((gaussian_filter1d(filled, width, axis=1) - run.clean) ** 2).mean()
            for width in (0.1, 0.5, 0.7, 1, 1.4, 2, 3)
        )
        inside = np.abs(restored.data - run.clean) <= 1.645 * restored.errors
        rebuilt = f", rebuilt tubes {inside[:, :, run.failed[0]].mean():.1%}" if failed else ""
        error = ((restored.data - run.clean) ** 2).mean() / smoothed
        print(
            f"{electrons:>7} electrons, failed {failed}: MSE {error:.2f} of the best smoothing's; "
            f"coverage {inside.mean():.1%}{rebuilt}"
        )


def intervals():
    for failed in ((), (4, 5, 13)):
        against_smoothing("default", Instrument(), failed)


def ring(model):
    for failed in ((), (4, 5, 13)):
        against_smoothing(model, Instrument.read(Path(__file__).with_name("uneven_ring.toml")), failed)


def other(folder):
    """Shots from another group's simulator: electron_counts.h5, with its instrument file circular.toml."""
    with h5py.File(Path(folder) / "electron_counts.h5") as file:
        data = {name: values[()] for name, values in file.items()}
    counts, reference = data["counts"], data["other_counts"] / 3
    for failed in ((), (4, 5, 13)):
        excess = ((streaking.restore(counts, failed) - reference) ** 2).mean() - reference.mean() / 3
        print(f"failed {failed}: excess MSE {excess:.4f}")
    steps, instrument = np.arange(80), Path(folder) / "circular.toml"
    offsets = (data["carrier_phase_rad"] - np.pi) * 80 / (2 * np.pi)
    true = np.array(
        [
            np.interp(steps + offset, steps, profile, period=80)
            for offset, profile in zip(offsets, data["spectrogram"].sum(axis=1), strict=True)
        ]
    )
    for method in ("likelihood", "pacman"):
        streaking.pulses(counts[:1], instrument, method=method)
        start = time.process_time()
        found = streaking.pulses(counts, instrument, method=method)
        rate = len(counts) / (time.process_time() - start)
        errors = np.abs(found["kick"] - data["kick_ev"])
        misplaced = (
            np.abs(
                np.subtract(
                    *(profile / profile.sum(axis=1, keepdims=True) for profile in (found["profile"], true))
                )
            ).sum(axis=1)
            / 2
        )
        print(
            f"{method}: kick error median {np.median(errors):.3f} eV, mean {errors.mean():.3f}, "
            f"within 1 eV {(errors <= 1).mean():.0%}; "
            f"misplaced profile median {np.median(misplaced):.1%}; {rate:.1f} shots/s; "
            f"tubes flagged {found.summary['failed']}"
        )


if __name__ == "__main__":
    {"health": health, "intervals": intervals, "other": other, "ring": ring}[sys.argv[1]](*sys.argv[2:])
