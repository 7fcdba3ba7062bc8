"""What users stored with a released felsight opens whole.

0.1.0.zip holds what commit c400579 wrote: a result of each analysis, simulated runs, settings files, and a
briefly trained model of each kind beside what it gave.
"""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import felsight as library
from felsight import streaking, xpfs

ANALYSES = {
    "shots": "streaking simulate",
    "restored": "streaking restore",
    "pulses": "streaking pulses",
    "check": "streaking check",
    "frames": "xpfs simulate",
    "photons": "xpfs photons",
    "contrast": "xpfs contrast",
    "dynamics": "xpfs dynamics",
}


@pytest.fixture(autouse=True)
def _released():
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.zip"))


def datasets(path):
    with h5py.File(path) as file:
        groups = {name: group for name, group in file["entry"].items() if "signal" in group.attrs}
        return {
            f"{name}/{key}": values[()] for name, group in groups.items() for key, values in group.items()
        }


@pytest.mark.parametrize(("name", "analysis"), ANALYSES.items())
def test_a_result_loads_draws_and_is_saved_again_whole(name, analysis):
    result = library.load(f"{name}.h5")
    assert result.analysis == analysis
    assert len(result.table())
    assert set(result) <= set(result.to_xarray().variables)
    result.save("again.h5")
    assert Path("again.png").exists()
    np.testing.assert_equal(datasets("again.h5"), datasets(f"{name}.h5"))


def test_a_stored_restoration_model_gives_what_it_gave(stored):
    again = streaking.restore_in_full("small_shots.h5", model="ring-model", find_failed=False)
    for signal, values in (("data", again.restored), ("data_errors", again.restored_errors)):
        np.testing.assert_allclose(
            values, stored("small_restored.h5", "restored", signal), rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize(("model", "result"), [("counter", "counter_photons.h5"), (None, "photons.h5")])
def test_a_stored_counter_and_the_shipped_one_give_what_they_gave(stored, model, result):
    assert np.array_equal(xpfs.photons("frames.h5", "paper", model=model), stored(result, "photons"))


def test_settings_files_keep_their_values():
    ring, detector = streaking.Instrument.read("ring.toml"), xpfs.Detector.read("detector.toml")
    assert (ring.rotation, ring.ellipticity, ring.energies_ev[0]) == ("increasing", 1, 280)
    assert detector.adu_per_photon == pytest.approx(199.5, abs=0.1)
    with np.load("detector.maps.npz") as maps:
        assert np.array_equal(detector.maps.good, maps["good"])
