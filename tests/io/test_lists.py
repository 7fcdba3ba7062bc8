"""smalldata's photon lists and MRCO's hit lists, as their writers lay them out."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from felsight import InputError
from felsight.core.batch import by_text
from felsight.io.run import open_run
from felsight.io.shot_axes import Wanted

KEYS = ("tile", "row", "col", "data")


@pytest.fixture
def panels(counts):
    frames = counts.reshape(20, 2, 12, 20)
    frames[7] = 0
    return frames


def pixel_entries(frame):
    """As sparsifyFunc lists photonFunc's map: an entry for each lit pixel."""
    return np.array([*np.nonzero(frame), frame[frame > 0]], float)


def photon_entries(frame):
    """As droplet2Photons lists them: an entry for each photon, at its centre of mass."""
    places = np.repeat(np.nonzero(frame), frame[frame > 0], axis=1).astype(float)
    places[1:] += np.random.default_rng(0).uniform(-0.49, 0.49, places[1:].shape)
    return np.vstack([places, np.ones(places.shape[1])])


def write_list(file, chain, shots, form="flat"):
    for at, key in enumerate(KEYS):
        rows = [entries[at] for entries in shots]
        if form == "flat":
            file[f"epix/var_{chain}/{key}"] = np.concatenate(rows)
        elif form == "padded":
            file[f"epix/{chain}_{key}"] = [np.pad(row, (0, 400 - len(row))) for row in rows]
        else:
            ragged = file.create_dataset(f"epix/ragged_{chain}_{key}", (len(rows),), h5py.vlen_dtype("f8"))
            for shot, row in enumerate(rows):
                ragged[shot] = row
    if form == "flat":
        file[f"epix/var_{chain}_len"] = [entries.shape[1] for entries in shots]


@pytest.mark.parametrize("form", ["flat", "padded", "ragged"])
@pytest.mark.parametrize("entries", [pixel_entries, photon_entries])
def test_every_form_of_list_gives_the_frames_back(panels, form, entries):
    with h5py.File("run.h5", "w") as file:
        write_list(file, "droplet_droplet2phot_sparse", list(map(entries, panels)), form)
        file["UserDataCfg/epix/mask"] = np.ones((2, 12, 20), "u1")
    run = open_run(["run.h5"], Wanted())
    for start, stop in ((0, 20), (6, 9), (7, 8), (19, 20)):
        assert np.array_equal(run.read(start, stop).data, panels[start:stop])


def test_a_list_made_within_an_roi_has_the_rois_shape_and_mask(counts):
    with h5py.File("run.h5", "w") as file:
        write_list(file, "ROI_photon_sparse", [pixel_entries(frame[None]) for frame in counts])
        file["UserDataCfg/epix/mask"] = np.ones((50, 50), "u1")
        file["UserDataCfg/epix/ROI__ROI_mask"] = counts[0] > 1
    batch = open_run(["run.h5"], Wanted()).read(0, 40)
    assert np.array_equal(batch.data, counts)
    assert np.array_equal(batch.context["good_pixels"], counts[0] <= 1)


def test_a_list_of_charges_is_not_taken_for_photons(panels):
    with h5py.File("run.h5", "w") as file:
        write_list(file, "photon_sparse", [pixel_entries(9.3 * frame) for frame in panels])
        file["UserDataCfg/epix/mask"] = np.ones((2, 12, 20), "u1")
    with pytest.raises(InputError, match="not whole numbers of photons"):
        open_run(["run.h5"], Wanted()).read(0, 20)


def join_as_psana2_does(main, parts):
    """A part that lacks a dataset is given a gap as long as its events."""
    files = [h5py.File(part) for part in parts]
    names = []
    files[0].visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    with h5py.File(main, "a") as joined:
        for name in names:
            lengths = [len(file.get(name, file["timestamp"])) for file in files]
            layout = h5py.VirtualLayout((sum(lengths), *files[0][name].shape[1:]), files[0][name].dtype)
            for part, file, stop, length in zip(parts, files, np.cumsum(lengths), lengths, strict=True):
                if name in file:
                    layout[stop - length : stop, ...] = h5py.VirtualSource(part, name, file[name].shape)
            joined.create_virtual_dataset(name, layout, np.nan if layout.dtype.kind == "f" else -99999)
    for file in files:
        file.close()


@pytest.mark.parametrize("lists", [False, True])
def test_psana2_parts_are_found_from_any_folder_and_a_part_may_lack_the_detector(panels, monkeypatch, lists):
    Path("out").mkdir()
    parts = [f"out/run_part{number}.h5" for number in range(3)]
    for part, shots in zip(parts, (range(8), range(8, 11), range(11, 20)), strict=True):
        with h5py.File(part, "w") as file:
            file["timestamp"] = np.array(shots) + 1000
            if 8 not in shots and lists:
                write_list(file, "photon_sparse", list(map(pixel_entries, panels[shots])))
            elif 8 not in shots:
                file["epix/full_area"] = panels[shots].astype("f4")
    with h5py.File("out/run.h5", "w") as file:
        file["UserDataCfg/epix/mask"] = np.ones((2, 12, 20), "u1")
    join_as_psana2_does("out/run.h5", parts)
    monkeypatch.chdir("out")
    kept = [*range(8), *range(11, 20)]
    for name in ("run.h5", "."):
        run = open_run([name], Wanted())
        batch = run.read(0, run.shots)
        assert np.array_equal(batch.data, panels[kept])
        assert (batch.values["id"] - 1000).tolist() == kept
        assert by_text(batch.skipped) == {"never written": 3}
        assert np.array_equal(run.read(12, 15).data, panels[12:15])


def test_a_port_has_no_hits_in_the_events_that_it_does_not_list():
    rng, events = np.random.default_rng(0), np.arange(100, 130)
    numbers = rng.poisson(0.8, (30, 4))
    numbers[5], numbers[:, 2] = 0, 0
    times = [[rng.integers(1, 9999, count) for count in shot] for shot in numbers]
    # Batches from several ranks are joined in the order in which they came.
    order = np.roll(np.arange(30), 10)
    with h5py.File("run.h5", "w") as file:
        file.update({"gmd/0/events": events[order], "gmd/0/energies": order})
        for port, angle in enumerate((0, 90, 180, 270)):
            listed = order[numbers[order, port] > 0]
            tofs = [time for shot in listed for time in times[shot][port]]
            group = file.create_group(f"mrco_hsd/{angle}")
            group.update(events=events[listed], nedges=numbers[listed, port], tofs=np.array(tofs, "u8"))
    batch = open_run(["run.h5"], Wanted((60, 4)), keep=["gmd/0/energies>=3"]).read(0, 30)
    assert batch.values["id"].tolist() == events[3:].tolist()
    for hits, shot in zip(batch.data, times[3:], strict=True):
        assert [port[~np.isnan(port)].tolist() for port in hits] == [port.tolist() for port in shot]
