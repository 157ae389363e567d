"""The files of a run's folder, which `run` writes and `review` reads."""

from pathlib import Path

from histonote.evaluation.heatmaps.tiles import TILES_FOLDER
from histonote.evaluation.provenance import provenance_file
from histonote.evidence import evidence_path
from histonote.prediction import PREDICTIONS_FILE

REPORT_FILE = "report.html"


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / "run.json"
        self.sections = root / "sections.jsonl"
        self.labels = root / "labels.csv"
        self.evidence = evidence_path(self.labels)
        self.patients = root / "labels.patients.csv"
        self.cohort = root / "cohort.csv"
        self.remarks = root / "cohort.remarks.csv"
        self.uncorrected = root / "cohort.uncorrected.csv"
        self.usable = root / "cohort.usable.csv"
        self.blind = root / "cohort.blind.csv"
        self.audit = root / "audit.json"
        self.slides = root / "slides.csv"
        self.bags = root / "bags"
        self.model = root / "model"
        self.predictions = root / PREDICTIONS_FILE
        self.provenance = provenance_file(self.predictions)
        self.tiles = root / TILES_FOLDER
        self.evaluation = root / "evaluation.json"
        self.report = root / REPORT_FILE

    @property
    def outputs(self) -> list[Path]:
        return [path for name, path in vars(self).items() if name != "root"]
