from pathlib import Path

import h5py
import numpy as np
import pytest

from felsight import InputError, streaking
from felsight.streaking import Instrument
from felsight.streaking.retrieval.waves import overlap, project, wave_taps

RING = Instrument(ellipticity=1, rotation="increasing")
PERIOD_FS = 35.36


def shots(times_fs, kick_ev, count=6, electrons=20_000, sense=1):
    """Electron by electron, with none of the package's forward model.

    `times_fs(rng, n)` draws emission times.
    """
    rng, images = np.random.default_rng(0), []
    shares = np.sin(np.radians(22.5 * np.arange(16))) ** 2
    for _ in range(count):
        tube = rng.choice(16, electrons, p=shares / shares.sum())
        angle = np.radians(22.5 * tube) - sense * 2 * np.pi * times_fs(rng, electrons) / PERIOD_FS
        energy = rng.normal(30, 1, electrons) + kick_ev * np.cos(angle)
        images.append(np.histogram2d(energy, tube, (np.arange(61) - 0.5, np.arange(17)))[0])
    return np.array(images)


def one_spike(rng, count):
    return rng.normal(10, 2, count)


def strong_then_weak(rng, count):
    return rng.normal(np.where(rng.random(count) < 0.7, 10, 16), 0.8)


def test_overlap_is_the_transpose_of_projection():
    rng = np.random.default_rng(0)
    spectra = np.pad(rng.random((5, 30), np.float32), [(0, 0), (1, 1)])
    image = rng.random((4, 52), np.float32)
    taps = wave_taps(rng.uniform(-1, 1, (5, 4)), 8.0, 10)
    streaks = np.empty_like(image)
    back = np.empty((5, 30), np.float32)
    project(spectra, np.arange(5), *taps, streaks)
    for phase in range(5):
        overlap(image, phase, *taps, back[phase])
    assert (streaks * image).sum() == pytest.approx((spectra[:, 1:-1] * back).sum(), rel=1e-5)


@pytest.mark.parametrize("method", ["likelihood", "pacman"])
def test_a_gaussian_pulse_gives_its_kick_time_and_duration(method):
    result = streaking.pulses(shots(one_spike, 17.3, 2), RING, method=method)
    time = result.quantities["profile"].axes[0].values
    assert result["kick"] == pytest.approx(17.3, abs=0.4)
    assert result["profile"] @ time / result["profile"].sum(axis=1) == pytest.approx(10, abs=0.3)
    if method == "likelihood":
        assert result["duration"] == pytest.approx(2 * 2.355, rel=0.1)
        assert result["trusted"].all()
        assert result["spikes"].tolist() == [1, 1]


@pytest.mark.parametrize(("rotation", "sense"), [("increasing", 1), ("decreasing", -1)])
def test_two_spikes_come_out_in_their_order(rotation, sense):
    result = streaking.pulses(
        shots(strong_then_weak, 20, sense=sense), RING.model_copy(update={"rotation": rotation})
    )
    time, profile = result.quantities["profile"].axes[0].values, result["profile"].mean(axis=0)
    assert (result["spikes"] == 2).all()
    assert profile[(time > 7) & (time < 13)].sum() / profile.sum() == pytest.approx(0.7, abs=0.03)
    assert profile[(time > 13) & (time < 19)].sum() / profile.sum() == pytest.approx(0.3, abs=0.03)


def test_background_does_not_lengthen_a_pulse():
    images = shots(one_spike, 17.3, 12, 1000) + np.random.default_rng(0).poisson(0.3, (12, 60, 16))
    result = streaking.pulses(images, RING)
    assert np.median(result["rms_duration"]) == pytest.approx(2, rel=0.15)
    assert result["trusted"].mean() > 0.9


def test_the_sense_of_rotation_is_never_guessed():
    with pytest.raises(InputError, match="sense of rotation"):
        streaking.pulses(shots(one_spike, 10, 1), Instrument())


def test_failed_tubes_do_not_enter_the_fit():
    images = shots(one_spike, 17.3)
    images[:, :, [3, 4, 12]] = np.random.default_rng(0).poisson(500, (6, 60, 3))
    assert streaking.pulses(images, RING, [4, 5, 13])["kick"] == pytest.approx(17.3, abs=0.3)


@pytest.mark.parametrize(
    ("images", "flag"),
    [
        (shots(one_spike, 0.5), "unresolved"),
        (shots(lambda rng, n: rng.uniform(0, PERIOD_FS, n), 15), "fills_period"),
        (shots(one_spike, 17)[:, :, [0, 9, 2, 11, 4, 13, 6, 15, 8, 1, 10, 3, 12, 5, 14, 7]], "poor_fit"),
        (np.zeros((2, 60, 16)), "blank"),
        (np.random.default_rng(0).poisson(np.geomspace(0.01, 3, 6)[:, None, None], (6, 60, 16)), "blank"),
        (np.random.default_rng(0).normal(size=(6, 60, 16)), "blank"),
    ],
)
def test_a_shot_that_cannot_give_a_pulse_is_flagged(images, flag):
    result = streaking.pulses(images, RING)
    assert result[flag].all()
    assert not result["trusted"].any()
    assert all(np.isfinite(quantity.data).all() for quantity in result.quantities.values())


def test_kicks_of_another_simulators_shots_are_found(felsight, reference, stored):
    folder = reference / "streaking"
    felsight(
        "streaking pulses -o out.h5 --dataset counts",
        folder / "electron_counts.h5",
        "--instrument",
        folder / "circular.toml",
    )
    with h5py.File(folder / "electron_counts.h5") as file:
        errors = np.abs(stored("out.h5", "kick") - file["kick_ev"][()])
    assert np.median(errors) <= 0.3
    assert (errors <= 1).mean() >= 0.9


def test_design_shows_that_a_sparser_ring_loses_more(felsight):
    Path("=8.toml").write_text(f"angles_deg = {list(range(0, 360, 45))}")
    Path("24.toml").write_text(f"angles_deg = {list(range(0, 360, 15))}")
    found = felsight("streaking design =8.toml 24.toml -o rings.csv --shots 25 --most-failed 2")
    sparse, dense = np.reshape(found["image_error"], (2, 3))
    assert sparse[2] - sparse[0] > 2 * abs(dense[2] - dense[0])
    assert "\n'=8,0," in Path("rings.csv").read_text()
