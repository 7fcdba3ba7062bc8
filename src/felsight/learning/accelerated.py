"""Run a network on a GPU in half precision, from CUDA graphs on two streams to overlap copies and compute."""

import copy
import threading
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from felsight.core.arrays import FloatArray
from felsight.core.devices import check_device
from felsight.core.errors import InputError
from felsight.learning.model import Model

# A run is refused past this root-mean-square difference from single precision, as a share of the answer.
_TOLERANCE = 0.02
# An answer that is fainter than this is judged as if it were this large.
_FAINT_ANSWER = 0.1
_CHECKED_ROWS = 4
# The most input values that one graph takes.
_GRAPH_VALUES = 1 << 21


def with_weights(network: nn.Module, model: Model) -> nn.Module:
    with model.reading():
        network.load_state_dict({name: torch.tensor(value) for name, value in model.weights().items()})
    return network


class WithConstants(nn.Module):
    """This holds all but a network's first input constant. The constants move to a device with it."""

    def __init__(self, network: nn.Module, **constants: FloatArray) -> None:
        super().__init__()
        self.network = network
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs, **dict(self.named_buffers(recurse=False)))


class GraphStream:
    """A GraphStream is one stream, with fixed buffers and the graph that was recorded on them."""

    def __init__(self, network: nn.Module, shape: tuple[int, ...], device: torch.device) -> None:
        self._network, self._device, self._on_gpu = network, device, device.type == "cuda"
        self._backend = torch.get_device_module(device)
        self._stream = self._backend.Stream(device) if self._on_gpu else self._backend.Stream()
        self._staged = torch.zeros(shape, pin_memory=self._on_gpu)
        self.replay: Callable[[], None] = self._compute
        with self._backend.stream(self._stream):
            self._input = self._staged.to(device, copy=True)
            # Libraries choose kernels and take memory on first use, which a graph cannot record.
            self._compute()
        if self._on_gpu:
            graph = torch.cuda.CUDAGraph()
            with (
                torch.cuda.device(device),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._compute()
            self.replay = graph.replay
        self._answer = torch.empty(self._output.shape, pin_memory=self._on_gpu)

    @torch.no_grad()
    def _compute(self) -> None:
        with torch.autocast(self._device.type, torch.float16, cache_enabled=False):
            inputs = self._input.contiguous(memory_format=torch.channels_last)
            self._output: Tensor = self._network(inputs).float().contiguous()

    def start(self, rows: FloatArray) -> None:
        self._staged.numpy()[: len(rows)] = rows
        with self._backend.stream(self._stream):
            self._input.copy_(self._staged, non_blocking=True)
            self.replay()
            self._answer.copy_(self._output, non_blocking=True)

    def finish(self, rows: int) -> FloatArray:
        if self._on_gpu:
            self._stream.synchronize()
        return self._answer.numpy()[:rows].copy()


class Accelerated:
    """This runs a network from arrays (row, channel, height, width) to arrays, on a device."""

    def __init__(self, network: nn.Module, device: str) -> None:
        check_device(device)
        self._exact, self._device = network.eval(), torch.device(device)
        self._network = copy.deepcopy(network).to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        torch.get_device_module(self._device).synchronize(self._device)
        self.streams = lru_cache(maxsize=12)(self._new_streams)
        self._checked: set[tuple[int, ...]] = set()
        # The live page's thread shares the streams with the analysis.
        self._busy = threading.Lock()

    def _new_streams(self, shape: tuple[int, ...]) -> list[GraphStream]:
        return [GraphStream(self._network, shape, self._device) for _ in range(2)]

    @torch.no_grad()
    def _on_cpu(self, inputs: FloatArray) -> FloatArray:
        return np.concatenate([self._exact(torch.tensor(row[None])).numpy() for row in inputs])

    def _check(self, inputs: FloatArray, found: FloatArray) -> None:
        """Compare the first channel, which is the answer. An interval's width varies too much to judge by."""
        exact, found = self._on_cpu(inputs)[:, 0], found[:, 0]
        miss = np.sqrt(((found - exact) ** 2).mean() / ((exact**2).mean() + _FAINT_ANSWER**2))
        if np.isnan(miss) or miss > _TOLERANCE:
            raise InputError(
                f"The network's answers on {self._device} differ from the CPU's by {miss:.1%}. "
                "Leave out --device."
            )

    def __call__(self, inputs: FloatArray) -> FloatArray:
        # A graph has one size. Powers of two keep the graphs few.
        rows = min(1 << ((len(inputs) - 1) // 2).bit_length(), max(1, _GRAPH_VALUES // inputs[0].size))
        shape = (rows, *inputs.shape[1:])
        parts = [inputs[at : at + rows] for at in range(0, len(inputs), rows)]
        with self._busy:
            streams, answers = self.streams(shape), []
            streams[0].start(parts[0])
            for number, part in enumerate(parts):
                if number + 1 < len(parts):
                    streams[(number + 1) % 2].start(parts[number + 1])
                answers.append(streams[number % 2].finish(len(part)))
        found = np.concatenate(answers)
        # Half precision ends at 65,504.
        lost = ~np.isfinite(found.reshape(len(found), -1).sum(axis=1))
        if lost.any():
            found[lost] = self._on_cpu(inputs[lost])
        if shape not in self._checked:
            some = np.linspace(0, len(inputs) - 1, min(_CHECKED_ROWS, len(inputs))).astype(int)
            self._check(inputs[some], found[some])
            self._checked.add(shape)
        return found
