"""Take training steps on a GPU, from recorded CUDA graphs.

A step of our networks is many small kernels, which Python launches far slower than a card runs them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Each shape of batch needs a graph of its own. There is one for each number of tubes, and a photon counter's
# batches hardly ever repeat a shape.
_MOST_GRAPHS = 32


class RecordedSteps:
    """This does `step(*tensors)`, which must never wait for the card, nor keep any tensor that it makes."""

    def __init__(self, step: Callable[..., None], device: str) -> None:
        self._step, self._device = step, torch.device(device)
        self._stream, self._memory = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._seen: set[Any] = set()
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, tuple[Tensor, ...]]] = {}

    def _record(self, tensors: tuple[Tensor, ...]) -> tuple[torch.cuda.CUDAGraph, tuple[Tensor, ...]]:
        graph, buffers = torch.cuda.CUDAGraph(), tuple(tensor.clone() for tensor in tensors)
        with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            self._step(*buffers)
        return graph, buffers

    def _run(self, tensors: tuple[Tensor, ...]) -> None:
        shapes = tuple(tensor.shape for tensor in tensors)
        # Libraries choose kernels and take memory on first use, which a graph cannot record.
        if shapes in self._seen and shapes not in self._graphs and len(self._graphs) < _MOST_GRAPHS:
            self._graphs[shapes] = self._record(tensors)
        self._seen.add(shapes)
        if shapes not in self._graphs:
            self._step(*tensors)
            return
        graph, buffers = self._graphs[shapes]
        for buffer, tensor in zip(buffers, tensors, strict=True):
            buffer.copy_(tensor)
        graph.replay()

    def __call__(self, *tensors: Tensor) -> None:
        usual = torch.cuda.current_stream(self._device)
        # Waiting for the last step keeps batches from piling up in memory.
        self._stream.synchronize()
        self._stream.wait_stream(usual)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            self._run(tensors)
        usual.wait_stream(self._stream)
