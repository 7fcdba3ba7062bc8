"""Rates on "cuda", or on the device named: of the graph alone, from arrays to arrays, and of simulation."""

import sys
import time

import numpy as np
import torch

from felsight import xpfs
from felsight.learning.accelerated import Accelerated, with_weights
from felsight.learning.model import load_model
from felsight.streaking.restoration.scope import Scope
from felsight.streaking.training.task import restoration_task
from felsight.xpfs.counting.networks import accelerated
from felsight.xpfs.physics.patches import padded


def rate(job, shots, device):
    job()
    start, repeats = time.perf_counter(), 0
    while time.perf_counter() - start < 2:
        job()
        torch.get_device_module(torch.device(device)).synchronize()
        repeats += 1
    return f"{repeats * shots / (time.perf_counter() - start):,.0f}/s"


def report(name, network, inputs, device):
    lane = network.lanes(inputs.shape)[0]
    print(f"{name}: graph alone {rate(lane.replay, len(inputs), device)}", end="; ")
    print(f"arrays to arrays {rate(lambda: network(inputs), len(inputs), device)}")


if __name__ == "__main__":
    device = sys.argv[1] if sys.argv[1:] else "cuda"
    shots, rng = 8192 if device.startswith("cuda") else 16, np.random.default_rng(0)
    for name in ("paper", "default"):
        model = load_model("streaking", name)
        task = restoration_task(Scope(**model.card.trained_for), model.card.architecture)
        report(
            name, Accelerated(with_weights(task.network(), model), device), task.batch(rng, shots)[0], device
        )
        print(f"{name}: shots made {rate(lambda t=task: t.batch_on(device, rng, shots), shots, device)}")
    charge = padded(xpfs.simulate(shots).adu / np.float32(xpfs.PAPER.adu_per_photon), 3)[:, None]
    report("90 × 90 frames", accelerated(load_model("xpfs", "paper"), xpfs.PAPER, 3, device), charge, device)
