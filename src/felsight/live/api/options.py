"""The options that both live commands have, and what a command must say of its analysis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from felsight.core.analysis import Plan
from felsight.core.batch import Batch
from felsight.core.calls import Group
from felsight.core.errors import InputError
from felsight.io.shot_axes import Wanted
from felsight.live.page.panels import View
from felsight.run.result import Result

_LAST_PORT = 65535


class EndedEarly(InputError):
    """The run could not go on. `result` holds the shots before that, and is written if it has a file."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class LiveOptions(Group):
    # Without one, the result holds the single values of only the newest shots.
    output: str | Path | None = None
    # Without it, the run goes on until Ctrl-C.
    max_shots: int | None = None
    # Where to serve the page. Port 0 is any that is free.
    port: int | None = None
    host: str = "127.0.0.1"
    # Whether to listen for an LCLStreamer that connects.
    bind: bool = False
    dataset: str | None = None
    # Conditions that a shot must meet, as in "ipm2/sum>0.5".
    keep: str | Sequence[str] | None = None
    # The oldest shots are dropped when more than this wait.
    queue_shots: int = 16384
    # These take over when more than a block or so waits.
    workers: int = 1
    resume: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.max_shots is not None and self.max_shots < 0:
            raise InputError(f"--max-shots cannot be negative, as {self.max_shots} is.")
        if self.port is not None and not 0 <= self.port <= _LAST_PORT:
            raise InputError(f"--port must lie from 0 to {_LAST_PORT}, not at {self.port}.")
        if self.queue_shots < 1:
            raise InputError(f"--queue-shots must be 1 or more, not {self.queue_shots}.")
        if self.resume and self.output is None:
            raise InputError("Only a run that has an output can be resumed. Give it with -o.")


# These options say how a run is followed. They may differ when it is resumed.
MANNER = ("max_shots", "port", "host", "bind", "queue_shots", "save_instrument")


@dataclass(frozen=True)
class Job:
    # The command that does the same offline, and its main quantity.
    command: str
    shown: str
    plan: Plan
    wanted: Wanted
    view: View
    # The per-shot values that a shot must have, and those that may be NaN.
    values: Sequence[str | None] = ()
    optional: Sequence[str | None] = ()
    # The quantity whose table is written beside the output, if any.
    table_by: str | None = None
    # Where each row of a message holds several shots: how many, and what cuts them apart.
    shots_a_row: int = 1
    cut: Callable[[Batch], Batch] = lambda batch: batch
