"""A live command describes its analysis to the loop that follows the stream as a Job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from felsight.core.analysis import Plan
from felsight.core.batch import Batch
from felsight.io.shot_axes import Wanted
from felsight.live.commands import OfflineCommand
from felsight.live.page.panels import View

# These options say how a run is followed. They may differ when it is resumed.
MANNER = ("max_shots", "port", "host", "bind", "queue_shots", "save_instrument")


@dataclass(frozen=True)
class Job:
    command: OfflineCommand
    plan: Plan
    wanted: Wanted
    view: View
    # The per-shot values that a shot must have, and those that may be NaN.
    values: Sequence[str | None] = ()
    optional: Sequence[str | None] = ()
    # Where each row of a message holds several shots: how many, and what cuts them apart.
    shots_per_row: int = 1
    cut: Callable[[Batch], Batch] = lambda batch: batch
