"""Records add up field by field, and come back from a part as they went in."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
import pytest

from felsight.core.analysis import Totals
from felsight.core.batch import Batch, SkipReason
from felsight.core.events import SparseSum
from felsight.core.outputs import WorkFolder
from felsight.core.records import as_named_arrays, from_named_arrays, merge, storable
from felsight.io.results.parts import Parts

DARK, UNWANTED = SkipReason("without beam"), SkipReason("failing ipm2/sum > 0.5", requested=True)


@storable
@dataclass(frozen=True)
class Light:
    photons: int
    spectrum: np.ndarray


@storable
@dataclass(frozen=True)
class Scan:
    image: np.ndarray | SparseSum
    by_delay: dict[float, Light] = field(default_factory=dict)
    monitor: float | None = None


def lit(*places):
    return SparseSum((2, 2), np.array(places), np.full(len(places), 200))


@pytest.fixture
def halves():
    first = Scan(lit(0, 0, 3), {0.1: Light(3, np.array([1.0, 2.0])), -1.0: Light(1, np.array([0.5, 0.0]))})
    second = Scan(lit(3), {0.1: Light(4, np.array([10.0, 20.0])), 2.5: Light(2, np.zeros(2))}, monitor=0.1)
    return Totals(5, Counter({DARK: 1}), first), Totals(2, Counter({DARK: 2, UNWANTED: 7}), second)


def assert_is_the_sum_of_the_halves(totals):
    assert (totals.shots, totals.accounted, totals.zero_shots) == (7, 17, None)
    assert [(reason.requested, count) for reason, count in totals.skipped.most_common()] == [
        (True, 7),
        (False, 3),
    ]
    assert totals.sums.image.tolist() == [[400, 0], [0, 400]]
    by_delay = {
        delay: (light.photons, light.spectrum.tolist()) for delay, light in totals.sums.by_delay.items()
    }
    assert by_delay == {0.1: (7, [11, 22]), -1.0: (1, [0.5, 0]), 2.5: (2, [0, 0])}
    assert totals.sums.monitor == 0.1


@pytest.mark.parametrize("in_place", [False, True])
def test_fields_add_and_groups_merge_by_key_and_what_is_absent_is_zero(halves, in_place):
    first, second = halves
    assert_is_the_sum_of_the_halves(merge(merge(Totals(), first, in_place), second, in_place))
    assert_is_the_sum_of_the_halves(merge(merge(second, first, in_place), Totals(), in_place))


def test_a_merge_leaves_the_total_that_another_thread_is_reading(halves):
    shown = merge(*halves)
    assert merge(shown, halves[1]).sums.image.tolist() == [[400, 0], [0, 600]]
    assert_is_the_sum_of_the_halves(shown)


def test_a_merge_in_place_does_not_copy_the_frame(halves):
    total = merge(*halves)
    assert merge(total, halves[1], in_place=True).sums.image is total.sums.image


def test_parts_hold_sums_under_their_field_names_and_give_back_their_total(halves):
    parts = Parts(WorkFolder(Path("out.h5").absolute()))
    parts.begin({})
    for start, totals in enumerate(halves):
        parts.write(start, [(totals, {})])
    assert_is_the_sum_of_the_halves(parts.totals())
    with h5py.File(parts.path(1)) as part:
        assert part["entry/totals/Totals.sums.image"][()].tolist() == [[0, 0], [0, 200]]


def test_stored_shots_keep_their_number_types_and_names():
    frames = np.arange(8, dtype=np.uint16).reshape(2, 2, 2)
    values, context = {"ipm2/sum": np.float32([0.1, 2])}, {"made_by": np.array("xpfs photons")}
    batch = Batch(frames, np.array([4, 9]), "photons", values, context, units={"ipm2/sum": "µJ"})
    np.savez("shots.npz", **as_named_arrays(batch))
    with np.load("shots.npz", allow_pickle=False) as stored:
        again = from_named_arrays(stored)
    np.testing.assert_array_equal(again.data, frames, strict=True)
    np.testing.assert_array_equal(again.values["ipm2/sum"], values["ipm2/sum"], strict=True)
    assert (again.index.tolist(), again.kind, again.units) == ([4, 9], "photons", {"ipm2/sum": "µJ"})
    assert str(again.context["made_by"]) == "xpfs photons"
