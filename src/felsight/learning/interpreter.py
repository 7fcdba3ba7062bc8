"""Run a network's steps on the CPU, without PyTorch."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.learning.layers import PLACES, run_layer
from felsight.learning.memory_plan import LayerAction, MemoryPlan
from felsight.learning.steps import SteppedNetwork


class Interpreter:
    """An Interpreter takes inputs (shot, *shape), `shots_per_pass` at a time so as to stay in the cache.

    It raises ValueError or LookupError where the weights are not those of the steps.
    """

    def __init__(self, network: SteppedNetwork, shape: tuple[int, ...], shots_per_pass: int) -> None:
        self._pass = shots_per_pass + -shots_per_pass % PLACES
        self._plan = MemoryPlan(network, shape, self._pass)
        self._calls: dict[int, list[Callable[[], Any]]] = {}
        # The live page's thread shares the plan's memory with the analysis.
        self._busy = threading.Lock()
        given, answer = self._plan.input.block, self._plan.output
        self._input = given.values.reshape(self._pass, *given.shape)
        if given.border:
            self._input = self._input[:, :, given.border : -given.border]
        first = answer.places.flat[0]
        self._output = answer.block.values[:, first : first + answer.places.size]
        self._output_shape = answer.places.shape[1:]

    def _calls_for(self, shots: int) -> list[Callable[[], Any]]:
        if shots not in self._calls:
            self._calls[shots] = [action(shots) for action in self._plan.actions]
        return self._calls[shots]

    def __call__(self, inputs: FloatArray) -> FloatArray:
        output = np.empty((len(inputs), self._output.shape[1]), np.float32)
        with self._busy:
            for at in range(0, len(inputs), self._pass):
                part = inputs[at : at + self._pass]
                self._input[: len(part)] = part
                for call in self._calls_for(len(part)):
                    call()
                output[at : at + len(part)] = self._output[: len(part)]
        return output.reshape(len(inputs), *self._output_shape)

    def at_places(self, values: FloatArray, starts: IntArray, offsets: IntArray) -> FloatArray:
        """Return the output for the inputs values[start + offsets], which are read where they lie.

        For a dense network whose first layer alone reads its input. `values` is flat float32, the indices
        are int64, and none is checked.
        """
        first = self._plan.actions[0]
        if not isinstance(first, LayerAction) or first.offsets.shape != offsets.shape:
            raise ValueError(f"this network does not begin with a layer of {len(offsets)} inputs")
        output = np.empty((len(starts), self._output.shape[1]), np.float32)
        whole_sets = np.concatenate([starts, starts[:1].repeat(-len(starts) % PLACES)])
        targets = first.targets.ravel()
        with self._busy:
            for at in range(0, len(starts), self._pass):
                part = whole_sets[at : at + self._pass]
                run_layer(values, part, offsets, first.weights, first.out, targets, False, first.rectify)
                for call in self._calls_for(len(part))[1:]:
                    call()
                output[at : at + len(part)] = self._output[: min(len(part), len(starts) - at)]
        return output.reshape(len(starts), *self._output_shape)
