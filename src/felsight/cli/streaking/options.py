"""The options that describe a ring and its failed tubes."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from felsight.cli import options
from felsight.core.calls import Group

ModelName = Annotated[str, Option("--model", help="default, paper, mean, wiener, or a model folder.")]


@dataclass(frozen=True)
class RingOptions(Group):
    instrument: options.InstrumentFile = None
    failed: Annotated[str | None, Option(help="Detectors known to have failed, from 1, as in 8,13.")] = None
    find_failed: Annotated[bool, Option(help="Find other failed detectors from the data.")] = True
    monitor: Annotated[str | None, Option(help="Per-shot pulse energy, for the saturation check.")] = None

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {"failed": options.whole_numbers(self.failed, "--failed") or None}
