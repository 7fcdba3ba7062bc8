"""The first shots, from which an analysis is prepared. A run may well begin before the beam does."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from felsight.core.analysis import Analysis, Plan, batch_shots, nothing_left
from felsight.core.batch import Batch, Source, joined
from felsight.core.errors import NoSignal

# After this many stretches without signal, each next one lies twice as far into the run.
_IN_A_ROW = 8


def first_shots(source: Source, count: int, start: int = 0) -> Batch:
    """The first `count` shots from `start` on that are not skipped."""
    found: list[Batch] = []
    skipped: Counter[str] = Counter()
    at, size = start, min(count, batch_shots(source.shape))
    while at < source.shots and sum(map(len, found)) < count:
        batch = source.read(at, min(at + size, source.shots))
        found += [batch] if len(batch) else []
        skipped += batch.skipped
        at += size
    if not found:
        raise nothing_left(skipped)
    return replace(joined(found)[:count], skipped=skipped)


def spread_shots(source: Source, count: int) -> Batch:
    """Up to about `count` shots, in stretches from all through the run."""
    if source.shots <= count:
        return first_shots(source, count)
    size = min(-(-count // 16), batch_shots(source.shape))
    starts = np.linspace(0, source.shots - size, count // size).astype(int).tolist()
    spread = joined([source.read(start, start + size) for start in starts])
    return spread if len(spread) > count // 4 else first_shots(source, count)


@dataclass
class Search:
    """Offered stretches of shots until one holds signal.

    If none does, the earliest that can be analysed serves.
    """

    plan: Plan
    best: tuple[Analysis, Batch] | None = None
    refusal: NoSignal | None = None

    def offer(self, shots: Batch) -> bool:
        try:
            analysis = self.plan.prepare(shots)
        except NoSignal as error:
            self.refusal = self.refusal or error
            return False
        if analysis.saw_signal or self.best is None:
            self.best = analysis, shots
        return analysis.saw_signal

    def outcome(self) -> tuple[Analysis, Batch]:
        if self.best is None:
            assert self.refusal
            raise self.refusal
        return self.best


def prepare(plan: Plan, source: Source) -> tuple[Analysis, Batch]:
    """The analysis, and the shots that it was prepared from."""
    search, count = Search(plan), plan.lead_shots(source.shape)
    shots, tried = first_shots(source, count), 1
    while not search.offer(shots) and (start := int(shots.index[-1]) + 1) < source.shots:
        start = max(start, min(2 * start, source.shots - count)) if tried >= _IN_A_ROW else start
        tried = tried + 1
        try:
            shots = first_shots(source, count, start)
        except NoSignal:
            break
    return search.outcome()
