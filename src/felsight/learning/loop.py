"""Train a network. Every task goes through this one loop."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from felsight.core.devices import CPU, check_device
from felsight.core.errors import InputError
from felsight.core.outputs import WorkFolder
from felsight.learning.checkpoint import TrainingProgress, load_checkpoint, save_checkpoint
from felsight.learning.export import write_network
from felsight.learning.feeding import made_ahead, spare_cores
from felsight.learning.model import CARD, WEIGHTS, Card, Job, Model
from felsight.learning.muon import Muon
from felsight.learning.publishing import pack_snapshots, publish
from felsight.learning.recipe import Recipe
from felsight.learning.recording import RecordedSteps

_CHECKPOINT_SECONDS = 60
# What the work folder holds.
_CHECKPOINT, _BUILT = "checkpoint.safetensors", "model"
# Validation data comes from a stream of random numbers that no training step uses.
_TRAINING, _VALIDATION = 0, 1
_LARGEST_GRADIENT = 1.0


class Task(Protocol):
    """A Task says what to learn. A batch is a tuple of arrays, whose first item is the input or inputs."""

    @property
    def job(self) -> Job: ...
    @property
    def architecture(self) -> str: ...
    @property
    def trained_for(self) -> dict[str, Any]: ...

    def network(self) -> nn.Module: ...
    def adapted(self, start: Model) -> dict[str, Any]:
        """Return an earlier model's weights, made to suit this task as far as they can be."""

    def batch(self, rng: np.random.Generator, size: int) -> tuple[Any, ...]:
        """Forked processes may call this, after one call in their parent."""

    def loss(self, output: Tensor, *batch: Tensor) -> Tensor: ...
    def validate(self, rng: np.random.Generator, predict: Callable[[Any], Any]) -> dict[str, float]:
        """Return scores on fresh data. The one named "loss" is lower for a better network."""


def _optimisers(network: nn.Module, recipe: Recipe, rate: Tensor) -> list[torch.optim.Optimizer]:
    decay = recipe.weight_decay
    recordable: dict[str, Any] = {"fused": True, "capturable": rate.is_cuda}
    if recipe.optimiser == "adam":
        return [torch.optim.Adam(network.parameters(), rate, **recordable)]
    if recipe.optimiser == "adamw":
        return [torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, **recordable)]
    matrices: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, weight in network.named_parameters():
        is_hidden_matrix = weight.ndim > 1 and name.endswith("weight") and "head" not in name
        if weight.requires_grad:
            (matrices if is_hidden_matrix else others).append(weight)
    adam = torch.optim.AdamW(others, rate, betas=(0.9, 0.99), weight_decay=0, **recordable)
    return [Muon(matrices, rate, decay), adam]


def _inherit(task: Task, network: nn.Module, start: Model) -> None:
    own = {name: tuple(value.shape) for name, value in network.state_dict().items()}
    stored = task.adapted(start)
    if own != {name: value.shape for name, value in stored.items()}:
        raise InputError(
            f"The model {start.name} has another architecture, so training cannot start from it."
        )
    network.load_state_dict({name: torch.tensor(value) for name, value in stored.items()})


def _tensors(arrays: Any, device: str) -> tuple[Tensor, ...]:
    """Return the tensors of an array or a sequence of them."""
    if isinstance(arrays, tuple | list):
        return tuple(tensor for array in arrays for tensor in _tensors(array, device))
    tensor = torch.as_tensor(arrays).to(device, non_blocking=True)
    return (tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor,)


