"""`share`: a copy of a model that names no patient and no slide."""

from pathlib import Path

from histonote.errors import InputError
from histonote.io.storage import PathLike, as_path
from histonote.models.folder import PRIVATE_FILES, prepare_model_folder, read_folder, write_folder


def share(model: PathLike, output: PathLike) -> Path:
    """Copy a model's weights, settings and card, without the files that hold ids.

    Args:
        model: The folder that `train` or `calibrate` wrote.
        output: A new folder, or one that `share` wrote before.

    Returns:
        The new folder, which every command accepts as a model.

    >>> folder = histonote.share("model", "shared_model")
    >>> (folder / "training.json").exists()
    False
    """
    source, folder = as_path(model), as_path(output)
    settings, weights = read_folder(source)
    if found := [name for name in PRIVATE_FILES if (folder / name).exists()]:
        cause = f"holds a model's {found[0]}, which would be lost"
        raise InputError(folder, cause, "name a new folder")
    prepare_model_folder(folder)
    write_folder(folder, settings, weights, {})
    return folder
