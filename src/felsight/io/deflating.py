"""Maps of whole numbers as the chunks that HDF5's shuffle and gzip filters would store, made quicker."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from isal import isal_zlib as zlib

from felsight.core.events import SparseMaps

_ZLIB_HEADER = b"\x78\x01"
_ADLER_MODULUS = 65521


def _packer() -> Any:
    """The header and the checksum are added apart."""
    return zlib.compressobj(1, wbits=-zlib.MAX_WBITS)


@lru_cache(maxsize=8)
def _final_zeros(count: int) -> bytes:
    packer = _packer()
    return packer.compress(bytes(count)) + packer.flush()


def _adler_after_zeros(checksum: int, count: int) -> int:
    """A zero adds nothing to the sum of the bytes, and adds that sum to the sum of sums."""
    sums, total = divmod(checksum, 1 << 16)
    return (sums + count * total) % _ADLER_MODULUS << 16 | total


def _deflated(filled: Any, zeros: int) -> bytes:
    """Of these bytes, and then so many zeros."""
    packer = _packer()
    # A full flush ends on a byte's edge, where blocks that were packed apart may follow.
    blocks = packer.compress(filled) + packer.flush(zlib.Z_FULL_FLUSH) + _final_zeros(zeros)
    return _ZLIB_HEADER + blocks + _adler_after_zeros(zlib.adler32(filled), zeros).to_bytes(4, "big")


def chunks_of(maps: Any, dtype: np.dtype) -> Iterator[bytes]:
    """One a shot. Shuffling puts every value's first byte first, and photons mostly have no other."""
    values = maps.events.count if isinstance(maps, SparseMaps) else maps
    fits_a_byte = values.min(initial=0) >= 0 and values.max(initial=0) <= np.iinfo(np.uint8).max
    stored = np.dtype(np.uint8) if fits_a_byte and dtype == dtype.newbyteorder("<") else dtype
    shots = maps.events.each_map(stored) if isinstance(maps, SparseMaps) else maps.astype(stored, order="C")
    for shot in shots:
        shuffled = np.ascontiguousarray(shot.view(np.uint8).reshape(-1, stored.itemsize).T)
        yield _deflated(shuffled.ravel(), shot.size * (dtype.itemsize - stored.itemsize))
