import h5py
import numpy as np
import pytest

from felsight import streaking
from felsight.streaking import Instrument, Noise, detector_image
from felsight.streaking.physics.failures import SCENARIOS
from felsight.streaking.physics.forward import streak_pattern
from felsight.streaking.simulation.images import expected_image
from felsight.streaking.simulation.shots import joined_shots, simulate_batches
from felsight.streaking.simulation.xray_pulses import gaussian_pulse
from felsight.streaking.tubes.baselines import mean_of_neighbours


def point(energy, phase):
    spectrogram = np.zeros((60, 80))
    spectrogram[energy, phase] = 1
    return spectrogram


def test_the_authors_images_are_reproduced(reference):
    cases = np.load(reference / "streaking" / "forward_cases.npz")
    for spectrogram, kick, image in zip(cases["spectrogram"], cases["kick_ev"], cases["image"], strict=True):
        assert np.abs(detector_image(spectrogram, kick) - image).max() < 2e-5 * image.max()


def test_the_image_is_the_papers_sum_written_out():
    spectrogram, kick = np.random.default_rng(0).random((60, 80)), 37.3
    e, angle, k, phase = np.ix_(
        np.arange(60), np.radians(22.5 * np.arange(16)), np.arange(60), np.linspace(0, 2 * np.pi, 80)
    )
    ellipse = 0.73**2 / ((0.73 * np.cos(phase - 3 * np.pi / 8)) ** 2 + np.sin(phase - 3 * np.pi / 8) ** 2)
    waves = np.sin(angle) ** 2 * np.exp(-0.5 * (2.35 * (e - k - kick * np.cos(angle - phase) * ellipse)) ** 2)
    assert detector_image(spectrogram, kick) == pytest.approx(
        (waves * spectrogram).sum(axis=(2, 3)), rel=2e-5, abs=2e-5
    )


def test_zero_kick_gives_every_detector_the_same_spectrum():
    image = detector_image(point(20, 33), 0, Instrument(beta2=0))
    assert np.allclose(image, image[:, :1])
    assert image[19:22, 0] / image[20, 0] == pytest.approx([1 / 16, 1, 1 / 16], rel=0.02)


def test_a_projected_field_reaches_its_two_semi_axes():
    pattern = streak_pattern(Instrument(ellipticity=0.6, tilt_deg=45, field="projection"))
    assert pattern.max(axis=0)[[2, 6]] == pytest.approx([1, 0.6], abs=1e-3)


def test_the_mean_model_scores_what_the_paper_reports():
    run = joined_shots(simulate_batches(2000, None, failures=SCENARIOS["1-3"]))
    errors = ((mean_of_neighbours(run.noisy, run.failed) - run.clean) ** 2).mean(axis=(1, 2))
    assert (errors.mean(), errors.std()) == pytest.approx((7.77e-2, 1.22e-2), abs=8e-4)


def test_the_protocols_images_match_an_independent_set(reference):
    with h5py.File(reference / "streaking" / "paper_protocol.h5") as file:
        theirs = file["clean"][()].astype(float)
    ours = streaking.simulate(3000, None).clean
    for statistic in (np.mean, np.std, lambda images: np.diff(images, axis=1).std()):
        assert statistic(ours) == pytest.approx(statistic(theirs), rel=0.04)


def test_related_failures_are_neighbours_or_opposites():
    failed = SCENARIOS["1-3"].draw(np.random.default_rng(0), 3000, 16)
    first, second = np.nonzero(failed[failed.sum(axis=1) == 2])[1].reshape(-1, 2).T
    assert set(second - first) == {1, 8, 15}
    assert np.bincount(failed.sum(axis=1)) == pytest.approx([0, 1000, 1000, 1000], abs=90)


@pytest.mark.parametrize(("spread", "electronic"), [(0, 0), (0.5, 0), (0, 1.5)])
def test_physical_noise_has_the_variance_of_its_parts(spread, electronic):
    run = streaking.simulate(300, Noise(electrons=2000, pulse_height_spread=spread, electronic=electronic))
    assert run.noisy.sum(axis=(1, 2)).mean() == pytest.approx(2000, rel=0.005)
    assert ((run.noisy - run.clean) ** 2).mean() == pytest.approx(
        2000 / 960 * (1 + spread**2) + electronic**2, rel=0.015
    )
    assert (run.noisy.min() < 0) == (electronic > 0)


