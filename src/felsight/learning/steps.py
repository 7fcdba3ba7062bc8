"""Describe a network as a list of steps, which `tracing` writes and `interpreter` runs.

Each step gives its result a name. Its arguments name earlier results, the network's inputs or its weights.
Axes are PyTorch's, with the shots first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from felsight.core.arrays import Array, FloatArray
from felsight.core.settings import Settings

# The input that changes from shot to shot. Any others are constant while an interpreter lives.
INPUT = "input"

# Operations that only rearrange one array, and so cost nothing when a network runs.
VIEWS: dict[str, Any] = {
    "permute": lambda array, *axes: array.transpose(axes),
    "reshape": lambda array, *shape: array.reshape(shape),
    "flatten": lambda array, first: array.reshape(*array.shape[:first], -1),
    "narrow": lambda array, axis, start, count: array.take(range(start, start + count), axis),
    "reshape_as": lambda array, other: array.reshape(other.shape),
    "expand_as": lambda array, other: np.broadcast_to(array, other.shape),
}
ELEMENTWISE: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
    "abs": np.absolute,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
}
# Operations on weights alone, which are done once.
ON_WEIGHTS: dict[str, Callable[..., Array]] = {"matmul": np.matmul, "sum": np.sum}
# "cat" joins its arguments' channels, and "mean" is over a whole shot.
OPERATIONS = {*VIEWS, *ELEMENTWISE, *ON_WEIGHTS, "cat", "mean"}


class Operation(Settings):
    result: str
    operation: str
    arguments: tuple[str | int | float, ...]

    @property
    def reads(self) -> list[str]:
        return [argument for argument in self.arguments if isinstance(argument, str)]


class Layer(Settings):
    """A Layer is a dense layer over the last axis, or a convolution, with what follows it folded in."""

    result: str
    source: str
    weight: str
    bias: str | None = None
    # A convolution's, along the rows.
    stride: int = 1
    padding: int = 0
    # The name of the batch normalisation that follows.
    norm: str | None = None
    norm_epsilon: float = 0.0
    # What the layer's output is added to. Nothing reads that later, so the sum may take its place.
    onto: str | None = None
    rectify: bool = False

    @property
    def reads(self) -> list[str]:
        return [name for name in (self.source, self.weight, self.bias, self.onto) if name]

    def affine(self, constants: dict[str, Any]) -> tuple[FloatArray, FloatArray]:
        """Return the matrix (unit, input) and the bias, with the normalisation folded in."""
        matrix = constants[self.weight].reshape(len(constants[self.weight]), -1)
        bias = constants[self.bias] if self.bias else np.zeros(len(matrix), np.float32)
        if self.norm is None:
            return matrix, bias
        gain, shift, mean, variance = (
            constants[f"{self.norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + self.norm_epsilon)
        return matrix * scale[:, None], (bias - mean) * scale + shift


class StepList(Settings):
    """The last step's result is the network's output."""

    format_version: Literal[1] = 1
    steps: tuple[Layer | Operation, ...]


@dataclass(frozen=True)
class SteppedNetwork:
    steps: tuple[Layer | Operation, ...]
    # The weights, and any inputs other than the shots.
    constants: dict[str, FloatArray]

    def given(self, **inputs: FloatArray) -> "SteppedNetwork":
        return SteppedNetwork(self.steps, self.constants | inputs)

    def with_last_inputs(self, values: FloatArray) -> "SteppedNetwork":
        """Return this dense network with its last few inputs held at these values, in its first bias."""
        first = self.steps[0]
        if not isinstance(first, Layer) or first.bias is None:
            raise ValueError("the first step is no dense layer")
        weight = self.constants[first.weight]
        varying, fixed = np.hsplit(weight, [weight.shape[1] - len(values)])
        return self.given(**{first.weight: varying, first.bias: self.constants[first.bias] + fixed @ values})
