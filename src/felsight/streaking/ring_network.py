"""Our restoration network: local blocks on patches of four bins, between trunks that see the whole ring.

Streaking does the same at every energy but not at every angle, so a trunk convolves along energy and
treats the detectors as channels. That also joins the ring's two ends without any wrapping.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, relu

from felsight.streaking.features import PLANES

_PATCH, _CHANNELS, _HIDDEN, _TRUNK, _SQUEEZED, _SUMMARY = 4, 16, 32, 64, 24, 128


def _silent(layer: nn.Conv2d) -> nn.Conv2d:
    """A layer that starts at zero, so that its block starts as the identity."""
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


class _Block(nn.Module):
    def __init__(self, channels: int, hidden: int, tubes: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(channels, hidden, (3, tubes), padding=(1, tubes // 2))
        self.back = _silent(nn.Conv2d(hidden, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.back(relu(self.mix(x)))


class _Trunk(nn.Module):
    def __init__(self, rows: int, tubes: int) -> None:
        super().__init__()
        self.rows, self.tubes = rows, tubes
        self.collect = nn.Conv2d(_CHANNELS, _TRUNK, (1, tubes))
        self.position = nn.Parameter(torch.zeros(1, _TRUNK, rows, 1))
        self.before = _Block(_TRUNK, 2 * _TRUNK, 1)
        self.whole_image = nn.Sequential(
            nn.Conv2d(_TRUNK, _SQUEEZED, 1),
            nn.Flatten(),
            nn.Linear(_SQUEEZED * rows, _SUMMARY),
            nn.ReLU(),
            nn.Linear(_SUMMARY, _SUMMARY),
            nn.ReLU(),
            nn.Linear(_SUMMARY, _SQUEEZED * rows),
        )
        self.expand = _silent(nn.Conv2d(_SQUEEZED, _TRUNK, 1))
        self.after = _Block(_TRUNK, _TRUNK, 1)
        self.spread = _silent(nn.Conv2d(_TRUNK, _CHANNELS * tubes, 1))

    def forward(self, x: Tensor) -> Tensor:
        ring = self.before(self.collect(x) + self.position)
        ring = self.after(ring + self.expand(self.whole_image(ring).view(-1, _SQUEEZED, self.rows, 1)))
        return x + self.spread(ring).view(-1, self.tubes, _CHANNELS, self.rows).permute(0, 2, 3, 1)


class _Interval(nn.Module):
    """The logarithm of each pixel's error, by patch. Its inputs are bounded, so it has no wild answers."""

    def __init__(self) -> None:
        super().__init__()
        self.pixels = nn.Conv2d(4, _HIDDEN, (_PATCH, 1), (_PATCH, 1))
        self.context = nn.Conv2d(_CHANNELS, _HIDDEN, 1)
        self.head = _silent(nn.Conv2d(_HIDDEN, _PATCH, 1))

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

    def __init__(self, bins: int, tubes: int, typical: float) -> None:
        super().__init__()
        self.bins, self.tubes, self.typical = bins, tubes, typical
        self.rows = -(-bins // _PATCH)
        self.embed = nn.Conv2d(PLANES, _CHANNELS, (2 * _PATCH, 1), (_PATCH, 1), (_PATCH // 2, 0))
        self.position = nn.Parameter(torch.zeros(1, _CHANNELS, self.rows, tubes))
        self.body = nn.Sequential(
            _Block(_CHANNELS, _HIDDEN, 3),
            _Trunk(self.rows, tubes),
            _Block(_CHANNELS, _HIDDEN, 3),
            _Trunk(self.rows, tubes),
            _Block(_CHANNELS, _HIDDEN, 3),
            _Block(_CHANNELS, _HIDDEN, 3),
        )
        self.head = _silent(nn.Conv2d(_CHANNELS, 2 * _PATCH, 1))
        self.interval = _Interval()

    def _per_pixel(self, patches: Tensor, planes: int) -> Tensor:
        pixels = patches.view(-1, planes, _PATCH, self.rows, self.tubes).transpose(2, 3)
        return pixels.reshape(-1, planes, self.rows * _PATCH, self.tubes)

    def forward(self, planes: Tensor) -> Tensor:
        planes = pad(planes, (0, 0, 0, -self.bins % _PATCH)) if self.bins % _PATCH else planes
        features = self.body(relu(self.embed(planes) + self.position))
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
