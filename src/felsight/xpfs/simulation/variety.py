"""Draw the detectors and the light that photon counters are trained on."""

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.scope import CLOUD_PX, GAIN_SPREAD, NOISE_PHOTONS

# (share of frames, lowest k̄, highest k̄). "low" and "full" are the paper's.
MIXES = {
    "wide": ((0.1, 0.002, 0.05), (0.55, 0.02, 0.3), (0.32, 0.025, 2.2), (0.03, 2.0, 7.0)),
    "low": ((1.0, 0.025, 0.2),),
    "full": ((1 / 3, 0.025, 0.2), (1 / 3, 1.0, 2.0), (1 / 3, 0.025, 2.0)),
}
SPECKLE_CELLS = (1, 1, 2, 3)


def draw_kbars(rng: np.random.Generator, frames: int, mix: str) -> FloatArray:
    shares, lows, highs = np.transpose(MIXES[mix])
    picks = rng.choice(len(shares), frames, p=shares)
    return rng.uniform(lows[picks], highs[picks])


def independent_photons(
    rng: np.random.Generator, kbars: FloatArray, betas: FloatArray, side: int
) -> IntArray:
    """Draw the paper's speckle: each cell is its own negative binomial, with one k̄ and one β per frame."""
    modes = 1 / betas[:, None, None]
    return rng.poisson(rng.gamma(modes, kbars[:, None, None] / modes, (len(kbars), side, side)))


def varied_photons(rng: np.random.Generator, kbar: float, side: int) -> IntArray:
    """Draw one frame whose speckles are one to three cells across."""
    modes, across = 1 / rng.uniform(0.1, 1) ** 2, rng.choice(SPECKLE_CELLS)
    coarse = rng.gamma(modes, kbar / modes, (1, -(-side // across), -(-side // across)))
    return rng.poisson(coarse.repeat(across, axis=1).repeat(across, axis=2)[:, :side, :side])


def varied_detector(rng: np.random.Generator) -> Detector:
    """Draw a detector. Most have little noise and narrow clouds; some lie just past the models' range."""
    clouds = rng.integers(2, 5) if rng.random() < 0.65 else 1
    centre = (
        rng.triangular(CLOUD_PX[0], 0.25, 1.1 * CLOUD_PX[1]) if rng.random() < 0.7 else rng.uniform(*CLOUD_PX)
    )
    offsets = rng.uniform(0, 0.35) * rng.uniform(-1, 1, clouds)
    sigmas = centre + offsets if clouds > 1 else np.array([centre])
    noise, weights = 1.05 * NOISE_PHOTONS[1] * rng.random() ** 1.7, rng.random(clouds) + 0.1
    gain_spread, has_spread = rng.uniform(*GAIN_SPREAD), rng.random() < 0.5
    return Detector.model_construct(
        adu_per_photon=1.0,
        noise_adu=noise,
        cloud_sigmas_px=tuple(np.clip(sigmas, CLOUD_PX[0], 1.0)),
        cloud_weights=tuple(weights),
        gain_spread=gain_spread if has_spread else 0.0,
        clipped=bool(rng.random() < 0.4),
    )
