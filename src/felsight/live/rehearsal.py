"""Both ends of a live run on this machine, with simulated shots whose truth the page shows."""

import threading
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np

from felsight import streaking, xpfs
from felsight.core.arrays import Array
from felsight.core.batch import Batch
from felsight.io.layout import Wanted
from felsight.live.api.following import follow
from felsight.live.api.options import Job, LiveOptions
from felsight.live.api.streaking import restoring
from felsight.live.page.xpfs import Truth, XpfsView
from felsight.live.sender import listening, message_shots
from felsight.run.result import Result
from felsight.streaking.api.pulses import PulseOptions
from felsight.streaking.api.restore import RestoreOptions

_RATE_HZ = 120
# Few enough that simulating them makes no gap in the stream.
_SHOTS_A_SEED = 60
_FAILED, _KBAR = (4, 11), 0.3
# Gives the shots of a seed.
Simulator = Callable[[int], Array]


def _streaking() -> tuple[Job, Simulator]:
    ring = streaking.Instrument(ellipticity=1, rotation="increasing", energy_start_ev=280)
    noise = streaking.Noise(electrons=1000, pulse_height_spread=0.2, background=0.05, electronic=0.1)

    def simulate(seed: int) -> Array:
        return streaking.simulate(_SHOTS_A_SEED, noise, instrument=ring, failed=_FAILED, seed=seed).noisy

    truth = f"{', '.join(map(str, _FAILED))} dead"
    return restoring(RestoreOptions(instrument=ring), PulseOptions(), None, truth), simulate


def _xpfs() -> tuple[Job, Simulator]:
    light = xpfs.Light(kbar=(_KBAR, _KBAR), modes=2, jitter=0.2)

    def simulate(seed: int) -> Array:
        return xpfs.simulate(_SHOTS_A_SEED, xpfs.PAPER, light, seed=seed).adu

    plan = xpfs.ContrastPlan(xpfs.PhotonsPlan(xpfs.PAPER))
    view = XpfsView(plan.precision, None, Truth(light.beta(xpfs.PAPER.bin), _KBAR))
    return Job("xpfs contrast", "beta", plan, Wanted(), view), simulate


def _messages(simulate: Simulator) -> Iterator[Batch]:
    """Every shot is new. Repeated ones would shrink the error round a wrong value."""
    for seed in count(1):
        shots = simulate(seed)
        batch = Batch(shots, np.arange(len(shots)), "frames")
        size = message_shots(shots.shape[1:], _RATE_HZ)
        yield from (batch[start : start + size] for start in range(0, len(batch), size))


def rehearse(job: Literal["streaking", "xpfs"], folder: Path, port: int, max_shots: int | None) -> Result:
    """A rehearsal of a set length replaces live.h5 in the folder. One without an end would fill the disk."""
    analysis, simulate = _streaking() if job == "streaking" else _xpfs()
    output = None if max_shots is None else folder / "live.h5"
    with listening("lclstream://127.0.0.1:0") as sender:
        url = sender.url
        thread = threading.Thread(target=sender.send, args=(_messages(simulate), _RATE_HZ))
        thread.start()
        try:
            return follow(url, analysis, LiveOptions(output, max_shots, port, overwrite=True))
        finally:
            sender.stop.set()
            thread.join()
