"""Stacks in TIFF, EDF and CBF files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from felsight.core.arrays import Array
from felsight.core.errors import InputError
from felsight.io.layout import Wanted
from felsight.io.stack import Stack


@contextmanager
def _strict(library: str, path: Path) -> Iterator[None]:
    """Both libraries meet a cut file by logging an error and going on with zeros or with fewer frames."""
    logger, errors = logging.getLogger(library), BufferingHandler(1 << 20)
    errors.setLevel(logging.ERROR)
    logger.addHandler(errors)
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged or cut short ({error}).") from None
    finally:
        logger.removeHandler(errors)
    if errors.buffer:
        raise InputError(f"{path} is damaged or cut short ({errors.buffer[0].getMessage()}).")


@lru_cache(maxsize=2)
def _open_tiff(path: Path, changed: int) -> tifffile.TiffFile:
    """Kept open, because finding a page means following the chain of all those before it."""
    return tifffile.TiffFile(path)


@dataclass
class TiffStack(Stack):
    # ImageJ describes only the first frame of a large stack.
    contiguous: bool = False

    def stored(self, start: int, stop: int) -> Array:
        with _strict("tifffile", self.path):
            if self.contiguous:
                return np.array(tifffile.memmap(self.path, mode="r")[start:stop])
            pages = _open_tiff(self.path, self.path.stat().st_mtime_ns).pages
            each = len(pages) // self.layout.shots
            return np.array([pages[page].asarray() for page in range(start * each, stop * each)])


def tiff_stacks(path: Path, dataset: str, detail: str, wanted: Wanted) -> list[Stack]:
    with _strict("tifffile", path), tifffile.TiffFile(path) as file:
        shapes, pages = {series.shape for series in file.series}, len(file.pages)
        if len(shapes) != 1:
            raise InputError(f"{path} holds images of {len(shapes)} different shapes.")
        shape = (pages, *file.pages[0].shape) if len(file.series) > 1 else shapes.pop()
    layout = wanted.layout(shape, str(path), detail)
    return [TiffStack(path, layout, contiguous=pages < layout.shots)]


@contextmanager
def _fabio_image(path: Path) -> Iterator[Any]:
    import fabio

    with _strict("fabio", path), fabio.open(str(path)) as image:
        yield image
        if getattr(image, "incomplete_file", False):
            raise InputError(f"{path} is cut short. Copy it again.")


@dataclass
class FabioStack(Stack):
    def stored(self, start: int, stop: int) -> Array:
        with _fabio_image(self.path) as image:
            return np.array([image.get_frame(frame).data for frame in range(start, stop)])


def fabio_stacks(path: Path, dataset: str, detail: str, wanted: Wanted) -> list[Stack]:
    with _fabio_image(path) as image:
        return [FabioStack(path, wanted.layout((image.nframes, *image.shape), str(path), detail))]
