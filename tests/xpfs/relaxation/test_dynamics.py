import csv
from pathlib import Path

import numpy as np
import pytest

from felsight.xpfs.relaxation.decay import exposure_average, fit_delays

SCAN = "xpfs dynamics run.h5 -o out.h5 --delay entry/delay --split entry/split"
COUNTS = "--method counts --dataset entry/photons"


def test_the_exposure_integral_matches_its_closed_form():
    x = np.array([0.01, 1, 30, 3000])
    assert exposure_average(x, {"log_tau": 0, "stretch": 1}) == pytest.approx(
        (np.exp(-2 * x) - 1 + 2 * x) / (2 * x**2), rel=1e-4
    )


def test_the_error_of_tau_is_its_scatter():
    rng, delays = np.random.default_rng(0), np.array([-2, -1, 0, 1, 2, 4, 8, 16, 32.0])
    split = np.array([[0, 0], [1, 1], *[[0.5, 0.26]] * 7])
    beta = np.append([0.4, 0.6], 0.26 + 0.48 * np.sqrt(0.24) * 0.8 * np.exp(-2 * (delays[2:] / 10) ** 1.3))
    taus, errors = np.transpose(
        [fit_delays(delays, rng.normal(beta, 0.003), np.full(9, 0.003), split, {}).tau for _ in range(60)]
    )
    assert np.mean(taus) == pytest.approx(10, rel=0.02)
    assert np.std(taus) == pytest.approx(np.mean(errors), rel=0.25)


def test_a_delay_scan_gives_its_relaxation_time_from_raw_frames(felsight, stored):
    felsight(
        "xpfs simulate -o run.h5 --frames 2000 --kbar 1 --modes 1 --jitter 0.2 --tau 6 --stretch 1.5 "
        "--delays 0,1,2,3,5,8,20 --split 0.4 --split-jitter 0.15 --overlap 0.8"
    )
    found = felsight(SCAN, "--detector paper --time-unit ps")
    for name, true in (("tau", 6), ("stretch", 1.5), ("overlap", 0.8), ("beta1", 1)):
        assert abs(found[name][0] - true) < 3 * found[f"{name}_errors"][0] < 0.5 * true
    assert stored("out.h5", "isf")[0] == pytest.approx(
        np.exp(-2 * (np.array([0, 1, 2, 3, 5, 8, 20]) / 6) ** 1.5), abs=0.07
    )
    with Path("out.csv").open() as file:
        assert [float(row["tau (ps)"]) for row in csv.DictReader(file)] == [found["tau"][0]] * 7


def test_an_exposure_series_gives_its_relaxation_time(felsight):
    felsight("xpfs simulate -o run.h5 --frames 500 --kbar 2 --modes 2 --tau 3 --exposures 0.3,1,3,10,30")
    found = felsight("xpfs dynamics run.h5 -o out.h5 --exposure entry/exposure", COUNTS)
    assert abs(found["tau"][0] - 3) < 3 * found["tau_errors"][0] < 1


def test_nothing_about_the_two_pulses_is_assumed(felsight):
    felsight("xpfs simulate -o run.h5 --frames 600 --kbar 2 --modes 2 --tau 6 --delays 1,3,9,27")
    paired = f"{COUNTS} --keep entry/split>0 --keep entry/split<1"
    assert "--split" in felsight.refusal("xpfs dynamics run.h5 -o out.h5 --delay entry/delay")
    assert "Give --beta1" in felsight.refusal(SCAN, paired)
    assert "Give --overlap" in felsight.refusal(SCAN, COUNTS)
    found = felsight(SCAN, paired, "--beta1 0.5 --beta2 0.5 --overlap 1")
    assert abs(found["tau"][0] - 6) < 3 * found["tau_errors"][0]


def test_a_sample_that_does_not_move_gets_no_relaxation_time(felsight):
    felsight("xpfs simulate -o run.h5 --frames 300 --kbar 1 --tau 1e9 --delays 0,1,3,9")
    assert "do not bound τ" in felsight.text(SCAN, COUNTS)


def test_three_measured_exposures_fit_one_decay_in_each_ring(felsight, reference):
    folder = reference / "xpfs" / "maxipix"
    found = felsight(
        "xpfs dynamics -o out.h5 --method counts --exposure exposure_s", *folder.glob("exposure_*.h5"),
        "--q 0.003,0.004,0.005,0.006 --dq 0.0002 --centre 118.31,125.01 --distance-mm 2140 --pixel-um 55 "
        "--energy-kev 8.1035",
        "--flatfield", folder / "flatfield.npy", "--bad-pixels", folder / "bad_pixels.npy",
    )  # fmt: skip
    # The contrast falls about fourfold from 50 to 800 µs, so τ lies between them.
    assert all(50e-6 < tau < 800e-6 for tau in found["tau"])
    assert max(found["chi2"]) < 4
