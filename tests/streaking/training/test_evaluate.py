import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import felsight
from felsight import InputError, streaking
from felsight.learning.model import SHIPPED
from felsight.streaking.figures.evaluate import maps


def test_the_report_opens_with_the_better_model_and_explains_its_tables(felsight):
    shutil.copytree(SHIPPED / "streaking" / "paper", "<b>$x")
    np.save("mine.npy", streaking.simulate(4).noisy)
    found = felsight(
        "streaking evaluate mean paper <b>$x -o report.html --shots 40 --no-maps --data mine.npy"
    )
    mean, ours, _ = found["scenarios"]["1-3"]["mse"]
    assert len(found["scenarios"]) == 12
    assert mean == pytest.approx(0.078, abs=0.006)
    report = Path("report.html").read_text()
    verdict = report.partition("</h1>")[2].partition("</div>")[0]
    assert "No model is clearly best. The lowest error is that of felsight&#x27;s “paper” model" in verdict
    assert f"The MSE of mean is {mean:.3g}, which is {mean / ours:.3g} times as large" in verdict
    assert "<b>" not in report
    assert "<dt>neighbours</dt><dd>2 failed detectors side by side.</dd>" in report
    tables = re.findall("<table>.*", report)
    assert len(tables) == 5
    assert all("40 shots per row" in table and table.count("<th>") <= 6 for table in tables)


def test_a_small_ring_is_scored_without_failing_over_a_third_of_its_tubes():
    ring = streaking.Instrument(angles_deg=range(0, 360, 45), energy_bins=20)
    result = streaking.evaluate(["mean", "wiener"], shots=8, electrons=200, instrument=ring)
    assert list(result.summary["scenarios"]) == ["0", "1", "2", "neighbours", "opposite"]
    assert result.table().shape[0] == 10
    result.save("scores.h5")
    stored = felsight.load("scores.h5")
    assert [text.get_text() for text in stored.plot().legends[0].texts] == ["mean", "wiener"]
    upper_row = maps(result.quantities["mse_by_pair"], "Other").axes[:2]
    limits = {panel.collections[0].get_clim() for panel in upper_row}
    assert limits == {(result["mse_by_pair"].min(), result["mse_by_pair"].max())}


def test_another_ring_needs_counted_electrons():
    with pytest.raises(InputError, match="give --electrons too"):
        streaking.evaluate(instrument=streaking.Instrument(energy_bins=20))
