"""Keep a live run on disk, a couple of seconds behind, so that it can go on after a crash.

Finished work goes into parts, as offline. Beside them lie the shots that the analysis was prepared from,
those still held back, and a checkpoint. The checkpoint is written last, and says which of the files count.
"""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from felsight.core.analysis import Totals
from felsight.core.atomic import whole_or_nothing
from felsight.core.batch import Batch, joined
from felsight.core.errors import InputError
from felsight.core.findings import Quantities, jsonable
from felsight.core.records import as_named_arrays, from_named_arrays, merge
from felsight.io.results.parts import Parts
from felsight.live.feeder import Feeder, Piece

# Work is written when this much time has passed, or this much waits.
_SECONDS, _BYTES = 2.0, 1 << 26
_CHECKPOINT, _FIRST, _HELD = "live-checkpoint.json", "live-first.npz", "live-held-{:012}.npz"
_START_AGAIN = "Repeat the first command, or use --overwrite in place of --resume."


@dataclass
class Checkpoint:
    # How many parts count. Part 0 is empty, and marks the folder as one that holds work.
    parts: int = 1
    received: int = 0
    shape: list[int] = field(default_factory=list)
    bad_messages: int = 0
    # The first held shot, and the files with the held shots, each by its last one.
    held_from: int = 0
    held_files: list[int] = field(default_factory=list)
    # Those of the prepared analysis.
    settings: dict[str, Any] | None = None
    # Stands for the content of an input file, as far as it was read.
    fingerprint: str | None = ""
    # How many shots had been received at each earlier resumption.
    resumed_at: list[int] = field(default_factory=list)


def _save_shots(path: Path, batch: Batch) -> None:
    with whole_or_nothing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **as_named_arrays(batch))


def _load_shots(path: Path) -> Batch:
    with np.load(path) as stored:
        return from_named_arrays(stored)


class Recorder:
    """A recorder writes a live run's work to its parts, and resumes from them.

    `deciding` holds the options that a resumed run must share. `fingerprint` takes a number of shots.
    """

    def __init__(
        self, parts: Parts, deciding: dict[str, Any], fingerprint: Callable[[int], str | None]
    ) -> None:
        self.parts, self._deciding, self._fingerprint = parts, deciding, fingerprint
        self.checkpoint = Checkpoint()
        self.has_begun = False
        self._written = time.monotonic()
        # The work that is in no part yet.
        self._totals: Totals = Totals()
        self._per_shot: list[Quantities] = []
        self._bytes = 0

    def resume(self, feeder: Feeder, reads_on: bool) -> None:
        """Bring a new feeder to where the interrupted run's was, if there was one."""
        record = self.parts.folder / _CHECKPOINT
        if self.parts.files:
            self.parts.begin(self._deciding, resume=True)
        if not record.exists():
            return
        self.checkpoint = saved = Checkpoint(**json.loads(record.read_text()))
        if reads_on and (saved.fingerprint is None or self._fingerprint(saved.received) != saved.fingerprint):
            raise InputError(
                f"The input no longer begins with the {saved.received:,} shots in {self.parts.folder}. "
                "Add --max-shots 0 to finish the result with those, or use --overwrite in place of --resume."
            )
        if saved.settings is not None:
            feeder.first = _load_shots(self.parts.folder / _FIRST)
            feeder.analysis = feeder.search.plan.prepare(feeder.first)
            if jsonable(feeder.analysis.settings) != saved.settings:
                raise InputError(f"{self.parts.folder} was begun with another model or mask. {_START_AGAIN}")
        for later in self.parts.files[saved.parts :]:
            later.unlink()
        held = (_load_shots(self.parts.folder / _HELD.format(last)) for last in saved.held_files)
        feeder.held = tuple(batch[batch.index >= saved.held_from] for batch in held)
        feeder.totals, feeder.received = self.parts.totals(), saved.received
        feeder.search.start = saved.held_from
        saved.resumed_at.append(saved.received)
        self.has_begun = True

    def add(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self._totals = merge(self._totals, piece.totals)
            self._per_shot.append(piece.per_shot)
            self._bytes += sum(quantity.data.nbytes for quantity in piece.per_shot.values())

    @property
    def is_due(self) -> bool:
        return self._bytes > _BYTES or time.monotonic() - self._written > _SECONDS

    def save(self, feeder: Feeder, shape: tuple[int, ...] | None, bad_messages: int) -> None:
        """Write all that is new. Every piece of the feeder's must have been added."""
        saved = self.checkpoint
        self._written = time.monotonic()
        if feeder.received == saved.received:
            return
        self.write_part()
        if feeder.analysis and feeder.first and saved.settings is None:
            _save_shots(self.parts.folder / _FIRST, feeder.first)
            saved.settings = jsonable(feeder.analysis.settings)
        spent_files = self._save_held(feeder)
        saved.received, saved.shape, saved.bad_messages = feeder.received, list(shape or ()), bad_messages
        saved.fingerprint = self._fingerprint(feeder.received)
        with whole_or_nothing(self.parts.folder / _CHECKPOINT) as scratch:
            scratch.write_text(json.dumps(asdict(saved)))
        for last in spent_files:
            (self.parts.folder / _HELD.format(last)).unlink()

    def write_part(self) -> None:
        if not self.has_begun:
            self.parts.begin(self._deciding)
            self.parts.write(0, [])
            self.has_begun = True
        if self._totals.accounted:
            per_shot: list[tuple[Totals, Quantities]] = [(Totals(), some) for some in self._per_shot]
            self.parts.write(self.checkpoint.parts, [(self._totals, {}), *per_shot])
            self.checkpoint.parts += 1
            self._totals, self._per_shot, self._bytes = Totals(), [], 0

    def _save_held(self, feeder: Feeder) -> list[int]:
        """Write the held shots that no file has yet, and return the files that hold none of them."""
        saved = self.checkpoint
        saved.held_from = int(feeder.held[0].index[0]) if feeder.held else feeder.received
        spent = [last for last in saved.held_files if last < saved.held_from]
        saved.held_files = saved.held_files[len(spent) :]
        new = [
            batch[batch.index >= saved.received] for batch in feeder.held if batch.index[-1] >= saved.received
        ]
        if new:
            saved.held_files.append(int(new[-1].index[-1]))
            _save_shots(self.parts.folder / _HELD.format(saved.held_files[-1]), joined(new))
        return spent
