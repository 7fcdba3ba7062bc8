"""This module holds the compiled loop that runs our own networks on the CPU.

A layer reads its inputs where they lie, so nothing is copied into patches or reordered between layers.
benchmarks/own_numerics.py measures what that gains over ONNX Runtime.
"""

from itertools import chain
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled, instructions_for

# The sums of 16 units at 6 places just fit in the registers of an AVX2 core.
PLACES, UNITS = 6, 16
# AVX-512 has room for four such groups of units, which then share each load of an input.
_MOST_GROUPS = 4 if binding.get_host_cpu_features().get("avx512f") else 1
# The coefficients of x⁸ down to x⁰ in the numerator and the denominator of tanh(x) / x, and where tanh is 1.
_TANH_TERMS = tuple(
    (np.float32(above), np.float32(below))
    for above, below in (
        (1, 45),
        (990, 13_860),
        (135_135, 945_945),
        (4_729_725, 16_216_200),
        (34_459_425,) * 2,
    )
)
_TANH_REACH = np.float32(6.29)


def packed(matrix: FloatArray, bias: FloatArray) -> FloatArray:
    """Return weights (unit, input) as (group of units, input or bias, unit). Zeros fill the last group."""
    whole = np.pad(np.c_[matrix, bias].astype(np.float32), [(0, -len(matrix) % UNITS), (0, 0)])
    # They begin at a cache line, so that no group straddles two.
    spare = np.empty(whole.size + UNITS, np.float32)
    groups = spare[-spare.ctypes.data % 64 // 4 :][: whole.size].reshape(-1, whole.shape[1], UNITS)
    groups[:] = whole.reshape(-1, UNITS, whole.shape[1]).transpose(0, 2, 1)
    return groups


def _plain_tile(arrays: Any, place: int, group: int, add: bool, rectify: bool, width: int) -> None:
    values, starts, offsets, weights, out, targets = arrays
    places, matrix = slice(place, place + PLACES), np.hstack(weights[group : group + width])
    results = targets[places, None] + UNITS * group + np.arange(UNITS * width)
    sums = values[starts[places, None] + offsets] @ matrix[:-1] + matrix[-1] + (out[results] if add else 0)
    out[results] = np.maximum(sums, 0) if rectify else sums


@instructions_for(_plain_tile)
def _tile(_: Any, arrays: Any, place: Any, group: Any, add: Any, rectify: Any, width: Any) -> Any:
    """Do `run_layer` for `width` groups at PLACES places. Numba alone would not keep sums in registers."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        arrays, place, group, add, rectify, _ = arguments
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
        groups = [code.add(group, number(n)) for n in range(width.literal_value)]
        corners = [code.gep(out.data, [at(targets.data, place)]) for place in places]
        results = [vectors(corner, group) for corner in corners for group in groups]
        matrices = [vectors(weights.data, code.mul(group, code.add(inputs, number(1)))) for group in groups]
        biases = [code.load(vectors(matrix, inputs), align=4) for matrix in matrices]
        sums = [[cgutils.alloca_once_value(code, bias) for bias in biases] for _ in places]
        with cgutils.for_range(code, inputs) as loop:
            rows = [code.load(vectors(matrix, loop.index), align=4) for matrix in matrices]
            offset = at(offsets.data, loop.index)
            for source, totals in zip(sources, sums, strict=True):
                value = code.insert_element(zeros, at(source, offset), number(0))
                value = code.shuffle_vector(value, value, first_lane)
                for row, total in zip(rows, totals, strict=True):
                    term = code.fmul(value, row, flags=["contract"])
                    code.store(code.fadd(code.load(total), term, flags=["contract"]), total)
        for result, total in zip(results, map(code.load, chain(*sums)), strict=True):
            total = code.select(add, code.fadd(total, code.load(result, align=4)), total)
            floored = code.select(code.fcmp_ordered("<", total, zeros), zeros, total)
            code.store(code.select(rectify, floored, total), result, align=4)

    return types.void(arrays, types.int64, types.int64, types.boolean, types.boolean, width), emit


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
    """Set out[targets[p] + u] = bias[u] + Σ values[starts[p] + offsets[k]] · matrix[u, k], on flat arrays.

    `add` keeps what `out` held, and `rectify` then floors the sum at zero. The places come in whole sets of
    PLACES, and no index is checked.
    """
    arrays = values, starts, offsets, weights, out, targets
    for place in range(0, len(starts), PLACES):
        for group in range(0, len(weights), _MOST_GROUPS):
            width = min(len(weights) - group, _MOST_GROUPS)
            if width == 4:
                _tile(arrays, place, group, add, rectify, 4)
            elif width == 3:
                _tile(arrays, place, group, add, rectify, 3)
            elif width == 2:
                _tile(arrays, place, group, add, rectify, 2)
            else:
                _tile(arrays, place, group, add, rectify, 1)


@compiled
def tanh(values: FloatArray, out: FloatArray) -> None:
    """Fill `out` to 1e-5, by Lambert's continued fraction. Without AVX-512, NumPy's tanh is far slower."""
    for row in range(len(values)):
        given, found = values[row], out[row]
        for at in range(len(given)):
            x = min(max(given[at], -_TANH_REACH), _TANH_REACH)
            numerator = denominator = np.float32(0)
            for above, below in _TANH_TERMS:
                numerator, denominator = numerator * x * x + above, denominator * x * x + below
            found[at] = x * numerator / denominator
