"""Photon counts from fields that relax, made here so that nothing of the product's goes into them."""

import numpy as np
import pytest


def _two_pulse_counts(rng, field_kept, split, kbar, side):
    """Each pulse has two modes, so β₁ = β₂ = 0.5. All arguments but `side` have a value for each shot."""
    first, other = rng.standard_normal((2, len(split), 4, side, side), np.float32)
    kept = field_kept[:, None, None, None]
    second = kept * first + np.sqrt(1 - kept**2) * other
    split = split[:, None, None]
    light = split * (first**2).mean(axis=1) + (1 - split) * (second**2).mean(axis=1)
    return rng.poisson(kbar[:, None, None] * light).astype(np.uint16)


@pytest.fixture
def two_pulse_counts():
    return _two_pulse_counts


@pytest.fixture
def scan():
    def make(
        delays=(0, 1, 2, 4, 8, 30), f=lambda t: np.exp(-t / 5), branches=True, shots=60, seed=0, split=0.5
    ):
        """The datasets of a delay scan, with the first branch alone, then the second, then each delay."""
        rng = np.random.default_rng(seed)
        alone = [1.0, 0.0] if branches else []
        delay = np.repeat([0.0] * len(alone) + list(delays), shots)
        share = rng.beta(12 * split, 12 * (1 - split), len(delay))
        share[: shots * len(alone)] = np.repeat(alone, shots)
        energy = rng.gamma(6, 1 / 6, len(delay))
        frames = _two_pulse_counts(rng, f(delay), share, 1.5 * energy, 48)
        return {"frames": frames, "delay": delay, "split": share, "energy": energy}

    return make


@pytest.fixture
def series():
    def make(frames, side=32, tau=6.0, kbar=0.5, seed=0):
        """g2 = 1 + 0.5 exp(−2 lag / τ). `kbar` may differ by frame and by cell."""
        rng, kept = np.random.default_rng(seed), np.exp(-1 / tau)
        fields = rng.standard_normal((frames, 4, side, side), np.float32)
        for at in range(1, frames):
            fields[at] = kept * fields[at - 1] + np.sqrt(1 - kept**2) * fields[at]
        return rng.poisson(kbar * (fields**2).mean(axis=1)).astype(np.uint16)

    return make
