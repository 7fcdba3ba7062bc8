"""Each architecture by its name."""

from torch import nn

from felsight.streaking.restoration import paper_networks
from felsight.streaking.restoration.features import TYPICAL
from felsight.streaking.restoration.ring_network import DESIGNS, RingNetwork
from felsight.streaking.restoration.scope import Scope


def build_network(architecture: str, scope: Scope) -> nn.Module:
    bins, tubes = scope.instrument.shape
    family, _, number = architecture.partition("-")
    if family == "ring":
        return RingNetwork(DESIGNS[architecture], bins, tubes, TYPICAL[scope.noise])
    if family in ("dense", "unet"):
        return paper_networks.DenseAutoencoder(bins, tubes) if family == "dense" else paper_networks.UNet()
    widths = paper_networks.cae_widths(int(number) if family == "cae" else 64)
    padding = int(number) if family == "padded" else 0
    return paper_networks.ConvolutionalAutoencoder(widths, circular=family == "ccnn", padding=padding)
