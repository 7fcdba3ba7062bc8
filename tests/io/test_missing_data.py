"""Files that read as good data and are not."""

import subprocess
import sys

import h5py
import numpy as np
import pytest

PHOTONS = "xpfs photons run.h5 -o out.h5 --method counts"


def virtual(shape, *sources):
    layout = h5py.VirtualLayout(shape, "u2")
    for rows, file, name, source_shape in sources:
        layout[rows] = h5py.VirtualSource(file, name, source_shape)
    with h5py.File("run.h5", "a") as file:
        file.create_virtual_dataset("frames", layout)


def test_a_virtual_dataset_with_a_missing_source_is_refused(felsight, counts, save):
    save("a.h5", data=counts[:20])
    virtual(
        counts.shape, (slice(20), "a.h5", "data", (20, 12, 20)), (slice(20, 40), "b.h5", "data", (20, 12, 20))
    )
    assert "b.h5, which is missing" in felsight.refusal(PHOTONS)


def test_a_virtual_source_that_leads_to_a_broken_link_is_refused(felsight, counts, save):
    save("run.h5", linked=h5py.ExternalLink("gone.h5", "/data"))
    virtual(counts.shape, (slice(40), ".", "linked", counts.shape))
    assert "gone.h5" in felsight.refusal(PHOTONS, "--dataset frames")


def test_a_broken_external_link_is_refused(felsight, counts, save):
    save("run.h5", other=counts, frames=h5py.ExternalLink("gone.h5", "/data"))
    assert "gone.h5" in felsight.refusal(PHOTONS)


def test_interleaved_virtual_sources_count_their_unwritten_and_unmapped_shots(felsight, counts, save, stored):
    save("a.h5", data=counts[0:36:2])
    with h5py.File("b.h5", "w") as file:
        file.create_dataset("data", (18, 12, 20), "u2", chunks=(1, 12, 20))[:16] = counts[1:33:2]
    virtual(
        counts.shape,
        (slice(0, 36, 2), "a.h5", "data", (18, 12, 20)),
        (slice(1, 36, 2), "b.h5", "data", (18, 12, 20)),
    )
    assert felsight(PHOTONS)["skipped"] == {"never written": 6}
    assert np.array_equal(stored("out.h5", "photons"), counts[[*range(33), 34]])


def test_chunks_never_written_are_skipped_and_counted(felsight, counts, stored):
    with h5py.File("run.h5", "w") as file:
        frames = file.create_dataset("frames", counts.shape, "u2", chunks=(2, 6, 20))
        frames[:10] = counts[:10]
        frames[20:30] = counts[20:30]
        frames[30:32, :6] = counts[30:32, :6]
    assert felsight(PHOTONS)["skipped"] == {"never written": 20}
    assert stored("out.h5", "shot").tolist() == [*range(10), *range(20, 30)]
    assert felsight("inspect run.h5")["stacks"][0]["missing"] == {"never written": 20}


def test_a_dataset_that_was_never_written_is_refused(felsight):
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("frames", (5, 12, 20), "u2")
    assert "5 never written" in felsight.refusal(PHOTONS)


@pytest.mark.parametrize("swmr", [False, True])
def test_a_file_still_being_written_is_refused(felsight, swmr):
    script = (
        f"import h5py; f = h5py.File('run.h5', 'w', libver='latest'); f['x'] = [1]; f.flush()\nif {swmr}: "
        "f.swmr_mode = True\nprint(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        assert "still being written" in felsight.refusal(PHOTONS)
        writer.communicate(b"\n")


@pytest.mark.parametrize(
    ("dtype", "mark"), [("u2", 65535), ("u4", 2**32 - 1), ("i4", -1), ("i4", -2), ("f4", np.nan)]
)
def test_marked_pixels_are_masked_and_not_counted(felsight, counts, save, dtype, mark):
    frames = counts.astype(dtype)
    frames[:, 5], frames[3, 8, 8] = mark, mark
    counts[:, 5] = counts[3, 8, 8] = 0
    save("run.h5", frames=frames)
    summary = felsight(PHOTONS)
    assert (summary["photons"], summary["masked_pixels"], summary["unknown_cells"]) == (counts.sum(), 20, 1)


def test_missing_events_are_skipped_and_the_rest_keep_their_index_and_id(felsight, counts, save, stored):
    frames = counts.astype("f4")
    times = np.random.default_rng(0).permutation(40).astype("u8") + 2**62
    frames[4], frames[9] = -99999, np.nan
    save("run.h5", epix__ROI_area=frames, timestamp=times)
    assert felsight(PHOTONS)["skipped"] == {"marked as missing": 2}
    kept = np.delete(np.arange(40), [4, 9])
    assert np.array_equal(stored("out.h5", "shot"), kept)
    assert np.array_equal(stored("out.h5", "id"), times[kept])
    assert np.array_equal(stored("out.h5", "photons"), counts[kept])


def test_dectris_channels_are_not_taken_for_panels(felsight, counts, save, stored):
    save(
        "run.h5",
        entry__data__data=np.stack([counts, 2 * counts], axis=1),
        entry__data__channel=[b"threshold_1", b"threshold_2"],
    )
    with h5py.File("run.h5", "a") as file:
        file["entry/data"].attrs.update(signal="data", axes=["image_id", "channel", ".", "."])
    assert "threshold_1, threshold_2" in felsight.refusal(PHOTONS)
    felsight(PHOTONS, "--dataset /entry/data/data[threshold_2]")
    assert np.array_equal(stored("out.h5", "photons"), 2 * counts)
    with h5py.File("run.h5", "a") as file:
        file["entry/data"].attrs["default_slice"] = [".", "threshold_1", ".", "."]
    felsight(PHOTONS, "--overwrite")
    assert np.array_equal(stored("out.h5", "photons"), counts)


def test_an_eiger_master_joins_its_data_files(felsight, counts, save, stored):
    for number in (1, 2):
        save(f"data_{number}.h5", data=counts[20 * number - 20 : 20 * number])
    save(
        "run.h5", **{f"entry__data__data_00000{n}": h5py.ExternalLink(f"data_{n}.h5", "data") for n in (1, 2)}
    )
    felsight(PHOTONS)
    assert np.array_equal(stored("out.h5", "photons"), counts)
