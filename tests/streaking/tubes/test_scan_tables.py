import csv
from pathlib import Path

import numpy as np
import pytest

from felsight import streaking
from felsight.core.errors import InputError
from felsight.streaking import Instrument

C, T0 = 6e6 + 5e4 * np.arange(16), 20.0 + np.arange(16)
GAINS = 1 + 0.2 * np.sin(np.arange(16) * 2.1)


def test_calibration_survives_outliers_gaps_disorder_and_drift(felsight):
    rng, rows = np.random.default_rng(0), []
    for energy in rng.permutation(np.arange(270, 360, 10)):
        pulse_energy = rng.uniform(1, 3)
        for tube in range(16):
            peak = (
                T0[tube]
                + np.sqrt(C[tube] / (energy - 240))
                + rng.normal(0, 0.1)
                + 40 * (energy == 280 + 10 * (tube % 8))
            )
            height = pulse_energy * (1 + tube / 15)
            rows.append(
                [
                    tube,
                    energy,
                    "" if (energy, tube) == (270, 3) else peak,
                    height * energy / 310,
                    height,
                    pulse_energy,
                ]
            )
    with Path("scan.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["tof", "photon_energy_eV", "peak_sample", "amplitude", "auger_amplitude", "xgm"], *rows]
        )
    assert felsight("streaking calibrate scan.csv -o ring.toml")["left_out"] == 17
    tubes, energies = Instrument.read("ring.toml").tubes, np.array([285.0, 310, 335])
    for found, c, t0 in zip(tubes, C, T0, strict=True):
        assert found.energy_ev(t0 + np.sqrt(c / (energies - 240))) == pytest.approx(energies, abs=0.1)
    assert tubes[15].transmission[4] / tubes[0].transmission[4] == pytest.approx(2, rel=1e-3)
    assert tubes[0].transmission[-1] / tubes[0].transmission[0] == pytest.approx(350 / 270, rel=1e-3)


def test_a_measured_scan_fits_as_well_as_its_stored_constants(felsight, reference):
    summary = felsight(
        "streaking calibrate -o ring.toml", reference / "streaking" / "euxfel_sqs_etof_calibration.csv"
    )
    assert summary["peaks"] == 160
    assert summary["rms_ev"] == pytest.approx(0.50, abs=0.01)


def table(has_auger=lambda tube, energy: False, has_peak=lambda tube: True, polarisation_deg=90):
    """The Auger line grows threefold along the scan."""
    rows = [["tof", "energy_eV", "peak_sample", "amplitude", "auger_amplitude"]]
    for tube in range(16):
        photoline = 300 * np.cos(np.radians(22.5 * tube - polarisation_deg)) ** 2
        for energy in range(280, 341, 10):
            peak = [T0[tube] + np.sqrt(C[tube] / (energy - 240)), GAINS[tube] * photoline]
            auger = GAINS[tube] * (energy - 250) if has_auger(tube, energy) else ""
            rows.append([tube, energy, *(peak if has_peak(tube) else ["", ""]), auger])
    with Path("scan.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return "scan.csv"


def levels_over_gains(result):
    levels = result["transmission"].mean(axis=1) / GAINS
    return levels / np.median(levels)


@pytest.mark.parametrize(
    "has_auger",
    [
        lambda tube, energy: tube not in (2, 3, 4),
        lambda tube, energy: tube in (0, 4, 8),
        lambda tube, energy: energy < 320 if tube % 2 else energy > 300,
    ],
)
def test_a_reference_line_that_is_missing_in_places_leaves_the_transmissions_balanced(has_auger):
    assert levels_over_gains(streaking.calibrate(table(has_auger))) == pytest.approx(1, abs=1e-3)


def test_a_polarisation_that_the_scan_contradicts_is_not_taken_for_transmission():
    result = streaking.calibrate(table(polarisation_deg=45))
    assert np.delete(levels_over_gains(result), [6, 14]) == pytest.approx(1, abs=0.02)
    assert "peaks at 4" in result.lines[-1]


def test_tubes_without_peaks_borrow_a_law_unless_they_are_most():
    result = streaking.calibrate(table(has_peak=lambda tube: tube % 8))
    assert result.summary["borrowed"] == [1, 9]
    assert result.summary["left_out"] == 0
    with pytest.raises(InputError, match="12 of the 16 tubes have peaks at fewer than 5"):
        streaking.calibrate(table(has_peak=lambda tube: tube < 4))


def test_the_scan_and_the_instrument_file_are_never_replaced(felsight):
    Path("ring.toml").write_text("energy_start_ev = 280")
    command = f"streaking calibrate {table()} --instrument ring.toml --overwrite -o"
    assert "is an input" in felsight.refusal(command, "ring.toml")
    assert "TOML" in felsight.refusal(command, "laws.h5")
