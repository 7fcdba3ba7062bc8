"""The simulators of `paper_protocol`, `physical` and `variety`, on whole batches in PyTorch.

The distributions are theirs, and tests hold the two versions together. The random numbers differ.
"""

import math

import numpy as np
import torch
from torch import Tensor

from felsight.core.arrays import BoolArray, FloatArray
from felsight.learning.draws import Draws, Value
from felsight.streaking.physics.forward import FWHM_PER_SIGMA, PHASE_STEPS, PHASES_RAD, emission
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.simulation import paper_protocol
from felsight.streaking.simulation.physical import LONGEST_STEPS, Noise
from felsight.streaking.simulation.variety import POLARISATION_TOLERANCE_DEG

# A chunk's working arrays hold this many values each.
_CHUNK_VALUES = 1 << 25


def streaks(spectra: Tensor, shifts: Tensor) -> Tensor:
    """Images of spectra (shot, phase, energy) under shifts (shot, phase, detector)."""
    bins, images = spectra.shape[2], []
    energies = torch.arange(bins, device=spectra.device)[:, None]
    chunk = max(1, _CHUNK_VALUES // (bins * shifts.shape[1] * shifts.shape[2]))
    for some, moves in zip(spectra.split(chunk), shifts[:, :, None].split(chunk), strict=True):
        padded = torch.nn.functional.pad(some, (1, 1))[..., None].expand(-1, -1, -1, moves.shape[3])
        taps = (moves.floor() + tap for tap in (-1, 0, 1, 2))
        moved = (
            padded.gather(2, (energies - tap.long()).clamp(-1, bins) + 1)
            * torch.exp(-0.5 * ((tap - moves) * FWHM_PER_SIGMA) ** 2)
            for tap in taps
        )
        images.append(torch.stack([part.sum(dim=1) for part in moved]).sum(dim=0))
    return torch.cat(images)


def _bell(sigmas_away: Tensor) -> Tensor:
    return torch.exp(-0.5 * sigmas_away**2) * (sigmas_away.abs() <= 4.5)


def _spikes(
    draws: Draws, heights: Tensor, times: Tensor, energies: Tensor, sigmas: Tensor, bins: int
) -> Tensor:
    """Spectra (shot, phase, energy) of Gaussians (shot, spike), with `sigmas` in time and then in energy."""
    apart = (draws.steps(PHASE_STEPS) - times[..., None] + PHASE_STEPS / 2) % PHASE_STEPS - PHASE_STEPS / 2
    in_time = heights[..., None] * _bell(apart / sigmas[0, ..., None])
    return in_time.mT @ _bell((draws.steps(bins) - energies[..., None]) / sigmas[1, ..., None])


def min_max(images: Tensor) -> Tensor:
    low = images.amin(dim=(1, 2), keepdim=True)
    return (images - low) / (images.amax(dim=(1, 2), keepdim=True) - low).clamp(min=1e-37)


def clean_images(draws: Draws, shots: int) -> tuple[Tensor, Tensor]:
    """The paper's min-max scaled images, and their kicks in eV."""
    most, bins = paper_protocol.MOST_PEAKS, PAPER.energy_bins
    kicks = paper_protocol.LARGEST_KICK_EV * draws.uniform(shots, 1)
    heights = draws.uniform(shots, most) * (draws.steps(most) <= most * draws.uniform(shots, 1))
    centres = (draws.uniform(shots, most) * (bins - 2 * kicks) + kicks).trunc()
    sigmas = (7 * draws.uniform(2, shots, most)).clamp(min=1e-3) / FWHM_PER_SIGMA
    spectra = _spikes(
        draws, heights, (PHASE_STEPS * draws.uniform(shots, most)).floor(), centres, sigmas, bins
    )
    specks = draws.uniform(shots, 14) * (draws.steps(14) + 1 <= 15 * draws.uniform(shots, 1))
    places = (draws.uniform(shots, 14) * PHASE_STEPS * bins).long().clamp(max=PHASE_STEPS * bins - 1)
    spectra.view(shots, -1).scatter_add_(1, places, specks)
    images = streaks(spectra, kicks[..., None] * draws.tensor(paper_protocol.PATTERN))
    return min_max(images * draws.tensor(paper_protocol.EMISSION)), kicks[:, 0]


def add_noise(draws: Draws, clean: Tensor, failed: Tensor) -> Tensor:
    noisy = min_max(torch.where(draws.uniform(*clean.shape) < 0.1, 1, clean))
    noisy = min_max(noisy + 0.1 * draws.uniform(len(clean), 1, 1) * draws.normal(*clean.shape))
    return min_max(noisy * ~failed[:, None])


def random_pulses(draws: Draws, kicks_bins: Tensor, bins: int, longest: float) -> Tensor:
    """Spectrograms (shot, phase, energy) that sum to 1."""
    colours, scale = (len(kicks_bins), 2, 1), max(1.0, bins / 60)
    spikes = (*colours[:2], 16)
    room = torch.where(
        draws.uniform(*colours) < 0.8, (bins / 2 - kicks_bins - 4).clamp(min=3)[:, None, None], bins / 3
    )
    centre = bins / 2 + room * (draws.uniform(*colours) - draws.uniform(*colours))
    chirp = 3 * scale * draws.normal(*colours) * draws.uniform(*colours) ** 2
    delay = draws.normal(*spikes)
    when = PHASE_STEPS * draws.uniform(*colours) + longest * draws.log_uniform(0.06, 1, *colours) * delay
    where = centre + chirp * delay + 4 * scale * draws.uniform(*colours) ** 2 * draws.normal(*spikes)
    usual = torch.stack([draws.log_uniform(0.4, widest, *colours) for widest in (5, 4 * scale)])
    sigmas = (usual * draws.log_uniform(0.7, 1.4, 2, *spikes)).clamp(min=0.4)
    heights = (1e-9 - torch.log1p(-draws.uniform(*spikes))) * (
        draws.steps(16) + 1 <= draws.log_uniform(1, 17, *colours)
    )
    heights[:, 1] *= draws.uniform(len(heights), 1) < 0.15
    spectra = _spikes(
        draws,
        heights.flatten(1),
        when.flatten(1),
        where.clamp(0, bins - 1).flatten(1),
        sigmas.flatten(2),
        bins,
    )
    return spectra / spectra.sum(dim=(1, 2), keepdim=True)


def streaked(spectra: Tensor, shifts: Tensor, weights: Tensor) -> Tensor:
    images = streaks(spectra, shifts) * weights
    return images / images.sum(dim=(1, 2), keepdim=True).clamp(min=1e-30)


def record(draws: Draws, images: Tensor, noise: dict[str, Value], gains: Tensor) -> Tensor:
    """Noisy shots. `noise` has the fields of a Noise, each a number or (shot, 1, 1)."""
    shots, bins, tubes = images.shape
    falling = torch.exp(-draws.uniform(shots, 1, 1) * 2 * draws.steps(bins)[:, None] / (bins - 1))
    unstreaked = noise["background"] * falling / (falling.mean(dim=1, keepdim=True) * bins * tubes)
    expected = noise["electrons"] * (images + unstreaked)
    charge = draws.poisson(expected)
    variance = torch.zeros_like(expected) + noise["pulse_height_spread"] ** 2
    spread = draws.gamma((charge / variance.clamp(min=1e-8)).clamp(min=1e-3)) * variance
    charge = torch.where((charge > 0) & (variance > 1e-8), spread, charge)
    spikes = expected.amax(dim=(1, 2), keepdim=True).clamp(min=1) * (0.5 + 2.5 * draws.uniform(*images.shape))
    charge += spikes * (draws.uniform(*images.shape) < noise["spike_probability"])
    return gains * charge + noise["electronic"] * draws.normal(*images.shape)


def _varied_images(draws: Draws, shots: int, ring: Instrument) -> Tensor:
    each, (bins, tubes), angles = (shots, 1, 1), ring.shape, draws.tensor(ring.angles_rad)

    def uniform() -> Tensor:
        return draws.uniform(*each)

    if ring.is_even:
        off_tube = draws.often(0.5, 0, (2 * uniform() - 1) * math.pi / tubes)
        peak = angles[(uniform() * tubes).long() % tubes] + off_tube
    else:
        peak = torch.deg2rad(
            ring.polarisation_deg + 1.3 * POLARISATION_TOLERANCE_DEG * (uniform() - uniform())
        )
    beta2 = draws.often(0.6, ring.beta2, 3 * uniform().sqrt() - 1)
    ellipticity = draws.often(0.4, 1, draws.often(0.1, ring.ellipticity, 0.5 + 0.5 * uniform().sqrt()))
    tilt = math.pi * uniform()
    angle, phase = angles - tilt, draws.tensor(PHASES_RAD)[:, None] - tilt
    along, across = angle.cos() * phase.cos(), angle.sin() * phase.sin()
    papers = (along + across) * ellipticity**2 / ((ellipticity * phase.cos()) ** 2 + phase.sin() ** 2)
    pattern = torch.where(uniform() < 0.4, papers, along + ellipticity * across)
    kick = bins * uniform() * torch.where(uniform() < 0.9, 0.5, 0.9)
    curvature = draws.often(0.4, 0, 0.05 * uniform()) * kick**2 / bins
    weights = (1 + beta2 / 4 * (1 + 3 * torch.cos(2 * (angles - peak)))).clamp(min=0)
    spectra = random_pulses(draws, kick.flatten(), bins, 25.0)
    return streaked(spectra, kick * pattern + curvature * (2 * pattern**2 - 1), weights)


def varied_shots(draws: Draws, shots: int, ring: Instrument) -> tuple[Tensor, Tensor, Tensor]:
    each, (bins, tubes) = (shots, 1, 1), ring.shape
    beam, pick = draws.uniform(*each) >= 1 / 30, draws.uniform(*each)
    fewest, most = draws.tensor(np.array([[50, 200, 2e4], [2e5, 5e3, 2e5]]))[
        :, (pick >= 0.55).long() + (pick >= 0.8)
    ]
    electrons = fewest * (most / fewest) ** draws.uniform(*each)
    loudest = (0.4 * electrons / (bins * tubes)).clamp(min=0.7)
    electronic = draws.often(0.5, 0, draws.log_uniform(0.02, loudest, *each))
    electronic = torch.where(beam | (draws.uniform(*each) < 0.2), electronic, 0.3)
    height_spread, gain_spread = (
        draws.often(p, 0, top * draws.uniform(*each)) for p, top in ((0.5, 0.7), (0.4, 0.2))
    )
    noise: dict[str, Value] = {
        "electrons": electrons,
        "pulse_height_spread": height_spread,
        "background": draws.often(0.5, 0, draws.log_uniform(0.005, 0.4, *each)),
        "electronic": electronic,
        "spike_probability": draws.often(0.7, 0, draws.log_uniform(1e-3, 3e-2, *each)),
    }
    images = _varied_images(draws, shots, ring) * beam
    gains = torch.exp(gain_spread * draws.normal(shots, 1, tubes))
    noisy = record(draws, images, noise, gains / gains.mean(dim=2, keepdim=True))
    noisy += 0.3 * electronic * (draws.uniform(*each) >= 0.6) * draws.normal(shots, 1, tubes)
    clean = electrons * images
    variances = electrons / (bins * tubes) * (1 + height_spread**2) + electronic**2
    variances += 0.3 * gain_spread**2 * (clean**2).mean(dim=(1, 2), keepdim=True)
    return noisy, clean, variances.flatten()


def simulate_shots(
    device: str,
    rng: np.random.Generator,
    failed: BoolArray,
    noise: Noise | None,
    ring: Instrument,
    pattern: FloatArray,
    kicks_ev: tuple[float, float],
    gains: FloatArray,
) -> tuple[Tensor, ...]:
    """Noisy images, clean ones and kicks; and spectrograms, unless it is the paper's protocol."""
    draws = Draws(rng, device)
    if noise is None:
        clean, kicks = clean_images(draws, len(failed))
        return add_noise(draws, clean, draws.tensor(failed)), clean, kicks
    kicks = kicks_ev[0] + (kicks_ev[1] - kicks_ev[0]) * draws.uniform(len(failed))
    in_bins = kicks / ring.energy_step_ev
    spectra = random_pulses(draws, in_bins, ring.energy_bins, LONGEST_STEPS)
    weights = draws.tensor(emission(ring.angles_rad, np.radians(ring.polarisation_deg), ring.beta2))
    images = streaked(spectra, in_bins[:, None, None] * draws.tensor(pattern), weights.clamp(min=0))
    noisy = record(draws, images, noise.model_dump(), draws.tensor(gains)) * ~draws.tensor(failed)[:, None]
    return noisy, noise.electrons * images, kicks, spectra.mT
