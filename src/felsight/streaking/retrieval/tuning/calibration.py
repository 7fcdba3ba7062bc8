"""The instrument that a run's first shots show, starting from what its file gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtri

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.kinematics import FWHM_PER_SIGMA
from felsight.streaking.physics.orientation import fit_dipole
from felsight.streaking.retrieval.fitter import PulseFitter
from felsight.streaking.retrieval.intervals import Interpreter, RingErrors
from felsight.streaking.retrieval.tuning.joint_fit import Estimate
from felsight.streaking.retrieval.tuning.noise import rough_noise
from felsight.streaking.retrieval.tuning.other_lines import with_other_lines
from felsight.streaking.retrieval.tuning.trial import Trial
from felsight.streaking.retrieval.tuning.unknowns import Unknown, Values, expecting, unknowns_of

# A few shots bring the instrument near, and all of them then settle it.
_FIRST_SHOTS, MOST_SHOTS = 40, 192
# The chance that noise alone contradicts a value that was given rightly.
_FALSE_ALARM = 1e-5
# An ellipse that is known no better than this leaves kicks and times too uncertain to trust.
_KNOWN_ELLIPSE = 0.04
# The two forms of the field are told apart only on an ellipse flatter than this, and by this much merit.
_CLEARLY_ELLIPTICAL, _FIELD_GAIN = 0.85, 25.0
# The emission is looked for elsewhere if the tubes' yields put it this far from the file's.
_FAR_POLARISATION_DEG, _FAR_BETA2 = 15.0, 0.8


@dataclass(frozen=True)
class Calibration:
    given: Instrument
    fitter: PulseFitter
    shots: int = 0
    streaked_shots: int = 0
    # The keys that the shots gave, and those among them whose given values they contradict.
    measured: tuple[str, ...] = ()
    contradicted: tuple[str, ...] = ()
    estimate: Estimate | None = None

    @property
    def knows_ellipse(self) -> bool:
        return "ellipticity" in self.measured or _gives_ellipse(self.given)

    @property
    def keys(self) -> dict[str, Any]:
        """As an instrument file holds them. What neither the file nor the shots gave stays out."""
        values = self.fitter.instrument.model_dump(mode="json", exclude_none=True)
        given = self.given.model_dump(mode="json", exclude_none=True, exclude_unset=True)
        return given | {key: values[key] for key in self.measured}


def _gives_ellipse(instrument: Instrument) -> bool:
    given = instrument.model_fields_set
    return "ellipticity" in given and ("tilt_deg" in given or instrument.ellipticity == 1)


def _emission_shown(images: FloatArray, failed: BoolArray, instrument: Instrument) -> Values:
    """The polarisation and β₂ that the tubes' yields suggest, if they lie far from the instrument's."""
    mean = images.sum(axis=0) / (~failed).sum(axis=0).clip(1)
    yields = (mean - np.quantile(mean, 0.1, axis=0)).sum(axis=0)
    level, *swing = fit_dipole(yields[None], ~failed.all(axis=0)[None], instrument.angles_rad)[0]
    # The pattern swings by 3β₂ / (4 + β₂) of its mean. A negative β₂ is a positive one turned by 90°.
    sign = -1 if instrument.beta2 < 0 else 1
    depth = sign * min(np.hypot(*swing) / max(level, 1e-30), 1)
    beta2, angle = 4 * depth / (3 - depth), np.degrees(np.angle(sign * complex(*swing))) / 2
    turn = (angle - instrument.polarisation_deg + 90) % 180 - 90
    if abs(turn) * abs(depth) < _FAR_POLARISATION_DEG and abs(beta2 - instrument.beta2) < _FAR_BETA2:
        return {}
    return {"polarisation": np.array([instrument.polarisation_deg + turn]), "beta2": np.array([beta2])}


def _first_trial(images: FloatArray, failed: BoolArray, given: Instrument, largest_kick_ev: float) -> Trial:
    base = given if "field" in given.model_fields_set else given.model_copy(update={"field": "projection"})
    unknowns = expecting(unknowns_of(given), _emission_shown(images, failed, given))
    values = {name: unknown.expected.clip(unknown.low, unknown.high) for name, unknown in unknowns.items()}
    few = slice(None, None, -(-len(images) // _FIRST_SHOTS))
    trial = Trial(
        images[few], failed[few], largest_kick_ev, base, unknowns, values, rough_noise(images, failed)
    )
    # With many Gaussians, each shot would bend to fit a wrong instrument, and tell less about it.
    return trial.improved(3, most_gaussians=2).improved(5)


def _with_better_field(trial: Trial, given: Instrument) -> Trial:
    """The paper's ε is the square root of its field's ratio of axes."""
    ellipse = trial.values["ellipse"]
    ellipticity = 1 - float(np.hypot(*ellipse))
    # Files that gave an ellipse and no field have always meant the paper's.
    meant_paper = _gives_ellipse(given) and given.ellipticity < 1 and "field" not in given.model_fields_set
    if not 0 < ellipticity < (1 if meant_paper else _CLEARLY_ELLIPTICAL):
        return trial
    field, power = ("projection", 2.0) if trial.base.field == "paper" else ("paper", 0.5)
    values = trial.values | {"ellipse": ellipse * (1 - ellipticity**power) / (1 - ellipticity)}
    other = replace(trial, base=trial.base.model_copy(update={"field": field}), values=values)
    other = other.improved(4, with_noise=False)
    needed = _FIELD_GAIN
    if meant_paper and abs(other.fitter.instrument.ellipticity - given.ellipticity) < abs(
        ellipticity - given.ellipticity
    ):
        needed = -_FIELD_GAIN
    return other if other.merit - trial.merit > needed else trial


def _contradicts(estimate: Estimate, name: str, given: Unknown) -> bool:
    apart = estimate.values[name] - given.expected
    covariance = estimate.covariances[name] + given.tolerance**2 * np.eye(len(apart))
    return bool(apart @ np.linalg.solve(covariance, apart) > chdtri(len(apart), _FALSE_ALARM))


def _shown_keys(trial: Trial, estimate: Estimate, held: frozenset[str], streaked: int) -> list[str]:
    """The keys whose unknowns the shots have narrowed to under half of their spread."""
    shown = []
    for name, unknown in trial.unknowns.items():
        errors = np.sqrt(np.diag(estimate.covariances[name]))
        enough = _KNOWN_ELLIPSE if name == "ellipse" else unknown.spread / 2
        needs_streaks = name in ("ellipse", "curvature", "auger_lifetime")
        if (
            unknown.key
            and name not in held
            and np.median(errors) < enough
            and (streaked or not needs_streaks)
        ):
            shown += [unknown.key, "tilt_deg", "field"] if name == "ellipse" else [unknown.key]
    return list(dict.fromkeys(shown))


def _ring_errors(estimate: Estimate, instrument: Instrument) -> RingErrors:
    covariances, step = estimate.covariances, instrument.energy_step_ev
    once_round = np.exp(1j * instrument.angles_rad) * 2 / len(instrument.angles_deg)
    push_variance = (once_round.conj() @ covariances["offsets"] @ once_round).real / 2
    resolution = np.exp(estimate.values["resolution"][0]) / FWHM_PER_SIGMA / step
    return RingErrors(
        scale=float(np.sqrt(RingErrors().scale ** 2 + np.trace(covariances["ellipse"]))),
        kick=float(np.sqrt(push_variance) / step),
        line_variance=float(2 * resolution**2 * np.sqrt(covariances["resolution"][0, 0])),
    )


def calibrate(
    images: FloatArray, failed: BoolArray, given: Instrument, largest_kick_ev: float
) -> Calibration:
    """From shots that hold signal. Given values are kept unless the shots clearly contradict them."""
    if not len(images):
        return Calibration(given, PulseFitter(given, largest_kick_ev))
    images, failed = images[:MOST_SHOTS], failed[:MOST_SHOTS]
    trial = _first_trial(images, failed, given, largest_kick_ev)
    unlisted = [key for key in ("satellites_ev", "auger_lines_ev") if key not in given.model_fields_set]
    trial = _with_better_field(with_other_lines(trial, unlisted), given)
    trial = replace(trial, images=images, failed=failed, noise=trial.noise_in(trial.fits))

    stated = {
        name: unknown
        for name, unknown in unknowns_of(given).items()
        if getattr(given, unknown.key, None) is not None and unknown.key in given.model_fields_set
    }
    evidence = trial.evidence(trial.fits)
    free = evidence.estimate()
    wrong = {unknown.key for name, unknown in stated.items() if _contradicts(free, name, unknown)}
    held = frozenset(name for name, unknown in stated.items() if unknown.key not in wrong)
    if not _gives_ellipse(given):
        held -= {"ellipse"}
        close = abs(1 - np.hypot(*free.values["ellipse"]) - given.ellipticity) < _KNOWN_ELLIPSE
        wrong -= {"ellipticity"} if close else set()
    unknowns = expecting(trial.unknowns, {name: stated[name].expected for name in held})
    estimate = replace(evidence, unknowns=unknowns).estimate(held)
    noise = trial.noise_in(trial.fits)
    last = replace(trial, unknowns=unknowns, values=estimate.values)
    fits = last.refitted(trial.fits)
    estimate = last.evidence(fits).estimate(held)

    fitter = replace(last.fitter_at(estimate.values), noise=noise, ring_errors=_ring_errors(estimate, given))
    streaked = sum(Interpreter(fitted, last.fitter.optics, RingErrors()).is_resolved for fitted in fits)
    measured = _shown_keys(last, estimate, held, streaked)
    if "field" in given.model_fields_set and given.field != last.base.field:
        wrong.add("field")
    lines = [key for key in unlisted if getattr(fitter.instrument, key)]
    measured = list(dict.fromkeys([*measured, *lines, *sorted(wrong)]))
    return Calibration(given, fitter, len(images), streaked, tuple(measured), tuple(sorted(wrong)), estimate)
