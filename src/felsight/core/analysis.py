"""The four steps of every analysis: prepare, process, merge and finish.

One process, many workers and the live loop all call the same four, so they give the same answer.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from felsight.core.arrays import Array
from felsight.core.batch import Batch, Source
from felsight.core.errors import NoSignal
from felsight.core.events import SparseSum
from felsight.core.findings import Findings, Quantities, Quantity

# A statistic's name, alone or with what it is kept apart by: "image", or ("skipped", reason).
Key = str | tuple[str | int | float, ...]
# Sufficient statistics. They merge by addition, and a missing one is zero. Each is an array, or until its
# first merge a `SparseSum`.
Sums = dict[Key, Any]
# A batch stays within the processor's last cache, and is large enough to hide the cost of each call.
_BATCH_VALUES, _BATCH_SHOTS = 1 << 22, 1024
# A value other than zero is sought among this many, and then in stretches each so many times as long.
_GLANCE_VALUES = 64
# Per-shot values that say which shot it is. Each is stored under this name, with this title.
SHOT_LABELS = {
    "id": "The facility's shot ID",
    "train_id": "Train ID",
    "pulse_id": "Pulse ID",
    "cell_id": "The detector's memory cell",
    "source_file": "The shot's file, as its place in the inputs of the settings, from 0",
}
# Any other per-shot value is stored under its name with this before it.
VALUE_PREFIX = "value_"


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
    def finish(self, sums: Sums) -> Findings: ...

    def examples(self, first: Batch) -> Quantities:
        """What the figure shows of the first shots. A result keeps it, so that it can be drawn again."""


class Plan(Protocol):
    """What the user asked for, before any shot has been seen."""

    def first_shots_wanted(self, shape: tuple[int, ...]) -> int:
        """How many first shots `prepare` wants."""

    def prepare(self, first: Batch) -> Analysis: ...


def add_to(total: Sums, more: Sums) -> None:
    """In place, to sums that were made by this function alone."""
    for name, value in more.items():
        if name not in total:
            total[name] = np.array(value)
        elif isinstance(value, SparseSum):
            value.add_to(total[name])
        else:
            total[name] = total[name] + value


def merge(total: Sums, more: Sums) -> Sums:
    merged = total | {name: np.array(total[name]) for name in total.keys() & more.keys()}
    add_to(merged, more)
    return merged


def kept_apart(sums: Sums, name: str) -> dict[tuple[Any, ...], Array]:
    """The sums of one statistic, by the rest of their keys."""
    return {key[1:]: value for key, value in sums.items() if isinstance(key, tuple) and key[0] == name}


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
    blank, start = np.arange(len(flat)), 0
    while len(blank) and start < flat.shape[1]:
        stop = _GLANCE_VALUES * (start + 1)
        blank, start = blank[~flat[blank, start:stop].any(axis=1)], stop
    return len(blank)


def _widened(values: Array) -> Array:
    """One file may hold a delay of 0 and the next 2.5, so whole numbers become floats if that is exact."""
    is_exact = values.dtype.kind != "f" and np.abs(values.astype(float)).max() < 2**53
    return values.astype(float) if is_exact else values


def _labels(batch: Batch, units: dict[str, str]) -> Quantities:
    """Which shots these are, and the per-shot values that came with them."""
    labels = {"shot": Quantity(batch.index, "Place in the input, from 0")}
    for name, values in batch.values.items():
        if name in SHOT_LABELS:
            labels[name] = Quantity(values, SHOT_LABELS[name])
        elif name != "beam" and values.ndim == 1:
            key = VALUE_PREFIX + re.sub(r"\W+", "_", name).strip("_")
            while key in labels:
                key += "_"
            labels[key] = Quantity(_widened(values), name, units.get(name, ""))
    return labels


def skipped_sums(skipped: Mapping[str, int]) -> Sums:
    return {("skipped", reason): np.array(count) for reason, count in skipped.items()}


def skipped_shots(sums: Sums) -> Counter[str]:
    return Counter({str(reason): int(count) for (reason,), count in kept_apart(sums, "skipped").items()})


def process(analysis: Analysis, batch: Batch) -> tuple[Sums, Quantities]:
    """One batch through an analysis, with the account of its shots that every result carries."""
    done = analysis.process(batch) if len(batch) else Processed(batch, {}, {})
    sums = done.sums | skipped_sums(done.batch.skipped)
    sums["shots"] = np.array(len(done.batch))
    sums["zero shots"] = np.array(_zero_shots(done.batch.data))
    if not len(done.batch):
        return sums, {}
    return sums, _labels(done.batch, batch.units) | done.per_shot


def finish(analysis: Analysis, sums: Sums) -> Findings:
    shots, skipped = int(sums.get("shots", 0)), skipped_shots(sums)
    if not shots:
        raise nothing_left(skipped)
    found = analysis.finish({name: np.asarray(value) for name, value in sums.items()})
    account = "1 shot analysed" if shots == 1 else f"{shots:,} shots analysed"
    if skipped:
        account += f"; skipped {describe_skipped(skipped)}"
    # A dataset that was allocated whole cannot show which of its rows were never written.
    zeros = int(sums["zero shots"])
    if zeros:
        account += f"; {zeros:,} of those analysed hold only zeros"
    summary = {"shots": shots, "skipped": dict(skipped), "zero_shots": zeros} | found.summary
    return Findings(found.quantities, summary, [account + ".", *found.lines])
