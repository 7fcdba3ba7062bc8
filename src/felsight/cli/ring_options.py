"""The options that describe a ring and its failed tubes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from felsight.cli import options

if TYPE_CHECKING:
    from felsight.streaking.physics.instrument import Instrument
    from felsight.streaking.restoration.analysis import RestorePlan
    from felsight.streaking.retrieval.analysis import PulseMethod, PulsesPlan

ModelName = Annotated[str, Option("--model", help="default, paper, mean, wiener, or a model folder.")]


@dataclass(frozen=True)
class RingOptions:
    instrument: options.InstrumentFile = None
    failed: Annotated[str | None, Option(help="Detectors known to have failed, from 1, as in 8,13.")] = None
    find_failed: Annotated[bool, Option(help="Find other failed detectors from the data.")] = True
    monitor: Annotated[str | None, Option(help="Per-shot pulse energy, for the saturation check.")] = None

    def _shared(self) -> tuple[tuple[int, ...], bool, str]:
        return options.whole_numbers(self.failed, "--failed"), self.find_failed, self.monitor or "monitor"

    def read(self) -> "Instrument | None":
        from felsight.streaking.physics.instrument import Instrument

        return Instrument.read(self.instrument) if self.instrument else None

    def restore_plan(self, model: str, device: str) -> "RestorePlan":
        from felsight.streaking.restoration.analysis import RestorePlan
        from felsight.streaking.restoration.restorer import Restorer

        return RestorePlan(Restorer.load(model, device), self.read(), *self._shared())

    def pulses_plan(
        self, method: "PulseMethod" = "likelihood", largest_kick_ev: float | None = None
    ) -> "PulsesPlan":
        from felsight.streaking.physics.instrument import PAPER
        from felsight.streaking.retrieval.analysis import PulsesPlan

        return PulsesPlan(self.read() or PAPER, *self._shared(), method, largest_kick_ev)
