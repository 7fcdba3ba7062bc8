"""Virtual datasets, links, locks, and encodings that cannot be read."""

import errno
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

from felsight import InputError
from felsight.core.batch import by_text
from felsight.io.run import open_run
from felsight.io.shot_axes import Wanted

S = np.s_


def shots(path, dataset=None):
    run = open_run([path], Wanted(), dataset)
    return run.read(0, run.shots)


@pytest.mark.parametrize(
    ("source_shape", "mappings"),
    [
        ((40, 12, 20), [(S[frame], S[39 - frame]) for frame in range(40)]),
        ((40, 12, 20), [(S[::2], S[:20]), (S[1::2], S[20:])]),
        ((40, 12, 20), [(S[:, :6], S[:, 6:]), (S[:, 6:], S[:, :6])]),
        ((10, 4, 12, 20), [(S[:], S[:])]),
        ((2, 40, 6, 20), [(S[:, :6], S[1]), (S[:, 6:], S[0])]),
        ((9600,), [(S[:], S[:])]),
        ((40, 12, 20), [(S[[0, 1, 5]], S[[2, 7, 8]]), (S[[2, 3, 4, *range(6, 40)]], S[3:])]),
        ((40, 12, 20), [(S[h5py.MultiBlockSlice(at, 10, 4, 5)], S[4 * at : 4 * at + 20]) for at in (0, 5)]),
    ],
)
def test_any_rows_of_a_virtual_dataset_read_as_hdf5_itself_gives_them(counts, save, source_shape, mappings):
    save("source.h5", data=counts.reshape(source_shape))
    layout = h5py.VirtualLayout(counts.shape, "u2")
    for target, taken in mappings:
        layout[target] = h5py.VirtualSource("source.h5", "data", source_shape)[taken]
    with h5py.File("run.h5", "w") as file:
        file.create_virtual_dataset("frames", layout)
    with h5py.File("run.h5") as file:
        expected = file["frames"][()]
    assert expected.any(axis=(1, 2)).all()
    run = open_run(["run.h5"], Wanted())
    for start, stop in ((0, 40), (3, 4), (5, 18), (39, 40)):
        assert np.array_equal(run.read(start, stop).data, expected[start:stop])


def test_a_virtual_datasets_gaps_are_masked_and_its_short_source_ends_it(counts, save):
    save("upper.h5", data=counts[:, :5])
    save("lower.h5", data=counts[:33, 7:])
    layout = h5py.VirtualLayout(counts.shape, "u2")
    layout[:, :5] = h5py.VirtualSource("upper.h5", "data", (40, 5, 20))
    layout[:, 7:] = h5py.VirtualSource("lower.h5", "data", (40, 5, 20))
    with h5py.File("run.h5", "w") as file:
        file.create_virtual_dataset("frames", layout)
    batch = shots("run.h5")
    assert np.flatnonzero(~batch.context["good_pixels"].all(axis=1)).tolist() == [5, 6]
    assert by_text(batch.skipped) == {"never written": 7}
    assert np.array_equal(batch.data[:, 7:], counts[:33, 7:])


def test_a_stack_names_every_file_that_it_draws_on(counts, save):
    save("frames.h5", data=counts)
    save("link.h5", data=h5py.ExternalLink("frames.h5", "data"))
    for name, source in (("inner.h5", "link.h5"), ("outer.h5", "inner.h5")):
        layout = h5py.VirtualLayout(counts.shape, "u2")
        layout[:] = h5py.VirtualSource(source, "data", counts.shape)
        with h5py.File(name, "w") as file:
            file.create_virtual_dataset("data", layout)
    save("relay.h5", data=h5py.ExternalLink("outer.h5", "data"))
    save("run.h5", data=h5py.ExternalLink("relay.h5", "data"))
    assert set(open_run(["run.h5"], Wanted()).files) == set(Path.cwd().iterdir())
    assert np.array_equal(shots(".").data, counts)


def test_a_value_whose_chunks_were_never_written_is_not_zero(counts, save):
    with h5py.File(save("run.h5", frames=counts), "a") as file:
        file.create_dataset("delay", (40,), "i4", chunks=(1,))[:30] = 0
    batch = open_run(["run.h5"], Wanted(), keep=["delay=0"]).read(0, 40)
    assert by_text(batch.skipped) == {"with no value of delay": 10}


def test_a_file_system_without_locks_is_read(counts, save, monkeypatch):
    save("source.h5", data=counts)
    layout = h5py.VirtualLayout(counts.shape, "u2")
    layout[:] = h5py.VirtualSource("source.h5", "data", counts.shape)
    with h5py.File("run.h5", "w") as file:
        file.create_virtual_dataset("frames", layout)
    usual = h5py.File.__init__

    def without_locks(self, name, *args, locking=None, **options):
        if isinstance(name, str | Path) and locking is None:
            raise OSError(errno.ENOLCK, "Unable to synchronously open file (unable to lock file, errno = 37)")
        usual(self, name, *args, locking=locking, **options)

    monkeypatch.setattr(h5py.File, "__init__", without_locks)
    assert np.array_equal(shots("run.h5").data, counts)


def unknown_hdf5_filter(counts):
    with h5py.File("run.h5", "w") as file:
        options = {"chunks": counts.shape, "compression": 305, "allow_unknown_filter": True}
        frames = file.create_dataset("frames", counts.shape, "u2", **options)
        frames.id.write_direct_chunk((0, 0, 0), counts.tobytes())
    return "run.h5"


def unknown_tiff_compression(counts):
    tifffile.imwrite("run.tif", counts[0])
    with tifffile.TiffFile("run.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(tifffile.COMPRESSION.JBIG)
    return "run.tif"


def packed_cbf(counts):
    import fabio

    fabio.cbfimage.CbfImage(counts[0].astype("i4")).write("run.cbf")
    Path("run.cbf").write_bytes(Path("run.cbf").read_bytes().replace(b"BYTE_OFFSET", b"PACKED_V2"))
    return "run.cbf"


def deflate64_npz(counts):
    with zipfile.ZipFile("run.npz", "w") as archive:
        archive.writestr("frames.npy", counts.tobytes())
        archive.getinfo("frames.npy").compress_type = 9
    return "run.npz"


def hdf4(counts):
    Path("run.hdf").write_bytes(b"\x0e\x03\x13\x01" + counts.tobytes())
    return "run.hdf"


@pytest.mark.parametrize(
    "write", [unknown_hdf5_filter, unknown_tiff_compression, packed_cbf, deflate64_npz, hdf4]
)
def test_a_file_that_we_cannot_decode_is_called_unsupported_and_not_damaged(counts, write):
    with pytest.raises(InputError, match="unsupported") as refusal:
        shots(write(counts))
    assert "damaged" not in str(refusal.value).replace(str(Path.cwd()), "")
