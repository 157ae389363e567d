"""`run` and `predict` extract slides on the user's behalf, but never over the user's own bags."""

from pathlib import Path

from histonote.files import atomic_text


def claim_bags(folder: Path, job: str) -> bool:
    """Whether `job` may replace the bags in `folder`: only if it was the first to put any there."""
    mark = folder / f".made-by-{job}"
    if not any(folder.glob("*.h5")):
        with atomic_text(mark):
            pass
    return mark.exists()
