"""Weights that are moved to another ring, before any training on it."""

import numpy as np
import pytest

from felsight.learning.model import load_model
from felsight.streaking import Instrument
from felsight.streaking.restoration.features import TYPICAL
from felsight.streaking.restoration.ring_runtime import RingRuntime
from felsight.streaking.restoration.scope import Scope
from felsight.streaking.training.task import restoration_task

START = load_model("streaking", "default")


def task_for(ring):
    return restoration_task(Scope(noise="physical", instrument=ring), START.card.architecture)


def error(ring, weights):
    """The weighted MSE on that ring, as a share of the raw shots'."""
    planes, clean, share = task_for(ring).batch(np.random.default_rng(0), 128)
    restored = RingRuntime(weights, TYPICAL["physical"])(planes)
    return (share * (restored[:, 0] - clean) ** 2).mean() / (share * (planes[:, 0] - clean) ** 2).mean()


def test_weights_for_the_same_ring_stay_as_they_are():
    moved = task_for(Instrument()).adapted(START)
    assert all(np.array_equal(moved[name], values) for name, values in START.weights().items())


@pytest.mark.parametrize("ring", [Instrument(energy_bins=72), Instrument(angles_deg=list(range(0, 360, 18)))])
def test_moved_weights_restore_other_bins_and_tubes_nearly_as_well(ring):
    moved, own = task_for(ring).adapted(START), task_for(ring).network().state_dict()
    assert all(moved[name].shape == values.shape for name, values in own.items())
    assert error(ring, moved) < 1.5 * error(Instrument(), START.weights())


def test_moved_weights_follow_an_uneven_rings_emission_peak():
    ring = Instrument(angles_deg=[22.5 * n + 4 * (n % 2) for n in range(16)], polarisation_deg=20)
    assert error(ring, task_for(ring).adapted(START)) < 0.6 * error(ring, START.weights())
