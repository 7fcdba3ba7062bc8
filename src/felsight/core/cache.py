"""Keep answers on disk between runs.

A cache only saves time, so one that is damaged or read-only is no error.
Each entry is named by a hash of its question and of the code that answers it, and begins with a checksum.
"""

import hashlib
import io
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from felsight.core.atomic import whole_or_nothing
from felsight.core.progress import waiting

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITABLE_BY_OTHERS = 0o022


def _folder() -> Path | None:
    """Return the user's cache folder or, where there is no home to write to, a private temporary one."""
    with suppress(OSError, RuntimeError):
        usual = platformdirs.user_cache_path("felsight", ensure_exists=True)
        if os.access(usual, os.W_OK):
            return usual
    with suppress(OSError, AttributeError):
        private = Path(tempfile.gettempdir()) / f"felsight-cache-{os.getuid()}"
        private.mkdir(mode=0o700, exist_ok=True)
        # Entries hold machine code, so a folder that someone else could have filled is not used.
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & _WRITABLE_BY_OTHERS:
            return private
    return None


def _path(subfolder: str, key: str) -> Path | None:
    folder = _folder()
    return folder / subfolder / hashlib.sha256(key.encode()).hexdigest()[:32] if folder else None


def fetch(subfolder: str, key: str) -> bytes | None:
    with suppress(OSError):
        path = _path(subfolder, key)
        stored = path.read_bytes() if path else b""
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(key.encode() + content).digest():
            return content
    return None


def store(subfolder: str, key: str, content: bytes) -> None:
    with suppress(OSError):
        if path := _path(subfolder, key):
            path.parent.mkdir(exist_ok=True)
            with whole_or_nothing(path) as scratch:
                scratch.write_bytes(hashlib.sha256(key.encode() + content).digest() + content)


@cache
def source_hash(module: str) -> str:
    """Hash a module's source, and that of every felsight module that it draws on, however indirectly."""
    reached, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name in reached:
            continue
        reached.add(name)
        # A package's names depend on which of its modules happen to have been imported.
        if hasattr(sys.modules[name], "__path__"):
            continue
        for value in vars(sys.modules[name]).values():
            home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            if isinstance(home, str) and home.startswith("felsight."):
                pending.append(home)
    sources = (Path(str(sys.modules[name].__file__)).read_bytes() for name in sorted(reached))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def cached_array(module: str, question: object, answer: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """Return `answer()`, which must depend only on the repr of `question` and on the code of `module`."""
    key = repr((source_hash(module), np.__version__, question))
    if (content := fetch("arrays", key)) is not None:
        return np.load(io.BytesIO(content))
    with waiting("Simulating the detector's response, once"):
        array, buffer = answer(), io.BytesIO()
    np.save(buffer, array)
    store("arrays", key, buffer.getvalue())
    return array
