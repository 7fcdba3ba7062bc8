import numpy as np
import pytest

from felsight import streaking
from felsight.streaking import Instrument, Noise

FAULTS = {
    "dead": lambda rng, tube: 0 * tube,
    "stuck": lambda rng, tube: np.broadcast_to(tube[0], tube.shape),
    "noise only": lambda rng, tube: rng.normal(tube.mean(), tube.std(), tube.shape),
    "gain too low": lambda rng, tube: tube / 3,
    "gain too high": lambda rng, tube: tube * 3,
}


def judged(images):
    return streaking.restore_in_full(images, model="mean")


@pytest.mark.parametrize("start", [0, 40])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_failed_tube_is_named_with_its_cause_from_when_it_fails(cause, start):
    noisy = streaking.simulate(100, Noise(background=0.05, gain_spread=0.1)).noisy
    noisy[start:, :, 5] = FAULTS[cause](np.random.default_rng(0), noisy[start:, :, 5])
    result = judged(noisy)
    (tube, causes), *others = result.summary["failed"].items()
    assert (tube, max(causes, key=causes.get), others) == (6, cause, [])
    assert (result["failed"][:, 5] != (np.arange(100) >= start)).sum() <= 3
    assert f"Detector 6: {cause}" in " ".join(result.lines)


@pytest.mark.parametrize("electrons", [100, 100_000])
@pytest.mark.parametrize("polarisation", [90, 10])
def test_dark_tubes_at_the_nodes_are_not_failures(electrons, polarisation):
    run = streaking.simulate(
        100, Noise(electrons=electrons), instrument=Instrument(polarisation_deg=polarisation)
    )
    assert not judged(run.noisy)["failed"].any()


def test_a_tube_stays_failed_in_a_last_block_of_two_shots():
    noisy = streaking.simulate(66).noisy
    noisy[:, :, 3] /= 3
    assert judged(noisy)["failed"][:, 3].all()


@pytest.mark.parametrize("dead", [[5], [4, 5, 13]])
def test_dead_tubes_are_found_in_a_single_bright_shot(dead):
    assert (
        list(judged(streaking.simulate(1, Noise(electrons=3000), failed=dead).noisy).summary["failed"])
        == dead
    )


def test_a_tube_without_data_is_rebuilt_in_that_shot_alone():
    noisy = streaking.simulate(10).noisy
    noisy[4, 7, 12] = np.nan
    result = judged(noisy)
    assert result.summary["failed"] == {13: {"no data": 1}}
    assert np.isfinite(result["restored"]).all()
