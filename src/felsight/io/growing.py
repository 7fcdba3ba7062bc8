"""An HDF5 file that its writer, in SWMR mode, is still adding to."""

import time
from pathlib import Path

import h5py
import numpy as np

from felsight.core.analysis import batch_shots
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.io.hdf5 import find_stacks, known_values
from felsight.io.hdf5_file import written_rows
from felsight.io.lcls import detector_context
from felsight.io.messages import Request
from felsight.io.names import file_format

# The newest row that holds anything may be half-written, until it has been the newest for this long.
_SETTLE_SECONDS, _LOOK_AHEAD = 0.5, 32


class GrowingFile:
    """Rows read as the fill value between the writer's resize and its write, so the newest are held back."""

    def __init__(self, path: Path, request: Request, wait_seconds: float, seen: int) -> None:
        if file_format(path) != "hdf5":
            raise InputError(f"{path} is not karabo://HOST:PORT, lclstream://HOST:PORT or an HDF5 file.")
        self._path, self._request, self._wait = path, request, wait_seconds
        self._identity: int | None = None
        self._restart()
        self._taken, self.can_wait = seen, True

    def _restart(self) -> None:
        self._name, self._taken = self._request.dataset, 0
        self._backlog: int | None = None
        # The length now and before it last grew; the newest filled row, and when it was first seen.
        self._length, self._earlier, self._newest = 0, 0, (-1, 0.0)

    def _open(self) -> tuple[h5py.File, bool]:
        """The file, and whether its writer has closed it. No lock is taken, which could stop the writer."""
        try:
            return h5py.File(self._path, "r", locking=False), True
        except OSError:
            return h5py.File(self._path, "r", locking=False, swmr=True, libver="latest"), False

    def receive(self) -> Batch | None:
        try:
            file, closed = self._open()
            with file:
                batch = self._read(file, closed)
        except (OSError, KeyError, RuntimeError):
            batch = None  # not there yet, or caught in the middle of a write
        if batch is None:
            time.sleep(self._wait / 2)
        return batch

    def _read(self, file: h5py.File, closed: bool) -> Batch | None:
        identity = self._path.stat().st_ino
        if self._identity not in (None, identity) or (
            self._name and self._name in file and len(file[self._name]) < self._taken
        ):
            self._restart()
        self._identity = identity
        self._name = self._name or find_stacks(file, self._request.wanted)[0]
        names = known_values(file) | {name: name for name in self._request.values}
        if missing := [
            name for name in (self._name, *names.values()) if not isinstance(file.get(name), h5py.Dataset)
        ]:
            raise InputError(f"{self._path} has no dataset {missing[0]}.")
        stack = file[self._name]
        if len(stack) != self._length:
            self._earlier, self._length = self._length, len(stack)
        self._backlog = self._length if self._backlog is None else self._backlog
        self.can_wait = closed or self._taken < self._backlog
        stop = min(
            self._length,
            self._taken + batch_shots(stack.shape[1:]),
            *(len(file[name]) for name in names.values() if file[name].ndim),
        )
        if stop <= self._taken:
            return None
        if not closed and stop > self._earlier:
            newest = self._newest_filled(stack)
            self._newest = self._newest if newest == self._newest[0] else (newest, time.monotonic())
            stop = min(
                stop, max(self._earlier, newest + (time.monotonic() - self._newest[1] > _SETTLE_SECONDS))
            )
            if stop <= self._taken:
                return None
        span, self._taken = slice(self._taken, stop), stop
        batch = self._request.batch(
            stack[span], {key: file[name][span if file[name].ndim else ()] for key, name in names.items()}
        )
        batch.context.update(
            detector_context(
                file, self._name, self._request.wanted.layout(stack.shape, self._name, self._request.detail)
            )
        )
        return batch.without(~written_rows(stack)[span], "never written") if closed else batch

    def _newest_filled(self, stack: h5py.Dataset) -> int:
        """A row that holds data, from the first batch ahead that has one. Blank shots before it are real."""
        size = batch_shots(stack.shape[1:])
        for start in range(self._taken, min(len(stack), self._taken + _LOOK_AHEAD * size), size):
            rows = stack[start : start + size]
            filled = np.flatnonzero(
                ((rows != stack.fillvalue) & (rows == rows)).reshape(len(rows), -1).any(axis=1)
            )
            if len(filled):
                return start + int(filled[-1])
        return -1

    def close(self) -> None:
        """Nothing stays open between reads."""
