import numpy as np
import pytest

from felsight import xpfs
from felsight.xpfs import Light

# 64 regions of 16 × 16 cells, each a run of its own.
LABELS = np.arange(1, 65).reshape(8, 8).repeat(16, axis=0).repeat(16, axis=1)


@pytest.mark.parametrize(("kbar", "precision"), [(0.02, 0.15), (1, 0.01)])
def test_the_planned_frames_give_the_wanted_error_of_beta(felsight, kbar, precision):
    planned = felsight(f"xpfs plan --kbar {kbar} --beta 0.5 --pixels 256 --rate 120 --precision {precision}")
    assert planned["minutes"] == pytest.approx(planned["frames"] / 7200)
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(2, 2 / (2 + kbar), (planned["frames"], 128, 128)).astype(np.uint8)
    assert np.std(xpfs.contrast(counts, method="counts", regions=LABELS)["beta"]) == pytest.approx(
        precision, rel=0.18
    )


def test_the_planned_scan_gives_the_wanted_error_of_tau(two_pulse_counts):
    delays = [0.5, 1.25, 2.5, 5, 10]
    planned = xpfs.plan(kbar=2, beta=0.5, pixels=256, rate=120, tau=5, delays=delays, tau_precision=0.15)
    each = planned.summary["tau_frames"] // 8
    delay, split = np.repeat([0, 0, 0, *delays], each), np.repeat([1, 0, *[0.5] * 6], each)
    counts = two_pulse_counts(np.random.default_rng(0), np.exp(-delay / 5), split, np.full(8 * each, 2), 128)
    table = {"delay": delay, "split": split}
    found = xpfs.dynamics(counts, method="counts", regions=LABELS, table=table, delay="delay", split="split")
    assert np.std(np.log(found["tau"])) == pytest.approx(0.15, rel=0.18)


def test_cells_larger_than_the_speckle_are_not_the_best():
    planned = xpfs.plan(
        kbar=0.3,
        beta=Light(speckle_px=1.5, modes=1).beta(3),
        pixels=10_000,
        rate=1,
        bin=3,
        speckle_px=1.5,
        precision=0.002,
        output="plan.h5",
    )
    assert planned.summary["best_bin"] < 3
    assert planned["frames_needed"][-1] > 1.1 * planned["frames_needed"].min()
    assert planned["kbar"] == pytest.approx([0.3 / 9, 1.2 / 9, 0.3])


def test_an_impossible_plan_is_refused(felsight):
    base = "xpfs plan --pixels 1000 --rate 120"
    assert "--kbar" in felsight.refusal(base, "--kbar 0 --beta 0.3")
    assert "at most" in felsight.refusal(base, "--kbar 0.1 --beta 0.9 --speckle-px 1")
    assert "--tau" in felsight.refusal(base, "--kbar 0.1 --beta 0.3 --delays 1,2")
