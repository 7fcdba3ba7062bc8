"""Time raw ePix100 frames to each output, in units of reading the same file and summing it.

    python benchmarks/frames.py outputs|stores|peer

A job runs on a short run and on a long one, and the difference is what the frames cost. `peer` needs
smalldata_tools' `droplets_gpu.py` on PYTHONPATH.
"""

import gc
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import tifffile

from felsight import xpfs

SHAPE, BANK = (704, 768), (352, 96)
SENSOR = xpfs.Detector(adu_per_photon=150, noise_adu=4, cloud_sigmas_px=(0.2,), clipped=False)
# The short run is one copy of the frames, and is all that a run is prepared from.
DISTINCT = 64


def seconds(job, repeats=3):
    """Return the best of a few times, after one that fills the caches."""
    times = []
    for _ in range(repeats + 1):
        gc.collect()
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def recorded(kbar, row_noise=0.0):
    """Return frames with a pedestal for each pixel, and the detector as `calibrate` finds it."""
    rng = np.random.default_rng(0)
    pedestal = rng.normal(1500, 40, SHAPE)

    def raw(adu):
        rows = rng.normal(0, row_noise, (len(adu), SHAPE[0], SHAPE[1] // BANK[1])).repeat(BANK[1], axis=2)
        return (adu + pedestal + rows).round().astype(np.uint16)

    frames = raw(xpfs.simulate(DISTINCT, SENSOR, xpfs.Light(kbar=(kbar, kbar)), shape=SHAPE).adu)
    darks = raw(rng.normal(0, SENSOR.noise_adu, frames.shape))
    return frames, xpfs.calibrate(frames, dark=darks, preset="epix100").detector


def as_npy(path, frames):
    np.save(path := path.with_suffix(".npy"), frames)

    def read():
        with path.open("rb") as file:
            for _ in frames:
                np.fromfile(file, frames.dtype, frames[0].size).sum()

    return path, read


def as_hdf5(path, frames, **storage):
    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        file.create_dataset("frames", data=frames, chunks=(1, *SHAPE), **storage)

    def read():
        with h5py.File(path) as file:
            for frame in file["frames"]:
                frame.sum()

    return path, read


def as_tiffs(path, frames):
    path.mkdir(exist_ok=True)
    for number, frame in enumerate(frames):
        tifffile.imwrite(path / f"{number:04}.tif", frame)
    return path, lambda: [tifffile.imread(file).sum() for file in path.iterdir()]


class Runs:
    """This holds a short run and a long one, stored alike."""

    def __init__(self, folder, frames, store=as_npy, copies=16):
        self.short, _ = store(folder / "short", frames)
        self.long, read = store(folder / "long", np.tile(frames, (copies, 1, 1)))
        self.more = (copies - 1) * len(frames)
        self.reading = seconds(read, 2) / (copies * len(frames))

    def per_frame(self, job):
        return (seconds(partial(job, self.long), 2) - seconds(partial(job, self.short), 2)) / self.more

    def show(self, name, job):
        each = self.per_frame(job)
        print(f"| {name} | {1000 * each:.2f} ms | {each / self.reading:.1f} × reading |", flush=True)


def jobs(folder, detector):
    """The first two are the commands, less the start of a process."""
    saving = {"detector": detector, "output": folder / "result.h5", "overwrite": True}
    return {
        "To contrast": partial(xpfs.contrast, **saving),
        "To a photon file": partial(xpfs.photons_in_full, **saving),
        "To an array": lambda path: xpfs.photons(np.load(path, mmap_mode="r"), detector),
    }


def outputs(folder):
    frames, detector = recorded(0.005)
    runs = Runs(folder, frames)
    for name, job in jobs(folder, detector).items():
        runs.show(name, job)


def stores(folder):
    """Time the contrast from the other ways in which frames come.

    Repeated frames are static speckle, whose profile takes the long run seconds to fit in many regions.
    """
    frames, detector = recorded(0.005)
    contrast = partial(xpfs.contrast, detector=detector)
    tiles = 1 + np.arange(22 * 24).reshape(22, 24).repeat(32, axis=0).repeat(32, axis=1)
    Runs(folder, frames, copies=48).show("528 regions", partial(contrast, regions=tiles))
    for name, store in {
        "HDF5": as_hdf5,
        "HDF5, bitshuffle": partial(as_hdf5, **hdf5plugin.Bitshuffle()),
        "HDF5, gzip": partial(as_hdf5, compression="gzip", compression_opts=1, shuffle=True),
        "A TIFF file per frame": as_tiffs,
    }.items():
        Runs(folder, frames, store, copies=8).show(name, contrast)
    counted = xpfs.photons(frames, detector).astype(np.uint16)
    Runs(folder, counted).show("Photons already counted", partial(xpfs.contrast, method="counts"))
    frames, detector = recorded(0.005, row_noise=3)
    Runs(folder, frames, copies=8).show("Common mode by rows", partial(xpfs.contrast, detector=detector))


def peer(folder):
    """The peer starts from frames in memory and ends with their photons there, so it is spared our files."""
    import droplets_gpu

    for kbar, copies in ((0.005, 16), (0.1, 4)):
        frames, detector = recorded(kbar)
        maps, gain = detector.maps, detector.adu_per_photon
        pedestal = (maps.pedestal_adu[0] + detector.pedestal_adu).astype(np.float32)

        def count(frames=frames[:16], maps=maps, gain=gain, pedestal=pedestal):
            for frame in frames:
                found = droplets_gpu.dropletize(
                    frame - pedestal, maps.good[0], maps.noise_adu[0], thres_adu=gain / 2
                )
                droplets_gpu.find_photons(found, gain)

        theirs, runs = seconds(count) / 16, Runs(folder, frames, copies=copies)
        ratios = (
            f"{name.lower()} {theirs / runs.per_frame(job):.1f} ×"
            for name, job in jobs(folder, detector).items()
        )
        print(f"k̄ = {kbar}: the peer takes {1000 * theirs:.1f} ms per frame; {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"outputs": outputs, "stores": stores, "peer": peer}[sys.argv[1]](Path(scratch))
