"""From a torch network to the files of a model folder."""

import io
import warnings
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn

from felsight.learning.model import GRAPH, WEIGHTS


def to_onnx(network: nn.Module, example: Tensor) -> bytes:
    """The graph, for any batch size, and for any frame size where the network says that it takes one."""
    free = {0: "batch", 2: "rows", 3: "columns"} if getattr(network, "any_size", False) else {0: "batch"}
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter writes the trainer's file paths into the graph.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(),
            (example,),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=18,
            input_names=["input"],
            dynamic_axes={"input": free},
        )
    return graph.getvalue()


def plain(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies that safetensors accepts."""
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def write_network(network: nn.Module, example: Tensor, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / GRAPH).write_bytes(to_onnx(network, example))
    (folder / WEIGHTS).write_bytes(save(plain(network.state_dict())))
