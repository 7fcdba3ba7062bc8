"""The counters' compiled loops, against the same in plain NumPy and SciPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from felsight.core.events import UNKNOWN, Events
from felsight.xpfs import Detector
from felsight.xpfs.counting import cosmic_rays, screening
from felsight.xpfs.counting.droplets import count_droplets
from felsight.xpfs.counting.rounding import occupied, rounded
from felsight.xpfs.counting.tally import DirectCounter
from felsight.xpfs.physics.brightest import most_photons
from felsight.xpfs.physics.patches import padded, span
from felsight.xpfs.simulation.clouds import charge_frames

SIDES = np.array([(0, 1), (0, -1), (-1, 0), (1, 0)])


def greedy_places(left, count):
    """Each pixel's whole photons, and then one at the largest remainder, drawn towards its best neighbour."""
    places = list(np.argwhere(left >= 1).repeat(left[left >= 1].astype(int), axis=0))
    left %= 1
    while len(places) < count:
        top = np.unravel_index(left.argmax(), left.shape)
        step = max(SIDES, key=lambda step: left[*(top + step)])
        taken = min(1 - left[top], left[*(top + step)])
        places.append(top + step * taken / (taken + left[top]))
        left[top] = 0
        left[*(top + step)] -= taken
    return places


@pytest.mark.parametrize("cell_px", [1, 3])
def test_droplets_are_connected_pixels_split_greedily(cell_px):
    detector, rng = (
        Detector(adu_per_photon=1, noise_adu=0.02, cloud_sigmas_px=(0.4,)),
        np.random.default_rng(0),
    )
    charge = padded(charge_frames(rng, rng.poisson(0.15, (1, 60, 60)), 1, detector), cell_px)
    labels, droplets = ndimage.label(charge[0] > 0.05)
    places = []
    for label in range(1, droplets + 1):
        own = charge[0] * (labels == label)
        count = int(own.sum() + 0.6)
        places += [ndimage.center_of_mass(own)] if count == 1 else greedy_places(own, count)
    expected = np.histogramdd(np.array(places) - 1.5, [np.arange(0, 61, cell_px)] * 2)[0]
    found = np.zeros((1, *expected.shape), np.int32)
    count_droplets(charge, cell_px, 0.05, 0.6, found)
    assert np.array_equal(found[0], expected)


@pytest.mark.parametrize("keep_totals", [False, True])
def test_rounding_goes_the_other_way_where_the_remainders_nearby_add_up_to_a_photon(keep_totals):
    rng = np.random.default_rng(0)
    lit = rng.random((2, 20, 25)) < 0.8
    # The loop holds remainders in 127ths of a photon.
    expected = (rng.integers(-20, 300, lit.shape) / 127 * lit).astype(np.float32)
    photons = np.rint(expected.clip(0))
    waiting = np.abs(expected.clip(0) - photons) * keep_totals
    for least in (0.42, 0.33, 0.24, 0.15):
        for image, y, x in np.argwhere(waiting > least):
            left = np.pad(expected[image].clip(0) - photons[image], 1)[y : y + 3, x : x + 3]
            if np.sign(left[1, 1]) * left.sum() > 0.7:
                photons[image, y, x] += np.sign(left[1, 1])
            waiting[image, y, x] = 0
    cells = np.argwhere(lit).astype(np.int32, order="C")
    places, counts = occupied(rounded(expected[lit], cells, 20, 25, keep_totals), cells, 20, 25)
    assert np.array_equal(places, np.flatnonzero(photons))
    assert np.array_equal(counts, photons[photons > 0])


