"""Make the chunks that HDF5's shuffle and gzip filters would store for maps of whole numbers, but sooner."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from isal import isal_zlib as zlib

from felsight.core.arrays import Array
from felsight.core.events import SparseMaps

_ZLIB_HEADER = b"\x78\x01"
_ADLER_MODULUS = 65521


def _packer() -> Any:
    """Return a compressor that writes no header and no checksum."""
    return zlib.compressobj(1, wbits=-zlib.MAX_WBITS)


@lru_cache(maxsize=8)
def _final_zeros(count: int) -> bytes:
    packer = _packer()
    return packer.compress(bytes(count)) + packer.flush()


def _adler_after_zeros(checksum: int, count: int) -> int:
    """A zero adds nothing to the sum of the bytes, and adds that sum to the sum of sums."""
    sums, total = divmod(checksum, 1 << 16)
    return (sums + count * total) % _ADLER_MODULUS << 16 | total


def _chunk(shot: Array, itemsize: int) -> bytes:
    """Return the chunk of a shot whose values are widened to `itemsize` bytes with zeros."""
    shuffled = np.ascontiguousarray(shot.view(np.uint8).reshape(-1, shot.itemsize).T).ravel()
    packer, zeros = _packer(), shot.size * (itemsize - shot.itemsize)
    # A full flush ends on a byte's edge, where blocks that were packed apart may follow.
    blocks = packer.compress(shuffled) + packer.flush(zlib.Z_FULL_FLUSH) + _final_zeros(zeros)
    return _ZLIB_HEADER + blocks + _adler_after_zeros(zlib.adler32(shuffled), zeros).to_bytes(4, "big")


def chunks_of(maps: Any, dtype: np.dtype) -> Iterator[bytes]:
    """Yield one per shot. Shuffling puts every value's first byte first, and photons mostly have no other."""
    events = maps.events if isinstance(maps, SparseMaps) else None
    values = maps if events is None else events.count
    fits_a_byte = values.min(initial=0) >= 0 and values.max(initial=0) <= np.iinfo(np.uint8).max
    is_one_plane = fits_a_byte and dtype == dtype.newbyteorder("<")
    stored = np.dtype(np.uint8) if is_one_plane else dtype
    shots = maps.astype(stored, order="C") if events is None else events.each_map(stored)
    return (_chunk(shot, dtype.itemsize) for shot in shots)
