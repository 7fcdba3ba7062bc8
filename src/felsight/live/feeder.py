"""Feed an analysis with shots that come in batches of any size."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from felsight.core.analysis import Analysis, Totals, examples_of
from felsight.core.batch import Batch, SkipReason, Skips, joined
from felsight.core.findings import Quantities
from felsight.core.first_shots import IN_A_ROW, Search
from felsight.core.records import merge
from felsight.live.worker_pool import WorkerPool

NO_SHOTS = Batch(np.empty(0), np.empty(0, int), "frames")
WITHOUT_SIGNAL = SkipReason("without signal at the start")


class Piece(NamedTuple):
    """A piece holds whole blocks as the analysis was given them and what it made of them, or just skips."""

    shots: Batch
    totals: Totals
    per_shot: Quantities


def accounted(batch: Batch) -> int:
    """Return how many places in the run a batch fills, with its skipped shots."""
    return len(batch) + batch.skipped.total()


@dataclass(frozen=True)
class _Held:
    """This makes the shots that are held back a source, which the search for signal can read."""

    batch: Batch

    @property
    def shots(self) -> int:
        return int(self.batch.index[-1]) + 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch.data.shape[1:]

    def read(self, start: int, stop: int) -> Batch:
        return self.batch[slice(*np.searchsorted(self.batch.index, [start, stop]))]


@dataclass
class Feeder:
    """A feeder holds shots back until the plan has its first ones, and then until their block is whole.

    So the result is that of the offline command on the same shots, however they were batched.
    Other threads may read the fields, which are replaced and never changed in place.
    """

    search: Search
    pool: WorkerPool = field(default_factory=WorkerPool)
    analysis: Analysis | None = None
    # The shots that the analysis was prepared from.
    first: Batch | None = None
    totals: Totals = field(default_factory=Totals)
    held: tuple[Batch, ...] = ()
    # Every shot so far, skipped and held ones included.
    received: int = 0

    def copy(self) -> "Feeder":
        return replace(self, search=replace(self.search))

    @property
    def untried(self) -> int:
        """Return how many of the held shots the search for signal has not seen."""
        return sum(len(batch) - int(np.searchsorted(batch.index, self.search.start)) for batch in self.held)

    def feed(self, batch: Batch) -> list[Piece]:
        """Take the run's next shots, and return whatever has become ready."""
        self.received += accounted(batch)
        pieces = [self._skip(batch.skipped)] if batch.skipped else []
        if len(batch):
            self.held = (*self.held, replace(batch, skipped=Counter()))
        if self.analysis is None and self.held:
            pieces += self._look_for_signal()
        if self.analysis:
            pieces += self._process(self.analysis, self.received - self.received % self.analysis.block)
        return pieces

    def close(self) -> list[Piece]:
        """Process all the shots that are held back, because the run is over."""
        if self.analysis is None and self.held:
            self.search.look(_Held(joined(self.held)))
            self.analysis, self.first = self.search.outcome()
        return self._process(self.analysis, self.received) if self.analysis else []

    def examples(self) -> Quantities:
        assert self.analysis and self.first
        return examples_of(self.analysis, self.first)

    def _look_for_signal(self) -> list[Piece]:
        stretch = self.search.plan.first_shots_wanted(self.held[0].data.shape[1:])
        if self.untried < stretch:
            return []
        shots = joined(self.held)
        if self.search.look(_Held(shots), growing=True):
            self.analysis, self.first = self.search.outcome()
            return []
        # The wait for beam may be long. Only as many stretches are held as a recorded run tries in a row.
        surplus = len(shots) - self.untried - (IN_A_ROW - 1) * stretch
        if surplus <= 0:
            return []
        self.held = (shots[surplus:],)
        return [self._skip(Counter({WITHOUT_SIGNAL: surplus}))]

    def _process(self, analysis: Analysis, stop: int) -> list[Piece]:
        """Process the held shots whose place in the run is before `stop`."""
        if not self.held or self.held[0].index[0] >= stop:
            return []
        shots = joined(self.held)
        count = int(np.searchsorted(shots.index, stop))
        batches = self.pool.batches(shots[:count], analysis.block)
        outcomes = self.pool.process(analysis, batches)
        pieces = [Piece(batch, *outcome) for batch, outcome in zip(batches, outcomes, strict=True)]
        self.held = (shots[count:],) if count < len(shots) else ()
        for piece in pieces:
            self.totals = merge(self.totals, piece.totals)
        return pieces

    def _skip(self, skipped: Skips) -> Piece:
        piece = Piece(NO_SHOTS, Totals(skipped=skipped), {})
        self.totals = merge(self.totals, piece.totals)
        return piece
