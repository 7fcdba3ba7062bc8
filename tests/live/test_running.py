"""RunningAnalysis, in the user's own loop."""

import numpy as np
import pytest

from felsight import InputError, load, streaking, xpfs
from felsight.live import RunningAnalysis

COUNTS = xpfs.ContrastPlan(xpfs.PhotonsPlan(method="counts"))


def restoring(**options):
    return RunningAnalysis(streaking.RestorePlan(streaking.Restorer.load("default")), **options)


def test_a_loop_gets_the_offline_result_however_it_batches_and_whenever_it_asks(shots):
    running, ready = restoring(), []
    for part in np.split(shots, [1, 5, 70, 71, 200]):
        ready += [piece["restored"].data for piece in running.add(part)]
        if len(part) > 4:
            found = running.result()
    offline = streaking.restore_in_full(shots)
    np.testing.assert_allclose(np.concatenate(ready), offline["restored"][:256], rtol=1e-6)
    np.testing.assert_allclose(found["restored"], offline["restored"], rtol=1e-6)
    assert found.summary == offline.summary
    assert found.table().equals(offline.table())


def test_the_result_so_far_can_be_tabled_saved_and_drawn(counts):
    running = RunningAnalysis(COUNTS)
    running.add(counts, power=np.arange(40.0))
    running.result().save("so-far.h5")
    found = load("so-far.h5")
    assert found.analysis == "xpfs contrast"
    assert found.table()["beta"][0] == pytest.approx(xpfs.contrast(counts, method="counts").beta[0])
    assert found.table("shot")["power"].tolist() == list(range(40))


def test_a_long_loop_keeps_its_newest_shots_and_says_so(shots):
    running = restoring(memory_mb=0.6)
    for start in range(0, 256, 64):
        running.add(shots[start : start + 64])
    found = running.result()
    assert found.summary["shots"] == 256
    assert found["shot"].tolist() == list(range(192, 256))
    assert "newest 64" in found.lines[-1]
    assert found.plot()


@pytest.mark.parametrize(("blank", "skipped"), [(2, 0), (10, 3)])
def test_after_a_wait_for_beam_every_shot_is_analysed_or_counted(counts, blank, skipped):
    lit = np.tile(counts, (26, 1, 1))[:1024]
    running = RunningAnalysis(COUNTS)
    for stretch in [0 * lit] * blank + [lit]:
        running.add(stretch)
    found = running.result().summary
    assert found["skipped"].get("without signal at the start", 0) == 1024 * skipped
    assert found["shots"] + sum(found["skipped"].values()) == 1024 * (blank + 1)
    assert found["beta"] == pytest.approx(xpfs.contrast(lit, method="counts").beta, abs=0.02)


def test_what_cannot_be_analysed_is_refused(counts):
    with pytest.raises(InputError, match="ContrastPlan"):
        RunningAnalysis(xpfs.PAPER)
    with pytest.raises(InputError, match="no shots"):
        RunningAnalysis(COUNTS).result()
    with pytest.raises(InputError, match="each of 40"):
        RunningAnalysis(COUNTS).add(counts, power=np.arange(3))
