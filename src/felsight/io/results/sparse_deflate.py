"""A map's few photons as a deflate block (RFC 1951), at a cost in proportion to the photons.

A library would look at every empty cell. This uses the format's fixed codes, and one kind of match: so many
more of the byte before, which is a zero.
"""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import Array, IntArray
from felsight.core.compiling import compiled

_SHORTEST_MATCH, _LONGEST_MATCH = 3, 258
_END_OF_BLOCK, _LONGEST_MATCH_SYMBOL = 256, 285
# Of each range of fixed codes: its first symbol, that symbol's code, and their length in bits.
_FIXED_CODES = ((0, 0x30, 8), (144, 0x190, 9), (256, 0, 7), (280, 0xC0, 8))
# The code for a distance of one byte is this many zeros.
_DISTANCE_BITS = 5


class _Code(NamedTuple):
    """Its first bit is the lowest."""

    bits: int
    length: int

    def then(self, other: "_Code") -> "_Code":
        return _Code(self.bits | other.bits << self.length, self.length + other.length)


def _symbol(symbol: int) -> _Code:
    first, code, length = max(entry for entry in _FIXED_CODES if entry[0] <= symbol)
    return _Code(int(f"{code + symbol - first:0{length}b}"[::-1], 2), length)


def _more_zeros(count: int) -> _Code:
    if count < _SHORTEST_MATCH:
        return _more_zeros(count - 1).then(_symbol(0)) if count else _Code(0, 0)
    beyond = count - _SHORTEST_MATCH
    # Four symbols serve each doubling of the length, and extra bits give the rest.
    extra_bits = max(beyond.bit_length() - 3, 0)
    symbol = _symbol(_END_OF_BLOCK + 1 + 4 * extra_bits + (beyond >> extra_bits))
    length = symbol.then(_Code(beyond % (1 << extra_bits), extra_bits))
    if count == _LONGEST_MATCH:
        length = _symbol(_LONGEST_MATCH_SYMBOL)
    return length.then(_Code(0, _DISTANCE_BITS))


# By byte, and by number of further zeros: (bits, length).
_BYTES = np.array([_symbol(byte) for byte in range(256)])
_ZEROS = np.array([_more_zeros(count) for count in range(_LONGEST_MATCH + 1)])
# The header of a block with fixed codes that is not the last.
_OPENING = _Code(0b010, 3)
# The block's end, and the header of an empty stored block. That ends on a byte's edge, with these lengths.
_CLOSING, _EMPTY_LENGTHS = _symbol(_END_OF_BLOCK).then(_Code(0, 3)), b"\x00\x00\xff\xff"


@compiled
def _put(words: Array, at: int, code: IntArray) -> int:
    """Add a code at the bit `at` of `words`, which count 32 bits each, and give the bit after it."""
    shifted = code[0] << (at & 31)
    words[at >> 5] |= np.uint32(shifted)
    words[(at >> 5) + 1] = np.uint32(shifted >> 32)
    return at + code[1]


@compiled
def _put_map(words: Array, at: int, places: IntArray, values: IntArray, size: int) -> int:
    done = 0
    for event in range(len(places) + 1):
        place = places[event] if event < len(places) else size
        if place > done:
            at = _put(words, at, _BYTES[0])
            for _ in range((place - done - 1) // _LONGEST_MATCH):
                at = _put(words, at, _ZEROS[_LONGEST_MATCH])
            at = _put(words, at, _ZEROS[(place - done - 1) % _LONGEST_MATCH])
        if event < len(places):
            at = _put(words, at, _BYTES[values[event]])
        done = place + 1
    return at


def sparse_block(places: IntArray, values: IntArray, size: int) -> bytes:
    """Of `size` bytes that are zero but at the rising `places`. Blocks that were packed apart may follow."""
    # No code is longer than a word. An event takes up to three, and each longest match one.
    words = np.zeros(3 * len(places) + size // _LONGEST_MATCH + 6, np.uint32)
    words[0] = _OPENING.bits
    # The closing code is all zeros, which the words already hold.
    end = _put_map(words, _OPENING.length, places, values, size) + _CLOSING.length
    return words.astype("<u4", copy=False).tobytes()[: -(-end // 8)] + _EMPTY_LENGTHS
