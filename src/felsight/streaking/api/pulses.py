"""streaking.pulses"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from felsight.core.calls import Group, command
from felsight.core.outputs import claimed
from felsight.io.run import Shots
from felsight.io.shot_axes import Wanted
from felsight.run.options import Selection, Work, check_none_skipped
from felsight.run.result import Result
from felsight.streaking.api.options import Failed, InstrumentLike, as_instrument, detector_numbers, shots_of
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.retrieval.analysis import PulseMethod, PulsesPlan


@dataclass(frozen=True)
class PulseOptions(Group):
    method: PulseMethod = "likelihood"
    # In eV.
    largest_kick: float | None = None
    # Whether to find other failed detectors from the data.
    find_failed: bool = True
    # The per-shot value that holds the pulse energy, for the saturation check.
    monitor: str | None = None

    def plan(self, instrument: InstrumentLike | None, failed: Failed) -> PulsesPlan:
        ring = as_instrument(instrument or PAPER)
        named = detector_numbers(failed, ring.shape[1])
        return PulsesPlan(
            ring, named, self.find_failed, self.monitor or "monitor", self.method, self.largest_kick
        )


def saving_instrument(
    analyse: Callable[[], Result], path: str | Path | None, overwrite: bool, inputs: Iterable[Path] = ()
) -> Result:
    """Analyse, and write the instrument that was calibrated. Its file is claimed before the work begins."""
    if not path:
        return analyse()
    with claimed(path, "TOML", overwrite, inputs) as saved:
        result = analyse()
        Instrument(**result.summary["instrument"]).write_toml(saved.path)
    result.written["instrument"] = saved.path
    return result


@command("streaking pulses")
def pulses(
    images: Shots,
    instrument: InstrumentLike | None = None,
    failed: Failed = None,
    *,
    options: PulseOptions,
    selection: Selection,
    work: Work,
    save_instrument: str | Path | None = None,
) -> Result:
    """Each shot's pulse: `result["kick"]`, `result["profile"]` and the rest, named as in the result file.

    `save_instrument` names a file for the instrument that the run calibrated.
    """
    plan = options.plan(instrument, failed)
    run = selection.open(images, Wanted(plan.instrument.shape), [options.monitor])
    analyse = partial(work.analyse, plan, run, "profile", shots_of(run, plan.instrument))
    result = saving_instrument(analyse, save_instrument, work.overwrite, run.files)
    if run.in_memory:
        check_none_skipped(result, run)
    return result
