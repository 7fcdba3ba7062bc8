"""An analysis from a recorded run to a result file."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from felsight.core.analysis import Analysis, Plan, batch_shots, batches, finish
from felsight.core.batch import Batch, Source
from felsight.core.errors import InputError
from felsight.core.lead import prepare
from felsight.core.result import Result
from felsight.io.parts import Parts, write_part
from felsight.run.workers import Workers, on_one_thread

_PART_VALUES, _PART_SHOTS, _SMALL_PART_SHOTS, _FEWEST_PARTS = 1 << 27, 1 << 13, 128, 16
_WORTH_KEEPING_SECONDS = 30


@dataclass(frozen=True)
class Finished:
    analysis: Analysis
    result: Result
    # A few of the first shots, for figures.
    sample: Batch


def part_shots(source: Source, block: int) -> int:
    """Shots a part. It depends on the run alone, so a run resumes with any number of workers."""
    batch = batch_shots(source.shape, block)
    most = min(_PART_VALUES // math.prod(source.shape), _PART_SHOTS)
    # A short run is cut finer to keep many workers busy, but not so fine that writing parts takes the time.
    least = min(most // 2, _SMALL_PART_SHOTS)
    return max(1, min(most, max(least, source.shots // _FEWEST_PARTS)) // batch) * batch


def analyse_to_file(
    plan: Plan,
    source: Source,
    output: Path,
    shown: str,
    origin: dict[str, Any],
    workers: Workers = Workers(),  # noqa: B008 (frozen)
    resume: bool = False,
    report: Callable[[int], None] = lambda shots: None,
) -> Finished:
    """`shown` names the quantity that a viewer opens on; `origin` records the input in the settings."""
    parts, started, begun = Parts(output.absolute()), time.monotonic(), False
    try:
        with workers.started(plan) as run:
            analysis, first = on_one_thread(partial(prepare, plan, source))
            sample = first[first.index < first.index[0] + batch_shots(source.shape, analysis.block)]
            del first
            settings, size = origin | analysis.settings, part_shots(source, analysis.block)
            parts.begin(settings | {"part_shots": size}, resume)
            starts = [at for at in range(0, source.shots, size) if not parts.path(at).exists()]
            begun = True
            shots = partial(batches, source, analysis.block)
            tasks = (
                partial(write_part, parts, analysis, at, partial(shots, at, min(at + size, source.shots)))
                for at in starts
            )
            for done, _ in enumerate(run(tasks), 1):
                report(source.shots - (len(starts) - done) * size)
        if len(parts.files) != -(-source.shots // size):
            raise InputError(
                f"The workers did not write to {parts.folder}. They must share this file system."
            )
        result = on_one_thread(partial(finish, analysis, parts.sums()))
    except BaseException as error:
        # A refusal leaves nothing behind, unless that would throw away work worth resuming.
        cheap = not resume and time.monotonic() - started < _WORTH_KEEPING_SECONDS
        if begun and (not parts.files or (cheap and isinstance(error, InputError))):
            parts.remove()
        raise
    parts.join(result, settings, shown)
    parts.remove()
    return Finished(analysis, result, sample)
