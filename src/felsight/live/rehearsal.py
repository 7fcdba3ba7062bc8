"""Both ends of a live run on this machine, with simulated shots whose truth the page shows."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from felsight import streaking, xpfs
from felsight.core.arrays import Array
from felsight.core.batch import Batch
from felsight.io.shot_axes import Wanted
from felsight.live.api.following import follow
from felsight.live.api.options import Job, LiveOptions
from felsight.live.api.streaking import restoring
from felsight.live.page.xpfs import SpeckleTruth, XpfsView
from felsight.live.sender import listening, message_shots
from felsight.run.result import Result
from felsight.streaking.api.pulses import PulseOptions
from felsight.streaking.api.restore import RestoreOptions
from felsight.streaking.physics.failures import Scenario
from felsight.streaking.simulation.shots import simulate_batches as simulate_shots
from felsight.xpfs.simulation.frames import simulate_batches as simulate_frames

_RATE_HZ = 120
# Years of shots, each simulated when it is needed. Repeated ones would shrink the error round a wrong value.
_SHOTS = 10**10
_FAILED, _KBAR, _FRAME_SHAPE = (4, 11), 0.3, (90, 90)


def _streaking() -> tuple[Job, Iterator[Array]]:
    ring = streaking.Instrument(ellipticity=1, rotation="increasing", energy_start_ev=280)
    noise = streaking.Noise(electrons=1000, pulse_height_spread=0.2, background=0.05, electronic=0.1)
    run = simulate_shots(_SHOTS, noise, ring, failures=Scenario(0, 0, fixed=_FAILED), seed=1)
    truth = f"{', '.join(map(str, _FAILED))} dead"
    job = restoring(RestoreOptions(instrument=ring), PulseOptions(), None, truth)
    return job, (batch.noisy for batch in run)


def _xpfs() -> tuple[Job, Iterator[Array]]:
    light = xpfs.Light(kbar=(_KBAR, _KBAR), modes=2, jitter=0.2)
    run = simulate_frames(xpfs.PAPER, _SHOTS, _FRAME_SHAPE, light, seed=1)
    plan = xpfs.ContrastPlan(xpfs.PhotonsPlan(xpfs.PAPER))
    view = XpfsView(plan.precision, None, SpeckleTruth(light.beta(xpfs.PAPER.bin), _KBAR))
    return Job("xpfs contrast", "beta", plan, Wanted(), view), (batch.adu for batch in run)


def _messages(run: Iterator[Array]) -> Iterator[Batch]:
    for shots in run:
        batch = Batch(shots, np.arange(len(shots)), "frames")
        size = message_shots(shots.shape[1:], _RATE_HZ)
        yield from (batch[start : start + size] for start in range(0, len(batch), size))


def rehearse(job: Literal["streaking", "xpfs"], folder: Path, port: int, max_shots: int | None) -> Result:
    """A rehearsal of a set length replaces live.h5 in the folder. One without an end would fill the disk."""
    analysis, run = _streaking() if job == "streaking" else _xpfs()
    output = None if max_shots is None else folder / "live.h5"
    with listening("lclstream://127.0.0.1:0") as sender:
        url = sender.url
        thread = threading.Thread(target=sender.send, args=(_messages(run), _RATE_HZ))
        thread.start()
        try:
            return follow(url, analysis, LiveOptions(output, max_shots, port, overwrite=True))
        finally:
            sender.stop.set()
            thread.join()