@pytest.mark.parametrize("cell_px", [1, 2, 3])
def test_the_tables_keys_are_a_cells_charge_and_what_it_gave_and_took_across_its_edges(cell_px):
    shape = 2, 6 * cell_px + 4, 7 * cell_px + 4
    charge = np.random.default_rng(0).uniform(-0.05, 0.6, shape).astype(np.float32)
    patch = sliding_window_view(charge, (cell_px + 4,) * 2, (1, 2))[:, ::cell_px, ::cell_px]
    turned = [np.rot90(patch.reshape(-1, cell_px + 4, cell_px + 4), turn, (1, 2)) for turn in range(4)]
    outer, inner = (np.hstack([side[:, row, 2:-2] for side in turned]) for row in (1, 2))
    total = turned[0][:, 2:-2, 2:-2].sum(axis=(1, 2))
    given, taken = outer.sum(axis=1, where=outer < inner), inner.sum(axis=1, where=inner < outer)
    steps = (np.transpose([total, given, taken]) * screening.STEPS).astype(int)
    cells = np.array(list(np.ndindex(2, 6, 7)), np.int32)
    corners, own, places = screening._keys(charge, cells, span(cell_px))
    assert np.array_equal(charge.flat[corners], patch[..., 0, 0].ravel())
    assert own == pytest.approx(total, abs=1e-5)
    assert np.array_equal(places, np.ravel_multi_index(steps.T, screening.SHAPE, mode="clip"))


def test_the_network_is_asked_where_the_table_has_no_entry():
    table, places = np.array([0, np.nan, 1, np.nan, 2], np.float32), np.array([3, 0, 1, 4, 4, 1], np.int32)
    entries, asked = screening._looked_up(table, places)
    np.testing.assert_array_equal(entries, table[places])
    assert asked.tolist() == [0, 2, 5]


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "i8", "f4"])
@pytest.mark.parametrize("kbar", [0.05, 1])
@pytest.mark.parametrize("cell_px", [1, 3])
def test_counts_are_summed_in_cells_and_one_saturated_pixel_spoils_its_cell(dtype, kbar, cell_px):
    rng = np.random.default_rng(0)
    counts, good = rng.poisson(kbar, (5, 2, 13, 17)), rng.random((2, 13, 17)) < 0.9
    counts[rng.random(counts.shape) < 0.01] = 100
    values = np.where(counts == 100, np.nan, counts)
    values = np.pad(np.where(good, values, 0), [(0, 0), (0, 0), (0, -13 % cell_px), (0, -17 % cell_px)])
    cells = values.reshape(5, 2, values.shape[2] // cell_px, cell_px, -1, cell_px).sum(axis=(3, 5))
    found = DirectCounter(cell_px, saturation=100).events(counts.astype(dtype), good)
    assert np.array_equal(found.maps(), np.nan_to_num(cells, nan=UNKNOWN))


def test_a_track_is_a_thin_connected_blob_with_a_cell_too_bright_for_the_light_round_it():
    rng = np.random.default_rng(0)
    maps = rng.poisson(0.03, (3, 2, 50, 50))
    # A streak, a diagonal at the edge, a fat spot, the direct beam, too few photons, and a bright patch.
    maps[0, 1, 5, 10:16] += [9, 12, 30, 8, 7, 9]
    maps[2, 0, np.arange(45, 50), np.arange(5)] += [9, 8, 7, 11, 40]
    maps[1, 0, 20:26, 20:26] += 15
    maps[1, 1, 30, 30] += 3000
    maps[2, 1, 10, 10] = 6
    maps[0, 0, 20:33, 20:33] += rng.geometric(0.4, (13, 13)) - 1
    expected = np.full(maps.shape, -1)
    for image, peaks in zip(maps.reshape(6, 50, 50), expected.reshape(6, 50, 50), strict=True):
        anywhere = most_photons(2 * (image > 0).sum() / ((image == 0).sum() + 1))
        labels = ndimage.label(image >= max(1, anywhere // 3), np.ones((3, 3)))[0]
        for y, x in np.argwhere(image > anywhere):
            near, blob = image[max(y - 6, 0) : y + 7, max(x - 6, 0) : x + 7], labels == labels[y, x]
            if image[y, x] > most_photons((near > 0).sum() / ((near == 0).sum() + 1)):
                is_thin = blob.sum() <= 4 * np.abs(np.argwhere(blob) - (y, x)).max() + 6
                if is_thin and 8 <= image[blob].sum() <= 2000:
                    peaks[blob] = image[blob].max()
    events = Events.from_maps(maps)
    found = cosmic_rays._blob_peaks(events)
    assert len(np.unique(expected)) == 3
    assert np.array_equal(np.where(found < 0, -1, events.count[found]), expected[maps > 0])
