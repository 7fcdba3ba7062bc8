"""Live results equal offline ones, whatever the stream does."""

import io
import json
import pickle
import queue
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import hdf5plugin
import karabo_bridge
import numpy as np
import pytest
import zmq
from extra_data.tests.mockdata import write_file
from extra_data.tests.mockdata.detectors import AGIPDModule

from felsight import streaking, xpfs
from felsight.io.layout import Wanted
from felsight.io.run import open_run
from felsight.live import RunningAnalysis
from felsight.live.replay import replay


def test_a_python_loop_gets_the_offline_result_however_it_batches(shots):
    from felsight.streaking import RestorePlan, Restorer

    running = RunningAnalysis(RestorePlan(Restorer.load("default")))
    ready = [
        piece["restored"].data for part in np.split(shots, [1, 5, 70, 71, 200]) for piece in running.add(part)
    ]
    offline = streaking.restore_in_full(shots)
    assert np.concatenate(ready) == pytest.approx(offline["restored"][:256], rel=1e-6)
    assert running.result().summary == offline.summary


@pytest.mark.parametrize("scheme", ["lclstream", "karabo"])
@pytest.mark.parametrize("job", ["streaking", "xpfs"])
def test_a_replayed_run_gives_the_offline_result(felsight, background, stored, shots, job, scheme):
    np.save(
        "run.npy",
        shots
        if job == "streaking"
        else xpfs.simulate(1200, light=xpfs.Light(kbar=(0.5, 0.5)), shape=(60, 90)).adu,
    )
    offline, options, name = (
        ("restore", "", "restored") if job == "streaking" else ("contrast", "--detector paper", "beta")
    )
    count = felsight(job, offline, "run.npy -o offline.h5", options)["shots"]
    address = queue.Queue()
    background(
        lambda: replay(
            open_run(["run.npy"], Wanted()), f"{scheme}://127.0.0.1:0", 1500, listening=address.put
        )
    )
    assert felsight(job, "live", address.get(), f"-o live.h5 --max-shots {count}", options)["dropped"] == 0
    for signal_name in ("data", "data_errors"):
        np.testing.assert_allclose(
            stored("live.h5", name, signal_name), stored("offline.h5", name, signal_name), rtol=1e-6
        )


def test_the_real_karabo_server_is_read_with_its_axes_and_train_ids(felsight, stored):
    frames = (
        np.random.default_rng(0)
        .poisson(np.linspace(0.2, 2, 15)[:, None, None, None], (15, 2, 12, 20))
        .astype(">f4")
    )
    labels = np.zeros((2, 12, 20), int)
    labels[1, :, 3:] = 1
    np.save("labels.npy", labels)
    with karabo_bridge.ServerInThread("tcp://127.0.0.1:*") as server:
        for train, pulses in enumerate(np.split(frames, 3)):
            server.feed(
                {"DET": {"image.data": pulses.transpose(1, 3, 2, 0).copy()}},
                {"DET": {"timestamp.tid": 700 + train}},
            )
        felsight(
            "xpfs live",
            server.endpoint.replace("tcp", "karabo"),
            "-o out.h5 --method counts --regions labels.npy --max-shots 15",
        )
    assert stored("out.h5", "kbar") == pytest.approx(frames[:, 1, :, 3:].mean(axis=(1, 2)))
    assert stored("out.h5", "id").tolist() == [700] * 5 + [701] * 5 + [702] * 5


def test_the_real_karabo_file_server_is_read(felsight, stored, pusher):
    Path("run").mkdir()
    path = "run/CORR-R0001-AGIPD00-S00000.h5"
    frames = np.random.default_rng(0).poisson(0.3, (9, 512, 128))
    write_file(
        path,
        [AGIPDModule("SPB_DET_AGIPD1M-1/DET/0CH0", raw=False, frames_per_train=3)],
        ntrains=3,
        chunksize=3,
    )
    with h5py.File(path, "a") as file:
        file["INSTRUMENT/SPB_DET_AGIPD1M-1/DET/0CH0:xtdf/image/data"][:9] = frames
    placeholder, url = pusher()
    placeholder.close()
    command = [
        Path(sys.executable).with_name("karabo-bridge-serve-files"),
        "run",
        url.replace("lclstream", "tcp"),
    ]
    felsight.started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
    felsight("xpfs live", url.replace("lclstream", "karabo"), "-o out.h5 --method counts --max-shots 9")
    assert stored("out.h5", "mean_photons") == pytest.approx(frames.mean(axis=0))


def test_the_old_karabo_protocol_is_refused_before_anything_is_unpickled(felsight, background):
    import msgpack

    class Marks:
        def __reduce__(self):
            return Path.touch, (Path("unpickled").absolute(),)

    payload = msgpack.dumps(
        {
            "DET": {
                "x": {
                    b"nd": True,
                    b"type": "|O",
                    b"kind": b"O",
                    b"shape": [1],
                    b"data": pickle.dumps(Marks()),
                }
            }
        }
    )
    with zmq.Context() as context, context.socket(zmq.REP) as server:
        server.bind("tcp://127.0.0.1:*")
        url = server.last_endpoint.decode().replace("tcp", "karabo")
        background(lambda: [server.send(payload) for _ in range(20) if server.recv()])
        assert "version 1.0" in felsight.refusal("streaking live", url)
    assert not Path("unpickled").exists()


