"""A live result has the form of an offline command's, which these records describe."""

from typing import NamedTuple

from felsight.core.batch import Kind


class OfflineCommand(NamedTuple):
    name: str
    # Its main quantity, and what its shots usually are.
    shown: str
    kind: Kind
    # The quantity whose table is written beside the output, if any.
    table_by: str | None = None


RESTORE = OfflineCommand("streaking restore", "restored", "images")
PULSES = OfflineCommand("streaking pulses", "profile", "images")
PHOTONS = OfflineCommand("xpfs photons", "photons", "frames")
CONTRAST = OfflineCommand("xpfs contrast", "beta", "frames")
DYNAMICS = OfflineCommand("xpfs dynamics", "tau", "frames", table_by="isf")
