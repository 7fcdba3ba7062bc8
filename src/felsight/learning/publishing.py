"""Putting a finished model in its folder, beside whatever else a user keeps there."""

from contextlib import suppress
from pathlib import Path

from felsight.core.errors import InputError
from felsight.learning.model import CARD, GRAPH, SNAPSHOTS, STEPS, WEIGHTS, read_card, snapshot_folders


def _network_files(folder: Path) -> list[Path]:
    """What a training wrote in a model's folder, but for the card. Paths count from that folder."""
    paths = (
        place / name for place in (folder, *snapshot_folders(folder)) for name in (GRAPH, WEIGHTS, STEPS)
    )
    return [path.relative_to(folder) for path in paths if path.is_file()]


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
    earlier, new = _network_files(folder), _network_files(built)
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    # Without its graph the folder is refused as a model, so no command can run a mixture of the two.
    for name in earlier:
        (folder / name).unlink()
    for name in sorted([*new, Path(CARD)], key=lambda name: name == Path(GRAPH)):
        (built / name).replace(folder / name)
    for emptied in [*(folder / name.parent for name in earlier), folder / SNAPSHOTS]:
        with suppress(OSError):
            emptied.rmdir()
