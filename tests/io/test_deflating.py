import zlib

import numpy as np
import pytest

from felsight.core.events import Events, SparseMaps
from felsight.io.results.deflating import chunks_of


def unpacked(maps):
    """Through the standard library's zlib, which also checks each checksum."""
    chunks = chunks_of(SparseMaps(Events.from_maps(maps[:, None]), maps.shape[1:]), np.dtype("<i4"))
    planes = np.array([np.frombuffer(zlib.decompress(chunk), np.uint8).reshape(4, -1) for chunk in chunks])
    return np.ascontiguousarray(planes.swapaxes(1, 2)).view("<i4").reshape(maps.shape)


@pytest.mark.parametrize(("share", "most"), [(0.001, 3), (0.019, 255), (0.01, 70_000), (0.5, 3)])
def test_large_maps_survive_however_full(share, most):
    rng = np.random.default_rng(0)
    maps = (rng.random((2, 700, 800)) < share) * rng.integers(1, most + 1, (2, 700, 800), np.int32)
    assert np.array_equal(unpacked(maps), maps)
