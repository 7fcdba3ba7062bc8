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


def test_choosing_and_marking_events_is_doing_so_in_the_maps():
    assert np.array_equal(EVENTS.where(EVENTS.count > 1).maps(), MAPS * (MAPS > 1))
    assert np.array_equal(EVENTS.by_frame(EVENTS.count**2), (MAPS**2).sum(axis=(1, 2, 3)))
    assert np.array_equal(list(EVENTS.each_map(np.int16)), MAPS)
    lost, marked = np.array([MAPS.size - 1, 90, 3, 0, 3, *np.flatnonzero(MAPS)[:4]]), MAPS.copy()
    marked.flat[lost] = UNKNOWN
    assert np.array_equal(EVENTS.with_unknown(lost).maps(), marked)


def test_places_past_32_bits_keep_their_frame_and_cell():
    places = np.array([5, 2**31 - 1, 2**31 + 7, 2**33 + 12_345])
    events = Events.from_places((1000, 1, 3000, 3001), places, np.ones(4))
    assert np.array_equal([events.frame, events.cell], np.divmod(places, 3000 * 3001))
