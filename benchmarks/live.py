"""Live restoration from a replay on loopback: `live.py rate`, or `live.py soak` for ten minutes at 120 Hz."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from felsight import streaking

FELSIGHT = [sys.executable, "-m", "felsight"]


def resident_megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) / 256


def live(folder, rate, seconds, *options):
    """The live command's summary, and its memory at each second."""
    replay = [
        *FELSIGHT,
        "replay",
        folder / "run.npy",
        "--rate",
        str(rate),
        "--loop",
        "--url",
        "lclstream://127.0.0.1:0",
    ]
    with subprocess.Popen(replay, stdout=subprocess.PIPE, text=True) as sender:
        url = sender.stdout.readline().split()[-1]
        command = [
            "streaking",
            "live",
            url,
            "-o",
            folder / "live.h5",
            "--overwrite",
            "--json",
            "--max-shots",
            str(int(rate * seconds)),
        ]
        receiver = subprocess.Popen(
            [*FELSIGHT, *command, *options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        memory = []
        while receiver.poll() is None:
            memory.append(resident_megabytes(receiver))
            time.sleep(1)
        sender.terminate()
    summary = json.load(receiver.stdout)
    print(
        f"{rate:,.0f} Hz: {summary['dropped']:,} dropped, delay {summary['median_delay_s']:.2f} s, "
        f"99th percentile {summary['delay_99_s']:.2f} s",
        flush=True,
    )
    return summary, memory


def offline_seconds(folder, repeats):
    np.save(folder / "long.npy", np.tile(np.load(folder / "run.npy"), (repeats, 1, 1)))
    start = time.perf_counter()
    subprocess.run(
        [*FELSIGHT, "streaking", "restore", folder / "long.npy", "-o", folder / "offline.h5", "--overwrite"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return time.perf_counter() - start


def rate(folder):
    offline_seconds(folder, 1)
    offline = 10 * 4096 / (offline_seconds(folder, 11) - offline_seconds(folder, 1))
    print(f"Offline, start-up aside: {offline:,.0f} shots/s")
    # The queue is kept to three seconds, so that it cannot hide an analysis that is too slow.
    for share in (1.0, 0.9, 0.8, 0.7, 0.6, 0.5):
        summary, _ = live(folder, share * offline, 20, "--queue-shots", str(int(3 * share * offline)))
        if not summary["dropped"]:
            print(f"The highest rate held is {share:.0%} of the offline rate.")
            return


def soak(folder):
    streaking.Instrument(energy_start_ev=280).write_toml(folder / "ring.toml")
    _, memory = live(folder, 120, 600, "--port", "0", "--instrument", folder / "ring.toml")
    print("MB in each minute:", *(f"{max(memory[at : at + 60]):.0f}" for at in range(0, 590, 60)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch) / "run.npy", streaking.simulate(4096, failed=[4]).noisy)
        {"rate": rate, "soak": soak}[sys.argv[1]](Path(scratch))
