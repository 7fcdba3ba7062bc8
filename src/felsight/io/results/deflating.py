"""Maps of whole numbers as the chunks that HDF5's shuffle and gzip filters would store, made quicker."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from isal import isal_zlib as zlib

from felsight.core.arrays import Array
from felsight.core.events import Events, SparseMaps
from felsight.io.results.sparse_deflate import sparse_block

_ZLIB_HEADER = b"\x78\x01"
_ADLER_MODULUS = 65521
# With photons in more than this share of the cells, the library's chunks are clearly smaller.
_SPARSE_SHARE = 0.02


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


def _stream(blocks: bytes, checksum: int, zeros: int) -> bytes:
    """From blocks that end on a byte's edge and the checksum of their content, and then so many zeros."""
    return (
        _ZLIB_HEADER + blocks + _final_zeros(zeros) + _adler_after_zeros(checksum, zeros).to_bytes(4, "big")
    )


def _dense_chunk(shot: Array, itemsize: int) -> bytes:
    shuffled = np.ascontiguousarray(shot.view(np.uint8).reshape(-1, shot.itemsize).T).ravel()
    packer = _packer()
    # A full flush ends on a byte's edge, where blocks that were packed apart may follow.
    blocks = packer.compress(shuffled) + packer.flush(zlib.Z_FULL_FLUSH)
    return _stream(blocks, zlib.adler32(shuffled), shot.size * (itemsize - shot.itemsize))


def _sparse_chunks(events: Events, itemsize: int) -> Iterator[bytes]:
    size = math.prod(events.shape)
    # Adler's first sum starts at 1 and takes in each byte, and its second adds up the first after each byte.
    totals = 1 + events.by_frame(events.count)
    sums = size + events.by_frame(events.count * (size - events.cell.astype(np.int64)))
    checksums = sums % _ADLER_MODULUS << 16 | totals % _ADLER_MODULUS
    for (start, stop), checksum in zip(pairwise(events.starts.tolist()), checksums.tolist(), strict=True):
        block = sparse_block(events.cell[start:stop], events.count[start:stop], size)
        yield _stream(block, checksum, size * (itemsize - 1))


def chunks_of(maps: Any, dtype: np.dtype) -> Iterator[bytes]:
    """One a shot. Shuffling puts every value's first byte first, and photons mostly have no other."""
    events = maps.events if isinstance(maps, SparseMaps) else None
    values = maps if events is None else events.count
    fits_a_byte = values.min(initial=0) >= 0 and values.max(initial=0) <= np.iinfo(np.uint8).max
    is_one_plane = fits_a_byte and dtype == dtype.newbyteorder("<")
    if events is not None and is_one_plane and len(values) < _SPARSE_SHARE * math.prod(maps.shape):
        return _sparse_chunks(events, dtype.itemsize)
    stored = np.dtype(np.uint8) if is_one_plane else dtype
    shots = maps.astype(stored, order="C") if events is None else events.each_map(stored)
    return (_dense_chunk(shot, dtype.itemsize) for shot in shots)
