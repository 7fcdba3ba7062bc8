from pathlib import Path

import numpy as np


def test_design_shows_that_a_sparser_ring_loses_more_and_resolves_less(felsight):
    Path("=8.toml").write_text(f"angles_deg = {list(range(0, 360, 45))}")
    Path("24.toml").write_text(f"angles_deg = {list(range(0, 360, 15))}")
    found = felsight(
        "streaking design =8.toml 24.toml -o rings.csv --shots 25 --most-failed 2 --pacman-shots 0"
    )
    sparse, dense = np.reshape(found["image_error"], (2, 3))
    assert sparse[2] - sparse[0] > 2 * abs(dense[2] - dense[0])
    assert "\n'=8,0," in Path("rings.csv").read_text()
    # By ring, electrons and kick.
    limits = np.reshape(found["durations"]["upper_limit_fs"], (2, 3, 3))
    assert limits[0].mean() > limits[1].mean()
    assert (limits[:, 0] > limits[:, 2]).all()
    assert (limits[:, :, 0] > limits[:, :, 2]).all()
    assert len(Path("rings.durations.csv").read_text().splitlines()) == 1 + limits.size
