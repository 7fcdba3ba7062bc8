"""A running analysis takes batches from the caller's own loop, and gives the result so far."""

from dataclasses import replace

import numpy as np

from felsight.core.analysis import Plan, nothing_left
from felsight.core.arrays import Array
from felsight.core.batch import Batch, Kind, native
from felsight.core.errors import InputError
from felsight.core.findings import Quantities
from felsight.core.first_shots import Search
from felsight.live import commands
from felsight.live.feeder import Feeder
from felsight.live.memory import Memory
from felsight.run.result import Result
from felsight.streaking.restoration.analysis import RestorePlan
from felsight.streaking.retrieval.analysis import PulsesPlan
from felsight.xpfs.counting.plan import PhotonsPlan
from felsight.xpfs.relaxation.scans import DynamicsPlan
from felsight.xpfs.visibility.analysis import ContrastPlan

_COMMANDS = {
    RestorePlan: commands.RESTORE,
    PulsesPlan: commands.PULSES,
    PhotonsPlan: commands.PHOTONS,
    ContrastPlan: commands.CONTRAST,
    DynamicsPlan: commands.DYNAMICS,
}


def _command_of(plan: Plan) -> commands.OfflineCommand:
    for plan_type, command in _COMMANDS.items():
        if isinstance(plan, plan_type):
            return command
    known = ", ".join(plan_type.__name__ for plan_type in _COMMANDS)
    raise InputError(f"A {type(plan).__name__} is not a plan that can run live. Give one of {known}.")


class RunningAnalysis:
    """A running analysis gives the offline result of the shots so far, however they were batched.

    `kind` is for shots that are not images or frames: "waveforms", "hits" or "photons". Sums cover every
    shot. The values of single shots are kept for the newest that fit in `memory_mb`.

    Examples
    --------
    >>> running = live.RunningAnalysis(xpfs.ContrastPlan(xpfs.PhotonsPlan(xpfs.PAPER)))
    >>> running.add(xpfs.simulate(100).adu)
    >>> running.result().beta
    """

    def __init__(self, plan: Plan, kind: Kind | None = None, memory_mb: float = 256) -> None:
        self._command = _command_of(plan)
        self._kind = kind or self._command.kind
        self._feeder = Feeder(Search(plan))
        self._memory = Memory(memory_mb * 2**20)
        self._shape: tuple[int, ...] | None = None

    def add(self, shots: Array, **values: Array) -> list[Quantities]:
        """Take an array of shots, with any per-shot values by name.

        Returns the per-shot results that became ready.
        """
        shots = native(np.asarray(shots))
        if shots.ndim < 3 or self._shape not in (None, shots.shape[1:]):
            raise InputError(
                f"A batch must be (shot, ...) with the same shape each time, and this one is {shots.shape}."
            )
        for name, value in values.items():
            if np.shape(value)[:1] != (len(shots),):
                raise InputError(
                    f"{name} is {np.shape(value)}, and needs a value for each of {len(shots)} shots."
                )
        self._shape = shots.shape[1:]
        index = self._feeder.received + np.arange(len(shots))
        # Copies, because facility readers refill their buffers.
        batch = Batch(
            shots.copy(), index, self._kind, {name: np.array(value) for name, value in values.items()}
        )
        pieces = self._feeder.feed(batch.without_missing())
        self._memory.add(pieces)
        return [piece.per_shot for piece in pieces if piece.per_shot]

    def result(self) -> Result:
        """Return the result of every shot so far, those held back included. More may be added afterwards."""
        feeder, memory = self._feeder.copy(), self._memory.copy()
        memory.add(feeder.close())
        if feeder.analysis is None:
            raise nothing_left(feeder.totals.skipped)
        origin = {"analysis": self._command.name, "command": "felsight.live.RunningAnalysis"}
        found = replace(memory.findings(feeder), settings=feeder.analysis.settings | origin)
        return Result.of(found, self._command.shown)
