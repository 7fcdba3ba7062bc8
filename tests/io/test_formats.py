"""However a run was saved, it reads as the same shots."""

from pathlib import Path

import fabio
import h5py
import hdf5plugin
import numpy as np
import pytest
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from felsight import InputError
from felsight.io.run import open_run
from felsight.io.shot_axes import Wanted

RING = Wanted((60, 16))


def shots(*paths, wanted=Wanted(), **options):  # noqa: B008
    run = open_run(paths, wanted, **options)
    return run.read(0, run.shots).data


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    dtype=st.sampled_from(["u1", "<i2", ">u2", ">i4", "u8", "f2", ">f4", "f8"]),
    ending=st.sampled_from([".npy", ".NPY", ".npz", ".h5", ".HDF5", ".nxs", ".cxi"]),
    order=st.sampled_from("CF"),
    channel=st.booleans(),
    cuts=st.sets(st.integers(1, 39), max_size=11),
    span=st.lists(st.integers(0, 40), min_size=2, max_size=2, unique=True).map(sorted),
)
def test_any_number_type_order_and_split_gives_the_same_shots(
    tmp_path_factory, counts, save, dtype, ending, order, channel, cuts, span
):
    folder = tmp_path_factory.mktemp("Messung µ ü")
    for number, part in enumerate(np.split(counts, sorted(cuts))):
        path = folder / f"run_{number}{ending}"
        array = np.array(part[..., None] if channel else part, dtype, order=order)
        if "np" in ending.lower():
            with path.open("wb") as file:
                np.savez(file, frames=array, delay=np.arange(len(array))) if ending == ".npz" else np.save(
                    file, array
                )
        else:
            save(path, entry_1__data_1__data=array)
    batch = open_run([folder], Wanted()).read(*span)
    assert np.array_equal(batch.data, counts[slice(*span)])
    assert batch.index.tolist() == list(range(*span))
    assert batch.data.dtype.isnative


@pytest.mark.parametrize(
    "filters",
    [
        {"compression": "gzip"},
        {"compression": "lzf"},
        hdf5plugin.Bitshuffle(),
        hdf5plugin.Blosc(),
        hdf5plugin.LZ4(),
        hdf5plugin.Zstd(),
    ],
)
def test_facility_compression_filters_read(counts, filters):
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("frames", data=counts, **filters)
    assert np.array_equal(shots("run.h5"), counts)


@pytest.mark.parametrize("ending", ["TIF", "edf", "cbf", "edf.gz"])
def test_an_image_series_reads_in_natural_order(counts, ending):
    for number, frame in enumerate(counts[:12].astype(np.int32)):
        if ending == "TIF":
            tifffile.imwrite(f"f{number}.TIF", frame, byteorder=">")
        else:
            (fabio.cbfimage.CbfImage if ending == "cbf" else fabio.edfimage.EdfImage)(frame).write(
                f"f{number}.{ending}"
            )
    assert np.array_equal(shots(*sorted(Path().iterdir())), counts[:12])
    assert np.array_equal(shots(f"f*.{ending}"), counts[:12])


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}, {"compression": "zlib"}]
)
def test_a_tiff_stack_reads_however_its_pages_are_kept(counts, options):
    tifffile.imwrite("run.tif", counts, **options)
    assert np.array_equal(open_run(["run.tif"], Wanted()).read(7, 9).data, counts[7:9])


@pytest.mark.parametrize("name", ["run.h5", "run.npy", "run.npz", "run.tif", "one.tif", "run.edf", "run.cbf"])
def test_a_file_that_is_cut_short_is_refused(counts, save, name):
    save("run.h5", frames=counts)
    np.save("run.npy", counts)
    np.savez("run.npz", counts)
    image = np.tile(counts[0], (9, 9)).astype(np.int32)
    with tifffile.TiffWriter("run.tif") as pages:
        for frame in counts:
            pages.write(frame, metadata=None)
    tifffile.imwrite("one.tif", image)
    fabio.edfimage.EdfImage(image).write("run.edf")
    fabio.cbfimage.CbfImage(image).write("run.cbf")
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(InputError, match=rf"{name}.*cut short"):
        shots(name)


