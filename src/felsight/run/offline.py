"""An analysis over a recorded run, in parts that workers can share."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from felsight.core.analysis import Analysis, Plan, Sums, add_to, batch_shots, batches, finish, process
from felsight.core.batch import Batch, Source
from felsight.core.errors import InputError, Resumable
from felsight.core.findings import Findings, Quantities, concatenated
from felsight.core.first_shots import prepare
from felsight.core.progress import progress, waiting
from felsight.core.provenance import what_decides
from felsight.io.results.parts import Parts, write_part
from felsight.io.run import Run
from felsight.run.result import Result, load
from felsight.run.workers import Workers, on_one_thread

# The most that a part holds, which bounds the work that an interruption loses.
_PART_VALUES, _PART_SHOTS = 1 << 28, 1 << 13
# A short run is cut into this many parts to keep workers busy, but not into parts so small that writing
# them takes the time.
_FEWEST_PARTS, _SMALL_PART_SHOTS = 16, 512
# A refusal leaves nothing behind, unless that would throw away more work than this.
_WORTH_KEEPING_SECONDS = 30

Batches = Callable[[], Iterable[Batch]]


def part_shots(source: Source, block: int) -> int:
    """Shots a part. It depends on the run alone, so a run resumes with any number of workers."""
    batch = batch_shots(source.shape, block)
    most = min(_PART_VALUES // math.prod(source.shape), _PART_SHOTS)
    least = min(most, _SMALL_PART_SHOTS)
    return max(1, min(most, max(least, source.shots // _FEWEST_PARTS)) // batch) * batch


@waiting("Preparing from the first shots")
def _prepared(plan: Plan, source: Source) -> tuple[Analysis, Quantities]:
    """The analysis, and its examples for the figure."""
    analysis, first = prepare(plan, source)
    end_of_batch = first.index[0] + batch_shots(source.shape, analysis.block)
    return analysis, analysis.examples(first[first.index < end_of_batch])


def _reader(run: Run, source: Source, block: int, start: int, size: int, workers: Workers) -> Batches:
    """What gives a part's batches. A worker reads its own from files, and is sent its own of an array."""
    read = partial(batches, source, block, start, min(start + size, source.shots))
    return partial(iter, list(read())) if run.in_memory and not workers.is_this_process else read


@waiting("Working out the result")
def _findings(analysis: Analysis, sums: Sums, examples: Quantities, run: Run) -> Findings:
    found = on_one_thread(partial(finish, analysis, sums))
    account, *lines = found.lines
    return Findings(
        found.quantities | examples,
        found.summary | ({"input_notes": run.notes} if run.notes else {}),
        [account, *run.notes, *lines],
        run.record | analysis.settings,
    )


class _Part(NamedTuple):
    start: int
    sums: Sums
    pieces: list[Quantities]


def _process_part(analysis: Analysis, start: int, read: Batches) -> _Part:
    total: Sums = {}
    pieces = []
    for batch in read():
        sums, per_shot = process(analysis, batch)
        add_to(total, sums)
        if per_shot:
            pieces.append(per_shot)
    return _Part(start, total, pieces)


def analyse_in_memory(plan: Plan, run: Run, source: Source, shown: str, workers: Workers) -> Result:
    with workers.started(plan) as do, progress("Shots", source.shots) as advance:
        analysis, examples = on_one_thread(partial(_prepared, plan, source))
        size = part_shots(source, analysis.block)
        tasks = (
            partial(_process_part, analysis, at, _reader(run, source, analysis.block, at, size, workers))
            for at in range(0, source.shots, size)
        )
        total: Sums = {}
        pieces: dict[int, list[Quantities]] = {}
        for part in do(tasks):
            add_to(total, part.sums)
            pieces[part.start] = part.pieces
            advance(min(len(pieces) * size, source.shots))
    found = _findings(analysis, total, examples, run)
    per_shot = concatenated([piece for start in sorted(pieces) for piece in pieces[start]])
    return Result.of(replace(found, quantities=per_shot | found.quantities), shown)


def analyse_to_file(
    plan: Plan, run: Run, source: Source, shown: str, parts: Parts, workers: Workers, resume: bool = False
) -> Result:
    started, begun = time.monotonic(), False
    try:
        with workers.started(plan) as do, progress("Shots", source.shots) as advance:
            analysis, examples = on_one_thread(partial(_prepared, plan, source))
            size = part_shots(source, analysis.block)
            parts.begin(what_decides() | run.record | analysis.settings | {"part_shots": size}, resume)
            begun = True
            starts = [at for at in range(0, source.shots, size) if not parts.path(at).exists()]
            tasks = (
                partial(
                    write_part, parts, analysis, at, _reader(run, source, analysis.block, at, size, workers)
                )
                for at in starts
            )
            for done, _ in enumerate(do(tasks), 1):
                advance(source.shots - (len(starts) - done) * size)
        if len(parts.files) != math.ceil(source.shots / size):
            raise InputError(
                f"The workers did not write to {parts.folder}. They must share this file system."
            )
        found = Result.of(_findings(analysis, parts.sums(), examples, run), shown)
        parts.join(found, shown)
    except BaseException as error:
        is_cheap = not resume and time.monotonic() - started < _WORTH_KEEPING_SECONDS
        if begun and (not parts.files or (is_cheap and isinstance(error, InputError))):
            parts.remove()
        if begun and isinstance(error, OSError):
            raise Resumable.after(error) from error
        raise
    parts.remove()
    return replace(load(parts.work.output), summary=found.summary)
