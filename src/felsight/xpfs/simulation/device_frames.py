"""Speckle, photons and charge clouds in PyTorch. Tests hold them to `speckle`, `variety` and `clouds`."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from felsight.core.arrays import FloatArray, IntArray
from felsight.learning.draws import Draws
from felsight.xpfs.physics import speckle
from felsight.xpfs.physics.detector import Detector

_PHOTONS_AT_ONCE = 1 << 20


def photon_maps(draws: Draws, kbars: FloatArray, betas: FloatArray, across: IntArray, side: int) -> Tensor:
    """Negative-binomial frames, whose speckles are squares of `across` cells."""
    modes = draws.tensor(1 / betas)[:, None, None]
    rates = draws.gamma(modes.expand(-1, side, side)) * draws.tensor(kbars)[:, None, None] / modes
    coarse = torch.arange(side, device=draws.device) // draws.tensor(across)[:, None]
    return draws.poisson(rates.take_along_dim(coarse[:, :, None], 1).take_along_dim(coarse[:, None], 2))


def charge_frames(draws: Draws, photons: Tensor, pitch_px: float, detectors: Sequence[Detector]) -> Tensor:
    """As `clouds.charge_frames`, with a detector for each frame, or one for all."""
    frames, (rows, columns) = len(photons), (round(side * pitch_px) for side in photons.shape[1:])
    most = max(len(detector.cloud_sigmas_px) for detector in detectors)

    def by_frame(values: Sequence[object]) -> Tensor:
        return draws.tensor(np.array(values, float).reshape(len(detectors), -1)).expand(frames, -1)

    sigmas = by_frame([np.resize(d.cloud_sigmas_px, most) for d in detectors])
    limits = by_frame([np.r_[d.cloud_shares.cumsum()[:-1], [np.inf] * most][:most] for d in detectors])
    noise, spread, clipped = by_frame(
        [(d.noise_photons, d.gain_spread, bool(d.clipped)) for d in detectors]
    ).T
    reach = math.ceil(3.3 * max(max(detector.cloud_sigmas_px) for detector in detectors))
    near = torch.arange(2 * reach + 1, device=draws.device)
    charge = torch.zeros(frames, rows + 2 * reach + 1, columns + 2 * reach + 1, device=draws.device)
    squares = photons.nonzero()
    for some in squares.repeat_interleave(photons[tuple(squares.T)].long(), dim=0).split(_PHOTONS_AT_ONCE):
        frame, place = some[:, 0], (some[:, 1:] + draws.uniform(len(some), 2)) * pitch_px
        sigma = sigmas[frame, (draws.uniform(len(some), 1) > limits[frame]).sum(dim=1)]
        edges = draws.steps(2 * reach + 2) - reach - place.frac()[..., None]
        down, along = torch.special.ndtr(edges / sigma[:, None, None]).diff().unbind(dim=1)
        y, x = (place.long()[..., None] + near).unbind(dim=1)
        total = 1 + spread[frame] * draws.normal(len(some))
        clouds = total[:, None, None] * down[:, :, None] * along[:, None]
        charge.index_put_((frame[:, None, None], y[:, :, None], x[:, None]), clouds, accumulate=True)
    charge = charge[:, reach : reach + rows, reach : reach + columns]
    charge = charge + noise[:, None, None] * draws.normal(*charge.shape)
    return torch.where(clipped[:, None, None] > 0, charge.clamp(min=0), charge)


class DeviceStages:
    """The costly stages of `simulate_batches`, from arrays to arrays."""

    def __init__(self, rng: np.random.Generator, device: str) -> None:
        self._draws = Draws(rng, device)

    def modes(self, count: int, shape: tuple[int, int], size: float) -> FloatArray:
        pupil = self._draws.tensor(speckle.pupil(shape, size))
        waves = torch.view_as_complex(self._draws.normal(count, *pupil.shape, 2)) * pupil
        return (torch.fft.fft2(waves)[:, : shape[0], : shape[1]].abs() ** 2).cpu().numpy()

    def gamma(self, modes: float, shape: tuple[int, ...]) -> FloatArray:
        return self._draws.gamma(torch.full(shape, float(modes), device=self._draws.device)).cpu().numpy()

    def photons(self, means: FloatArray) -> IntArray:
        return self._draws.poisson(self._draws.tensor(means)).int().cpu().numpy()

    def charge(self, photons: IntArray, pitch_px: float, detector: Detector) -> FloatArray:
        return charge_frames(self._draws, self._draws.tensor(photons), pitch_px, [detector]).cpu().numpy()
