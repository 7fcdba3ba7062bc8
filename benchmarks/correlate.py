"""Time `xpfs.correlate` beside any installed scikit-beam and xpcs-correlator, and measure its memory.

    NUMBA_NUM_THREADS=1 OMP_NUM_THREADS=1 python benchmarks/correlate.py sparse|dense|memory

Every program starts from the same frames in memory, and is timed in CPU seconds.
"""

import sys
import tempfile
import time
import tracemalloc
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from felsight import xpfs

# Frames, side in pixels, and photons per pixel.
CASES = {"sparse": (10_000, 256, 0.01), "dense": (2_000, 128, 2.0)}
TAU_FRAMES = 30
# scikit-beam takes the same time for every frame, so this many are timed and the rest reckoned.
SCIKIT_BEAM_FRAMES = 512


def series(frames, side, kbar):
    """Return speckle that is drawn anew every TAU_FRAMES frames: quick to make, and of known g2."""
    rng, counts = np.random.default_rng(0), np.zeros((frames, side * side), np.uint8)
    for start in range(0, frames, TAU_FRAMES):
        block = counts[start : start + TAU_FRAMES]
        photons = rng.poisson(kbar * len(block) * rng.gamma(2, 0.5, side * side))
        pixel = np.repeat(np.arange(side * side), photons)
        np.add.at(block, (rng.integers(len(block), size=len(pixel)), pixel), np.uint8(1))
    return counts.reshape(frames, side, side)


def ours(frames):
    return xpfs.correlate(frames, method="counts", frame_time=1, estimator="raw")["g2"][0, 0]


def scikit_beam(frames):
    from skbeam.core.correlation import multi_tau_auto_corr

    return multi_tau_auto_corr(11, 8, np.ones(frames.shape[1:], int), frames)[0][1, 0]


def lists_of(frames, by_pixel):
    from scipy import sparse

    flat = frames.reshape(len(frames), -1)
    places = np.flatnonzero(flat != 0)
    starts = np.searchsorted(places, flat.shape[1] * np.arange(len(flat) + 1))
    lists = sparse.csr_array((flat.ravel()[places], places % flat.shape[1], starts), flat.shape)
    lists = lists.tocsc() if by_pixel else lists
    return lists.data, lists.indices.astype(np.uint32), lists.indptr.astype(np.uint64), frames.shape


def xpcs_correlator(frames, kind):
    """Run it in this process, with a two-time map as large as ours. Return g2, and the seconds of listing."""
    import xpcscorr

    mask, started = np.ones(frames.shape[1:], np.uint8), time.process_time()
    data = (frames,) if kind == "dense" else lists_of(frames, by_pixel=kind == "sparse_pixel")
    listing = time.process_time() - started
    found = getattr(xpcscorr, f"correlator_{kind}_chunked")(
        *data,
        mask,
        ttcf_format="t1,t2",
        t1_t2_binning=500,
        extra_options={"chunks_N": 0 if kind == "sparse_pixel" else 1, "dask_cluster_type": None},
    )
    return np.ravel(found.g2), listing


def seconds(program, frames):
    program(frames[:500, :32, :32].copy())
    started = time.process_time()
    answer = program(frames)
    return time.process_time() - started, answer


def speed(case):
    frames = series(*CASES[case])
    print(
        f"{len(frames):,} frames of {frames.shape[1]} × {frames.shape[2]}, {CASES[case][2]} photons per pixel"
    )
    own, g2 = seconds(ours, frames)
    print(f"felsight, with errors, map and fit: {own:.2f} s; g2 at one frame {g2:.4f}", flush=True)
    if find_spec("skbeam"):
        spent = seconds(scikit_beam, frames[:SCIKIT_BEAM_FRAMES])[0] * len(frames) / SCIKIT_BEAM_FRAMES
        print(f"scikit-beam: {spent:.1f} s, {spent / own:.1f} times ours", flush=True)
    if find_spec("xpcscorr"):
        kind = "sparse_pixel" if case == "sparse" else "dense"
        spent, (g2, listing) = seconds(partial(xpcs_correlator, kind=kind), frames)
        print(
            f"xpcs-correlator, {kind}: {spent:.2f} s, of which {listing:.2f} s list the photons; "
            f"{spent / own:.1f} times ours; g2 begins {g2[:2].round(4)}"
        )


def memory():
    ours(series(500, 32, 0.1))
    with tempfile.TemporaryDirectory() as folder:
        for frames in (10_000, 100_000):
            path = Path(folder) / "series.npy"
            np.save(path, series(frames, 64, 0.02))
            tracemalloc.start()
            ours(path)
            print(f"{frames:,} frames of 64 × 64: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at most")
            tracemalloc.stop()


if __name__ == "__main__":
    for name in sys.argv[1:] or [*CASES, "memory"]:
        memory() if name == "memory" else speed(name)
