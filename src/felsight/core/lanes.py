"""Lanes are eight single-precision numbers, such as those of eight tubes, that compiled code treats as one.

Numba does not vectorise a loop that adds to many rows of one array. Lanes take + − * /, `np.minimum`,
`np.maximum` and `np.sqrt`, with each other or with a plain number. In plain Python they are a NumPy array.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import lower_builtin, models, register_model, type_callable

from felsight.core.arrays import FloatArray
from felsight.core.compiling import instructions_for

WIDTH = 8
# For annotations.
Lanes = Any
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Put a plain number in every lane. Lanes stay as they are."""
    if kind == _LANES:
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(None), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _teach(function: Any, instruction: Callable[..., Any]) -> None:
    """Let compiled code call a function of two numbers on lanes."""

    def result_type(left: Any, right: Any) -> Any:
        return _LANES if _LANES in (left, right) else None

    def lowered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return instruction(builder, *(_spread(context, builder, value, kind) for value, kind in pairs))

    type_callable(function)(lambda _: result_type)
    for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(function, *kinds)(lowered)


_teach(operator.add, ir.IRBuilder.fadd)
_teach(operator.sub, ir.IRBuilder.fsub)
_teach(operator.mul, ir.IRBuilder.fmul)
_teach(operator.truediv, ir.IRBuilder.fdiv)
_teach(np.maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_teach(np.minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
type_callable(np.sqrt)(lambda _: lambda value: _LANES if value == _LANES else None)


@lower_builtin(np.sqrt, _LanesType)
def _square_root(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32"), values)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _VECTOR.as_pointer())


def _is_packed(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _window(array: FloatArray, at: int) -> FloatArray:
    return array.reshape(-1)[at : at + WIDTH]


@instructions_for(lambda array, at: _window(array, at).copy())
def load(typing: Any, array: Any, at: Any) -> Any:
    """Return the values from `array.flat[at]` on. Bounds are not checked."""

    def lowered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (_LANES(array, types.intp), lowered) if _is_packed(array) else None


@instructions_for(lambda array, at, value: np.copyto(_window(array, at), value))
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def lowered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return (types.void(array, types.intp, _LANES), lowered) if _is_packed(array) else None


@instructions_for(lambda value: np.full(WIDTH, value, np.float32))
def filled(typing: Any, value: Any) -> Any:
    return _LANES(value), lambda context, builder, _, values: _spread(context, builder, values[0], value)


def _reduction(plain: Callable[..., Any], name: str, *start: Any) -> Any:
    """Return a function that folds the lanes into one number."""

    def lowered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [*(value.type for value in start), _VECTOR])
        fold = get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.{name}.v{WIDTH}f32")
        return builder.call(fold, [*start, *values], fastmath=("reassoc", "nnan"))

    return instructions_for(plain)(lambda typing, lanes: (types.float32(_LANES), lowered))


total = _reduction(np.sum, "fadd", ir.FloatType()(0))
largest = _reduction(np.max, "fmax")
smallest = _reduction(np.min, "fmin")
