"""A run that crashed goes on to the uninterrupted result, or is refused."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import zmq

from felsight import load, streaking, xpfs
from felsight.live import recorder


@pytest.fixture(autouse=True)
def _saved_at_once(monkeypatch):
    monkeypatch.setattr(recorder, "_SECONDS", 0)


@pytest.fixture
def crash(following, capsys):
    def after(shots, *command, sending=lambda: None):
        """Leave on disk what a kill would, once this many shots are in."""
        run = following(*command, "-o out.h5")
        sending()
        run.wait_for_checkpoint(shots)
        shutil.copytree("out.h5.parts", "at-the-crash", ignore=shutil.ignore_patterns("*.partial"))
        run.stop()
        capsys.readouterr()
        Path("out.h5").unlink(missing_ok=True)
        Path("out.png").unlink(missing_ok=True)
        shutil.rmtree("out.h5.parts", ignore_errors=True)
        Path("at-the-crash").rename("out.h5.parts")

    return after


def test_a_kill_in_the_middle_of_a_block_changes_nothing(
    felsight, background, pusher, message, shots, stored, until
):
    sender, url = pusher()
    process = felsight.start("streaking live", url, "-o out.h5")
    sender.send(message(shots[:153]))
    record = Path("out.h5.parts/live-checkpoint.json")
    until(lambda: record.exists() and json.loads(record.read_text())["received"] == 153)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert not Path("out.h5").exists()

    until(lambda: not sender.poll(0, zmq.POLLOUT))
    background(lambda: sender.send(message(shots[153:])))
    found = felsight("streaking live", url, "-o out.h5 --resume --max-shots 300")
    assert (found["shots"], found["resumed_at"]) == (300, [153])
    np.testing.assert_allclose(stored("out.h5", "restored"), streaking.restore(shots), rtol=1e-6)
    assert not Path("out.h5.parts").exists()


def test_first_frames_outlast_a_start_without_resume(felsight, crash, pusher, message, counts):
    sender, url = pusher()
    command = "xpfs live", url, "--method counts"
    crash(40, *command, sending=lambda: sender.send(message(counts)))
    assert "--resume" in felsight.refusal(*command, "-o out.h5")
    found = felsight(*command, "-o out.h5 --resume --max-shots 0")
    assert found["shots"] == 40
    assert found["beta"] == pytest.approx(xpfs.contrast(counts, method="counts").beta)


@pytest.mark.parametrize("crashed_at", [1500, 2700, 3300])
def test_a_file_with_blank_frames_resumes_to_the_uninterrupted_result(felsight, crash, save, crashed_at):
    """The crash comes while there is no beam, while the first frames with beam are collected, and later."""
    rng = np.random.default_rng(0)
    frames = rng.poisson(rng.gamma(2, 0.25, (3500, 8, 10))).astype(np.uint16)
    frames[:2100] = 0
    power = rng.random(3500)
    command = "xpfs live run.h5 --method counts --keep power>0.01"
    save("run.h5", data=frames[:crashed_at], power=power[:crashed_at])
    crash(crashed_at, command)
    save("run.h5", data=frames, power=power)
    found = felsight(command, "-o out.h5 --resume --max-shots 3500")
    offline = xpfs.contrast("run.h5", method="counts", keep="power>0.01")
    assert (found["shots"], found["skipped"]) == (offline.summary["shots"], offline.summary["skipped"])
    assert found["shots"] + sum(found["skipped"].values()) == 3500
    assert load("out.h5")["shot"].tolist() == offline["shot"].tolist()
    assert found["beta"] == pytest.approx(offline.beta)


def test_other_input_or_other_options_are_refused_and_the_work_is_kept(felsight, crash, save, counts):
    stamps = 1700000000 + 100 * np.arange(40)
    save("run.h5", data=counts, stamp=stamps)
    save("other.h5", data=counts, stamp=stamps)
    options = "--method counts --keep stamp>1700000100"
    crash(40, "xpfs live run.h5", options)

    def refusal(url, options):
        return felsight.refusal("xpfs live", url, options, "-o out.h5 --resume --max-shots 40")

    assert "(url)" in refusal("other.h5", options)
    assert "(keep)" in refusal("run.h5", "--method counts --keep stamp>1700002000")
    assert "(bin)" in refusal("run.h5", f"{options} --bin 2")
    save("run.h5", data=counts[::-1], stamp=stamps)
    assert "no longer begins" in refusal("run.h5", options)
    finished = felsight(
        "xpfs live file://run.h5", options, "-o out.h5 --resume --max-shots 0 --queue-shots 9"
    )
    assert finished["beta"] == pytest.approx(xpfs.contrast(counts[2:], method="counts").beta)


def test_overwrite_starts_again(felsight, crash, save, counts):
    save("run.h5", data=counts)
    crash(40, "xpfs live run.h5 --method counts")
    assert felsight("xpfs live run.h5 --method counts -o out.h5 --overwrite --max-shots 30")["shots"] == 30
    assert not Path("out.h5.parts").exists()
