"""Keep the per-shot results of a run that has no file. A run has no end, so only the newest can be kept."""

from collections import deque
from dataclasses import dataclass, field, replace

from felsight.core.analysis import finish
from felsight.core.batch import Batch
from felsight.core.findings import Findings, Quantities, concatenated
from felsight.live.feeder import NO_SHOTS, Feeder, Piece

# About what Python's objects take for one quantity, which outweighs the numbers of a small batch.
_OVERHEAD_BYTES = 500


def _size(per_shot: Quantities) -> int:
    arrays = (values for quantity in per_shot.values() for values in quantity.arrays.values())
    return sum(values.nbytes + _OVERHEAD_BYTES for values in arrays)


@dataclass
class Memory:
    most_bytes: float
    _kept: deque[Quantities] = field(default_factory=deque)
    _bytes: int = 0
    _has_forgotten: bool = False
    # The shots behind the newest results.
    _newest: Batch = NO_SHOTS

    def copy(self) -> "Memory":
        return replace(self, _kept=self._kept.copy())

    def add(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if piece.per_shot:
                self._kept.append(piece.per_shot)
                self._bytes += _size(piece.per_shot)
                self._newest = piece.shots
        while self._bytes > self.most_bytes and len(self._kept) > 1:
            self._bytes -= _size(self._kept.popleft())
            self._has_forgotten = True

    def findings(self, feeder: Feeder) -> Findings:
        """Return the findings of a feeder that has been closed, and all of whose pieces were added."""
        assert feeder.analysis
        found = finish(feeder.analysis, feeder.totals)
        per_shot = concatenated(list(self._kept))
        if not self._has_forgotten:
            return replace(found, quantities=per_shot | found.quantities | feeder.examples())
        kept = len(per_shot["shot"].data)
        return Findings(
            per_shot | found.quantities | feeder.analysis.examples(self._newest),
            found.summary | {"shots_kept": kept},
            [*found.lines, f"Values of single shots were kept for the newest {kept:,} only."],
        )
