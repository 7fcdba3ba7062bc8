"""The streaking commands, on arrays."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from felsight.core.arrays import Array, FloatArray
from felsight.core.batch import ArraySource
from felsight.core.devices import CPU
from felsight.core.errors import InputError
from felsight.core.in_memory import analyse_every_shot
from felsight.core.result import Result
from felsight.streaking.physics.failures import Scenario
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.restoration.analysis import RestorePlan
from felsight.streaking.restoration.restorer import Restorer
from felsight.streaking.retrieval.analysis import PulseMethod, PulsesPlan
from felsight.streaking.simulation.physical import Noise
from felsight.streaking.simulation.shots import Simulated, joined_shots, simulate_batches

InstrumentLike = Instrument | str | Path


def _instrument(instrument: InstrumentLike) -> Instrument:
    return instrument if isinstance(instrument, Instrument) else Instrument.read(instrument)


def _source(images: Array, instrument: Instrument) -> ArraySource:
    if images.ndim not in (2, 3) or images.shape[-2:] != instrument.shape:
        raise InputError(
            "Images must be ([shot,] {} energies, {} detectors), not {}. ".format(
                *instrument.shape, images.shape
            )
            + "Describe another ring with `instrument`."
        )
    return ArraySource(images.reshape(-1, *instrument.shape), "images")


def _numbers(failed: Iterable[int] | Array | None, tubes: int) -> tuple[int, ...]:
    given = np.array([] if failed is None else list(failed) if isinstance(failed, Iterable) else [failed])
    if given.dtype == bool and given.shape == (tubes,):
        return tuple((np.flatnonzero(given) + 1).tolist())
    if given.ndim != 1 or given.dtype.kind not in "iuf" or (given % 1).any():
        raise InputError(
            f"`failed` takes detector numbers from 1, or one flag for each of the {tubes} detectors."
        )
    return tuple(given.astype(int).tolist())


def restore_in_full(
    images: Array,
    failed: Iterable[int] | Array | None = None,
    *,
    model: str | Path = "default",
    instrument: InstrumentLike | None = None,
    find_failed: bool = True,
    device: str = CPU,
) -> Result:
    """As `restore`, with all that the command would store: errors, failed tubes and their causes."""
    restorer = Restorer.load(str(model), device)
    ring = _instrument(instrument) if instrument else None
    tubes = RestorePlan(restorer, ring).ring.shape[1]
    plan = RestorePlan(restorer, ring, _numbers(failed, tubes), find_failed)
    return analyse_every_shot(plan, _source(np.asarray(images), plan.ring))


def restore(
    images: Array,
    failed: Iterable[int] | Array | None = None,
    *,
    model: str | Path = "default",
    instrument: InstrumentLike | None = None,
    find_failed: bool = True,
    device: str = CPU,
) -> FloatArray:
    """Denoised images ([shot,] energy, detector) with failed tubes rebuilt. Detectors are numbered from 1."""
    result = restore_in_full(
        images, failed, model=model, instrument=instrument, find_failed=find_failed, device=device
    )
    return result["restored"].reshape(np.shape(images))


def pulses(
    images: Array,
    instrument: InstrumentLike,
    failed: Iterable[int] | Array | None = None,
    *,
    method: PulseMethod = "likelihood",
    find_failed: bool = True,
) -> Result:
    """Each shot's pulse: `result["kick"]`, `result["profile"]` and the rest, named as in the result file."""
    ring = _instrument(instrument)
    plan = PulsesPlan(ring, _numbers(failed, ring.shape[1]), find_failed, method=method)
    return analyse_every_shot(plan, _source(np.asarray(images), ring))


def simulate(
    shots: int,
    noise: Noise | None = Noise(),  # noqa: B008 (frozen)
    *,
    instrument: InstrumentLike = PAPER,
    kicks_ev: tuple[float, float] | None = None,
    failed: Iterable[int] = (),
    seed: int = 0,
    device: str = CPU,
) -> Simulated:
    """Noisy shots with their truth. `noise=None` follows the paper's protocol."""
    failures = Scenario(0, 0, fixed=tuple(failed))
    return joined_shots(
        simulate_batches(shots, noise, _instrument(instrument), kicks_ev, failures, seed, device)
    )
