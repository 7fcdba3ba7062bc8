"""Finding the few values of a row that pass a threshold, with no branch for each of the others."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled

_FLAGS_A_WORD = 8


class Room(NamedTuple):
    """Scratch space. `words` is the memory of `flags`, and `filled` lists those with any flag set."""

    flags: IntArray
    words: IntArray
    filled: IntArray


def room_for_flags(length: int) -> Room:
    words = np.zeros(length // _FLAGS_A_WORD + 1, np.uint64)
    return Room(words.view(np.uint8), words, np.empty(len(words) + 1, np.uint64))


@compiled
def places_above(values: FloatArray, threshold: float, room: Room, places: IntArray) -> int:
    """Put the indices of the values above the threshold at the start of `places`, and give their number."""
    (flags, words, filled), level = room, np.float32(threshold)
    for at in range(len(values)):
        flags[at] = values[at] > level
    listed = found = np.uint64(0)
    for word in range(len(words)):
        filled[listed] = word
        listed += np.uint64(words[word] != 0)
    for at in range(listed):
        left, first = words[filled[at]], filled[at] * np.uint64(_FLAGS_A_WORD)
        while left:
            places[found] = first + trailing_zeros(left) // np.uint64(8)  # type: ignore[call-arg]
            found += np.uint64(1)
            left &= left - np.uint64(1)
    return int(found)
