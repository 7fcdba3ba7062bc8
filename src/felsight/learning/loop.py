"""The one training loop."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from felsight.core.atomic import whole_or_nothing
from felsight.core.devices import CPU, check_device
from felsight.core.errors import InputError
from felsight.learning.checkpoint import Progress, load_checkpoint, save_checkpoint
from felsight.learning.export import write_network
from felsight.learning.model import CARD, WEIGHTS, Card, Job, Model
from felsight.learning.muon import Muon
from felsight.learning.recipe import Recipe

_CHECKPOINT_SECONDS = 60
# Validation data comes from a stream of random numbers that no training step uses.
_TRAINING, _VALIDATION = 0, 1


class Task(Protocol):
    """What to learn. A batch is a tuple of arrays, the first of which is the network's input."""

    @property
    def job(self) -> Job: ...
    @property
    def architecture(self) -> str: ...
    @property
    def trained_for(self) -> dict[str, Any]: ...

    def network(self) -> nn.Module: ...
    def adapted(self, start: Model) -> dict[str, Any]:
        """An earlier model's weights, made to suit this task as far as they can be."""

    def batch(self, rng: np.random.Generator, size: int) -> tuple[Any, ...]: ...
    def batch_on(self, device: str, rng: np.random.Generator, size: int) -> tuple[Tensor, ...]:
        """A batch of the same kind, made on a device."""

    def loss(self, output: Tensor, *batch: Tensor) -> Tensor: ...
    def validate(self, rng: np.random.Generator, predict: Callable[[Any], Any]) -> dict[str, float]:
        """Scores on fresh data. The one named "loss" is lower for a better network."""


def _optimisers(network: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimiser != "muon":
        return [
            torch.optim.AdamW(network.parameters(), rate, weight_decay=decay * (recipe.optimiser == "adamw"))
        ]
    matrices: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, weight in (pair for pair in network.named_parameters() if pair[1].requires_grad):
        hidden = weight.ndim > 1 and name.endswith("weight") and "head" not in name
        (matrices if hidden else others).append(weight)
    adam = torch.optim.AdamW(others, rate, betas=(0.9, 0.99), weight_decay=0, fused=True)
    return [Muon(matrices, rate, decay), adam]


def _inherit(task: Task, network: nn.Module, start: Model, trained: str) -> None:
    """Take over every weight of an earlier model that has the same name and shape."""
    own = network.state_dict()
    with start.reading():
        # Adapted weights are only a start, which training a part alone would not make good.
        stored = start.weights() if trained else task.adapted(start)
    shared = {
        name: torch.tensor(value)
        for name, value in stored.items()
        if name in own and own[name].shape == value.shape
    }
    if not shared or any(name not in shared and not name.startswith(trained) for name in own):
        raise InputError(
            f"The model {start.name} has another architecture, so training cannot start from it."
        )
    network.load_state_dict(shared, strict=False)


def _tensor(array: Any, device: str) -> Tensor:
    tensor = torch.as_tensor(array, device=device)
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _validate(task: Task, network: nn.Module, seed: int, device: str) -> dict[str, float]:
    network.eval()
    with torch.no_grad():
        rng = np.random.default_rng([seed, _VALIDATION])
        return task.validate(rng, lambda inputs: network(_tensor(inputs, device)).cpu().numpy())


def train(
    task: Task,
    recipe: Recipe,
    folder: Path,
    command: str,
    device: str = CPU,
    start: Model | None = None,
    report: Callable[[int, dict[str, float]], None] = lambda step, scores: None,
) -> Card:
    """Train, and write the model to `folder`. Work is kept in `folder`.parts, and a rerun goes on from it."""
    check_device(device)
    torch.set_flush_denormal(True)
    torch.manual_seed(recipe.seed)
    network = task.network().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if start:
        _inherit(task, network, start, recipe.only)
    for name, weight in network.named_parameters():
        weight.requires_grad_(name.startswith(recipe.only))
    optimisers = _optimisers(network, recipe)
    example = _tensor(task.batch(np.random.default_rng(recipe.seed), 2)[0], device)
    parts = folder.with_name(folder.name + ".parts")
    checkpoint, built = parts / "checkpoint.safetensors", parts / "model"
    chosen = recipe.model_dump(exclude=set() if recipe.half else {"half"})
    settings = json.dumps([task.architecture, task.trained_for, chosen, start and start.sha256])
    progress = Progress(settings)
    if checkpoint.exists():
        progress = load_checkpoint(checkpoint, settings, network, optimisers)
    parts.mkdir(exist_ok=True)

    ends, saved = recipe.epoch_ends, time.monotonic()
    while progress.step < recipe.steps:
        started = time.process_time()
        rng = np.random.default_rng([recipe.seed, _TRAINING, progress.step])
        made = task.batch(rng, recipe.batch) if device == CPU else task.batch_on(device, rng, recipe.batch)
        batch = [_tensor(array, device) for array in made]
        # Training a part must leave the running means of the rest as they are.
        network.train(not recipe.only).zero_grad()
        with torch.autocast(batch[0].device.type, torch.bfloat16, enabled=recipe.half):
            output = network(batch[0])
        task.loss(output.float(), *batch).backward()
        # One overflowing batch would otherwise poison every weight.
        finite = torch.isfinite(nn.utils.clip_grad_norm_(network.parameters(), 1.0))
        for optimiser in optimisers if finite else []:
            optimiser.param_groups[0]["lr"] = recipe.rate(progress.step, progress.losses)
            optimiser.step()
        progress.step += 1
        progress.cpu_seconds += time.process_time() - started
        scores = {}
        if progress.step in ends:
            scores = _validate(task, network, recipe.seed, device)
            if not np.isfinite(scores["loss"]):
                shutil.rmtree(parts)
                raise InputError("The training diverged. Lower --learning-rate.")
            if recipe.keep == "best" and scores["loss"] < min(progress.losses, default=np.inf):
                write_network(network, example, built)
            progress.losses.append(scores["loss"])
            if len(ends) - len(progress.losses) < recipe.snapshots:
                write_network(network, example, built / "snapshots" / f"{len(progress.losses):03}")
        if scores or time.monotonic() - saved > _CHECKPOINT_SECONDS:
            save_checkpoint(checkpoint, progress, network, optimisers)
            saved = time.monotonic()
        report(progress.step, scores)

    if recipe.keep == "best":
        network.load_state_dict(load_file(built / WEIGHTS))
    write_network(network, example, built)
    card = Card(
        job=task.job,
        architecture=task.architecture,
        trained_for=task.trained_for,
        command=f"{start.card.command}; {command}" if start else command,
        seed=recipe.seed,
        training=recipe.model_dump()
        | {
            "cpu_seconds": round(
                progress.cpu_seconds + (start.card.training.get("cpu_seconds", 0) if start else 0)
            ),
            "losses": progress.losses,
        },
        scores=_validate(task, network, recipe.seed, device),
    )
    (built / CARD).write_text(card.model_dump_json(indent=1) + "\n")
    with whole_or_nothing(folder) as scratch:
        shutil.copytree(built, scratch)
    shutil.rmtree(parts)
    return card
