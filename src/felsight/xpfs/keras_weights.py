"""Convert the U-Net weights that Chitturi et al. released to a model folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn

from felsight.core.outputs import claimed
from felsight.learning.export import write_network
from felsight.learning.model import CARD, Card
from felsight.learning.publishing import check_replaceable, publish
from felsight.xpfs.counting.networks import CountingUNet
from felsight.xpfs.physics.detector import PAPER
from felsight.xpfs.physics.scope import CounterScope

_NAMES = {nn.Conv2d: "conv2d", nn.ConvTranspose2d: "conv2d_transpose", nn.BatchNorm2d: "batch_normalization"}
_CONVOLUTION = {"weight": "kernel", "bias": "bias"}
_NORM = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


def load_keras(path: Path) -> CountingUNet:
    """Load the network from an NPZ file of arrays under their Keras names, such as conv2d_3.kernel."""
    network = CountingUNet().eval()
    with np.load(path) as stored, torch.no_grad():
        for kind, name in _NAMES.items():
            layers = [layer for layer in network.modules() if type(layer) is kind]
            parts = _NORM if kind is nn.BatchNorm2d else _CONVOLUTION
            for number, layer in enumerate(layers):
                prefix = f"{name}_{number}" if number else name
                for ours, theirs in parts.items():
                    values = torch.from_numpy(stored[f"{prefix}.{theirs}"])
                    getattr(layer, ours).copy_(values.permute(3, 2, 0, 1) if theirs == "kernel" else values)
    return network


def convert_keras(path: Path, folder: Path) -> None:
    """Write a model that `--method unet --model DIR` takes."""
    scope = CounterScope(cell_px=3, detector=PAPER, mix="full").model_dump(mode="json")
    card = Card(
        job="xpfs",
        architecture="unet",
        trained_for=scope,
        command=f"converted from {path.name}",
        seed=0,
        training={},
        scores={},
    )
    with claimed(folder, "a folder", overwrite=True, inputs=[path]) as output:
        check_replaceable(output.path)
        with TemporaryDirectory(prefix=".converting-", dir=output.path.parent) as scratch:
            built = Path(scratch) / "model"
            write_network(load_keras(path), (torch.zeros(1, 1, 90, 90),), built)
            (built / CARD).write_text(card.model_dump_json(indent=1))
            publish(built, output.path)
