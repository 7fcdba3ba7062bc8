"""Put a finished model in its folder, beside whatever else a user keeps there."""

from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from felsight.core.errors import InputError
from felsight.core.migrations import unpacked_snapshots
from felsight.learning.model import CARD, GRAPH, SNAPSHOTS, STEPS, WEIGHTS, read_card


def pack_snapshots(snapshots: list[Path], folder: Path) -> None:
    """Put these folders in one archive. It holds no dates, so the same weights give the same file."""
    with ZipFile(folder / SNAPSHOTS, "w") as archive:
        for snapshot in sorted(snapshots):
            for name in (GRAPH, WEIGHTS):
                archive.writestr(ZipInfo(f"{snapshot.name}/{name}"), (snapshot / name).read_bytes())


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a model is a folder. Choose another name with -o.")
    if (folder / CARD).exists():
        try:
            read_card(folder)
        except InputError:
            raise InputError(f"{folder} holds no felsight model. Choose another name with -o.") from None


def publish(built: Path, folder: Path) -> None:
    """Move the model in `built` to `folder`, where only the files of an earlier model are replaced."""
    if not folder.exists():
        built.rename(folder)
        return
    # Without its graph the folder is refused as a model, so no command can run a mixture of the two.
    for place in (folder, *unpacked_snapshots(folder)):
        for name in (GRAPH, WEIGHTS, STEPS, SNAPSHOTS):
            (place / name).unlink(missing_ok=True)
        if place != folder:
            with suppress(OSError):
                place.rmdir()
                place.parent.rmdir()
    for name in (CARD, WEIGHTS, STEPS, SNAPSHOTS, GRAPH):
        if (built / name).exists():
            (built / name).replace(folder / name)
