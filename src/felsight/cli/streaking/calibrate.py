"""felsight streaking calibrate"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from felsight.cli import options
from felsight.cli.report import figure_beside, show
from felsight.core.errors import InputError

if TYPE_CHECKING:
    from felsight.streaking.tubes.calibration import Scan

_HEADINGS = {
    "tube": ("tof", "tube", "detector"),
    "energy": ("photon_energy_eV", "energy_eV", "kinetic_energy_eV"),
    "peak": ("peak_sample",),
    "monitor": ("xgm", "monitor"),
}


def read_scan(path: Path) -> "Scan":
    import numpy as np

    from felsight.io.table import read_table
    from felsight.streaking.tubes.calibration import Scan

    table = read_table(path, _HEADINGS["peak"])

    def column(*names: str, otherwise: float | None = None) -> "np.ndarray":
        name = next((name for name in names if name in table), names[0])
        return (
            table.numbers(name)
            if name in table or otherwise is None
            else np.full(len(table.lines), otherwise)
        )

    tubes = column(*_HEADINGS["tube"])
    if (wrong := np.flatnonzero(~(tubes % 1 == 0))).size:
        raise InputError(
            f"{path}, line {table.lines[wrong[0]]}: the tube's number is missing, or is not whole."
        )
    return Scan(
        tubes.astype(int),
        column(*_HEADINGS["energy"]),
        column(*_HEADINGS["peak"]),
        column("amplitude", otherwise=np.nan) * column("sigma_samples", otherwise=1),
        column("auger_amplitude", otherwise=np.nan),
        column(*_HEADINGS["monitor"], otherwise=np.nan),
    )


def calibrate(
    scan: Annotated[Path, Argument(help="CSV with the columns tof, photon_energy_eV and peak_sample.")],
    output: options.Output,
    instrument: options.InstrumentFile = None,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit each tube's time-to-energy law and transmission, and write an instrument file with them."""
    from felsight.core.atomic import check_outputs
    from felsight.core.figures import save_figure
    from felsight.streaking.figures.calibrate import calibration_figure
    from felsight.streaking.physics.instrument import Instrument
    from felsight.streaking.tubes import calibration as tube_calibration

    check_outputs([output], [scan, instrument], overwrite)
    figure = figure_beside(output, overwrite)
    found = tube_calibration.calibrate(
        read_scan(scan), Instrument.read(instrument) if instrument else Instrument()
    )
    found.instrument.write_toml(output)
    save_figure(calibration_figure(found), figure)
    energies, left_out = found.instrument.energies_ev, int((~found.used).sum())
    lines = [
        f"{len(found.instrument.tubes)} tubes fit {found.used.sum()} peaks to {found.rms_ev:.2f} eV rms; "
        f"{left_out} outlying or missing peaks were left out.",
        f"The energy window is {energies[0]:g} to {energies[-1]:g} eV, on the scan's scale. "
        "Check it in the file.",
    ]
    laws = [tube.model_dump(include={"c", "e0", "t0"}) for tube in found.instrument.tubes]
    summary = {"rms_ev": found.rms_ev, "peaks": found.used.sum(), "left_out": left_out, "tubes": laws}
    show(lines, summary, as_json, {"output": output, "figure": figure})
