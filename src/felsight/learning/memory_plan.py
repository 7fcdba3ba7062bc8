"""Plan where a network's values lie in memory, and the actions that fill them, for one size of input.

A value is an array of places in a block, which holds one row for each shot. Views only rearrange the places,
and layers read their inputs where they lie, so little is ever copied.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.learning.layers import PLACES, UNITS, packed, run_layer, tanh
from felsight.learning.steps import ELEMENTWISE, INPUT, ON_WEIGHTS, VIEWS, Layer, Operation, SteppedNetwork

# Given a number of shots, the call that does one step for them.
Action = Callable[[int], Callable[[], Any]]


@dataclass(frozen=True, eq=False)
class MemoryBlock:
    values: FloatArray
    # The shape of a shot's row, and how many rows of zeros it keeps at each end for a padded convolution.
    shape: tuple[int, ...]
    border: int


class Placed(NamedTuple):
    block: MemoryBlock
    # Its first axis, of length 1, stands for the shots.
    places: IntArray


@dataclass(frozen=True)
class LayerAction:
    """This holds the arguments of `run_layer`, with `starts` and `targets` as (shot, place)."""

    values: FloatArray
    starts: IntArray
    offsets: IntArray
    weights: FloatArray
    out: FloatArray
    targets: IntArray
    add: bool
    rectify: bool

    def __call__(self, shots: int) -> Callable[[], None]:
        # The last set of places may run on into the rows of shots that are not in use.
        used = shots * self.starts.shape[1]
        used += -used % PLACES
        starts, targets = self.starts.ravel()[:used], self.targets.ravel()[:used]
        arrays = self.values, starts, self.offsets, self.weights, self.out, targets
        return partial(run_layer, *arrays, self.add, self.rectify)


@compiled
def _gather(source: FloatArray, places: IntArray, target: FloatArray, start: int) -> None:
    for shot in range(len(target)):
        given, row = source[shot], target[shot, start:]
        for at in range(len(places)):
            row[at] = given[places[at]]


def _tanh_of_rows(rows: FloatArray, out: FloatArray) -> None:
    """Rows that are one piece of memory let the compiled loop run on vectors."""
    tanh(np.ascontiguousarray(rows), out)


def _as_run(places: IntArray) -> slice | None:
    """Return the slice that these places are, if they follow one another."""
    first = int(places.flat[0])
    is_run = np.array_equal(places.ravel(), first + np.arange(places.size))
    return slice(first, first + places.size) if is_run else None


def _padded(source: Placed, rows: int) -> IntArray:
    """Return the places (1, channel, row, tube), continued into the zeros of the block's border."""
    if rows == 0:
        return source.places
    if rows > source.block.border:
        raise ValueError("a padded layer reads a value that has no border")
    return np.pad(source.places, [(0, 0), (0, 0), (rows, rows), (0, 0)], "reflect", reflect_type="odd")


