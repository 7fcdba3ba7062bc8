"""The planes of `features` and the turns of `orientation`, in PyTorch, for shots made on a device."""

import math

import torch
from torch import Tensor

from felsight.streaking.restoration.features import LEVELS


def paper_planes(images: Tensor, failed: Tensor) -> Tensor:
    healthy = (~failed)[:, None].expand_as(images).float()
    histogram = images.new_zeros(len(images), LEVELS + 1)
    histogram.scatter_add_(1, (images * LEVELS).long().flatten(1), healthy.flatten(1))
    levels, up_to = torch.arange(LEVELS + 1, device=images.device), histogram.cumsum(dim=1)
    pixels = up_to[:, -1:]
    in_top = 20 * (pixels - up_to) < pixels
    level, top = (~in_top).sum(dim=1), histogram * in_top
    sigma = (((top * levels).sum(dim=1) / top.sum(dim=1) - level) / 0.8 + 0.5) / LEVELS
    floor = (10 * up_to < pixels).sum(dim=1) / LEVELS + 0.75 * sigma
    floor, ceiling, sigma = (value[:, None, None] for value in (floor, (level + 0.5) / LEVELS, sigma))
    span = (ceiling - floor).clamp(min=0.25)
    levelled = (images - floor) / span * healthy
    trust = ((ceiling - 1.5 * sigma - 0.01 - images) * 0.5 / (sigma + 0.005)).clamp(0, 1) * healthy
    noise = (1 - 10 * (sigma / span).clamp(max=0.15)) * healthy - 2 * (1 - healthy)
    return torch.stack([levelled, 4 * levelled * trust, healthy - trust, noise], dim=1)


def count_planes(images: Tensor, failed: Tensor) -> tuple[Tensor, Tensor]:
    healthy = (~failed)[:, None].expand_as(images).float()
    scales = (((images * healthy) ** 2).sum(dim=(1, 2)) / healthy.sum(dim=(1, 2))).sqrt()
    values = images * healthy * torch.where(scales > 1e-35, 1 / scales, 0)[:, None, None]
    planes = values, values.abs().sqrt().copysign(values), (16 * values.abs()).clamp(max=1), 1 - healthy
    return torch.stack(planes, dim=1), scales


def turns_to_standard(images: Tensor, failed: Tensor) -> Tensor:
    tubes = images.shape[2]
    angles = 4 * math.pi * torch.arange(tubes, device=images.device) / tubes
    basis = torch.stack([torch.ones_like(angles), angles.cos(), angles.sin()], dim=1)
    used = ~failed[:, None] * basis.T
    normal = used @ basis + 1e-6 * torch.eye(3, device=images.device)
    weights = torch.linalg.solve_ex(normal, used @ images.sum(dim=1)[..., None])[0][..., 0]
    peak = torch.atan2(weights[:, 2], weights[:, 1]) / 2 % math.pi
    return ((math.pi / 2 - peak) * tubes / (2 * math.pi)).round().long()


def turn(values: Tensor, turns: Tensor) -> Tensor:
    tubes = values.shape[-1]
    origins = (torch.arange(tubes, device=values.device) - turns[:, None]) % tubes
    return values.take_along_dim(origins.view(len(values), *[1] * (values.ndim - 2), tubes), dim=-1)
