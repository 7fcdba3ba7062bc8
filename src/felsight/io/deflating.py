"""A map of whole numbers as the chunk that HDF5's shuffle and gzip filters would store, made quicker."""

import zlib
from functools import lru_cache

import numpy as np

from felsight.core.arrays import Array

_ZLIB_HEADER = b"\x78\x01"
_ADLER_MODULUS = 65521


def _packer() -> "zlib._Compress":
    """Run-length coding is quickest on maps of mostly zeros. The header and the checksum are added apart."""
    return zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)


@lru_cache(maxsize=8)
def _final_zeros(count: int) -> bytes:
    packer = _packer()
    return packer.compress(bytes(count)) + packer.flush()


def _adler_after_zeros(checksum: int, count: int) -> int:
    """A zero adds nothing to the sum of the bytes, and adds that sum to the sum of sums."""
    sums, total = divmod(checksum, 1 << 16)
    return (sums + count * total) % _ADLER_MODULUS << 16 | total


def deflated(shot: Array) -> bytes:
    """Shuffling puts every value's first byte first. Photon counts mostly have no other, and zeros follow."""
    fits_a_byte = shot.min() >= 0 and shot.max() <= np.iinfo(np.uint8).max
    if fits_a_byte and shot.dtype.isnative and np.little_endian:
        filled = shot.astype(np.uint8).tobytes()
    else:
        filled = shot.view(np.uint8).reshape(-1, shot.itemsize).T.tobytes()
    zeros, packer = shot.nbytes - len(filled), _packer()
    # A full flush ends on a byte's edge, where blocks that were packed apart may follow.
    blocks = packer.compress(filled) + packer.flush(zlib.Z_FULL_FLUSH) + _final_zeros(zeros)
    return _ZLIB_HEADER + blocks + _adler_after_zeros(zlib.adler32(filled), zeros).to_bytes(4, "big")