def test_streaking_shots_read_in_either_order_or_flat(save):
    images = np.random.default_rng(0).random((5, 60, 16))
    save("run.h5", turned=images.transpose(0, 2, 1), x=images.reshape(5, 960), one=images[0])
    assert np.array_equal(shots("run.h5", wanted=RING, dataset="turned"), images)
    assert np.array_equal(shots("run.h5", wanted=RING, dataset="x"), images)
    assert np.array_equal(shots("run.h5", wanted=RING, dataset="one"), images[:1])


def test_a_square_ring_needs_its_axes_named(save):
    images = np.random.default_rng(0).random((3, 16, 16))
    save("run.h5", x=images)
    with pytest.raises(InputError, match="cannot be told apart"):
        shots("run.h5", wanted=Wanted((16, 16)))
    assert np.array_equal(
        shots("run.h5", wanted=Wanted((16, 16)), dataset="x[detector,energy]"), images.transpose(0, 2, 1)
    )


def test_the_one_stack_is_found_beside_masks_and_tables(counts, save):
    save("run.h5", det__frames=counts, pedestal=np.zeros((12, 20)), ipm=np.ones((40, 4)))
    assert np.array_equal(shots("run.h5"), counts)


def test_several_stacks_are_listed(counts, save):
    save("run.h5", epix__raw=counts, epix__calib=counts)
    with pytest.raises(InputError, match=r"/epix/calib \(40, 12, 20\), /epix/raw .*--dataset"):
        shots("run.h5")


def test_frames_with_shots_or_colours_last_are_refused():
    np.save("run.npy", np.zeros((64, 64, 3)))
    with pytest.raises(InputError, match="last axis"):
        shots("run.npy")


def test_files_of_different_shapes_are_not_one_run(counts):
    np.save("a.npy", counts)
    np.save("b.npy", counts[:, :10])
    with pytest.raises(InputError, match="cannot be one run"):
        shots("a.npy", "b.npy")


@pytest.mark.parametrize("shape", [(2, 100_000, 100_000), (2, 300, 16, 16)])
def test_frames_past_the_limits_are_refused_before_reading(shape):
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("frames", shape, "u2", chunks=True)
    with pytest.raises(InputError, match="A frame may have"):
        open_run(["run.h5"], Wanted())


@pytest.mark.parametrize(
    ("name", "frames", "masked", "total"),
    [
        ("bitshuffle.h5", 1, 251_302, 168_427_642),
        ("DLS_I03_smargon_0001.cbf.gz", 1, 527_314, 564_727),
        ("i01f0001.edf.gz", 1, 0, 70_339_067),
        ("AgBehenate_228.hdf5", 1, 0, 123_204_419),
        ("minimal.cxi", 1, 0, pytest.approx(245.810, abs=1e-3)),
        ("multipage.tif", 2, 0, 38_144),
    ],
)
def test_facility_files_give_their_stated_values(felsight, reference, name, frames, masked, total):
    (stack,) = felsight("inspect", reference / "formats" / name)["stacks"]
    assert (stack["shots"], stack["masked_pixels"], stack["sum"]) == (frames, masked, total)


@pytest.mark.parametrize(
    ("name", "missing"),
    [("Therm_6_2.nxs", "Therm_6_2_000001.h5"), ("dectris_eiger_master.h5", "dectris_eiger_data_000001.h5")],
)
def test_facility_files_without_their_data_are_refused(felsight, reference, name, missing):
    assert missing in felsight.refusal("inspect", reference / "formats" / name)
    assert missing in felsight.refusal("xpfs photons -o out.h5 --method counts", reference / "formats" / name)
    assert missing in felsight.refusal(
        "xpfs photons -o out.h5 --dataset entry/data/data_000001", reference / "formats" / name
    )
