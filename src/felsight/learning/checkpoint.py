"""Keep a training's state on disk, so that an interrupted run goes on exactly where it stopped."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from felsight.core.atomic import whole_or_nothing
from felsight.core.errors import InputError
from felsight.learning.export import storable


@dataclass
class TrainingProgress:
    settings: str
    step: int = 0
    cpu_seconds: float = 0.0
    losses: list[float] = field(default_factory=list)


def save_checkpoint(
    path: Path, progress: TrainingProgress, network: nn.Module, optimisers: list[torch.optim.Optimizer]
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for index, optimiser in enumerate(optimisers):
        for weight, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{weight}/{name}": value for name, value in state.items()}
    with whole_or_nothing(path) as scratch:
        save_file(storable(tensors), scratch, {"progress": json.dumps(asdict(progress))})


def load_checkpoint(
    path: Path, settings: str, network: nn.Module, optimisers: list[torch.optim.Optimizer]
) -> TrainingProgress:
    with safe_open(path, "pt") as file:
        progress = TrainingProgress(**json.loads(file.metadata()["progress"]))
    if progress.settings != settings:
        raise InputError(
            f"{path.parent} holds an unfinished training with other settings. "
            "Repeat its command to finish it, or delete that folder."
        )
    owners: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load_file(path).items():
        owner, name = key.rsplit("/", 1)
        owners[owner][name] = value
    network.load_state_dict(owners["network"])
    for index, optimiser in enumerate(optimisers):
        # Each state takes its weight's device and memory order, which the fused Adam relies on.
        for number, weight in enumerate(optimiser.param_groups[0]["params"]):
            for name, value in owners[f"{index}/{number}"].items():
                like = torch.empty_like(weight) if value.shape == weight.shape else value.to(weight.device)
                optimiser.state[weight][name] = like.copy_(value)
    return progress
