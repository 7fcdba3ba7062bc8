"""Ranks share one command only when every one of them was given it."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from felsight.run import launch

SRUN = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
COMMAND = ["xpfs", "contrast", "run.h5", "-o", "out.h5"]


@pytest.fixture
def started(monkeypatch):
    """Start the command in these variables, beside a second rank, and say what it became."""
    monkeypatch.delitem(launch.sys.modules, "mpi4py.futures", raising=False)
    became = []
    monkeypatch.setattr(os, "execv", lambda program, words: became.append(words[2]) or launch.sys.exit(0))

    def start(variables, others=None):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(launch, "PATIENCE_SECONDS", 60 if others == COMMAND else 0.2)
        with ThreadPoolExecutor() as pool:
            if others:
                other = launch.Launch(2, 1 - int(variables["SLURM_PROCID"]))
                pool.submit(launch._all_ranks_came, other, others, Path(others[-1]))
            try:
                launch.share_or_go_on(COMMAND)
                became.append("the command")
            except SystemExit:
                pass
        assert not list(Path().iterdir())
        return became

    return start


def test_srun_under_pmix_starts_mpi(started):
    assert started(SRUN | {"PMIX_RANK": "0"}, COMMAND) == ["mpi4py.futures"]


@pytest.mark.parametrize(("rank", "outcome"), [("0", ["the command"]), ("1", [])])
def test_without_mpi_the_first_rank_alone_does_the_work(started, rank, outcome):
    assert started(SRUN | {"SLURM_PROCID": rank}, COMMAND) == outcome


def test_ranks_with_a_run_each_all_do_their_own(started):
    variables = SRUN | {"PMI_SIZE": "2", "PMI_RANK": "1", "SLURM_PROCID": "1"}
    assert started(variables, [*COMMAND[:-1], "other.h5"]) == ["the command"]


@pytest.mark.parametrize(
    "variables", [{"PMI_SIZE": "4", "PMI_RANK": "3"}, {"SLURM_NTASKS": "64", "SLURM_PROCID": "0"}]
)
def test_a_command_that_merely_inherits_a_launchers_variables_runs(started, variables):
    assert started(variables) == ["the command"]
