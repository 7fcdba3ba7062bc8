"""Collect a simulator's batches as a result, in memory or in a file that is written as they are made."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from felsight.core.findings import Findings, Quantities, concatenated
from felsight.core.outputs import claimed
from felsight.core.progress import progress
from felsight.io.results.nexus import append_shots, nexus_file, write_findings
from felsight.options.shared import OutputOptions
from felsight.run.result import Result, load


def _with_progress(batches: Iterable[Quantities], shots: int, shown: str) -> Iterator[Quantities]:
    done = 0
    with progress("Shots", shots) as advance:
        for batch in batches:
            yield batch
            done += len(batch[shown].data)
            advance(done)


def simulated_run(
    kind: type[Result],
    options: OutputOptions,
    batches: Iterable[Quantities],
    shots: int,
    found: Findings,
    shown: str,
) -> Any:
    """Return a result of this `kind`, with the batches' quantities and with what `found` says of them."""
    run, batches = kind.of(found, shown), _with_progress(batches, shots, shown)
    if options.output is None:
        return replace(run, quantities=concatenated(list(batches)))
    with claimed(options.output, "HDF5", options.overwrite) as claim:
        with nexus_file(claim.path) as entry:
            for per_shot in batches:
                append_shots(entry, per_shot)
            write_findings(entry, Findings(settings=run.settings), shown)
        run = replace(run, quantities=load(claim.path).quantities)
        run.write_side_files(claim)
    return run
