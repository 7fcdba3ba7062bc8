"""Our restoration network: local blocks on patches of a few bins, between trunks that see the whole ring.

Streaking does the same at every energy but not at every angle, so a trunk convolves along energy and
treats the detectors as channels. That also joins the ring's two ends without any wrapping.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, relu

from felsight.streaking.restoration.features import PLANES

_TRUNK, _SUMMARY = 64, 128


@dataclass(frozen=True)
class Design:
    # The order of the local blocks and the trunks.
    layout: str
    patch: int
    channels: int
    hidden: int
    # How many tubes a local block sees.
    reach: int
    # The trunk's channels on their way to its summary of the whole image.
    squeezed: int
    # Hidden channels of a block before that summary.
    before: int
    # Without batch normalisation, most of a trunk's units fall silent for good in a long training.
    normalised: bool
    interval: int


DESIGNS = {
    "ring": Design("btbtbb", 4, 16, 32, reach=3, squeezed=24, before=128, normalised=False, interval=32),
    "ring-2": Design("btbtbtb", 6, 32, 48, reach=1, squeezed=32, before=0, normalised=True, interval=16),
}


def _silent(layer: nn.Conv2d) -> nn.Conv2d:
    """A layer that starts at zero, so that its block starts as the identity."""
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


class _Block(nn.Module):
    def __init__(self, channels: int, hidden: int, tubes: int, normalised: bool = False) -> None:
        super().__init__()
        self.mix = nn.Conv2d(channels, hidden, (3, tubes), padding=(1, tubes // 2), bias=not normalised)
        self.norm = nn.BatchNorm2d(hidden) if normalised else nn.Identity()
        self.back = _silent(nn.Conv2d(hidden, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.back(relu(self.norm(self.mix(x))))


class _Trunk(nn.Module):
    def __init__(self, design: Design, rows: int, tubes: int) -> None:
        super().__init__()
        self.design, self.rows, self.tubes = design, rows, tubes

        def activation() -> nn.Module:
            return nn.Sequential(nn.BatchNorm1d(_SUMMARY), nn.ReLU()) if design.normalised else nn.ReLU()

        self.collect = nn.Conv2d(design.channels, _TRUNK, (1, tubes))
        self.position = nn.Parameter(torch.zeros(1, _TRUNK, rows, 1))
        self.before = _Block(_TRUNK, design.before, 1) if design.before else nn.Identity()
        self.whole_image = nn.Sequential(
            nn.Conv2d(_TRUNK, design.squeezed, 1),
            nn.Flatten(),
            nn.Linear(design.squeezed * rows, _SUMMARY),
            activation(),
            nn.Linear(_SUMMARY, _SUMMARY),
            activation(),
            nn.Linear(_SUMMARY, design.squeezed * rows),
        )
        self.expand = _silent(nn.Conv2d(design.squeezed, _TRUNK, 1))
        self.after = _Block(_TRUNK, _TRUNK, 1, design.normalised)
        self.spread = _silent(nn.Conv2d(_TRUNK, design.channels * tubes, 1))

    def _collected(self, x: Tensor) -> Tensor:
        if not self.training:
            return self.collect(x)
        # The same sum as a matrix product, whose gradient is five times quicker on a CPU.
        rows, weight = (values.permute(0, 2, 3, 1) for values in (x, self.collect.weight))
        return linear(rows.flatten(2), weight.flatten(1), self.collect.bias).unsqueeze(2).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        ring = self.before(self._collected(x) + self.position.to(x.dtype))
        summary = self.whole_image(ring).view(-1, self.design.squeezed, self.rows, 1)
        ring = self.after(ring + self.expand(summary))
        return x + self.spread(ring).view(-1, self.tubes, self.design.channels, self.rows).permute(0, 2, 3, 1)


class _Interval(nn.Module):
    """The logarithm of each pixel's error, by patch. Its inputs are bounded, so it has no wild answers."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.pixels = nn.Conv2d(4, design.interval, (design.patch, 1), (design.patch, 1))
        self.context = nn.Conv2d(design.channels, design.interval, 1)
        self.head = _silent(nn.Conv2d(design.interval, design.patch, 1))

    def forward(
        self, features: Tensor, planes: Tensor, level: Tensor, gain: Tensor, residual: Tensor
    ) -> Tensor:
        noise = torch.log(residual.abs().mean(dim=(2, 3), keepdim=True) + 1e-3)
        pixels = torch.cat([0.3 * level, gain.clamp(-2, 2), planes[:, 3:], noise.expand_as(level)], dim=1)
        return self.head(relu(self.pixels(pixels) + self.context(torch.tanh(0.2 * features))))


class RingNetwork(nn.Module):
    """From feature planes to two planes: the restored image, and the half-width of its 90% interval.

    `typical` is the size of a bright pixel in plane 0.
    """

    def __init__(self, design: Design, bins: int, tubes: int, typical: float) -> None:
        super().__init__()
        self.patch, self.bins, self.tubes, self.typical = design.patch, bins, tubes, typical
        self.rows = -(-bins // self.patch)
        self.embed = nn.Conv2d(
            PLANES, design.channels, (2 * self.patch, 1), (self.patch, 1), (self.patch // 2, 0)
        )
        self.position = nn.Parameter(torch.zeros(1, design.channels, self.rows, tubes))
        parts = {
            "b": lambda: _Block(design.channels, design.hidden, design.reach),
            "t": lambda: _Trunk(design, self.rows, tubes),
        }
        self.body = nn.Sequential(*(parts[letter]() for letter in design.layout))
        self.head = _silent(nn.Conv2d(design.channels, 2 * self.patch, 1))
        self.interval = _Interval(design)

    def _per_pixel(self, patches: Tensor, planes: int) -> Tensor:
        """In single precision, whatever the layers ran in."""
        pixels = patches.float().view(-1, planes, self.patch, self.rows, self.tubes).transpose(2, 3)
        return pixels.reshape(-1, planes, self.rows * self.patch, self.tubes)

    def forward(self, planes: Tensor) -> Tensor:
        planes = pad(planes, (0, 0, 0, -self.bins % self.patch)) if self.bins % self.patch else planes
        embedded = self.embed(planes)
        features = self.body(relu(embedded + self.position.to(embedded.dtype)))
        shift, gain = self._per_pixel(self.head(features), 2).split(1, dim=1)
        measured = planes[:, :1] / self.typical
        guess = shift + gain * measured
        # A smooth floor at zero, whose slow tail keeps a gradient.
        image = (guess + torch.sqrt(guess * guess + 4e-4)) / 2
        # The interval learns from the restoration without disturbing it.
        level = torch.log(image.detach().clamp(min=1e-6))
        log_error = self.interval(features.detach(), planes, level, gain.detach(), measured - image.detach())
        width = torch.exp(self._per_pixel(log_error, 1) + 0.5 * level - 2)
        return torch.cat([image, width], dim=1)[:, :, : self.bins] * self.typical