def test_a_karabo_sender_may_restart_and_fall_silent(felsight, background, shots):
    context = zmq.Context()
    server = context.socket(zmq.REP)
    server.bind("tcp://127.0.0.1:*")
    endpoint = server.last_endpoint.decode()

    def serve():
        server.recv()
        time.sleep(0.3)
        server.send_multipart(karabo_bridge.serialize({"TOF": {"image": shots[:10]}}))
        server.recv()
        context.destroy(0)
        with zmq.Context() as again, again.socket(zmq.REP) as restarted:
            restarted.bind(endpoint)
            restarted.recv()
            restarted.send_multipart(karabo_bridge.serialize({"TOF": {"image": shots[10:20]}}))

    background(serve)
    assert felsight("streaking live", endpoint.replace("tcp", "karabo"), "--max-shots 20")["shots"] == 20


def test_bad_messages_and_a_changed_shape_are_counted_and_survived(
    felsight, background, pusher, message, counts, save
):
    socket, url = pusher()
    huge, linked, packed = io.BytesIO(), io.BytesIO(), io.BytesIO()
    with h5py.File(huge, "w") as file:
        file.create_dataset("data", (10**8, 12, 20), "u2", chunks=(1, 12, 20))
    with h5py.File(linked, "w") as file:
        file["data"] = h5py.ExternalLink(str(save("local.h5", data=counts).absolute()), "data")
    with h5py.File(packed, "w") as file:
        file.create_dataset("any/name", data=counts[20:], **hdf5plugin.Bitshuffle())
    messages = [
        message(counts[:20]),
        b"",
        message(counts)[:5000],
        huge.getvalue(),
        linked.getvalue(),
        message(counts[:7, :9]),
        packed.getvalue(),
    ]
    background(lambda: [socket.send(each) for each in messages])
    found = felsight("xpfs live", url, "--method counts --max-shots 47")
    assert (found["bad_messages"], found["skipped"]) == (4, {"with a changed shape": 7})
    assert found["beta"] == pytest.approx(xpfs.contrast(counts, method="counts").beta)


def test_a_message_past_the_size_limit_does_not_end_the_stream(
    felsight, pusher, background, message, shots, monkeypatch
):
    monkeypatch.setattr("felsight.io.streams.LARGEST_MESSAGE_BYTES", 100_000)
    socket, url = pusher()

    def send():
        socket.send(message(shots))
        for _ in range(15):
            time.sleep(0.1)
            socket.send(message(shots[:2])) if socket.poll(100, zmq.POLLOUT) else None

    background(send)
    assert felsight("streaking live", url, "--max-shots 4")["shots"] == 4


def test_a_sender_that_connects_and_restarts_is_heard_with_bind(felsight, background, pusher, message, shots):
    placeholder, url = pusher()
    placeholder.close()

    def send():
        for part in (shots[:5], shots[5:9]):
            with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
                socket.connect(url.replace("lclstream", "tcp"))
                socket.send(message(part))

    background(send)
    time.sleep(0.1)
    assert felsight("streaking live", url, "--bind --max-shots 9")["shots"] == 9


def test_when_analysis_falls_behind_the_oldest_shots_are_dropped_and_counted(
    felsight, background, pusher, message, shots, stored
):
    Path("ring.toml").write_text('rotation = "increasing"')
    socket, url = pusher()
    background(lambda: [socket.send(message(shots[:64])) for _ in range(40)])
    found = felsight(
        "streaking live",
        url,
        "-o out.h5 --analysis pulses --instrument ring.toml --queue-shots 128 --max-shots 2560",
    )
    kept = stored("out.h5", "shot")
    assert (
        found["dropped"]
        == 2560 - len(kept)
        == found["skipped"]["dropped because the analysis fell behind"]
        > 0
    )
    assert kept[-128:].tolist() == list(range(2432, 2560))


WRITER = """
import h5py, numpy, time
shots = numpy.load("run.npy")
with h5py.File("growing.h5", "w", libver="latest") as file:
    stack = file.create_dataset("shots", (0, 60, 16), "f4", maxshape=(None, 60, 16), chunks=(4, 60, 16))
    file.swmr_mode = True
    for start in range(0, 300, 50):
        stack.resize(start + 50, axis=0)
        for part in (slice(start, start + 20), slice(start + 20, start + 50)):
            stack.flush()
            time.sleep(0.12)
            stack[part] = shots[part]
    stack.flush()
    input()
"""


def test_a_growing_file_is_followed_without_reading_rows_before_they_are_written(felsight, shots, stored):
    np.save("run.npy", shots)
    felsight.started.append(subprocess.Popen([sys.executable, "-c", WRITER], stdin=subprocess.PIPE))
    felsight("streaking live growing.h5 -o out.h5 --max-shots 300")
    np.testing.assert_allclose(stored("out.h5", "restored"), streaking.restore(shots), rtol=1e-6)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_whole_result_and_a_crash_loses_only_the_last_seconds(
    felsight, with_page, pusher, message, shots, stored, until, ending
):
    socket, url = pusher()
    process, _, state = with_page("streaking live", url, "-o out.h5 --json")
    socket.send(message(shots[:150]))
    until(lambda: state()["received"] == 150)
    if ending == signal.SIGKILL:
        until(lambda: len(list(Path().glob("out.h5.parts/[0-9]*.part"))) == 2)
    process.send_signal(ending)
    out, _ = process.communicate(timeout=60)
    if ending == signal.SIGKILL:
        assert not Path("out.h5").exists()
        out = felsight.text("streaking live", url, "-o out.h5 --resume --max-shots 0 --json")
    assert json.loads(out)["shots"] == 150
    np.testing.assert_allclose(stored("out.h5", "restored"), streaking.restore(shots[:150]), rtol=1e-6)
