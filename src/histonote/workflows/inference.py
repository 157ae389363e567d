"""`predict`: slides go through `extract` first, so slides and bags share one path."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.bag import BAG_SUFFIXES, Extraction
from histonote.errors import Failures, InputError
from histonote.files import (
    PathLike,
    Paths,
    as_paths,
    check_file,
    file_id,
    find_files,
    prepare_folder,
)
from histonote.mil.features import bags_by_id, only_bag
from histonote.mil.model import load_model
from histonote.prediction import PREDICTIONS_FILE, Prediction, write_predictions
from histonote.progress import Progress, silent
from histonote.slides.extraction import extract
from histonote.slides.reader import SLIDE_SUFFIXES
from histonote.slides.scale import check_given_mpp
from histonote.tables import id_key

BAGS_FOLDER = "bags"
_SUFFIXES = (*BAG_SUFFIXES, *SLIDE_SUFFIXES)


@dataclass(frozen=True)
class Predicted:
    table: Path | None
    """None if no input could be predicted; an earlier table is then left as it was."""
    predictions: tuple[Prediction, ...]
    failures: tuple[InputError, ...]


def predict(
    model: PathLike,
    inputs: Paths,
    output: PathLike,
    *,
    slide_mpp: float | None = None,
    progress: Progress = silent,
) -> Predicted:
    """Write `predictions.csv`, with a row for each input that can be used.

    Args:
        model: The folder that `train` wrote.
        inputs: Bags, slides, or folders of either. Slides are extracted into `<output>/bags` with
            the encoder and scale that the model stores.
        output: The folder for the results.
        slide_mpp: The level-0 pixel size of those slides that record no plausible one.
    """
    check_given_mpp(slide_mpp)
    loaded, folder, failures = load_model(Path(model)), Path(output), Failures()
    settings = loaded.settings
    bags, slides = _sort_inputs(inputs, folder / BAGS_FOLDER, failures)
    prepare_folder(folder)
    if slides:
        bags += _extract(slides, folder, settings.extraction, slide_mpp, failures, progress)

    predictions = []
    groups = bags_by_id(bags)
    for done, (slide_id, paths) in enumerate(groups.items(), start=1):
        try:
            predictions.append(
                loaded.predict(slide_id, loaded.read(only_bag(slide_id, paths))).prediction
            )
        except InputError as error:
            failures.add(error)
        progress("bags predicted", done, len(groups))
    if not predictions:
        return Predicted(None, (), tuple(failures))
    write_predictions(folder / PREDICTIONS_FILE, predictions, settings.labels, settings.scheme)
    return Predicted(folder / PREDICTIONS_FILE, tuple(predictions), tuple(failures))


def _sort_inputs(
    inputs: Paths, own_bags: Path, failures: Failures
) -> tuple[list[Path], list[Path]]:
    """The bags, and the slides that came without one."""
    bags: list[Path] = []
    slides: list[Path] = []
    named = dict.fromkeys(as_paths(inputs))
    for path in find_files(named, _SUFFIXES):
        try:
            check_file(path, "bags or slides", _SUFFIXES)
        except InputError as error:
            failures.add(error)
            continue
        (bags if path.name.lower().endswith(BAG_SUFFIXES) else slides).append(path)
    # With the output below an input folder, a second run finds the first run's bags. They may be
    # from another model's settings, so their slides are extracted again.
    ids = {_slide_id(path) for path in slides}
    own = own_bags.resolve()
    bags = [bag for bag in bags if _slide_id(bag) not in ids or bag.parent.resolve() != own]
    # In a folder, a slide or its preview often lies beside its bag. A slide that was named stays.
    ids = {_slide_id(path) for path in bags}
    return bags, [path for path in slides if path in named or _slide_id(path) not in ids]


def _slide_id(path: Path) -> str:
    return id_key(file_id(path, _SUFFIXES))


def _extract(
    slides: Sequence[Path],
    folder: Path,
    extraction: Extraction | None,
    slide_mpp: float | None,
    failures: Failures,
    progress: Progress,
) -> list[Path]:
    if extraction is None:
        cause = "is not a bag, and the model was trained on features from another tool"
        for path in slides:
            failures.add(InputError(path, cause, "give the .h5 or .pt bag that tool makes of it"))
        return []
    result = extract(
        slides,
        folder / BAGS_FOLDER,
        **extraction.model_dump(),
        slide_mpp=slide_mpp,
        progress=progress,
    )
    failures.extend(result.failures)
    return [slide.bag for slide in result.slides if slide.bag]
