"""Give HDF5 a file that it can be left to close after the disk has filled."""

import io
from pathlib import Path
from typing import Any


class GuardedFile(io.FileIO):
    """This keeps the first write error from HDF5, and raises it on closing.

    HDF5 meets most such errors inside destructors, where they are printed and lost, or crash the process.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._error: OSError | None = None

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while left and not self._error:
                left = left[super().write(left) :]
        except OSError as error:
            self._error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return 0

    def close(self) -> None:
        super().close()
        error, self._error = self._error, None
        if error:
            raise error
