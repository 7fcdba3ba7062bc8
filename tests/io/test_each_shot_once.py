"""Each shot counts once and in its place, whatever else lies in its folder."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from felsight import xpfs
from felsight.core.batch import by_text
from felsight.io.run import open_run
from felsight.io.shot_axes import Wanted

# Every pixel of shot n holds n.
NUMBERED = np.arange(10, dtype=np.uint16)[:, None, None] * np.ones((8, 8), np.uint16)


def shots_in(names):
    run = open_run(names, Wanted())
    return run.read(0, run.shots).data[:, 0, 0].tolist()


@pytest.fixture
def _halves(save):
    Path("run").mkdir()
    save("run/x_data_000001.h5", entry__data__data=NUMBERED[:5])
    save("run/x_data_000002.h5", entry__data__data=NUMBERED[5:])


def virtual(path, each=5):
    layout = h5py.VirtualLayout((2 * each, 8, 8), np.uint16)
    for half in range(2):
        source = h5py.VirtualSource(f"x_data_00000{half + 1}.h5", "entry/data/data", (5, 8, 8))
        layout[each * half : each * (half + 1)] = source[:each]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)


def master(path):
    with h5py.File(path, "w") as file:
        for name in ("data_000001", "data_000002"):
            file[f"entry/data/{name}"] = h5py.ExternalLink(f"x_{name}.h5", "entry/data/data")
    with h5py.File("run/x_meta.h5", "w") as file:
        file["countrate"] = np.ones(10)


NEIGHBOURS = {
    "an Eiger master": lambda: master("run/x_master.h5"),
    "a virtual dataset": lambda: virtual("run/all.h5"),
    "a master and a virtual dataset": lambda: (master("run/x_master.h5"), virtual("run/x.nxs")),
    "a virtual excerpt": lambda: virtual("run/some.h5", each=2),
    "a hard link": lambda: os.link("run/x_data_000002.h5", "run/y.h5"),
    "a symbolic link": lambda: Path("run/latest.h5").symlink_to("x_data_000002.h5"),
    "a result": lambda: xpfs.photons("run", method="counts", output="run/photons.h5"),
}


@pytest.mark.usefixtures("_halves")
@pytest.mark.parametrize("add", NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_shots_count_once_beside(add):
    add()
    as_the_shell_expands_it = [path for path in Path("run").iterdir() if path.suffix != ".png"]
    for names in ("run", "run/*", as_the_shell_expands_it):
        assert shots_in(names) == list(range(10))


def test_a_result_among_files_of_another_format_is_left_out():
    np.save("a.npy", NUMBERED)
    xpfs.photons("a.npy", method="counts", output="photons.h5")
    assert shots_in(".") == list(range(10))


def test_order_does_not_hang_on_how_a_path_is_spelled():
    np.save("o2.npy", NUMBERED[:5])
    np.save("o10.npy", NUMBERED[5:])
    assert shots_in(["o2.npy", Path("o10.npy").absolute()]) == list(range(10))


@pytest.mark.parametrize("other", ["u4", "i4", "f4"])
def test_marked_pixels_stay_marked_beside_a_file_of_a_wider_type(counts, other):
    marked = counts[:20].copy()
    marked[:, 5] = 65535
    np.save("a.npy", marked)
    np.save("b.npy", counts[20:].astype(other))
    photons = xpfs.photons("*.npy", method="counts")
    assert not photons[:20, 5].any()
    assert np.array_equal(photons[:, :5], counts[:, :5])


@pytest.mark.parametrize(("dtype", "filler"), [("u1", 255), ("u2", 65535), ("i4", -1), ("f4", 2**32 - 1)])
def test_frames_of_padding_are_skipped_and_counted(dtype, filler):
    np.save("a.npy", np.concatenate([NUMBERED.astype(dtype), np.full((3, 8, 8), filler, dtype)]))
    batch = open_run("a.npy", Wanted()).read(0, 13)
    assert (len(batch), by_text(batch.skipped)) == (10, {"marked as missing": 3})


def test_photons_that_were_counted_differently_are_not_one_run():
    frames = xpfs.simulate(4).adu
    for method in ("network", "droplet"):
        xpfs.photons(frames, "paper", method=method, output=f"{method}.h5")
    with pytest.raises(ValueError, match="counted with another method"):
        open_run("*.h5", Wanted())


def test_a_pattern_of_european_xfel_files_joins_their_modules_as_panels():
    from extra_data.tests.mockdata import write_file
    from extra_data.tests.mockdata.detectors import AGIPDModule

    for number in (0, 1):
        module = AGIPDModule(f"MID_DET_AGIPD1M-1/DET/{number}CH0", raw=False, frames_per_train=2)
        write_file(f"CORR-R0001-AGIPD0{number}-S00000.h5", [module], ntrains=3, chunksize=3)
    run = open_run("CORR-*.h5", Wanted())
    assert (run.shots, run.shape) == (6, (2, 512, 128))
