"""The masks that files carry are used unasked, each in its writer's polarity."""

from pathlib import Path

import fabio
import h5py
import numpy as np
import pytest

from felsight import InputError
from felsight.core.batch import by_text
from felsight.core.pixels import marked
from felsight.io.run import open_run, read_image
from felsight.io.shot_axes import Wanted
from felsight.io.survey import inspect


def some(shape, seed):
    return np.random.default_rng(seed).random(shape) < 0.1


def bad_pixels(path, dataset=None):
    """Of each frame, whether a fixed mask or a mark makes them so; and the notes."""
    run = open_run([path], Wanted(), dataset)
    batch = run.read(0, run.shots)
    return marked(batch.data, counted=False) | ~batch.context.get("good_pixels", np.True_), " ".join(
        run.notes
    )


def test_an_rois_own_mask_leaves_the_true_contrast_and_is_named(felsight, save):
    rng, bad = np.random.default_rng(0), some((48, 48), 1)
    speckle, noise = (rng.poisson(rng.gamma(1 / beta, 0.3 * beta, (200, 48, 48))) for beta in (0.5, 4))
    save(
        "run.h5",
        epix__ROI_0_area=np.where(bad, noise, speckle).astype("u2"),
        UserDataCfg__epix__mask=np.ones((80, 80), "u1"),
    )
    with h5py.File("run.h5", "a") as file:
        file["UserDataCfg/epix/ROI_0__ROI_0_mask"] = bad
    found = felsight("xpfs contrast run.h5 -o out.h5 --method counts")
    assert found["beta"] == pytest.approx([0.5], abs=0.02)
    assert "ROI_0__ROI_0_mask" in found["input_notes"][0]


def test_smalldatas_mask_and_the_users_cmask_are_cut_to_the_roi(counts):
    status, users = some((1, 30, 40), 1), some((1, 30, 40), 2)
    with h5py.File("run.h5", "w") as file:
        file["epix/spot_1_area"] = counts
        settings = file.create_group("UserDataCfg/epix")
        settings.update(mask=(~status).astype("u1"), cmask=(~users).astype(float))
        settings["spot_1__spot_1_bound"] = [[0, 1], [5, 17], [10, 30]]
        settings["spot__spot_mask"] = np.ones((12, 20), bool)
    bad, notes = bad_pixels("run.h5")
    assert (bad == (status | users)[0, 5:17, 10:30]).all()
    assert "epix/mask" in notes and "epix/cmask" in notes


def test_a_mask_that_a_user_gave_to_a_smalldata_function_has_1_as_good(counts):
    with h5py.File("run.h5", "w") as file:
        file["epix/photon_img"] = counts
        file["UserDataCfg/epix/photon__photon_mask"] = (~some((12, 20), 1)).astype("u1")
    assert (bad_pixels("run.h5")[0] == some((12, 20), 1)).all()


def test_a_mask_that_fits_no_frame_is_not_passed_over_in_silence(counts, save):
    save("run.h5", epix__ROI_area=counts, UserDataCfg__epix__mask=np.ones((30, 40)))
    assert "is not used: it is (30, 40)" in bad_pixels("run.h5")[1]


def test_events_that_smalldata_flags_as_damaged_are_skipped(counts, save):
    recorded = np.arange(40) % 8 > 0
    save("run.h5", epix__ROI_area=counts * recorded[:, None, None], damage__epix=recorded.astype(int))
    assert by_text(open_run(["run.h5"], Wanted()).read(0, 40).skipped) == {
        "that the detector did not record": 5
    }


def add_detector(file, name, **datasets):
    file.require_group("entry/instrument").attrs["NX_class"] = "NXinstrument"
    detector = file.create_group(f"entry/instrument/{name}")
    detector.attrs["NX_class"] = np.bytes_("NXdetector")
    detector.update(datasets)


def test_nexus_masks_add_up_and_their_tag_bits_reject_nothing(counts):
    dead, shadow, tagged = (some((12, 20), seed) for seed in (1, 2, 3))
    with h5py.File("run.nxs", "w") as file:
        file["entry/data/data"] = counts
        flags = (2 * dead + 2**31 * tagged).astype("u4").view("i4")
        add_detector(file, "pilatus", pixel_mask=flags, pixel_mask_2=256 * shadow, pixel_mask_applied=False)
    bad, notes = bad_pixels("run.nxs")
    assert (bad == dead | shadow).all()
    assert "/entry/instrument/pilatus/pixel_mask" in notes


def test_of_two_detectors_the_one_that_holds_the_frames_gives_the_mask(counts):
    with h5py.File("run.nxs", "w") as file:
        for seed, name in enumerate(("left", "right")):
            add_detector(file, name, data=counts, pixel_mask=some((12, 20), seed).astype("u4"))
        file["entry/plot/signal"] = h5py.SoftLink("/entry/instrument/right/data")
    assert (bad_pixels("run.nxs", "entry/plot/signal")[0] == some((12, 20), 1)).all()
    assert (bad_pixels("run.nxs", "entry/instrument/left/data")[0] == some((12, 20), 0)).all()


