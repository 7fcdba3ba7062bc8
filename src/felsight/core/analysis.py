"""The four steps of every analysis: prepare, process, merge and finish.

One process, many workers and the live loop all call the same four, so they give the same answer.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from felsight.core.arrays import Array
from felsight.core.batch import Batch, Source
from felsight.core.errors import NoSignal
from felsight.core.result import Quantities, Quantity, Result

# Sufficient statistics by name. They merge by addition, and a missing one is zero.
Sums = dict[str, Array]
_BATCH_VALUES, _BATCH_SHOTS = 1 << 22, 1024


@dataclass(frozen=True)
class Processed:
    # The shots that were analysed, which may be fewer than those given.
    batch: Batch
    sums: Sums
    per_shot: Quantities


class Analysis(Protocol):
    """The frozen state that `prepare` gives."""

    @property
    def block(self) -> int:
        """Shots are judged together in blocks of this many, fixed by shot index.

        A batch holds whole blocks.
        """

    @property
    def saw_signal(self) -> bool:
        """Whether the shots that it was prepared from held signal. If not, later ones would serve better."""

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that decides the answer, as JSON can hold it."""

    def process(self, batch: Batch) -> Processed: ...
    def finish(self, sums: Sums) -> Result: ...


class Plan(Protocol):
    """What the user asked for, before any shot has been seen."""

    def lead_shots(self, shape: tuple[int, ...]) -> int:
        """How many first shots `prepare` wants."""

    def prepare(self, first: Batch) -> Analysis: ...


def merge(total: Sums, more: Sums) -> Sums:
    return total | {name: total[name] + value if name in total else value for name, value in more.items()}


def batch_shots(shape: tuple[int, ...], block: int = 1) -> int:
    return max(1, min(_BATCH_VALUES // max(1, math.prod(shape)), _BATCH_SHOTS) // block) * block


def batches(source: Source, block: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
    stop, size = source.shots if stop is None else stop, batch_shots(source.shape, block)
    return (source.read(at, min(at + size, stop)) for at in range(start, stop, size))


def describe_skipped(skipped: Counter[str]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in skipped.most_common())


def nothing_left(skipped: Counter[str]) -> NoSignal:
    if not skipped:
        return NoSignal("The input holds no shots.")
    return NoSignal(f"No shots are left to analyse: {describe_skipped(skipped)}.")


def _zero_shots(data: Array) -> int:
    flat = data.reshape(len(data), math.prod(data.shape[1:]))
    return sum(not flat[at].any() for at in np.flatnonzero(~flat[:, :64].any(axis=1)))


def process(analysis: Analysis, batch: Batch) -> tuple[Sums, Quantities]:
    """One batch through an analysis, with the account of its shots that every result carries."""
    done = analysis.process(batch) if len(batch) else Processed(batch, {}, {})
    sums = done.sums | {f"skipped: {reason}": np.array(count) for reason, count in done.batch.skipped.items()}
    sums["shots"] = np.array(len(done.batch))
    sums["zero shots"] = np.array(_zero_shots(done.batch.data))
    if not len(done.batch):
        return sums, {}
    per_shot = {"shot": Quantity(done.batch.index, "Place in the input, from 0")}
    if "id" in done.batch.values:
        per_shot["id"] = Quantity(done.batch.values["id"], "The facility's shot ID")
    return sums, per_shot | done.per_shot


def skipped_shots(sums: Sums) -> Counter[str]:
    prefix = "skipped: "
    return Counter({name[len(prefix) :]: int(n) for name, n in sums.items() if name.startswith(prefix)})


def finish(analysis: Analysis, sums: Sums) -> Result:
    shots, skipped = int(sums.get("shots", 0)), skipped_shots(sums)
    if not shots:
        raise nothing_left(skipped)
    result = analysis.finish(sums)
    account = (
        f"{shots:,} shot{'s' * (shots != 1)} analysed"
        + f"; skipped {describe_skipped(skipped)}" * bool(skipped)
    )
    # A dataset that was allocated whole cannot show which of its rows were never written.
    zeros = int(sums["zero shots"])
    account += f"; {zeros:,} of those analysed hold only zeros" * bool(zeros)
    summary = {"shots": shots, "skipped": dict(skipped), "zero_shots": zeros} | result.summary
    return Result(result.quantities, summary, [account + ".", *result.lines])
