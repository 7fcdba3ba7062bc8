"""A cache only saves time: it never changes an answer, and never stops a run."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import pytest

from felsight.core import cache


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def damage_every_entry():
    entries = [path for path in Path("cache").rglob("*") if path.is_file()]
    assert entries
    for path in entries:
        content = bytearray(path.read_bytes())
        content[-8] ^= 0xFF
        path.write_bytes(content)


def loop(step):
    """A compiled function whose answer hangs on a constant that only the function it calls reads."""
    source = (
        "from felsight.core.compiling import compiled\n"
        f"STEP = {step}\n"
        "inner = compiled(lambda x: x + STEP)\n"
        "outer = compiled(lambda x: inner(x))\n"
    )
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader("felsight.core.cache", None))
    exec(source, vars(module))
    return module.outer


def test_a_compiled_loop_is_kept_until_what_it_calls_changes_or_its_entry_is_damaged():
    assert loop(1)(10) == 11
    again = loop(1)
    assert (again(10), sum(again.stats.cache_hits.values())) == (11, 1)
    assert loop(2)(10) == 12
    damage_every_entry()
    afresh = loop(1)
    assert (afresh(10), sum(afresh.stats.cache_hits.values())) == (11, 0)


def test_a_loop_that_was_stored_with_a_type_that_has_moved_is_compiled_again(monkeypatch):
    # A pickle of the name `Type` in a module that does not exist.
    monkeypatch.setattr(cache, "fetch", lambda *_: b"cfelsight.moved\nType\n.")
    assert loop(3)(10) == 13


def test_a_damaged_array_is_worked_out_again():
    cache.cached_array("felsight.core.cache", "question", lambda: np.ones(4))
    assert cache.cached_array("felsight.core.cache", "question", lambda: np.zeros(4)).tolist() == [1] * 4
    damage_every_entry()
    assert cache.cached_array("felsight.core.cache", "question", lambda: np.full(4, 2)).tolist() == [2] * 4


@pytest.mark.parametrize("has_temporary_folder", [True, False])
def test_loops_run_where_no_home_can_be_written(monkeypatch, tmp_path, has_temporary_folder):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_temporary_folder else tmp_path / "file"))
    assert loop(1)(10) == 11
    again = loop(1)
    assert (again(10), sum(again.stats.cache_hits.values())) == (11, has_temporary_folder)


def test_a_temporary_folder_that_others_can_write_to_is_not_trusted(monkeypatch, tmp_path):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cache.store("arrays", "key", b"content")
    assert cache.fetch("arrays", "key") == b"content"
    next(Path().glob("felsight-cache-*")).chmod(0o777)
    assert cache.fetch("arrays", "key") is None
