"""An analysis that takes batches as they come, and gives the result so far."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np

from felsight.core.analysis import Analysis, Plan, Sums, batch_shots, finish, merge, process, skipped_sums
from felsight.core.arrays import Array
from felsight.core.batch import Batch, Kind, joined, native
from felsight.core.errors import InputError
from felsight.core.findings import Findings, Quantities
from felsight.core.lead import Search

Piece = tuple[Sums, Quantities]
_STRETCHES_HELD = 7


class RunningAnalysis:
    """Holds shots back until the plan has its first ones, and then until their block is whole.

    So the result is that of the offline command on the same shots, however they were batched.
    """

    def __init__(self, plan: Plan, kind: Kind | None = None) -> None:
        self.plan, self.kind = plan, kind
        self.analysis: Analysis | None = None
        self.sums: Sums = {}
        self.waiting: list[Batch] = []
        self.first: Batch | None = None
        self._shape: tuple[int, ...] | None = None
        self._next = self._tried = 0
        self._search = Search(plan)
        # Why the analysis has not begun, if enough shots have come.
        self.hindrance = ""

    def add(self, shots: Array, **values: Array) -> list[Quantities]:
        """Take an array of shots, with any per-shot values by name.

        Returns the per-shot results that became ready.
        """
        shots = native(np.asarray(shots))
        kind = self.kind or ("images" if hasattr(self.plan, "failed") else "frames")
        if shots.ndim < 3 or (self._shape and shots.shape[1:] != self._shape):
            raise InputError(
                f"A batch must be (shot, ...) with the same shape each time, and this one is {shots.shape}."
            )
        index = self._next + np.arange(len(shots))
        self._shape, self._next = shots.shape[1:], self._next + len(shots)
        # A copy, because facility readers refill their buffers.
        batch = Batch(shots.copy(), index, kind, {name: np.array(value) for name, value in values.items()})
        return [per_shot for _, per_shot in self.feed(batch.without_missing()) if per_shot]

    def feed(self, batch: Batch, last: bool = False) -> list[Piece]:
        """As `add`. With `last`, nothing is held back."""
        pieces = [self._keep((skipped_sums(batch.skipped), {}))] if batch.skipped else []
        self.waiting += [replace(batch, skipped=Counter())] * bool(len(batch))
        if not self.waiting:
            return pieces
        if self.analysis is None:
            pieces += self._prepare(last)
        if self.analysis is None:
            return pieces
        block = self.analysis.block
        whole = np.inf if last else (self.waiting[-1].index[-1] + 1) // block * block
        if self.waiting[0].index[0] >= whole:
            return pieces
        shots = joined(self.waiting)
        ready = int(np.searchsorted(shots.index, whole))
        self.waiting = [shots[ready:]] * (ready < len(shots))
        return pieces + [self._keep(piece) for piece in _pieces(self.analysis, shots[:ready])]

    def _prepare(self, last: bool) -> list[Piece]:
        """Try each new stretch of first shots. Only the last few stretches without signal are held."""
        count = self.plan.lead_shots(self.waiting[0].data.shape[1:])
        if sum(map(len, self.waiting)) - self._tried < count and not last:
            return []
        shots, found = joined(self.waiting), False
        while not found and len(shots) - self._tried >= (1 if last else count):
            found = self._search.offer(shots[self._tried : self._tried + count])
            self._tried += count
        if found or last:
            self.analysis, self.first = self._search.outcome()
            return []
        self.hindrance = str(self._search.refusal or "Waiting for shots with signal.")
        lost = max(0, self._tried - _STRETCHES_HELD * count)
        self.waiting, self._tried = [shots[lost:]], self._tried - lost
        return [self._keep((skipped_sums({"without signal at the start": lost}), {}))] if lost else []

    def _keep(self, piece: Piece) -> Piece:
        self.sums = merge(self.sums, piece[0])
        return piece

    def result(self) -> Findings:
        """The result of every shot so far, those held back included."""
        if self.analysis is None and not self.waiting:
            raise InputError("No shots have arrived.")
        analysis = self.analysis or self.plan.prepare(
            joined(self.waiting)[-self.plan.lead_shots(self.waiting[0].data.shape[1:]) :]
        )
        sums = self.sums
        for more, _ in _pieces(analysis, joined(self.waiting)) if self.waiting else []:
            sums = merge(sums, more)
        return finish(analysis, sums)


def _pieces(analysis: Analysis, shots: Batch) -> list[Piece]:
    groups = shots.index // batch_shots(shots.data.shape[1:], analysis.block)
    edges = [0, *(np.flatnonzero(np.diff(groups)) + 1), len(shots)]
    return [process(analysis, shots[start:stop]) for start, stop in pairwise(edges)]
