"""Find the few values of a row that pass a threshold, with no branch for each of the others."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled, instructions_for

_WORD_BITS = 64
# So many places of each word are written whether it has them or not, which is quicker than asking.
_USUAL_PLACES = 3


def _plain_flags(values: FloatArray, start: int, threshold: float) -> np.uint64:
    return np.packbits(values[start : start + _WORD_BITS] > threshold, bitorder="little").view("<u8")[0]


@instructions_for(_plain_flags)
def _flags(_: Any, values: Any, start: Any, threshold: Any) -> Any:
    """Return a bit for each of the next 64 values that is above the threshold. Numba would make bytes."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        vector, lanes = ir.VectorType(ir.FloatType(), _WORD_BITS), ir.VectorType(ir.IntType(32), _WORD_BITS)
        first = code.gep(
            context.make_array(signature.args[0])(context, code, arguments[0]).data, [arguments[1]]
        )
        level = code.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        given = code.load(code.bitcast(first, vector.as_pointer()), align=4)
        above = code.fcmp_ordered(">", given, code.shuffle_vector(level, level, lanes(None)))
        return code.bitcast(above, ir.IntType(_WORD_BITS))

    if values != types.float32[::1]:
        return None
    return types.uint64(values, types.int64, types.float32), emit


@instructions_for(np.bitwise_count)
def _set_bits(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, code, signature, arguments: code.ctpop(arguments[0])


@instructions_for(lambda word: np.bitwise_count(~word & (word - np.uint64(1))) if word else _WORD_BITS)
def trailing_zeros(_: Any, word: Any) -> Any:
    """Return the place of the lowest bit that is set in an unsigned word, or 64 if none is."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.cttz(arguments[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), emit


def room_for_places(length: int) -> IntArray:
    """Return an array that `places_above` can fill from rows of this length."""
    return np.empty(length + _USUAL_PLACES, np.int32)


@compiled
def places_above(values: FloatArray, threshold: float, places: IntArray) -> int:
    """Put the indices of the values above the threshold at the start of `places`, and give their number."""
    level, whole, found = np.float32(threshold), len(values) - len(values) % _WORD_BITS, np.uint64(0)
    for start in range(0, whole, _WORD_BITS):
        flags = _flags(values, start, level)
        stop = found + _set_bits(flags)
        while True:
            for _ in range(_USUAL_PLACES):
                places[found] = start + np.int64(trailing_zeros(flags))
                found += np.uint64(1)
                # Clear the lowest bit that is set.
                flags &= np.subtract(flags, np.uint64(1))
            if not flags:
                break
        found = stop
    for at in range(whole, len(values)):
        places[found] = at
        found += np.uint64(values[at] > level)
    return int(found)
