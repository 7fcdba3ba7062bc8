from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from felsight import InputError
from felsight.core.analysis import finish, process
from felsight.core.atomic import whole_or_nothing
from felsight.core.batch import Batch
from felsight.core.records import merge
from felsight.streaking import Instrument
from felsight.xpfs import Detector
from felsight.xpfs.counting.plan import PhotonsPlan
from felsight.xpfs.visibility.analysis import ContrastPlan

_RNG = np.random.default_rng(0)
SHOTS = Batch.of(_RNG.poisson(_RNG.gamma(2, _RNG.uniform(0.05, 1, (60, 1, 1)), (60, 16, 16))), "frames")


@given(st.sets(st.integers(1, 59), max_size=8), st.randoms())
def test_any_split_of_a_run_merged_in_any_order_gives_one_result(cuts, random):
    analysis = ContrastPlan(PhotonsPlan(method="counts")).prepare(SHOTS)
    edges = [0, *sorted(cuts), 60]
    pieces = [process(analysis, SHOTS[edges[at] : edges[at + 1]])[0] for at in range(len(edges) - 1)]
    random.shuffle(pieces)
    whole = finish(analysis, process(analysis, SHOTS)[0])
    merged = finish(analysis, reduce(merge, pieces))
    for name in ("beta", "beta_errors", "region_kbar"):
        assert merged.summary[name] == pytest.approx(whole.summary[name], rel=1e-10)


def test_a_failed_write_leaves_the_earlier_file_and_no_scratch(tmp_path):
    (tmp_path / "result").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), whole_or_nothing(tmp_path / "result") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result", "earlier")]


def test_settings_saved_on_windows_read_the_same(tmp_path):
    (tmp_path / "d.toml").write_bytes(b"\xef\xbb\xbfadu_per_photon = 340\r\nnoise_adu = 15.0  # rms\r\n")
    assert Detector.read(tmp_path / "d.toml") == Detector(adu_per_photon=340, noise_adu=15)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"elipticity = 1", "did you mean ellipticity"),
        (b"ellipticity = 0,7", "not valid TOML.*line 1"),
        (b"ellipticity = 7", "ellipticity = 7"),
        ("beta2 = 2".encode("utf-16"), "not UTF-8"),
        (b"angles_deg = [0, 90, 45, 135, 180, 225, 270, 315]", "in order round the ring"),
        (b"angles_deg = [0, 0.8, 1.6, 2.4, 3.1, 3.9, 4.7, 5.5]", "radians"),
        (b"format_version = 2", "format_version"),
        (b"", "no settings"),
    ],
)
def test_a_bad_settings_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "ring.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Instrument.read(tmp_path / "ring.toml")
