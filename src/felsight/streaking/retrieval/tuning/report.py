"""Report a run's calibration, in words and as quantities."""

import numpy as np

from felsight.core.findings import Findings, Quantities, Quantity
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.retrieval.tuning.calibration import PulseCalibration

# Each tube's numbers: the instrument's key, the quantity's name, and its title and units.
_PER_TUBE = (
    ("tube_gains", "tube_gain", "gains", ""),
    ("tube_offsets_ev", "tube_offset", "offsets", "eV"),
    ("resolution_ev", "tube_resolution", "resolutions", "eV"),
)
# An ellipse that is rounder than this has no tilt to speak of.
_ROUND = 0.99


def _text(value: object) -> str:
    if isinstance(value, tuple):
        if len(value) < 5:
            return f"[{', '.join(map(_text, value))}]"
        return f"{min(value):.3g} to {max(value):.3g}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _laser(calibration: PulseCalibration) -> list[str]:
    found, words = calibration.fitter.instrument, []
    assert calibration.estimate
    if "ellipticity" in calibration.measured:
        error = np.sqrt(np.trace(calibration.estimate.covariances["ellipse"]) / 2)
        words.append(f"ellipticity {found.ellipticity:.3f} ± {error:.3f}")
        if found.ellipticity < _ROUND:
            words.append(f'tilt {found.tilt_deg:.1f}°, field "{found.field}"')
    if "binding_energy_ev" in calibration.measured:
        relative = calibration.estimate.error("curvature") / calibration.estimate.values["curvature"][0]
        kinetic = found.centre_kinetic_ev
        words.append(f"kinetic energy {kinetic:.0f} ± {relative * kinetic:.1f} eV at the window's centre")
    if "polarisation_deg" in calibration.measured:
        words.append(f"polarisation {found.polarisation_deg:.1f}°")
    if "beta2" in calibration.measured:
        words.append(f"β₂ {found.beta2:.2f}")
    return words


def _other_lines(found: Instrument) -> list[str]:
    words = [f"a satellite at {offset:+.1f} eV ({share:.1%})" for offset, share in found.satellites]
    words += [f"an Auger line at {line.energy_ev:.1f} eV ({line.share:.1%})" for line in found.auger_lines]
    if found.auger_lines:
        words.append(f"a lifetime of {found.auger_lifetime_fs:.2f} fs")
    return words


def _not_shown(given: Instrument) -> str:
    acceptance = f"± {given.acceptance_deg:g}°"
    if "acceptance_deg" not in given.model_fields_set:
        acceptance = "taken as 0; a wider one lengthens the shortest pulses, so give acceptance_deg"
    wavelength = f"{given.wavelength_um:g} µm"
    if "wavelength_um" not in given.model_fields_set:
        wavelength = f"taken as {wavelength}; all times are in proportion to wavelength_um"
    return (
        f"Shots cannot show the sense of rotation ({given.rotation}), the wavelength ({wavelength}) "
        f"or the tubes' acceptance ({acceptance})."
    )


def _lines(calibration: PulseCalibration, tubes: Quantities) -> list[str]:
    found, given = calibration.fitter.instrument, calibration.given
    ranges = [
        f"{words} {tubes[name].data.min():.2f} to {tubes[name].data.max():.2f} {units}".strip()
        for key, name, words, units in _PER_TUBE
        if key in calibration.measured
    ]
    parts = {
        f"Measured on {calibration.shots:,} shots": _laser(calibration) if calibration.estimate else [],
        "Tubes": ranges,
        "Other lines": _other_lines(found),
    }
    lines = [f"{heading}: {', '.join(words)}." for heading, words in parts.items() if words]
    lines += [
        f"The shots contradict {key} = {_text(getattr(given, key))}. "
        f"The measured {_text(getattr(found, key))} was used."
        for key in calibration.contradicted
    ]
    if calibration.shots and not calibration.knows_ellipse:
        lines.append(
            f"The {calibration.streaked_shots:,} streaked shots at the run's start do not show the laser's "
            "ellipse. Give ellipticity and tilt_deg, or an instrument file saved from a longer run."
        )
    return [*lines, _not_shown(given)]


def calibration_findings(calibration: PulseCalibration) -> Findings:
    found = calibration.fitter.instrument
    values = found.transmission.mean(axis=0), found.offsets_ev, found.resolutions_ev
    tubes = {
        name: Quantity(value, f"The tubes' {words}, as used", units, axes=(found.detector_axis,))
        for (_, name, words, units), value in zip(_PER_TUBE, values, strict=True)
    }
    summary = {
        "instrument": calibration.keys,
        "measured_keys": list(calibration.measured),
        "contradicted_keys": list(calibration.contradicted),
        "calibration_shots": calibration.shots,
        "signal_of_one_electron": calibration.fitter.noise.electron,
    }
    return Findings(tubes, summary, _lines(calibration, tubes))
