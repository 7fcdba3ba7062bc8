import resource

import numpy as np
import pytest

from felsight import streaking, xpfs
from felsight.io.formats import numpy_files


def test_a_batch_may_span_more_files_than_can_be_open(counts):
    for number in range(400):
        np.save(f"{number}.npy", counts[number % len(counts)])
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, usual[1]))
    try:
        photons = xpfs.photons("*.npy", method="counts")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    assert np.array_equal(photons, np.tile(counts, (10, 1, 1)))


def test_a_buffer_is_read_as_its_array(counts):
    assert np.array_equal(xpfs.photons(memoryview(counts), method="counts"), counts)


@pytest.mark.parametrize("instrument", ["xpfs", "streaking"])
def test_shots_that_stay_mapped_give_what_an_array_gives(monkeypatch, instrument):
    monkeypatch.setattr(numpy_files, "_LEAST_MAPPED_BYTES", 0)
    if instrument == "xpfs":
        shots, analyse = xpfs.simulate(20).adu, lambda given: xpfs.photons(given, "paper")
    else:
        shots, analyse = streaking.simulate(20, failed=[4]).noisy, streaking.restore
    np.save("shots.npy", shots)
    assert np.array_equal(analyse("shots.npy"), analyse(shots))
