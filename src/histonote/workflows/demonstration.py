"""`demo`: every stage, through its public function, on a synthetic cohort."""

from dataclasses import dataclass
from pathlib import Path

from histonote.errors import InputError
from histonote.evaluation.scoring import Evaluation, evaluate
from histonote.files import PathLike, atomic_text, prepare_folder
from histonote.mil.training import train
from histonote.prediction import PREDICTIONS_FILE, Prediction
from histonote.progress import Progress, silent
from histonote.slides.extraction import extract
from histonote.text.detection import sections
from histonote.text.formats import as_json_line
from histonote.text.headings import SectionedNote
from histonote.workflows.inference import predict
from histonote.workflows.synthetic import make_cohort

_MARKER = "SYNTHETIC.txt"
# The paper's schedule is for thousands of slides. Thirty need more passes and larger steps.
_EPOCHS, _LEARNING_RATE = 25, 1e-3


@dataclass(frozen=True)
class Demo:
    files: dict[str, Path]
    notes: tuple[SectionedNote, ...]
    predictions: tuple[Prediction, ...]
    truth: dict[str, tuple[str, ...]]
    evaluation: Evaluation
    failures: tuple[InputError, ...]


def demo(folder: PathLike, *, progress: Progress = silent) -> Demo:
    """Make slides and reports in `folder`, then section, extract, train, predict and score."""
    root = Path(folder)
    _claim(root)
    cohort = make_cohort(root, progress)
    files = {
        "slides": root / "slides",
        "reports": cohort.reports,
        "cohort": cohort.table,
        "sections": root / "sections.jsonl",
        "bags": root / "bags",
        "model": root / "model",
        "predictions": root / "predictions" / PREDICTIONS_FILE,
    }

    stream = sections(cohort.reports)
    notes = tuple(stream)
    with atomic_text(files["sections"]) as file:
        file.writelines(map(as_json_line, notes))

    test = [cohort.slides[slide_id] for slide_id in cohort.test_slides]
    others = [path for path in cohort.slides.values() if path not in test]
    extracted = extract(others, files["bags"], progress=progress)
    trained = train(
        cohort.table,
        files["bags"],
        files["model"],
        progress=progress,
    )
    predicted = predict(files["model"], test, files["predictions"].parent, progress=progress)
    evaluation = evaluate(files["predictions"], cohort.table)
    stages = (stream, extracted, trained, predicted, evaluation)
    failures = tuple(failure for stage in stages for failure in stage.failures)
    return Demo(files, notes, predicted.predictions, cohort.truth, evaluation, failures)


def _claim(root: Path) -> None:
    """Take only a new folder or an earlier demo's, as a user's `cohort.csv` would be replaced."""
    prepare_folder(root)
    taken = any(not path.name.startswith(".") for path in root.iterdir())
    if taken and not (root / _MARKER).exists():
        raise InputError(root, "holds other files", "give the demo a new or empty folder")
    with atomic_text(root / _MARKER) as file:
        file.write("Everything here was made up by histonote demo. No patient is real.\n")