class MemoryPlan:
    """`shape` is one shot's, and `shots` the most that are worked on at once: a multiple of PLACES."""

    def __init__(self, network: SteppedNetwork, shape: tuple[int, ...], shots: int) -> None:
        self._shots = shots
        self._constants: dict[str, Any] = dict(network.constants)
        self._spare: list[MemoryBlock] = []
        self._in_use: list[MemoryBlock] = []
        self.actions: list[Action] = []
        readers = [step for step in network.steps if isinstance(step, Layer) and step.source == INPUT]
        self.input = self._new_input(shape, max((layer.padding for layer in readers), default=0))
        self._placed = {INPUT: self.input}
        for done, step in enumerate(network.steps, 1):
            found = self._layer(step) if isinstance(step, Layer) else self._operation(step)
            if isinstance(found, Placed):
                self._placed[step.result] = found
            else:
                self._constants[step.result] = found
            needed = {name for later in network.steps[done:] for name in later.reads}
            self._release_all_but({step.result, *needed})
        self.output = self._in_order(self._placed[network.steps[-1].result])

    def _new(self, shape: tuple[int, ...], border: int = 0) -> Placed:
        """Return room for a value of this shape. A free block is used again, so as to stay in the cache."""
        bordered = (shape[0] + 2 * border, *shape[1:])
        block = next((old for old in self._spare if (old.shape, old.border) == (bordered, border)), None)
        if block:
            self._spare.remove(block)
        else:
            block = MemoryBlock(np.zeros((self._shots, np.prod(bordered)), np.float32), bordered, border)
        self._in_use.append(block)
        places = np.arange(block.values.shape[1]).reshape(bordered)
        return Placed(block, places[None, border : border + shape[0]])

    def _new_input(self, shape: tuple[int, ...], border: int) -> Placed:
        """Each of its channels has a border of its own."""
        bordered = (shape[0], shape[1] + 2 * border, *shape[2:]) if border else shape
        block = MemoryBlock(np.zeros((self._shots, np.prod(bordered)), np.float32), bordered, border)
        places = np.arange(block.values.shape[1]).reshape(1, *bordered)
        return Placed(block, places[:, :, border:-border] if border else places)

    def _release_all_but(self, names: set[str]) -> None:
        kept = [self._placed[name].block for name in names if name in self._placed]
        self._spare += [block for block in self._in_use if block not in kept]
        self._in_use = [block for block in self._in_use if block in kept]

    def _copy(self, source: Placed, target: MemoryBlock, start: int) -> None:
        given, filled = source.block.values, target.values
        if run := _as_run(source.places):
            into = slice(start, start + source.places.size)
            self.actions.append(lambda shots: partial(np.copyto, filled[:shots, into], given[:shots, run]))
        else:
            places = source.places.ravel().astype(np.uint32)
            self.actions.append(lambda shots: partial(_gather, given, places, filled[:shots], start))

    def _in_order(self, value: Placed) -> Placed:
        """Return the same value in places that follow one another, copied only if need be."""
        if _as_run(value.places):
            return value
        copy = self._new((value.places.size,))
        self._copy(value, copy.block, 0)
        return Placed(copy.block, copy.places.reshape(value.places.shape))

    def _rows(self, value: Placed) -> FloatArray:
        """Return the value's memory as (shot, value)."""
        ordered = self._in_order(value)
        return ordered.block.values[:, _as_run(ordered.places)]

    def _elementwise(self, function: Callable[..., Any], arguments: list[Any]) -> Placed:
        placed = [argument for argument in arguments if isinstance(argument, Placed)]
        shape = np.broadcast_shapes(*(value.places.shape for value in placed))
        # Work in the order in which the first argument lies in memory, if it lies in one piece.
        order = np.broadcast_to(placed[0].places, shape).ravel().argsort()
        if not _as_run(np.broadcast_to(placed[0].places, shape).ravel()[order]):
            order = np.arange(len(order))

        def operand(argument: Any) -> Any:
            if isinstance(argument, Placed):
                return self._rows(
                    Placed(argument.block, np.broadcast_to(argument.places, shape).ravel()[order])
                )
            if np.ndim(argument) == 0:
                return np.float32(argument)
            return np.broadcast_to(argument, shape).ravel()[order]

        operands = [operand(argument) for argument in arguments]
        result = self._new((len(order),)).block

        def action(shots: int) -> Callable[[], Any]:
            cut = (values[:shots] if values.ndim == 2 else values for values in operands)
            return partial(function, *cut, out=result.values[:shots])

        self.actions.append(action)
        return Placed(result, order.argsort().reshape(shape))

    def _joined(self, pieces: list[Placed]) -> Placed:
        shape = np.concatenate([piece.places for piece in pieces], axis=1).shape
        whole, start = self._new(shape[1:]), 0
        for piece in pieces:
            self._copy(piece, whole.block, start)
            start += piece.places.size
        return whole

    def _mean(self, value: Placed) -> Placed:
        rows, mean = self._rows(value), self._new((1,) * (value.places.ndim - 1))
        self.actions.append(lambda shots: partial(np.mean, rows[:shots], 1, out=mean.block.values[:shots, 0]))
        return mean

    def _value(self, argument: str | float) -> Any:
        if not isinstance(argument, str):
            return argument
        return self._placed[argument] if argument in self._placed else self._constants[argument]

    def _operation(self, step: Operation) -> Any:
        arguments = [self._value(argument) for argument in step.arguments]
        if not any(isinstance(argument, Placed) for argument in arguments):
            return (VIEWS | ELEMENTWISE | ON_WEIGHTS)[step.operation](*arguments)
        if step.operation in VIEWS:
            arrays = (argument.places if isinstance(argument, Placed) else argument for argument in arguments)
            return Placed(arguments[0].block, VIEWS[step.operation](*arrays))
        if step.operation in ("mul", "truediv") and step.arguments[1] == 1:
            return arguments[0]
        if step.operation == "cat":
            return self._joined(arguments)
        if step.operation == "mean":
            return self._mean(*arguments)
        if step.operation == "tanh":
            return self._elementwise(_tanh_of_rows, arguments)
        return self._elementwise(ELEMENTWISE[step.operation], arguments)

    def _target(self, layer: Layer, shape: tuple[int, ...], units: int, axes: tuple[int, ...]) -> Placed:
        """Return where a layer writes, (1, *shape, unit). `axes` puts what it adds to in that order."""
        onto = self._value(layer.onto) if layer.onto else None
        if isinstance(onto, Placed):
            return Placed(onto.block, onto.places.transpose(axes))
        room = self._new((*shape, units + -units % UNITS), border=min(len(shape), 1))
        target = Placed(room.block, room.places[..., :units])
        if onto is not None:
            row = np.zeros(room.block.values.shape[1], np.float32)
            row[target.places] = onto.transpose(axes)
            rows, run = self._rows(room), _as_run(room.places)
            self.actions.append(lambda shots: partial(np.copyto, rows[:shots], row[run]))
        return target

    def _layer(self, layer: Layer) -> Placed:
        source, kernel = self._placed[layer.source], self._constants[layer.weight].shape[2:]
        matrix, bias = layer.affine(self._constants)
        windows, units_last = source.places, tuple(range(source.places.ndim))
        if kernel:
            windows = sliding_window_view(_padded(source, layer.padding), kernel, (2, 3))
            windows = windows[:, :, :: layer.stride]
            windows, units_last = windows.transpose(0, 2, 3, 1, 4, 5), (0, 2, 3, 1)
            windows = windows.reshape(*windows.shape[:3], -1)
        target = self._target(layer, windows.shape[1:-1], len(matrix), units_last)
        _check_layer(layer, windows, source.block, matrix, target)
        windows = windows.reshape(-1, matrix.shape[1])
        order, shots = windows[0].argsort(), np.arange(self._shots)[:, None]
        self.actions.append(
            LayerAction(
                source.block.values.ravel(),
                shots * source.block.values.shape[1] + windows[:, 0],
                windows[0, order] - windows[0, 0],
                packed(matrix[:, order], bias),
                target.block.values.ravel(),
                shots * target.block.values.shape[1] + target.places[..., 0].ravel(),
                add=layer.onto is not None,
                rectify=layer.rectify,
            )
        )
        return Placed(target.block, target.places.transpose(np.argsort(units_last)))


def _check_layer(
    layer: Layer, windows: IntArray, source: MemoryBlock, matrix: FloatArray, target: Placed
) -> None:
    """The compiled loop checks nothing, and these steps and weights come from files."""
    offsets, units = windows - windows[..., :1], len(matrix)
    fits = (
        windows.shape[-1] == matrix.shape[1]
        and target.places.shape == (*windows.shape[:-1], units)
        and (offsets == offsets.reshape(-1, offsets.shape[-1])[0]).all()
        and 0 <= windows.min() <= windows.max() < source.values.shape[1]
        and (np.diff(target.places) == 1).all()
        and target.places.max() + -units % UNITS < target.block.values.shape[1]
        and target.block is not source
    )
    if not fits:
        raise ValueError(f"{layer.weight} does not fit the values round it")
