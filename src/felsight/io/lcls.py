"""LCLS layouts: smalldata masks and photon lists, digitiser energy axes, and MRCO hit lists."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from felsight.core.arrays import Array
from felsight.core.errors import InputError
from felsight.io.hdf5_file import open_hdf5, walk
from felsight.io.hdf5_stack import Hdf5Stack
from felsight.io.layout import Layout, Wanted, check_frame_size
from felsight.io.stack import Stack, ranges

_PHOTON_ROWS = re.compile(r"(.*phot[^/]*sparse)[/_]row$")
_SCAN = 1 << 14


def detector_context(file: h5py.File, dataset: str, layout: Layout) -> dict[str, Array]:
    if layout.kind == "waveforms" and "acq_estimate_eV" in file:
        return {"sample_energies_ev": file["acq_estimate_eV"][()]}
    _, detector, *_, leaf = dataset.split("/") + [""] * (dataset.count("/") < 2)
    for name in (f"{leaf.removesuffix('_area')}__{leaf.removesuffix('_area')}_mask", "mask"):
        mask = file.get(f"UserDataCfg/{detector}/{name}")
        if mask is not None and np.squeeze(mask).shape == layout.shape:
            return {"good_pixels": np.squeeze(mask) != 0}
    return {}


@dataclass
class PhotonList(Hdf5Stack):
    """One entry a photon: flat with per-shot lengths, or one zero-padded row a shot."""

    # Where every 16,384th shot starts in flat lists; None for padded ones.
    offsets: Array | None = None

    def _entries(self, file: h5py.File, start: int, stop: int) -> tuple[Any, dict[str, Array]]:
        if self.offsets is None:
            used = file[f"{self.dataset}_data"][start:stop] > 0
            keys = [key for key in ("row", "col", "tile") if f"{self.dataset}_{key}" in file]
            return np.nonzero(used)[0], {key: file[f"{self.dataset}_{key}"][start:stop][used] for key in keys}
        lengths = file[f"{self.dataset}_len"][start // _SCAN * _SCAN : stop].astype(np.int64).clip(0)
        first = self.offsets[start // _SCAN] + lengths[: start % _SCAN].sum()
        lengths = lengths[start % _SCAN :]
        entries = {key: values[first : first + lengths.sum()] for key, values in file[self.dataset].items()}
        return np.repeat(np.arange(stop - start), lengths), entries

    def stored(self, start: int, stop: int) -> Array:
        with open_hdf5(self.path) as file:
            shots, entries = self._entries(file, start, stop)
        frames = np.zeros((stop - start, *(1, *self.layout.shape)[-3:]), np.int32)
        if "tile" not in entries and frames.shape[1] > 1:
            raise InputError(
                f"{self.dataset} in {self.path} has no tile numbers, so its panels cannot be told apart."
            )
        places = np.floor([entries.get("tile", 0 * shots), entries["row"], entries["col"]]).astype(int)
        # A fitted position may lie a fraction of a pixel past the edge; more means another geometry.
        limits = np.array(frames.shape[1:])[:, None]
        if (places < [[0], [-1], [-1]]).any() or (places > limits - [[1], [0], [0]]).any():
            raise InputError(
                f"{self.dataset} in {self.path} has photons outside its {self.layout.shape} mask."
            )
        np.add.at(frames, (shots, *places.clip(0, limits - 1)), 1)
        return frames


def _photon_list(file: h5py.File, name: str) -> Stack:
    path, detector = Path(file.filename), name.split("/")[1]
    if (mask := file.get(f"UserDataCfg/{detector}/mask")) is None:
        raise InputError(
            f"{path} has photon lists but no UserDataCfg/{detector}/mask to give the frame's shape."
        )
    check_frame_size(mask.shape, f"{name} in {path}")
    good = np.squeeze(mask) != 0
    if f"{name}_len" in file:
        lengths, offsets = file[f"{name}_len"][()].astype(np.int64), np.zeros(1, np.int64)
        offsets = np.append(offsets, np.cumsum(lengths.clip(0)))
        if offsets[-1] != len(file[name]["row"]):
            raise InputError(
                f"{name} in {path} lists {len(file[name]['row']):,} photons, "
                f"but its lengths add up to {offsets[-1]:,}."
            )
        layout = Layout("photons", len(lengths), good.shape)
        absent = {"marked as missing": ranges(lengths < 0)}
        return PhotonList(path, layout, name, {"good_pixels": good}, absent, offsets=offsets[::_SCAN])
    ends = file[f"{name}_data"][:, -1]
    absent = {
        "with more photons than the list holds": ranges(ends > 0),
        "marked as missing": ranges(~(ends >= 0)),
    }
    return PhotonList(path, Layout("photons", len(ends), good.shape), name, {"good_pixels": good}, absent)


@dataclass
class HitList(Hdf5Stack):
    """Flight times by port. A shot is an event that any port recorded."""

    events: Any = None
    ports: tuple[str, ...] = ()

    def stored(self, start: int, stop: int) -> Array:
        hits = np.full((stop - start, *self.layout.shape), np.nan)
        with open_hdf5(self.path) as file:
            for tube, port in enumerate(file[self.dataset][name] for name in self.ports):
                events, edges = port["events"][()], port["nedges"][()].astype(np.int64)
                if edges.sum() != len(port["tofs"]):
                    raise InputError(
                        f"{port.name} in {self.path} lists {edges.sum():,} hits but holds "
                        f"{len(port['tofs']):,}."
                    )
                rows = np.flatnonzero(np.isin(events, self.events[start:stop]) & (edges > 0))
                if not len(rows):
                    continue
                # Hits lie in the order of their events. The file's addresses mark now a start and now an end.
                counts, starts = edges[rows], (np.cumsum(edges) - edges)[rows]
                within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
                shots = np.searchsorted(self.events[start:stop], events[rows]).repeat(counts)
                times = port["tofs"][starts[0] : starts[-1] + counts[-1]]
                hits[shots, tube, within] = times[starts.repeat(counts) - starts[0] + within]
        return hits

    def value(self, name: str, start: int, stop: int) -> Array:
        return self.events[start:stop] if name == "events" else super().value(name, start, stop)


def _hit_list(file: h5py.File, name: str) -> Stack:
    ports = tuple(sorted(file[name], key=float))
    seen = [file[name][port]["events"][()] for port in ports]
    events, listings = np.unique(np.concatenate(seen), return_counts=True)
    most = max(int(file[name][port]["nedges"][()].max(initial=1)) for port in ports)
    return HitList(
        Path(file.filename),
        Layout("hits", len(events), (len(ports), most)),
        name,
        {
            "angles_deg": np.array(ports, float),
            "hits": np.array([len(file[name][port]["tofs"]) for port in ports]),
            "shots": np.array(len(events)),
        },
        {"not recorded by every port": ranges(listings < sum(len(port) > 0 for port in seen))},
        {"id": "events"},
        events=events,
        ports=ports,
    )


def event_lists(file: h5py.File, wanted: Wanted) -> dict[str, Stack]:
    """The file's hit lists or photon lists, by the name that --dataset takes."""
    if wanted.ring:
        return {"/mrco_hsd": _hit_list(file, "/mrco_hsd")} if "mrco_hsd" in file else {}
    matches = filter(None, (_PHOTON_ROWS.match(name) for name, _ in walk(file)))
    return {match[1]: _photon_list(file, match[1]) for match in matches if "UserDataCfg" not in match[1]}
