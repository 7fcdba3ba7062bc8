"""LCLS and European XFEL layouts."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from extra_data.tests.mockdata import write_file
from extra_data.tests.mockdata.adc import ADC
from extra_data.tests.mockdata.detectors import AGIPDModule
from extra_data.tests.mockdata.xgm import XGM

from felsight.core.batch import by_text
from felsight.io.run import open_run
from felsight.io.shot_axes import Wanted


@pytest.fixture
def panels(counts):
    return counts.reshape(20, 2, 12, 20)


def test_smalldata_uses_its_mask_and_leaves_out_shots_without_beam(felsight, panels, save, stored):
    mask, beam = np.ones((2, 12, 20), "u1"), np.arange(20) % 5 > 0
    mask[1, 3] = 0
    save(
        "run.h5",
        epix__ROI_area=panels,
        UserDataCfg__epix__mask=mask,
        UserDataCfg__epix__ped=panels[:3],
        lightStatus__xray=beam,
    )
    assert felsight("xpfs photons run.h5 -o out.h5 --method counts")["skipped"] == {"without beam": 4}
    assert np.array_equal(stored("out.h5", "photons"), (panels * mask)[beam])


def photon_lists(panels):
    shot, *place = np.repeat(np.nonzero(panels), panels[panels > 0], axis=1)
    return shot, dict(zip(("tile", "row", "col"), place, strict=True)) | {"data": np.full(len(shot), 9.5)}


def test_flat_photon_lists_keep_panels_rows_and_columns_apart(felsight, panels, save, stored):
    panels[7] = 0
    shot, columns = photon_lists(panels)
    lists = {
        f"epix__var_droplet_droplet2phot_sparse__{key}": v + 0.4 * (key in ("row", "col"))
        for key, v in columns.items()
    }
    save(
        "run.h5",
        **lists,
        epix__var_droplet_droplet2phot_sparse_len=np.bincount(shot),
        UserDataCfg__epix__mask=np.ones((2, 12, 20)),
    )
    felsight("xpfs photons run.h5 -o out.h5")
    assert np.array_equal(stored("out.h5", "photons"), panels)
    assert np.array_equal(open_run(["run.h5"], Wanted()).read(6, 9).data, panels[6:9])


def test_a_shot_that_fills_a_padded_list_is_skipped_and_not_cut(felsight, panels, save, stored):
    panels[3] += 1
    shot, columns = photon_lists(panels)
    padded = {
        f"epix__droplet_droplet2phot_sparse_{key}": [np.pad(v[shot == n], (0, 400))[:400] for n in range(20)]
        for key, v in columns.items()
    }
    save("run.h5", **padded, UserDataCfg__epix__mask=np.ones((2, 12, 20)))
    assert felsight("xpfs photons run.h5 -o out.h5")["skipped"] == {
        "with more photons than the list holds": 1
    }
    assert np.array_equal(stored("out.h5", "photons"), np.delete(panels, 3, axis=0))


def test_a_selection_with_no_shots_is_refused(felsight, counts, save):
    save("run.h5", frames=counts, ipm=np.ones(40))
    assert "40 failing ipm > 2" in felsight.refusal(
        "xpfs contrast run.h5 -o out.h5 --method counts --keep ipm>2"
    )


def test_a_monitor_with_another_shot_count_is_refused(felsight, counts, save):
    save("run.h5", frames=counts, ipm=np.ones(41))
    assert "41 values for 40 shots" in felsight.refusal(
        "xpfs contrast run.h5 -o out.h5 --method counts --keep ipm>0"
    )


def test_a_mask_with_rows_and_columns_swapped_is_refused(felsight, counts):
    np.save("run.npy", counts)
    np.save("mask.npy", np.ones((20, 12)))
    assert "look swapped" in felsight.refusal(
        "xpfs photons run.npy -o out.h5 --method counts --good-pixels mask.npy"
    )


def test_the_two_mask_flags_are_opposites(felsight, counts, stored):
    good = counts[0] > 0
    for name, array in (("run", counts), ("good", good), ("bad", ~good)):
        np.save(name, array)
    for flag in ("good", "bad"):
        felsight(f"xpfs photons run.npy -o {flag}.h5 --method counts --{flag}-pixels {flag}.npy")
        assert np.array_equal(stored(f"{flag}.h5", "photons"), counts * good)


def test_measured_hit_lists_are_read_and_then_refused_as_too_sparse(felsight, reference):
    message = felsight.refusal("streaking restore -o out.h5", reference / "streaking" / "mrco_hits.h5")
    assert "too sparse" in message
    assert "363 hits in 100 shots, none at ports 112, 157, 270" in message


def test_agipd_modules_become_panels_and_a_train_that_one_lacks_is_counted(felsight, stored):
    Path("r0001").mkdir()
    frames = np.random.default_rng(0).poisson(0.1, (2, 4, 3, 512, 128))
    for module, per_train in enumerate(([3, 3, 3, 3], [3, 0, 3, 3])):
        name = f"SPB_DET_AGIPD1M-1/DET/{module}CH0"
        path = f"r0001/CORR-R0001-AGIPD0{module}-S00000.h5"
        write_file(
            path, [AGIPDModule(name, raw=False, frames_per_train=np.array(per_train))], ntrains=4, chunksize=3
        )
        with h5py.File(path, "a") as file:
            data = frames[module, np.nonzero(per_train)].reshape(-1, 512, 128)
            file[f"INSTRUMENT/{name}:xtdf/image/data"][: len(data)] = data
    assert felsight("xpfs photons r0001 -o out.h5 --method counts")["skipped"] == {
        "in trains that lack data": 3
    }
    assert np.array_equal(
        stored("out.h5", "photons"), frames[:, [0, 2, 3]].reshape(2, 9, 512, 128).swapaxes(0, 1)
    )
    assert stored("out.h5", "id").tolist() == [10000] * 3 + [10002] * 3 + [10003] * 3
    assert "xpfs contrast r0001" in felsight("inspect r0001")["stacks"][0]["command"]


def test_digitiser_channels_become_tubes_and_trains_without_data_are_counted():
    Path("r0002").mkdir()
    channels = [f"channel_{board}_{letter}.output/data" for board in (1, 2) for letter in "AB"]
    path = "r0002/RAW-R0002-DA01-S00000.h5"
    write_file(path, [ADC("SQS/ADC/1", channels=channels), XGM("SA3/XGM/DOOCS")], ntrains=6, chunksize=6)
    with h5py.File(path, "a") as file:
        for number, channel in enumerate(channels):
            file[f"INSTRUMENT/SQS/ADC/1:{channel}/rawData"][:6] = number + 1
            file[f"INDEX/SQS/ADC/1:{channel}/count"][2] = 0
        file["CONTROL/SA3/XGM/DOOCS/pulseEnergy/photonFlux/value"][:6] = np.arange(6)
    flux = "SA3/XGM/DOOCS,pulseEnergy.photonFlux"
    batch = open_run(["r0002"], Wanted((60, 4)), "SQS/ADC/1:channel_*.output,data.rawData", [flux]).read(0, 6)
    assert (batch.kind, by_text(batch.skipped)) == ("waveforms", {"in trains that lack data": 1})
    assert batch.data[:, :, 0].tolist() == [[1, 2, 3, 4]] * 5
    assert batch.values[flux].tolist() == [0, 1, 3, 4, 5]
