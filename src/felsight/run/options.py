"""The options of every function that analyses a recorded run: which shots, and how the work is done."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from felsight.core.analysis import Plan, describe_skipped
from felsight.core.batch import Source
from felsight.core.calls import Group
from felsight.core.errors import InputError
from felsight.core.outputs import claimed
from felsight.io.results.parts import Parts
from felsight.io.run import Run, Shots, open_run
from felsight.io.shot_axes import Wanted
from felsight.run.offline import analyse_in_memory, analyse_to_file
from felsight.run.result import Result
from felsight.run.workers import Workers


@dataclass(frozen=True)
class Selection(Group):
    # The stack to read, where a file holds several.
    dataset: str | None = None
    # Conditions that a shot must meet, as in "ipm2/sum>0.5".
    keep: str | Sequence[str] | None = None
    # Per-shot values: a CSV file, a DataFrame, or a dictionary of columns.
    table: Any = None

    def open(
        self,
        shots: Shots,
        wanted: Wanted,
        values: Iterable[str | None] = (),
        optional: Iterable[str | None] = (),
    ) -> Run:
        """`values` names the per-shot values that are needed, and `optional` those that may be NaN."""
        keep = [self.keep] if isinstance(self.keep, str) else self.keep or ()
        needed, spare = ([name for name in names if name] for names in (values, optional))
        return open_run(shots, wanted, self.dataset, needed, keep, self.table, spare)


@dataclass(frozen=True)
class Work(Group):
    # Without one, the result is held in memory.
    output: str | Path | None = None
    workers: int = 1
    # The address of a Dask scheduler.
    scheduler: str | None = None
    resume: bool = False
    overwrite: bool = False

    def analyse(
        self,
        plan: Plan,
        run: Run,
        shown: str,
        source: Source | None = None,
        table_by: str | None = None,
    ) -> Result:
        """`shown` names the main quantity. `source` is a view of the run, such as its first shots.

        With `table_by`, the table of that quantity is written beside the output.
        """
        workers = Workers(self.workers, self.scheduler)
        if self.output is None:
            if self.resume:
                raise InputError("Only work that has an output can be resumed. Give `output` too.")
            return analyse_in_memory(plan, run, source or run, shown, workers)
        beside = {"table": ".csv"} if table_by else {}
        with claimed(self.output, "HDF5", self.overwrite, run.files, beside) as output:
            parts = Parts(output.work)
            parts.check_free(self.overwrite or self.resume)
            result = analyse_to_file(plan, run, source or run, shown, parts, workers, self.resume)
            result.write_side_files(output, table_by)
        return result


def check_none_skipped(result: Result, run: Run) -> None:
    """For functions that return a bare array, whose caller matches its rows to the array that was given."""
    skipped = result.summary["skipped"]
    unasked = Counter(
        {reason: count for reason, count in skipped.items() if not reason.startswith("failing ")}
    )
    if not unasked:
        return
    reasons = describe_skipped(unasked)
    if run.in_memory:
        first = min(set(range(run.shots)) - set(result["shot"].tolist()))
        raise InputError(
            f"Some shots cannot be analysed ({reasons}), the first at index {first}. Leave them out."
        )
    warnings.warn(f"The array lacks the shots that were skipped: {reasons}.", stacklevel=5)
