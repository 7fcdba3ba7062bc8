"""Streams give what files give. The Karabo bridge here is the real one, on loopback."""

import io
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py
import karabo_bridge
import numpy as np
import pytest

from felsight import InputError
from felsight.core.batch import by_text
from felsight.core.pixels import marked
from felsight.io.run import open_run
from felsight.io.shot_axes import Wanted
from felsight.io.streams.karabo import KaraboReader
from felsight.io.streams.messages import LclstreamReader, StreamRequest, karabo_message, lclstream_message
from felsight.io.streams.opening import fingerprint, open_stream

FRAMES = StreamRequest(Wanted())
AGIPD, JUNGFRAU, EPIX = (
    "SPB_DET_AGIPD1M-1",
    "FXE_XAD_JF1M/DET/JNGFR01:daqOutput",
    "MID_EXP_EPIX-1/DET/RECEIVER",
)


def train(sources, reader=None):
    metadata = {source: {"timestamp.tid": 77} for source in sources}
    return (reader or KaraboReader(FRAMES))(karabo_bridge.serialize(sources, metadata))[0]


def shots(*shape):
    return np.random.default_rng(0).poisson(0.5, shape).astype("f4")


@pytest.mark.parametrize("kind", ["REP", "PUB", "PUSH"])
def test_a_bridge_of_any_kind_is_read_without_being_told(until, kind):
    frames = shots(3, 2, 12, 20)
    keys = {"image.data": frames.transpose(1, 3, 2, 0), "image.pulseId": np.array([0, 4, 8])}
    with (
        karabo_bridge.ServerInThread("tcp://127.0.0.1:*", sock=kind) as server,
        closing(open_stream(server.endpoint.replace("tcp", "karabo"), FRAMES)) as stream,
    ):

        def next_train():
            # A publisher drops what it sends before anyone has subscribed.
            if server.buffer.empty():
                server.feed({AGIPD: keys}, {AGIPD: {"timestamp.tid": 77}})
            return stream.receive()

        batch = until(next_train)
    assert np.array_equal(batch.data, frames)
    assert (batch.values["train_id"].tolist(), batch.values["pulse_id"].tolist()) == ([77] * 3, [0, 4, 8])


@pytest.mark.parametrize(
    ("source", "key", "shape", "online"),
    [
        (f"{AGIPD}/DET/0CH0:xtdf", "image.data", (3, 512, 128), (2, 1, 0)),
        (f"{AGIPD}/CAL/APPEND", "image.data", (2, 2, 512, 128), (1, 3, 2, 0)),
        ("SCS_DET_DSSC1M-1/CAL/APPEND", "image.data", (2, 2, 128, 512), (1, 3, 2, 0)),
        ("FXE_DET_LPD1M-1/CAL/APPEND", "image.data", (2, 2, 256, 256), (1, 3, 2, 0)),
        (JUNGFRAU, "data.adc", (1, 32, 64), (1, 2, 0)),
        (JUNGFRAU, "data.adc", (16, 32, 64), (1, 2, 0)),
        (JUNGFRAU, "data.adc", (2, 2, 32, 64), (1, 2, 3, 0)),
        (EPIX, "data.image", (1, 708, 768), (1, 2, 0)),
    ],
)
@pytest.mark.parametrize("served_from_files", [False, True])
def test_each_detector_comes_in_its_own_axis_order_with_its_mask(
    source, key, shape, online, served_from_files
):
    frames = shots(*shape)
    flags = (np.random.default_rng(1).random(shape) < 0.05).astype("u4")
    axes = range(len(shape)) if served_from_files else online
    keys = {key: frames.transpose(axes), key.split(".")[0] + ".mask": flags.transpose(axes)}
    np.testing.assert_array_equal(train({source: keys}).data, np.where(flags, np.nan, frames))


def test_served_modules_are_joined_once_and_a_train_that_lacks_one_is_counted():
    frames, reader = shots(3, 2, 12, 20), KaraboReader(FRAMES)
    sources = {
        f"{AGIPD}/{name}": {"image.data": frames[:, number], "image.cellId": np.arange(3)}
        for number in (0, 1)
        for name in (f"CORR/{number}CH0:output", f"DET/{number}CH0:xtdf")
    }
    assert np.array_equal(train(sources, reader).data, frames)
    lacking = train({name: keys for name, keys in sources.items() if "0CH0" in name}, reader)
    assert (len(lacking), by_text(lacking.skipped)) == (0, {"in trains that lack data": 3})
    assert np.array_equal(train(sources, reader).data, frames)


