"""Write a PyTorch network as the files of a model folder."""

import inspect
import io
import warnings
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn

from felsight.learning.model import GRAPH, STEPS, WEIGHTS
from felsight.learning.steps import INPUT
from felsight.learning.tracing import to_steps


def _free_axes(network: nn.Module) -> dict[str, dict[int, str]]:
    """Return, by input, the axes whose length may change: the batch's, and those that the network names."""
    free = dict(getattr(network, "free_axes", {}))
    if getattr(network, "any_size", False):
        free[INPUT] = {2: "rows", 3: "columns"}
    return free | {INPUT: {0: "batch"} | free.get(INPUT, {})}


def to_onnx(network: nn.Module, *example: Tensor) -> bytes:
    graph, (_, *other_inputs) = io.BytesIO(), inspect.signature(network.forward).parameters
    with warnings.catch_warnings():
        # The exporter that PyTorch recommends writes the trainer's file paths into the graph.
        warnings.filterwarnings("ignore", "You are using the legacy TorchScript", DeprecationWarning)
        warnings.filterwarnings("ignore", "The feature will be removed", DeprecationWarning)
        torch.onnx.export(
            network.eval(),
            example,
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=18,
            input_names=[INPUT, *other_inputs],
            dynamic_axes=_free_axes(network),
        )
    return graph.getvalue()


def storable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return copies that safetensors accepts."""
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def write_steps(network: nn.Module, folder: Path) -> None:
    """Write one step per line. They depend on the network's code alone, and refer to its weights by name."""
    lines = ",\n".join(step.model_dump_json(exclude_defaults=True) for step in to_steps(network).steps)
    (folder / STEPS).write_text(f'{{"format_version": 1, "steps": [\n{lines}\n]}}\n')


def write_network(network: nn.Module, example: tuple[Tensor, ...], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / GRAPH).write_bytes(to_onnx(network, *example))
    (folder / WEIGHTS).write_bytes(save(storable(network.state_dict())))
    if hasattr(network, "steps_from"):
        write_steps(network, folder)
