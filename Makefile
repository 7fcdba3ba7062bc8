PYTHON ?= python3
BIN := .venv/bin

LOWEST := .venv-lowest
# These need no PyTorch, browser or MPI, and between them use every required library.
QUICK_TESTS := tests/cli/test_commands.py tests/core tests/io tests/released tests/run/test_results.py \
	tests/streaking/retrieval/test_pulses.py tests/xpfs/counting/test_faults.py \
	tests/run/test_scale_out.py::test_local_workers_give_the_result_of_one_process

.PHONY: demo test lint coverage lowest lock

demo: .venv/installed
	$(BIN)/felsight demo

test: .venv/installed-test
	$(BIN)/pytest -n 2

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

coverage: .venv/installed-test
	$(BIN)/pytest -n 2 --cov --cov-report=term --cov-report=html

# Check the floors in pyproject.toml: install the lowest versions that it allows, and run the quick tests.
lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[euxfel,geometry,dask]"
	$(BIN)/uv pip install --quiet --python $(LOWEST) hypothesis pytest pytest-timeout pytest-xdist
	$(LOWEST)/bin/pytest -n 2 --disable-warnings -k "not train" $(QUICK_TESTS)

# Bring the lock file up to date with pyproject.toml. Delete it first to move everything to its newest release.
lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra test --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-test: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable ".[test]"
	$(BIN)/python -m compileall -q src
	touch $@ .venv/installed
