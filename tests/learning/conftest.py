import pytest

from felsight.streaking.training import task


@pytest.fixture(autouse=True)
def _short_validation(monkeypatch):
    monkeypatch.setattr(task, "_VALIDATION_BATCHES", 1)
