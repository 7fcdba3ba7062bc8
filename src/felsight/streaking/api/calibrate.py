"""Calibrate a ring's tubes on a photoline scan, and write its instrument file."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from felsight.core.analysis import batches
from felsight.core.arrays import FloatArray
from felsight.core.batch import Batch, Source
from felsight.core.errors import InputError
from felsight.core.outputs import claimed_if_named
from felsight.core.progress import progress
from felsight.io.names import file_format
from felsight.io.run import Run
from felsight.io.shot_axes import Wanted
from felsight.io.tables.text_table import read_table
from felsight.options.functions import command
from felsight.options.shared import SelectionOptions, Shots
from felsight.options.streaking import RingCalibrationOptions
from felsight.run.analysing import open_selected
from felsight.run.result import Result
from felsight.streaking.api.ring import as_instrument, shots_of, some_traces
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.tubes import calibration
from felsight.streaking.tubes.digitiser import Digitiser
from felsight.streaking.tubes.first_pulse import choose_first_pulse
from felsight.streaking.tubes.mean_traces import Steps
from felsight.streaking.tubes.scan import PhotolineScan
from felsight.streaking.tubes.trace_calibration import TraceCalibration, calibrate_traces

_TUBE_HEADINGS = "tof", "tube", "detector"
_ENERGY_HEADINGS = "photon_energy_eV", "energy_eV", "kinetic_energy_eV"
_MONITOR_HEADINGS = "xgm", "monitor"


@dataclass(frozen=True, repr=False, eq=False)
class CalibratedRing(Result):
    """This result also holds the calibrated `instrument`, which other functions take as it is."""

    instrument: Instrument = PAPER


def _table_among(inputs: Shots) -> Path | None:
    """Return the input, if it is one file that holds no shots."""
    path = inputs[0] if isinstance(inputs, list | tuple) and len(inputs) == 1 else inputs
    if not isinstance(path, str | PathLike):
        return None
    is_text = Path(path).suffix.lower() in (".csv", ".tsv", ".txt", ".dat")
    return Path(path) if is_text or (Path(path).is_file() and not file_format(Path(path))) else None


def _read_scan(path: Path, energy: str | None, monitor: str | None) -> PhotolineScan:
    table = read_table(path, ("peak_sample",))

    def needed(*names: str) -> FloatArray:
        return table.numbers(next((name for name in names if name in table), names[0]))

    def optional(*names: str, otherwise: float = np.nan) -> FloatArray:
        is_there = any(name in table for name in names)
        return needed(*names) if is_there else np.full(len(table.lines), otherwise)

    tubes = needed(*_TUBE_HEADINGS)
    wrong = np.flatnonzero(~np.isfinite(tubes) | (tubes != np.rint(tubes)))
    if wrong.size:
        raise InputError(
            f"{path}, line {table.lines[wrong[0]]}: the tube's number is missing, or is not whole."
        )
    return PhotolineScan(
        tubes.astype(int),
        needed(energy) if energy else needed(*_ENERGY_HEADINGS),
        needed("peak_sample"),
        optional("amplitude") * optional("sigma_samples", otherwise=1),
        optional("auger_amplitude"),
        needed(monitor) if monitor else optional(*_MONITOR_HEADINGS),
    )


def _with_progress(source: Source) -> Iterator[Batch]:
    with progress("Traces", source.shots) as advance:
        for batch in filter(len, batches(source, 1)):
            yield batch
            advance(int(batch.index[-1]) + 1)


def _from_traces(run: Run, instrument: Instrument, energy: str, monitor: str) -> TraceCalibration:
    some = some_traces(run)
    if some.kind != "waveforms":
        raise InputError(
            f"The input holds {some.kind}. Calibrate on digitiser traces, or on a table of peaks."
        )
    # Earlier laws are replaced, and so must not decide where the pulses are cut.
    instrument, spacing = instrument.model_copy(update={"tubes": ()}), instrument.pulse_spacing_samples
    if spacing and instrument.first_pulse_sample is None:
        first = choose_first_pulse(some, instrument.pulses_per_trace, spacing)
        instrument = instrument.model_copy(update={"first_pulse_sample": first})
    source = shots_of(run, instrument)
    digitiser = Digitiser.measure(some_traces(source), instrument.baseline_samples)
    steps = Steps.of(run.values(0, run.shots)[energy].astype(float), energy)
    return calibrate_traces(lambda: _with_progress(source), digitiser, steps, energy, monitor, instrument)


@command("streaking calibrate", RingCalibrationOptions)
def calibrate(options: RingCalibrationOptions) -> CalibratedRing:
    """Calibrate the tubes on a photoline scan: raw traces with their `energy`, or a table of its peaks.

    Returns
    -------
    Result
        Its `instrument` serves wherever an instrument file does. Its quantities are each tube's law
        E = e0 + c / (t − t0)² and its transmission.

    Examples
    --------
    >>> streaking.calibrate("scan.h5", "ring.toml", energy="photon_energy", output="calibrated.toml")
    """
    given, table, run = as_instrument(options.instrument), _table_among(options.inputs), None
    energy, monitor = options.energy, options.monitor
    if table and options.changed(SelectionOptions):
        raise InputError(f"{table} is a table of peaks. --dataset, --keep and --table are for traces.")
    if not table:
        if not energy:
            raise InputError("Name the per-shot value that holds the scan's energy in eV, with --energy.")
        run = open_selected(options, options.inputs, Wanted(given.shape), [energy, monitor])
    with claimed_if_named(options.output, "TOML", options.overwrite, run.files if run else ()) as claim:
        found: calibration.TubeCalibration | TraceCalibration
        if table:
            found = calibration.calibrate(_read_scan(table, energy, monitor), given)
        else:
            assert run and energy
            found = _from_traces(run, given, energy, monitor or "monitor")
        result = CalibratedRing.of(found.findings(), "c", instrument=found.instrument)
        if claim:
            found.instrument.write_toml(claim.path)
            result.write_side_files(claim)
    return result
