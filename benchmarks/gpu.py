"""Rates on "cuda", or on the device named: of a recorded graph alone, and from arrays to arrays."""

import sys
import time

import numpy as np
import torch

from felsight import streaking, xpfs
from felsight.learning.accelerated import Accelerated, with_weights
from felsight.learning.model import load_model
from felsight.streaking.restoration.features import paper_planes
from felsight.streaking.restoration.ring_network import RingNetwork


def rate(job, shots, device):
    job()
    start, repeats = time.perf_counter(), 0
    while time.perf_counter() - start < 2:
        job()
        torch.get_device_module(torch.device(device)).synchronize()
        repeats += 1
    return f"{repeats * shots / (time.perf_counter() - start):,.0f}/s"


if __name__ == "__main__":
    device = sys.argv[1] if sys.argv[1:] else "cuda"
    shots = 8192 if device.startswith("cuda") else 16
    for name, noise in (("default", streaking.Noise()), ("paper", None)):
        run, restorer = streaking.simulate(shots, noise), streaking.Restorer.load(name, device)
        print(
            f"{name}, with its scaling: {rate(lambda r=restorer, s=run: r(s.noisy, s.failed), shots, device)}"
        )
    planes = paper_planes(run.noisy, run.failed)
    network = Accelerated(with_weights(RingNetwork(), load_model("streaking", "paper")), device)
    print(f"The network's graph alone: {rate(network.lanes(planes.shape)[0].replay, shots, device)}")
    frames = np.asarray(xpfs.simulate(shots).adu)
    print(f"Frames to photons: {rate(lambda: xpfs.photons(frames, 'paper', device=device), shots, device)}")
