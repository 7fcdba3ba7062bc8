import json
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import settings

# Two test processes share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Caches stay out of the home folder. They are keyed by their code, so one run may use what another left.
os.environ.setdefault("XDG_CACHE_HOME", str(Path(__file__).parents[1] / ".test_cache"))
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def reference():
    """Other people's data, which is not part of the project."""
    folder = Path(os.environ.get("FELSIGHT_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the reference data is absent; set FELSIGHT_TEST_DATA to its folder")
    return folder


class Command:
    """The felsight command: in this process, or with `start` in one of its own."""

    def __init__(self, capsys):
        self._capsys, self.started = capsys, []

    @staticmethod
    def words(parts):
        return [word for part in parts for word in (part.split() if isinstance(part, str) else [str(part)])]

    def status(self, *parts):
        from felsight.cli.main import main

        with pytest.raises(SystemExit) as ended:
            main(self.words(parts))
        return ended.value.code, *self._capsys.readouterr()

    def text(self, *parts):
        code, out, err = self.status(*parts)
        assert code == 0, err
        return out

    def __call__(self, *parts):
        return json.loads(self.text(*parts, "--json"))

    def refusal(self, *parts):
        """The one line of a refusal, which must leave the folder as it was."""
        before = sorted(Path().iterdir())
        code, out, err = self.status(*parts)
        assert (code, out, err.count("Error: ")) == (2, "", 1), err
        assert sorted(Path().iterdir()) == before
        return err

    def start(self, *parts, before=(), **options):
        command = [*before, sys.executable, "-m", "felsight", *self.words(parts)]
        self.started.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        )
        return self.started[-1]


@pytest.fixture
def felsight(capsys):
    command = Command(capsys)
    yield command
    for process in command.started:
        process.kill()
        process.communicate()


@pytest.fixture
def save():
    def write(path, **datasets):
        """A double underscore in a name stands for a slash."""
        with h5py.File(path, "w") as file:
            file.update({name.replace("__", "/"): value for name, value in datasets.items()})
        return Path(path)

    return write


@pytest.fixture
def stored():
    def read(path, name, signal="data"):
        with h5py.File(path) as file:
            return file[f"entry/{name}/{signal}"][()]

    return read


@pytest.fixture
def until():
    def wait(condition):
        for _ in range(6000):
            if found := condition():
                return found
            time.sleep(0.02)
        raise TimeoutError

    return wait


@pytest.fixture
def counts():
    """Frames of a photon-counting detector, with β = 0.5."""
    rng = np.random.default_rng(0)
    return rng.poisson(rng.gamma(2, 0.25, (40, 12, 20))).astype(np.uint16)
