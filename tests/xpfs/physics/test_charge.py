import numpy as np
import pytest

from felsight.xpfs import Detector
from felsight.xpfs.physics.charge import padded_charge
from felsight.xpfs.physics.common_mode import remove_common_mode
from felsight.xpfs.physics.detector import Readout
from felsight.xpfs.physics.patches import lit_cells


@pytest.mark.parametrize("lit_share", [0.01, 0.5])
@pytest.mark.parametrize("spread", [2, 3000])
@pytest.mark.parametrize("mode", ["banks", "rows", "columns"])
def test_a_common_mode_of_any_size_is_found_under_photons_and_wild_pixels(mode, spread, lit_share):
    rng = np.random.default_rng(0)
    clean = rng.normal(0, 4, (2, 256, 500)) + 150 * (rng.random((2, 256, 500)) < lit_share)
    clean[:, 3, 5], clean[:, 9, 300], clean[:, 200:210, 7] = 1e30, -1e30, np.nan
    height, width = {"banks": (128, 256), "rows": (1, 256), "columns": (128, 1)}[mode]
    offsets = rng.normal(0, spread, (2, 256 // height, 512 // width)).repeat(height, 1).repeat(width, 2)
    images = (clean + offsets[..., :500]).astype(np.float32)
    remove_common_mode(images, Readout(common_mode=(mode,), bank_px=(128, 256)), 4.0)
    left = (images - clean)[np.abs(clean) < 1e3]
    # The mean of n empty pixels is known to 4 / √n.
    assert np.sqrt(np.mean(left**2)) < 0.05 + 1.3 * 4 / np.sqrt(height * width * (1 - lit_share))


@pytest.mark.parametrize(
    ("dtype", "lost"),
    [("u2", [65535, 4000]), ("i4", [-99999, 4000]), ("f4", [np.nan, np.inf, -np.inf, -99999, 3999.5])],
)
def test_values_that_measure_nothing_hold_no_charge_and_are_listed_unless_masked(dtype, lost):
    detector = Detector(adu_per_photon=100, noise_adu=0, pedestal_adu=50, saturation_adu=3999.5)
    frames, good = np.full((1, 1, 3, 40), 150, dtype), np.ones((1, 3, 40), bool)
    frames[0, 0, 1:, : len(lost)], frames[0, 0, 0, 39], good[0, 2] = lost, 3999, False
    charge, places = padded_charge(frames, detector, good, 1)
    expected = np.array([[1] * 39 + [39.49], [0] * len(lost) + [1] * (40 - len(lost)), [0] * 40])
    np.testing.assert_allclose(charge[0], np.pad(expected, 2), 1e-6)
    assert places.T.tolist() == [[0, 1, column] for column in range(len(lost))]


@pytest.mark.parametrize("columns", [1, 8, 21])
@pytest.mark.parametrize("cell_px", [1, 3])
def test_lit_cells_are_those_whose_summed_charge_passes_the_threshold(cell_px, columns):
    charge = np.random.default_rng(0).random((2, 5 * cell_px, columns * cell_px), np.float32)
    totals = charge.reshape(2, 5, cell_px, columns, cell_px).sum(axis=(2, 4))
    found = lit_cells(np.pad(charge, [(0, 0), (2, 2), (2, 2)], constant_values=9), cell_px, cell_px**2 / 2)
    assert np.array_equal(found, np.argwhere(totals > cell_px**2 / 2))
