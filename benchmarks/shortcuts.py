"""Measure what the counter's two possible shortcuts do to the same frames: its table, and 8-bit weights.

β is uncorrected, except in the last lines. Needs the train extra.
"""

import logging
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from felsight import xpfs
from felsight.learning.model import GRAPH
from felsight.learning.runtime import open_session
from felsight.xpfs.counting import screening
from felsight.xpfs.counting.counter import choose_model
from felsight.xpfs.counting.rounding import keeps_totals, rounded
from felsight.xpfs.counting.screening import screen_for
from felsight.xpfs.physics import patches
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.variety import independent_photons

CASES = {
    "paper": xpfs.PAPER,
    "sharp, one pixel": xpfs.Detector(
        adu_per_photon=150, noise_adu=4, cloud_sigmas_px=(0.15,), clipped=False
    ),
    "wide, two pixels": xpfs.Detector(
        adu_per_photon=100, noise_adu=8, cloud_sigmas_px=(0.3, 0.6), clipped=True, bin=2
    ),
}


def counters(detector, folder):
    """Return counters that each give the lit cells of padded frames, and their expected photons."""
    model = choose_model("network", None, detector, detector.bin)
    screen = screen_for(model, detector, detector.bin)
    # Opening a session turns ONNX Runtime's telemetry off, which must come before any import of it.
    open_session((model.folder / GRAPH).read_bytes())
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model.folder / GRAPH, folder / GRAPH, per_channel=True)
    session = open_session((folder / GRAPH).read_bytes())
    detector_inputs = patches.conditions(detector)[: 0 if model.card.trained_for["detector"] else None]

    def eight_bit(charge):
        cells = patches.lit_cells(charge, detector.bin, plain.threshold)
        parts = np.array_split(cells, 1 + len(cells) // 512)
        rows = (patches.gather(charge, part, detector.bin, detector_inputs) for part in parts)
        return cells, np.concatenate([session.run(None, {"input": x})[0][:, 0] for x in rows])

    plain = replace(
        screen, threshold=patches.empty_below(detector, detector.bin), table=screen.table * np.nan
    )
    return {"network": plain, "table": screen, "8-bit": eight_bit}


def compare(detector, kbar, frames, folder):
    rng, ways = np.random.default_rng(1), counters(detector, folder)
    sums = {name: np.zeros(4) for name in ways}
    for _ in range(frames):
        truth = independent_photons(rng, np.full(1, kbar), np.full(1, 0.4), 240)
        charge = patches.padded(charge_frames(rng, truth, detector.bin, detector), detector.bin)
        for name, way in ways.items():
            start, photons = time.perf_counter(), np.zeros(truth.shape, np.int32)
            cells, expected = way(charge)
            seconds = time.perf_counter() - start
            keep_totals = keeps_totals(detector, detector.bin)
            photons[tuple(cells.T)] = rounded(expected, cells, *truth.shape[1:], keep_totals)
            sums[name] += photons.mean(), (photons * (photons - 1)).mean(), (photons != truth).mean(), seconds
    betas = {name: pairs * frames / total**2 - 1 for name, (total, pairs, _, _) in sums.items()}
    return "; ".join(
        f"{name} {wrong / frames:.3%} wrong, β {betas[name] - betas['network']:+.4f}, "
        f"{sums['network'][3] / seconds:.1f} ×"
        for name, (_, _, wrong, seconds) in sums.items()
    )


def corrected(kbar, frames, folder):
    """Return β as `contrast` gives it. With no dissent allowed, the table settles nothing."""
    adu = xpfs.simulate(frames, light=xpfs.Light(kbar=(kbar, kbar)), shape=(720, 720)).adu
    betas = []
    for dissent, faint in ((0, 0), (screening._DISSENT, screening._MOST_FAINT_CHARGE)):
        screening._DISSENT, screening._MOST_FAINT_CHARGE = dissent, faint
        os.environ["XDG_CACHE_HOME"] = str(folder / str(dissent))
        screen_for.cache_clear()
        betas.append(xpfs.contrast(adu, "paper").beta[0])
    return f"the table moves it by {betas[1] - betas[0]:+.4f}"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        for name, detector in CASES.items():
            for kbar, frames in ((0.01, 1500), (0.1, 400), (1, 30)):
                print(f"{name}, k̄ {kbar}: {compare(detector, kbar, frames, Path(scratch))}", flush=True)
        for kbar, frames in ((0.01, 1500), (0.1, 400), (1, 30)):
            print(f"paper, k̄ {kbar}, corrected β: {corrected(kbar, frames, Path(scratch))}", flush=True)