def test_background_spikes_and_gains_change_the_shots_and_not_the_truth():
    def simulate(**noise):
        return streaking.simulate(200, Noise(electrons=5000, **noise))

    assert simulate(background=0.3).noisy.sum() / simulate().clean.sum() == pytest.approx(1.3, rel=0.003)
    assert (simulate(spike_probability=0.02).noisy[:, :, 0] > 0).mean() == pytest.approx(0.02, abs=0.004)
    ring = Instrument(beta2=0)
    runs = [
        streaking.simulate(1, Noise(electrons=1e6, gain_spread=0.2), instrument=ring, seed=seed)
        for seed in range(40)
    ]
    logs = np.log([run.noisy[0].sum(axis=0) / run.clean[0].sum(axis=0) for run in runs])
    assert np.sqrt(logs.var(axis=1, ddof=1).mean()) == pytest.approx(0.2, rel=0.08)


def test_a_streak_has_exact_energies_and_yields():
    ring = Instrument(ellipticity=1, beta2=0, energy_start_ev=70.5)
    image = expected_image(gaussian_pulse(ring, 0, 100, 1), 20, ring)
    means, yields = ring.energies_ev @ image / image.sum(axis=0), image.sum(axis=0)
    # The push is a tenth of the momentum. It lies along tube 1, across tube 5, and against tube 9.
    assert means[[0, 4, 8]] == pytest.approx([121, 99, 81], abs=0.1)
    assert yields[0] / yields[8] == pytest.approx((1.1 / 0.9) ** 2, rel=0.002)


def test_a_large_kick_leaves_no_false_fringes():
    ring = Instrument(ellipticity=1, beta2=0, energy_bins=200, energy_start_ev=1e5, resolution_ev=1)
    spectrum = expected_image(gaussian_pulse(ring, 0, ring.centre_ev, 4), 90, ring)[:, 4]
    # The streak sweeps past this tube, so an electron born at t gains 90 eV × sin(ωt).
    middle = slice(40, 160)
    sines = (ring.energies_ev[middle] - ring.centre_ev) / 90
    times_fs = np.arcsin(sines) / ring.angular_frequency_per_fs
    expected = np.exp(-4 * np.log(2) * (times_fs / 4) ** 2) / np.sqrt(1 - sines**2)
    assert spectrum[middle] / spectrum[middle].sum() == pytest.approx(expected / expected.sum(), rel=0.01)


def test_resolution_widens_every_tube_and_acceptance_only_those_that_the_streak_sweeps():
    def variances(**keys):
        ring = Instrument(ellipticity=1, beta2=0, energy_start_ev=2000, **keys)
        image = expected_image(gaussian_pulse(ring, 0, ring.centre_ev, 0.7), 20, ring)
        return np.array([np.cov(ring.energies_ev, aweights=image[:, tube], ddof=0) for tube in (0, 4)])

    assert variances(resolution_ev=3) - variances() == pytest.approx(8 / 2.355**2, rel=0.002)
    assert variances(acceptance_deg=5) - variances() == pytest.approx(
        [0, (20 * np.radians(5)) ** 2 / 3], abs=0.01
    )


def test_a_run_stores_its_true_durations_and_delays():
    run = streaking.simulate(4, pulse="double", fwhm=1, delay=6)
    assert run.delay == pytest.approx(6)
    assert run.duration == pytest.approx(7, abs=0.006)
    assert run.rms_duration == pytest.approx(np.hypot(3, 1 / 2.355), rel=1e-4)


def test_the_command_and_the_function_make_the_same_shots(felsight, stored):
    felsight("streaking simulate -o run.h5 --shots 3")
    assert np.array_equal(stored("run.h5", "noisy"), streaking.simulate(3).noisy)
