import numpy as np
import pytest

from felsight.streaking import Instrument
from felsight.streaking.simulation.images import expected_image
from felsight.streaking.simulation.interference import coherent_image
from felsight.streaking.simulation.xray_pulses import Wave, gaussian_pulse, sase_wave

HBAR_EV_FS = 0.6582


def test_two_unstreaked_spikes_give_youngs_fringes():
    ring = Instrument(energy_start_ev=95, energy_step_ev=0.05, energy_bins=201, resolution_ev=0.01)
    times, sigma_fs, delay_fs = np.arange(-4, 4, 0.05), 0.25, 3.0
    field = sum(np.exp(-(((times - at) / sigma_fs) ** 2) / 4) for at in (-delay_fs / 2, delay_fs / 2))
    wave = Wave(times, field.astype(complex), 100.0, HBAR_EV_FS / (2 * sigma_fs))
    spectrum = coherent_image(wave, 0.0, ring).sum(axis=1)
    frequency = (ring.energies_ev - 100) / HBAR_EV_FS
    expected = np.exp(-2 * (frequency * sigma_fs) ** 2) * np.cos(frequency * delay_fs / 2) ** 2
    assert spectrum == pytest.approx(expected / expected.sum(), abs=0.003 * float(spectrum.max()))


@pytest.mark.parametrize("rotation", ["increasing", "decreasing"])
def test_the_fringes_of_many_sase_pulses_average_to_the_classical_image(rotation):
    ring = Instrument(energy_start_ev=70, ellipticity=0.8, field="projection", rotation=rotation)
    rng, arrival_fs, energy_ev, fwhm_fs, bandwidth_ev = np.random.default_rng(0), 11.0, 101.0, 4.0, 5.0
    waves = [sase_wave(rng, ring, arrival_fs, energy_ev, fwhm_fs, bandwidth_ev) for _ in range(600)]
    images = [coherent_image(wave, 18.0, ring) for wave in waves]
    mean = np.average(images, axis=0, weights=[np.sum(np.abs(wave.field) ** 2) for wave in waves])
    classical = expected_image(gaussian_pulse(ring, arrival_fs, energy_ev, fwhm_fs, bandwidth_ev), 18.0, ring)
    assert np.abs(images[0] - classical).sum() > 0.3
    assert np.abs(mean - classical).sum() < 0.027
