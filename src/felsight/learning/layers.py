"""The one compiled loop that runs our own networks on the CPU.

A layer reads its inputs where they lie, so nothing is copied into patches or reordered between layers.
On networks this small, ONNX Runtime spends a quarter to a half of its time on that.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from felsight.core.arrays import FloatArray, IntArray, compiled

# The sums of 16 units at 6 places just fit in the registers of an AVX2 core.
PLACES, UNITS = 6, 16


def packed(matrix: FloatArray, bias: FloatArray) -> FloatArray:
    """Weights (unit, input) as (group of units, input or bias, unit). Silent units fill the last group."""
    whole = np.pad(np.c_[matrix, bias].astype(np.float32), [(0, -len(matrix) % UNITS), (0, 0)])
    return np.ascontiguousarray(whole.reshape(-1, UNITS, whole.shape[1]).transpose(0, 2, 1))


@intrinsic
def _tile(_: Any, arrays: Any, place: Any, group: Any, add: Any, rectify: Any) -> Any:
    """`run_layer` for one group of units at PLACES places. Numba alone would not keep these in registers."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        arrays, place, group, add, rectify = arguments
        values, starts, offsets, weights, out, targets = (
            context.make_array(kind)(context, code, array)
            for kind, array in zip(signature.args[0], cgutils.unpack_tuple(code, arrays), strict=True)
        )
        number, vector = ir.IntType(64), ir.VectorType(ir.FloatType(), UNITS)
        zeros, first_lane = vector(None), ir.VectorType(ir.IntType(32), UNITS)(None)

        def at(pointer: Any, index: Any) -> Any:
            return code.load(code.gep(pointer, [index]))

        def vectors(pointer: Any, index: Any) -> Any:
            return code.gep(code.bitcast(pointer, vector.as_pointer()), [index])

        places, inputs = [code.add(place, number(n)) for n in range(PLACES)], offsets.nitems
        sources = [code.gep(values.data, [at(starts.data, place)]) for place in places]
        results = [vectors(code.gep(out.data, [at(targets.data, place)]), group) for place in places]
        rows = vectors(weights.data, code.mul(group, code.add(inputs, number(1))))
        bias = code.load(vectors(rows, inputs), align=4)
        sums = [cgutils.alloca_once_value(code, bias) for _ in places]
        with cgutils.for_range(code, inputs) as loop:
            row = code.load(vectors(rows, loop.index), align=4)
            offset = at(offsets.data, loop.index)
            for source, total in zip(sources, sums, strict=True):
                value = code.insert_element(zeros, at(source, offset), number(0))
                term = code.fmul(code.shuffle_vector(value, value, first_lane), row, flags=["contract"])
                code.store(code.fadd(code.load(total), term, flags=["contract"]), total)
        for result, total in zip(results, map(code.load, sums), strict=True):
            total = code.select(add, code.fadd(total, code.load(result, align=4)), total)
            floored = code.select(code.fcmp_ordered("<", total, zeros), zeros, total)
            code.store(code.select(rectify, floored, total), result, align=4)

    return types.void(arrays, types.int64, types.int64, types.boolean, types.boolean), emit


@compiled
def run_layer(
    values: FloatArray,
    starts: IntArray,
    offsets: IntArray,
    weights: FloatArray,
    out: FloatArray,
    targets: IntArray,
    add: bool,
    rectify: bool,
) -> None:
    """out[targets[p] + u] = bias[u] + Σ values[starts[p] + offsets[k]] · matrix[u, k], on flat arrays.

    `add` keeps what `out` held, and `rectify` then floors the sum at zero. The places come in whole sets of
    PLACES, and no index is checked.
    """
    arrays = values, starts, offsets, weights, out, targets
    for place in range(0, len(starts), PLACES):
        for group in range(len(weights)):
            _tile(arrays, place, group, add, rectify)  # type: ignore[call-arg]