def test_an_eiger_masters_mask_serves_all_its_data_files(counts, save):
    with h5py.File("x_master.h5", "w") as file:
        for part in (1, 2):
            name = save(f"x_data_00000{part}.h5", entry__data__data=counts[20 * part - 20 : 20 * part]).name
            file[f"entry/data/data_00000{part}"] = h5py.ExternalLink(name, "/entry/data/data")
        save("x_meta.h5", mask=8 * some((12, 20), 1).astype("u4"))
        add_detector(
            file, "detector", **{"detectorSpecific/pixel_mask": h5py.ExternalLink("x_meta.h5", "mask")}
        )
    bad, _ = bad_pixels(".")
    assert bad.shape == (40, 12, 20) and (bad == some((12, 20), 1)).all()


def test_each_dectris_threshold_has_its_own_mask(counts):
    with h5py.File("run.h5", "w") as file:
        file.update({"entry/data/data": np.stack([counts] * 2, 1), "entry/data/channel": [b"low", b"high"]})
        file["entry/data"].attrs.update(signal="data", axes=["image_id", "channel", ".", "."])
        masks = {f"{name}_channel/pixel_mask": some((12, 20), at) for at, name in enumerate(("low", "high"))}
        add_detector(file, "detector", **masks)
    assert (bad_pixels("run.h5", "/entry/data/data[high]")[0] == some((12, 20), 1)).all()


def test_cxi_masks_mark_faults_frame_by_frame_and_leave_peaks_alone(counts):
    hot, missing, peaks = some(counts.shape, 1), some((12, 20), 2), some(counts.shape, 3)
    with h5py.File("run.cxi", "w") as file:
        detector = file.create_group("entry_1/instrument_1/detector_1")
        detector.update(data=counts, mask=4 * hot + 0x3000 * peaks, mask_shared=512 * missing, gain=counts)
        file["entry_1/data_1/data"] = h5py.SoftLink(f"{detector.name}/data")
    bad, notes = bad_pixels("run.cxi")
    assert np.array_equal(bad, hot | missing)
    assert "detector_1/mask is used frame by frame" in notes


def test_masks_that_are_fewer_than_their_frames_are_refused(counts, save):
    save("run.cxi", entry_1__data_1__data=counts, entry_1__data_1__mask=counts[:30])
    with pytest.raises(InputError, match="30 masks for 40 frames"):
        bad_pixels("run.cxi")


def test_a_mask_of_unknown_polarity_is_mentioned_and_not_guessed_at(counts, save):
    save("run.h5", frames=counts, mask=some((12, 20), 1))
    bad, notes = bad_pixels("run.h5")
    assert not bad.any() and "does not say which of its values are bad" in notes


@pytest.mark.parametrize(
    ("dtype", "value", "header"),
    [
        ("f4", -10.05, {"Dummy": "-10", "DDummy": "0.1"}),
        ("f4", -10.1, {"Dummy": "-10.1", "DDummy": "0"}),
        ("i4", -7, {"dummy": "-7"}),
        ("u1", 200, {"Dummy": "200"}),
    ],
)
def test_edf_dummy_values_are_marked_in_each_frame(counts, dtype, value, header):
    bad = some((3, 12, 20), 1)
    first, *others = np.where(bad, value, counts[:3].astype(float)).astype(dtype)
    image = fabio.edfimage.EdfImage(first, header)
    for frame in others:
        image.append_frame(data=frame, header=header)
    image.write("run.edf")
    found, notes = bad_pixels("run.edf")
    assert np.array_equal(found, bad) and "Dummy" in notes
    assert np.array_equal(bad_pixels("run.edf")[0], bad)


def test_an_edf_dummy_of_zero_means_none_and_a_variance_image_is_no_frame(counts):
    blocks = ""
    for name, frame in (("Psd", counts[0]), ("Error", counts[1])):
        keys = f"EDF_DataBlockID = 1.Image.{name} ;\nByteOrder = LowByteFirst ;\nDataType = UnsignedShort ;\n"
        keys += "Dim_1 = 20 ;\nDim_2 = 12 ;\nSize = 480 ;\nDummy = 0 ;\nDDummy = 0.1 ;\n"
        blocks += ("{\n" + keys).ljust(510) + "}\n" + frame.tobytes().decode("latin-1")
    Path("run.edf").write_bytes(blocks.encode("latin-1"))
    run = open_run(["run.edf"], Wanted())
    assert np.array_equal(run.read(0, run.shots).data, counts[:1])


def test_a_fit2d_mask_reads_as_it_was_drawn():
    bad, header = some((12, 40), 1), np.zeros(256, "<i4")
    header[:7] = [*b"MASK", 40, 12, 1]
    words = np.packbits(np.pad(bad, [(0, 0), (0, 24)]), axis=1, bitorder="little")
    Path("drawn.msk").write_bytes(header.tobytes() + words.tobytes())
    assert np.array_equal(read_image("drawn.msk", (12, 40), "mask"), bad)


def test_inspect_shows_the_mask_and_knows_counts_that_are_stored_as_floats(counts, save):
    good = ~some((12, 20), 1)
    save("run.h5", epix__ROI_area=np.where(good, counts, -3.5), UserDataCfg__epix__mask=good)
    found = inspect("run.h5")
    assert (found.stacks[0].masked_pixels, found.stacks[0].sum) == (40 * (~good).sum(), (counts * good).sum())
    assert "epix/mask is used" in repr(found) and "run.h5 --method counts" in repr(found)
