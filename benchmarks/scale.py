"""Measure time and peak memory on runs of 1 and 10 GB: `scale.py FOLDER`, which needs 12 GB free."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from felsight import xpfs


def write_run(path, frames, gigabytes):
    with h5py.File(path, "w") as file:
        repeats = round(gigabytes * 1e9 / frames.nbytes)
        stack = file.create_dataset(
            "frames", (repeats * len(frames), *frames.shape[1:]), frames.dtype, chunks=(1, *frames.shape[1:])
        )
        for at in range(0, len(stack), len(frames)):
            stack[at : at + len(frames)] = frames
    return path


def measured(run, workers):
    command = [
        sys.executable,
        "-m",
        "felsight",
        "xpfs",
        "photons",
        run,
        "-o",
        run.with_suffix(".nxs"),
        "--detector",
        "paper",
        "--overwrite",
    ]
    start = time.perf_counter()
    process = subprocess.Popen([*command, "--workers", str(workers)], stdout=subprocess.DEVNULL)
    peak = 0
    # The kernel's resource usage would carry over this process's own peak.
    while process.poll() is None:
        found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = int(found[1]) if found else peak
        time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1024


if __name__ == "__main__":
    frames = xpfs.simulate(48, shape=(720, 720)).adu.round().astype(np.uint16)
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        tiny, small, large = (
            write_run(Path(scratch) / f"{n}.h5", frames, size) for n, size in enumerate((0.1, 1, 10))
        )
        os.sync()
        measured(tiny, 1)
        found = {
            "0.1 GB": measured(tiny, 1),
            "1 GB": measured(small, 1),
            "10 GB": measured(large, 1),
            "1 GB, two workers": measured(small, 2),
            "10 GB, two workers": measured(large, 2),
        }
    for name, (seconds, megabytes) in found.items():
        print(f"{name:<20} {seconds:6.1f} s {megabytes:6.0f} MB")
    (t0, _), (t1, m1), (t10, m10), (both1, _), (both10, _) = found.values()
    print(
        f"Seconds a GB: {(t1 - t0) / 0.9:.2f} up to 1 GB, {(t10 - t1) / 9:.2f} beyond. Memory: "
        f"{m10 / m1:.3f} ×. Two workers: {t10 / both10:.2f} × on 10 GB in all, and "
        f"{(t10 - t1) / (both10 - both1):.2f} × on its last 9 GB."
    )