class _Training:
    """This holds a network with its optimisers, and its work folder."""

    def __init__(
        self, task: Task, recipe: Recipe, work: WorkFolder, device: str, start: Model | None
    ) -> None:
        self.task, self.recipe, self.work, self.device = task, recipe, work, device
        torch.set_flush_denormal(True)
        torch.manual_seed(recipe.seed)
        self.network = task.network().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if start:
            _inherit(task, self.network, start)
        for name, weight in self.network.named_parameters():
            weight.requires_grad_(name.startswith(recipe.only))
        # A tensor, which a recorded step reads anew each time.
        self.rate = torch.tensor(recipe.learning_rate, device=device)
        self.optimisers = _optimisers(self.network, recipe, self.rate)
        self.step = RecordedSteps(self._step, device) if self.rate.is_cuda else self._step
        self.example = _tensors(task.batch(np.random.default_rng(recipe.seed), 2)[0], device)
        self.checkpoint, self.built = work.path / _CHECKPOINT, work.path / _BUILT
        settings = json.dumps(
            [task.architecture, task.trained_for, recipe.model_dump(), start and start.sha256]
        )
        self.progress = TrainingProgress(settings)
        if self.checkpoint.exists():
            self.progress = load_checkpoint(self.checkpoint, settings, self.network, self.optimisers)
        else:
            self.remove_work()
        work.create()

    def batches(self) -> Iterator[tuple[Any, ...]]:
        def make(step: int) -> tuple[Any, ...]:
            return self.task.batch(
                np.random.default_rng([self.recipe.seed, _TRAINING, step]), self.recipe.batch
            )

        steps = range(self.progress.step, self.recipe.steps)
        # A CPU learns from a batch more slowly than one worker makes it.
        workers = min(spare_cores(torch.get_num_threads()), 1) if self.device == CPU else spare_cores(1)
        return made_ahead(make, steps, workers, pinned=self.rate.is_cuda)

    def _step(self, *batch: Tensor) -> None:
        inputs, truth = batch[: len(self.example)], batch[len(self.example) :]
        # Training a part must leave the running means of the rest as they are.
        self.network.train(not self.recipe.only).zero_grad()
        with torch.autocast(self.rate.device.type, torch.bfloat16, self.recipe.half, cache_enabled=False):
            output = self.network(*inputs)
        self.task.loss(output.float(), inputs[0], *truth).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), _LARGEST_GRADIENT)
        # Clipping leaves an overflowing batch with only zeros and NaN, which would poison every weight.
        for weight in self.network.parameters():
            if weight.grad is not None:
                weight.grad.nan_to_num_(0)
        for optimiser in self.optimisers:
            optimiser.step()

    def learn_from(self, batch: tuple[Any, ...]) -> None:
        self.rate.fill_(self.recipe.rate(self.progress.step, self.progress.losses))
        self.step(*_tensors(batch, self.device))
        self.progress.step += 1

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        self.network.eval()
        rng = np.random.default_rng([self.recipe.seed, _VALIDATION])
        return self.task.validate(
            rng, lambda given: self.network(*_tensors(given, self.device)).cpu().numpy()
        )

    def end_epoch(self) -> dict[str, float]:
        scores, losses = self.validate(), self.progress.losses
        if not np.isfinite(scores["loss"]):
            self.remove_work()
            raise InputError("The training diverged. Lower --learning-rate.")
        if self.recipe.keep == "best" and scores["loss"] < min(losses, default=np.inf):
            write_network(self.network, self.example, self.built / "best")
        losses.append(scores["loss"])
        if len(self.recipe.epoch_ends) - len(losses) < self.recipe.snapshots:
            write_network(self.network, self.example, self.built / "snapshots" / f"{len(losses):03}")
        return scores

    def run(self, report: Callable[[int, dict[str, float]], None]) -> None:
        epoch_ends, saved = set(self.recipe.epoch_ends), time.monotonic()
        started = time.process_time()
        for batch in self.batches():
            self.learn_from(batch)
            self.progress.cpu_seconds += time.process_time() - started
            scores = self.end_epoch() if self.progress.step in epoch_ends else {}
            if scores or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                save_checkpoint(self.checkpoint, self.progress, self.network, self.optimisers)
                saved = time.monotonic()
            report(self.progress.step, scores)
            started = time.process_time()
        if self.recipe.keep == "best":
            self.network.load_state_dict(load_file(self.built / "best" / WEIGHTS))

    def remove_work(self) -> None:
        self.work.remove([_CHECKPOINT, _BUILT])


def train(
    task: Task,
    recipe: Recipe,
    folder: Path,
    command: str,
    device: str = CPU,
    start: Model | None = None,
    report: Callable[[int, dict[str, float]], None] = lambda step, scores: None,
) -> Card:
    """Train, and write the model to `folder`. A rerun goes on from what its work folder holds."""
    check_device(device)
    training = _Training(task, recipe, WorkFolder(folder.absolute()), device, start)
    training.run(report)
    seconds = training.progress.cpu_seconds + (start.card.training.get("cpu_seconds", 0) if start else 0)
    card = Card(
        job=task.job,
        architecture=task.architecture,
        trained_for=task.trained_for,
        command=f"{start.card.command}; {command}" if start else command,
        seed=recipe.seed,
        training=recipe.model_dump() | {"cpu_seconds": round(seconds), "losses": training.progress.losses},
        scores=training.validate(),
    )
    final = training.built / "final"
    write_network(training.network, training.example, final)
    (final / CARD).write_text(card.model_dump_json(indent=1) + "\n")
    if recipe.snapshots:
        pack_snapshots(list((training.built / "snapshots").iterdir()), final)
    publish(final, folder)
    training.remove_work()
    return card
