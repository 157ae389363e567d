"""`audit`: what a cohort table can and cannot teach."""

import dataclasses
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.cohort import Cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.baselines import trivial_predictors
from histonote.evaluation.figures import Figures, measure
from histonote.evaluation.findings import ADVICE, AuditFinding, about, examine, some
from histonote.evaluation.truth import Truth, read_selected
from histonote.io.bags import Origin, bags_in, commonest, differences, read_bag
from histonote.io.storage import PathLike
from histonote.runtime import Progress, silent
from histonote.scheme import Label, load_scheme

_COMPARED_TILES = 64  # no two different slides share so many features, and big bags stay on disk


def examine_bags(
    cohort: Cohort, folder: Path, failures: Failures, progress: Progress
) -> Iterator[AuditFinding]:
    """Bags that the table does not name are no concern."""
    files = bags_in(folder)
    cases = cohort.named_as(files).slides
    slides = list(dict.fromkeys(case.slide_id for case in cases if case.slide_id))
    present = [slide for slide in slides if slide in files]

    origins: dict[str, Origin] = {}
    by_content = defaultdict(list)
    for done, slide in enumerate(present, start=1):
        try:
            bag = read_bag(files[slide][0], _COMPARED_TILES)
            origins[slide] = bag.origin
            by_content[hashlib.sha256(bag.features.tobytes()).digest()].append(slide)
        except InputError as error:
            failures.add(error)
        progress("bags checked", done, len(present))

    missing = [slide for slide in slides if slide not in files]
    yield from about("missing_bags", missing, "Slides without a bag")
    unreadable = [slide for slide in present if slide not in origins]
    yield from about("unreadable_bags", unreadable, "Slides whose bag cannot be read")
    if origins:
        usual = commonest(origins.values())
        odd = [slide for slide, origin in origins.items() if differences(origin, usual)]
        yield from about("mismatched_bags", odd, "Slides whose width, encoder or scale differs")
    doubled = [slide for slide in present if len(files[slide]) > 1]
    yield from about("duplicate_bags", doubled, "Slides with several bags")
    if copies := [group for group in by_content.values() if len(group) > 1]:
        shown = some([" = ".join(group[:3]) for group in copies])
        items = tuple(slide for group in copies for slide in group)
        message = f"Slides with the same features as another: {len(items):,} ({shown})."
        yield AuditFinding("duplicate_bags", message, items)


FORMAT_VERSION = 1


@dataclass(frozen=True)
class AuditResult:
    """What `audit` found."""

    slides: int
    patients: int
    splits: dict[str, int]
    """The slides in each split that the table names."""
    labels: dict[str, dict[str, int]]
    """Each label's `present` slides (and of those, `predominant`), `absent` and `unknown`."""
    findings: tuple[AuditFinding, ...]
    baseline_split: str
    """The rows that `baselines` are scored on: "test" if some have labels, and otherwise "all"."""
    baselines: dict[str, Figures]
    """What predictors that never see a slide score, by name, such as "constant"."""
    failures: tuple[InputError, ...]
    """The faulty rows and the unreadable bags."""

    def as_json(self) -> dict[str, object]:
        """What `--format json` prints. Each kind of finding has a list, even an empty one."""
        lists = {
            kind: [item for each in self.findings if each.kind == kind for item in each.items]
            for kind in ADVICE
        }
        content = dataclasses.asdict(dataclasses.replace(self, failures=()))
        del content["failures"]
        content["findings"] = [
            {"kind": each.kind, "message": each.message, "advice": each.advice, "items": each.items}
            for each in self.findings
        ]
        return {"format_version": FORMAT_VERSION, **lists, **content}


def audit(
    cohort: PathLike,
    features: PathLike | None = None,
    *,
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    progress: Progress = silent,
) -> AuditResult:
    """Find what a cohort table cannot teach, and score predictors that never see a slide.

    Args:
        cohort: The table. Its faulty rows are findings, and the rest is audited.
        features: A folder of bags, to find the missing, damaged and duplicate ones.
        scheme: A TOML file of labels; the lung scheme by default.
        labels: Only these labels or tasks. A column that the scheme lacks becomes a label.
    """
    failures = Failures()
    table, loaded_scheme = read_selected(Path(cohort), load_scheme(scheme), labels, failures)
    names = table.labels
    if not table.slides:
        raise InputError(table.path, "has no rows", "add a row for each slide")
    rows = [error.source.rpartition(", ")[2] for error in failures]
    findings = [*about("faulty_rows", rows, "Faulty rows"), *examine(table, loaded_scheme)]
    if features is not None:
        pass  # loading HDF5 takes a moment

        findings += examine_bags(table, Path(features), failures, progress)

    labelled = [case for case in table.slides if case.labels.keys() & names]
    tested = [case for case in labelled if case.split == "test"]
    truth = Truth.of(tested or labelled, names, loaded_scheme)
    predictors = trivial_predictors(truth, tested or labelled) if labelled else {}
    return AuditResult(
        slides=len({case.slide_id for case in table.slides}),
        patients=len({case.patient for case in table.slides}),
        splits=dict(Counter(case.split for case in table.slides if case.split)),
        labels={name: _counts(table, name) for name in names},
        findings=tuple(findings),
        baseline_split="test" if tested else "all",
        baselines={name: measure(truth, predictor) for name, predictor in predictors.items()},
        failures=tuple(failures),
    )


def _counts(cohort: Cohort, name: str) -> dict[str, int]:
    cells = Counter(case.labels.get(name, Label.UNKNOWN) for case in cohort.slides)
    return {
        "present": cells[Label.PRESENT] + cells[Label.PREDOMINANT],
        "predominant": cells[Label.PREDOMINANT],
        "absent": cells[Label.ABSENT],
        "unknown": cells[Label.UNKNOWN],
    }