def test_dark_cells_and_diagnostic_rows_are_known_in_a_stream():
    frames = shots(3, 32, 32) * np.array([0, 1, 1], "f4")[:, None, None]
    batch = train({AGIPD: {"image.data": frames.T, "image.cellId": np.arange(3)}})
    assert batch.values["beam"].tolist() == [False, True, True]
    good = train({EPIX: {"data.image": shots(708, 768, 1)}}).context["good_pixels"]
    assert np.flatnonzero(~good.all(axis=1)).tolist() == [0, 1, 706, 707]


def test_raw_agipd_gain_images_are_not_taken_for_panels():
    keys = {"image.data": np.ones((3, 2, 512, 128), "u2"), "image.cellId": np.arange(3)[:, None]}
    with pytest.raises(InputError, match="raw frames"):
        train({f"{AGIPD}/DET/0CH0:xtdf": keys})


@pytest.fixture
def smalldata(counts):
    with h5py.File("run.h5", "w") as file:
        file.update({"epix/ROI_area": counts, "UserDataCfg/epix/ROI__ROI_mask": counts[0] > 1})
        file.update(
            {"event_time": np.arange(40) + 900, "gasdet_after_att_mJ": np.arange(80.0).reshape(40, 2)}
        )
        file.create_dataset("delay", data=np.arange(40.0)).attrs["units"] = "ps"
    return open_run(["run.h5"], Wanted(), values=["delay"]).read(0, 40)


@pytest.mark.parametrize("way", ["message", "replayed", "growing"])
def test_a_stream_has_the_mask_ids_monitor_and_units_of_the_file(counts, smalldata, way):
    request = replace(FRAMES, values=("delay",))
    if way == "growing":
        stream = open_stream("run.h5", request)
        batch, notes = stream.receive(), stream.notes
    else:
        message = Path("run.h5").read_bytes() if way == "message" else lclstream_message(smalldata)
        batch, notes = LclstreamReader(request)([message])
    assert np.array_equal(batch.data, counts)
    assert np.array_equal(batch.context["good_pixels"], counts[0] <= 1) and "mask" in notes[0]
    assert batch.values["id"].tolist() == list(range(900, 940))
    assert batch.values["monitor"].tolist() == [2 * shot + 0.5 for shot in range(40)]
    assert batch.units["delay"] == "ps"


def test_events_that_the_detector_missed_are_skipped_in_streams_too(counts, save):
    path = save("run.h5", epix__ROI_area=counts, damage__epix=np.arange(40) % 8)
    for batch in (open_stream("run.h5", FRAMES).receive(), LclstreamReader(FRAMES)([path.read_bytes()])[0]):
        assert by_text(batch.skipped) == {"that the detector did not record": 5}


def test_a_replay_over_the_bridge_keeps_the_mask_and_the_monitor(counts, smalldata):
    batch, _ = KaraboReader(FRAMES)(karabo_message(smalldata))
    assert (marked(batch.data, counted=True) == (counts[0] > 1)).all()
    assert batch.values["monitor"].tolist() == [2 * shot + 0.5 for shot in range(40)]


def test_a_message_may_not_draw_on_a_file_of_this_machine(counts, save):
    layout, message = h5py.VirtualLayout((12, 20), "u2"), io.BytesIO()
    layout[:] = h5py.VirtualSource(save("local.h5", mask=counts[0]).absolute(), "mask", (12, 20))
    with h5py.File(message, "w") as file:
        file["data"] = counts
        file.create_virtual_dataset("pixel_mask", layout)
    with pytest.raises(ValueError, match="another file"):
        LclstreamReader(FRAMES)([message.getvalue()])


def test_a_file_keeps_its_fingerprint_as_it_grows_and_another_file_has_another(counts, save):
    save("run.h5", frames=counts[:25])
    early = fingerprint("run.h5", FRAMES, 20)
    save("run.h5", frames=counts)
    assert fingerprint("file://run.h5", FRAMES, 20) == early
    save("run.h5", frames=counts[::-1])
    assert fingerprint("run.h5", FRAMES, 20) not in (early, None)
    assert fingerprint("run.h5", FRAMES, 41) is fingerprint("gone.h5", FRAMES, 20) is None
