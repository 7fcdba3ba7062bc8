"""What every command that analyses a recorded run shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from felsight.cli import options
from felsight.cli.report import figure_beside, progress_bar, show

if TYPE_CHECKING:
    from felsight.core.analysis import Plan
    from felsight.core.batch import Source
    from felsight.core.result import Result
    from felsight.io.layout import Wanted
    from felsight.io.run import Run


@dataclass(frozen=True)
class Files:
    inputs: options.Inputs
    output: options.Output
    dataset: options.Dataset = None
    keep: options.Keep = None
    table: Annotated[Path | None, Option(help="CSV of per-shot values: a row a shot, or a row a file.")] = (
        None
    )
    workers: Annotated[
        int, Option(min=1, max=1024, help="Processes on this machine, of one thread each.")
    ] = 1
    scheduler: Annotated[str | None, Option(help="Address of a Dask scheduler to send the work to.")] = None
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run.")] = False
    as_json: options.Json = False
    overwrite: options.Overwrite = False

    def open(self, wanted: "Wanted", values: Sequence[str | None] = ()) -> "Run":
        from felsight.io.run import open_run

        return open_run(
            self.inputs, wanted, self.dataset, [name for name in values if name], self.keep or (), self.table
        )

    def analyse(
        self,
        plan: "Plan",
        run: "Run",
        shown: str,
        draw: Callable[..., Any],
        settings_files: Sequence[Path | None] = (),
        source: "Source | None" = None,
        as_table: "Callable[[Result], dict[str, list[object]]] | None" = None,
    ) -> None:
        """Write the result, its figure and perhaps a CSV file, and print the summary."""
        from felsight.core.atomic import check_outputs
        from felsight.core.figures import save_figure
        from felsight.io.parts import Parts
        from felsight.io.table import write_table
        from felsight.run.offline import analyse_to_file
        from felsight.run.workers import Workers

        source, inputs = source or run, [*run.files, self.table, *settings_files]
        written = {"output": self.output} | ({"table": self.output.with_suffix(".csv")} if as_table else {})
        check_outputs(written.values(), inputs, self.overwrite)
        written["figure"] = figure_beside(self.output, self.overwrite)
        Parts(self.output).check_free(self.overwrite or self.resume)
        with progress_bar("Shots", source.shots) as advance:
            workers = Workers(self.workers, self.scheduler)
            done = analyse_to_file(
                plan, source, self.output, shown, run.record, workers, self.resume, advance
            )
        if as_table:
            write_table(written["table"], as_table(done.result))
        save_figure(draw(done.analysis, done.sample, done.result), written["figure"])
        show(done.result.lines, done.result.summary, self.as_json, written)
