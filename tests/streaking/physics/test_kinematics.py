"""The kinematics, against Newton's law in SI units and against directions traced one by one."""

import numpy as np
import pytest
from scipy.constants import e, electron_mass
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import eval_legendre

from felsight.streaking import Instrument
from felsight.streaking.physics.kinematics import momentum, streak_vector, streaked_electron, yield_swing
from felsight.streaking.physics.orientation import dipole_basis, dipole_peak_rad, dipole_slope, fit_dipole


def at_tube(kinetic_ev, push, tube_rad, beta2):
    """The shift and the yield, for a push x + iy and a polarisation along x."""
    seen = push * np.exp(-1j * tube_rad)
    return streaked_electron(kinetic_ev, seen.real, seen.imag, np.cos(tube_rad), np.sin(tube_rad), beta2)


@pytest.mark.parametrize("launch_rad", [0.0, 1.0, 2.9])
def test_an_electron_gains_the_energy_that_newtons_law_gives(launch_rad):
    kinetic_ev, kick_ev, birth_rad, omega = 100.0, 30.0, 0.4, 2 * np.pi / 35e-15
    initial_si = np.sqrt(2 * electron_mass * e * kinetic_ev)
    potential_si = kick_ev * electron_mass / initial_si

    def force(phase, _):
        """Per radian, of a circular laser whose vector potential fades away after the birth."""
        potential = -potential_si * np.exp(1j * phase - ((phase - birth_rad) / 8) ** 2)
        field = -omega * potential * (1j - (phase - birth_rad) / 32)
        return [-e * field / omega / initial_si]

    path = solve_ivp(force, (birth_rad, 50), [np.exp(1j * launch_rad)], rtol=1e-10, atol=1e-12)
    final_si = initial_si * path.y[0, -1]
    push = kick_ev / momentum(kinetic_ev) * streak_vector(birth_rad, 1.0, 0.0, False)
    shift, _ = at_tube(kinetic_ev, push, np.angle(final_si), 0.0)
    assert kinetic_ev + shift == pytest.approx(abs(final_si) ** 2 / (2 * electron_mass * e), rel=1e-8)


@pytest.mark.parametrize("beta2", [2.0, 0.7, -1.0])
@pytest.mark.parametrize("tube_rad", [0.3, 1.9, 4.0])
def test_the_yield_is_the_emission_into_the_directions_that_end_in_the_tube(beta2, tube_rad):
    initial, push, step = 12.0, 3 * np.exp(0.8j), 1e-5

    def final(launch):
        return initial * np.exp(1j * launch) + push

    launch = brentq(lambda at: np.angle(final(at) * np.exp(-1j * tube_rad)), tube_rad - 1, tube_rad + 1)
    in_plane = 2 * step / np.angle(final(launch + step) / final(launch - step))
    # The push leaves the momentum out of the plane alone, so angles out of it shrink by p₀ / p.
    out_of_plane = abs(final(launch)) / initial
    emission = (1 + beta2 * eval_legendre(2, np.cos(launch))) / 3
    _, found = at_tube(initial**2 / 2, push, tube_rad, beta2)
    assert found == pytest.approx(emission * in_plane * out_of_plane, rel=1e-8)


def test_the_papers_ring_emits_as_sine_squared():
    ring = Instrument()
    assert ring.emission == pytest.approx(np.sin(ring.angles_rad) ** 2, abs=1e-12)


def test_the_swing_is_the_exact_yields_first_order():
    ring, kinetic_ev = Instrument(polarisation_deg=0, beta2=1.3), 100.0
    angles, push = ring.angles_rad, 1e-6 * np.exp(0.8j)
    exact = np.array([at_tube(kinetic_ev, push * np.sqrt(2 * kinetic_ev), at, 1.3)[1] for at in angles])
    slope = dipole_slope(dipole_basis(angles), fit_dipole(ring.emission, np.ones(16, bool), angles))
    seen = push * np.exp(-1j * angles)
    swing = yield_swing(seen.real, seen.imag, ring.emission, slope)
    assert swing == pytest.approx(exact - ring.emission, abs=1e-11)


@pytest.mark.parametrize(("beta2", "peak_deg"), [(1.5, 25), (-0.5, 115)])
def test_a_dipoles_peak_is_found_without_its_failed_tubes(beta2, peak_deg):
    ring, healthy = Instrument(polarisation_deg=25, beta2=beta2), np.arange(16) % 5 > 0
    weights = fit_dipole(np.where(healthy, ring.emission, 99), healthy, ring.angles_rad)
    assert np.degrees(dipole_peak_rad(weights)) % 180 == pytest.approx(peak_deg, abs=1e-4)
    assert ring.emission_peak_deg == peak_deg
