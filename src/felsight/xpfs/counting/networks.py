"""Define the two counting networks. Both take charge in photons, and give expected photons per cell."""

from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad

from felsight.learning.accelerated import Accelerated, with_weights
from felsight.learning.model import Model
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.patches import CONDITIONS, MARGIN_PX, conditions


class PatchNetwork(nn.Module):
    """This small dense network of ours corrects one cell's summed charge, from the pixels round it.

    Working cell by cell lets the empty ones be skipped, and at low k̄ nearly all are.
    """

    own_pixels: Tensor
    # The counter has each cell's own charge at hand, so the steps give only what is added to it.
    steps_from = "corrections"

    def __init__(self, cell_px: int, extra_inputs: int) -> None:
        super().__init__()
        own = pad(pad(torch.ones(cell_px, cell_px), (MARGIN_PX,) * 4).flatten(), (0, extra_inputs))
        self.register_buffer("own_pixels", own, persistent=False)
        widths = (len(own), 64, 64, 32) if extra_inputs else (len(own), 64, 48, 16)
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(widths)))
        self.head = nn.Linear(widths[-1], 1)

    def corrections(self, patches: Tensor) -> Tensor:
        return self.head(self.layers(patches))

    def forward(self, patches: Tensor) -> Tensor:
        return self.corrections(patches) + (patches * self.own_pixels).sum(dim=1, keepdim=True)


class _EveryCell(nn.Module):
    """This gives a patch network's corrections for every cell, since a GPU gains nothing by skipping."""

    def __init__(self, network: PatchNetwork, cell_px: int, detector: Detector) -> None:
        super().__init__()
        side, first = cell_px + 2 * MARGIN_PX, network.get_submodule("layers.0.0")
        pixels, extra_inputs = first.get_parameter("weight").detach().tensor_split([side**2], dim=1)
        self.patches = nn.Conv2d(1, len(pixels), side, cell_px)
        bias = first.get_parameter("bias") + extra_inputs @ torch.from_numpy(
            conditions(detector)[: extra_inputs.shape[1]]
        )
        self.patches.load_state_dict({"weight": pixels.reshape(-1, 1, side, side), "bias": bias})
        self.rest = nn.Sequential(nn.ReLU(), network.layers[1:], network.head)

    def forward(self, charge: Tensor) -> Tensor:
        return self.rest(self.patches(charge).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _block(before: int, after: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs in (before, after):
        layers += [nn.Conv2d(inputs, after, 3, padding=1), nn.BatchNorm2d(after, 1e-3), nn.SiLU()]
    return nn.Sequential(*layers)


class CountingUNet(nn.Module):
    """This is the U-Net of Chitturi et al., with SiLU as in their weights. Sides are multiples of 18."""

    any_size = True

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(a, b) for a, b in pairwise((1, 8, 16, 32, 64)))
        self.double_size, self.middle = nn.ConvTranspose2d(64, 32, 3, 2), _block(64, 32)
        self.triple_size, self.last = nn.ConvTranspose2d(32, 16, 3, 3), _block(32, 16)
        self.head = nn.Conv2d(16, 1, 1)

    def forward(self, charge: Tensor) -> Tensor:
        cells = self.down[1](max_pool2d(self.down[0](charge), 3))
        coarse = self.down[2](max_pool2d(cells, 3))
        bottom = self.down[3](max_pool2d(coarse, 2))
        coarse = self.middle(torch.cat([self.double_size(bottom)[:, :, :-1, :-1], coarse], dim=1))
        return self.head(self.last(torch.cat([self.triple_size(coarse), cells], dim=1)))


@lru_cache(maxsize=16)
def accelerated(model: Model, detector: Detector, cell_px: int, device: str) -> Accelerated:
    if model.card.architecture == "unet":
        return Accelerated(with_weights(CountingUNet(), model), device)
    network = PatchNetwork(cell_px, 0 if model.card.trained_for["detector"] else CONDITIONS)
    with_weights(network, model)
    return Accelerated(_EveryCell(network, cell_px, detector), device)
