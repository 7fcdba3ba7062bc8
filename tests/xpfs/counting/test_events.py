import numpy as np
import pytest

from felsight.core.events import UNKNOWN, Events, SparseMaps

MAPS = np.random.default_rng(0).poisson(0.4, (6, 2, 4, 5)).astype(np.int32)
MAPS[2] = 0
MAPS[4, 1, 2, 3] = UNKNOWN
EVENTS = Events.from_maps(MAPS)


@pytest.mark.parametrize("frames", [slice(1, 4), slice(None, None, -2), [5, 2, 2], MAPS[:, 0, 0, 0] > 0, []])
def test_picking_frames_of_events_picks_those_of_the_maps(frames):
    assert np.array_equal(EVENTS[frames].maps(), MAPS[frames])


def test_sums_of_events_leave_out_unknown_cells():
    assert np.array_equal(EVENTS.totals(), MAPS.clip(0).sum(axis=(1, 2, 3)))
    assert np.array_equal(EVENTS.image(), MAPS.clip(0).sum(axis=0))
    assert np.array_equal(EVENTS.known().maps(), MAPS.clip(0))


@pytest.mark.parametrize("index", [3, -1, slice(2, 5), (4, 1), (slice(2), 0, 1), (..., 2), np.array([1, 4])])
def test_sparse_maps_index_as_the_array_does(index):
    sparse = SparseMaps.joined([SparseMaps(EVENTS[part], (2, 4, 5)) for part in (slice(3), slice(3, 6))])
    assert (sparse.shape, sparse.dtype) == (MAPS.shape, MAPS.dtype)
    assert np.array_equal(sparse[index], MAPS[index])
