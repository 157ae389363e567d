"""`audit`: what is wrong with a cohort, and what a model cannot learn from it."""

import dataclasses
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from histonote.cohort import Cohort, read_cohort
from histonote.errors import Failures, InputError, some
from histonote.evaluation.baselines import trivial_predictors
from histonote.evaluation.figures import Figures, measure
from histonote.evaluation.findings import ADVICE, AuditFinding, about, examine
from histonote.evaluation.truth import Truth, with_columns_as_labels
from histonote.io.bags import Origin, bags_in, commonest, differences, read_bag
from histonote.io.storage import PathLike
from histonote.io.tables import TableLike, to_frame
from histonote.runtime import Progress, silent
from histonote.scheme import Label, LabelDefinition, Scheme, load_scheme
from histonote.targets import Classes, Number, Target, parse_target

if TYPE_CHECKING:
    import pandas

Bags = Mapping[str, Sequence[Path]]

_COMPARED_TILES = 64  # no two different slides share so many features, and big bags stay on disk


def examine_bags(
    cohort: Cohort, files: Bags, unread: list[InputError], progress: Progress
) -> Iterator[AuditFinding]:
    """Bags that the table does not name are no concern."""
    slides = list(dict.fromkeys(each.slide_id for each in cohort.slides if each.slide_id))
    present = [slide for slide in slides if slide in files]

    origins: dict[str, Origin] = {}
    by_content = defaultdict(list)
    for done, slide in enumerate(present, start=1):
        try:
            bag = read_bag(files[slide][0], _COMPARED_TILES)
            origins[slide] = bag.origin
            by_content[hashlib.sha256(bag.features.tobytes()).digest()].append(slide)
        except InputError as error:
            unread.append(error)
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


@dataclass(frozen=True, repr=False)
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

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each finding, with its kind, message, advice and items."""
        rows = ([each.kind, each.message, each.advice, each.items] for each in self.findings)
        return to_frame(["kind", "message", "advice", "items"], rows)

    def __repr__(self) -> str:
        kinds = ", ".join(each.kind for each in self.findings) or "no findings"
        return f"<AuditResult {self.slides} slides of {self.patients} patients: {kinds}>"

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
    cohort: TableLike,
    features: PathLike | None = None,
    *,
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    target: str | None = None,
    survival: str | None = None,
    columns: Mapping[str, str] | None = None,
    progress: Progress = silent,
) -> AuditResult:
    """Find what a model cannot learn from a cohort, and score predictors that never see a slide.

    Args:
        cohort: The table. Its faulty rows are findings, and the rest is audited.
        features: A folder of bags, to find the missing, damaged and duplicate ones.
        scheme: A TOML file of labels, or a shipped scheme's name; lung by default.
        labels: Only these labels or tasks. A column that the scheme lacks becomes a label.
        target, survival: Audit this outcome, as `train` takes it, in place of the labels.
        columns: Our names of columns to the table's own, such as `{"patient_id": "Study No"}`.

    Returns:
        The counts of each label, the findings with what to do about each, and those scores.

    >>> audit("cohort.csv", "bags").labels["luad"]
    {'present': 6, 'predominant': 0, 'absent': 6, 'unknown': 0}
    """
    failures = Failures()
    bags = None if features is None else bags_in(Path(features))
    own = load_scheme(scheme)
    rules = with_columns_as_labels(own, labels)
    labelled = False if target or survival else None
    table = read_cohort(cohort, rules, failures, slide_ids=bags, labelled=labelled, columns=columns)
    chosen = rules.choose(labels)
    absent = [name for name in chosen if name not in table.labels]
    mistyped = [name for name in absent if name not in own.labels]
    if labels and (mistyped or len(absent) == len(chosen)):
        cause = f"has no column for {' or '.join(mistyped or absent)}"
        raise InputError(table.path, cause, "check the names, or use --target")
    table = dataclasses.replace(
        table, labels=tuple(name for name in table.labels if name in chosen)
    )
    if not table.slides:
        raise InputError(table.path, "has no rows", "add a row for each slide")
    rows = [error.source.rpartition(", ")[2] for error in failures]
    unread: list[InputError] = []
    result = audit_cohort(
        table, rules, read_target(table, target, survival), bags, unread, progress
    )
    for error in unread:
        failures.add(error)
    findings = (*about("faulty_rows", rows, "Faulty rows"), *result.findings)
    return dataclasses.replace(result, findings=findings, failures=tuple(failures))


def read_target(cohort: Cohort, target: str | None, survival: str | None) -> Target | None:
    """The outcome that a user's options name; None if they name none."""
    return (
        parse_target(cohort.slides, cohort.path, target, survival) if target or survival else None
    )


def _as_labels(cohort: Cohort, target: Target) -> tuple[Cohort, Scheme]:
    """Recast an outcome as labels, so that the same checks apply: one for each of its groups."""
    values = target.read(cohort.slides, cohort.path)[:, -1]
    if isinstance(target, Number):
        groups = {f"{target.name} above its median": values > np.nanmedian(values)}
    elif isinstance(target, Classes):
        groups = {f"{target.name} {name}": values == at for at, name in enumerate(target.classes)}
    else:
        groups = {target.columns[-1]: values == 1}
    slides = (
        dataclasses.replace(
            slide,
            labels={
                name: Label(int(has[row]))
                for name, has in groups.items()
                if not np.isnan(values[row])
            },
        )
        for row, slide in enumerate(cohort.slides)
    )
    scheme = Scheme.model_construct(
        name=target.name, labels=dict.fromkeys(groups, LabelDefinition())
    )
    return dataclasses.replace(cohort, labels=tuple(groups), slides=tuple(slides)), scheme


def audit_cohort(
    table: Cohort,
    scheme: Scheme,
    target: Target | None,
    bags: Bags | None,
    unread: list[InputError],
    progress: Progress,
) -> AuditResult:
    """`audit` on objects. The errors of the bags that cannot be read are added to `unread`."""
    if target is not None:
        table, scheme = _as_labels(table, target)
    names, findings = table.labels, examine(table, scheme)
    if bags is not None:
        findings += examine_bags(table, bags, unread, progress)
    labelled = [slide for slide in table.slides if slide.labels.keys() & names]
    tested = [slide for slide in labelled if slide.split == "test"]
    baselines = {}
    if scored := tested or labelled:
        truth = Truth.of(scored, names, scheme)
        baselines = {k: measure(truth, v) for k, v in trivial_predictors(truth, scored).items()}
    return AuditResult(
        slides=len({slide.slide_id for slide in table.slides}),
        patients=len({slide.patient for slide in table.slides}),
        splits=dict(Counter(slide.split for slide in table.slides if slide.split)),
        labels={name: _counts(table, name) for name in names},
        findings=tuple(findings),
        baseline_split="test" if tested else "all",
        baselines=baselines,
        failures=(),
    )


def _counts(cohort: Cohort, name: str) -> dict[str, int]:
    cells = Counter(slide.labels.get(name, Label.UNKNOWN) for slide in cohort.slides)
    return {
        "present": cells[Label.PRESENT] + cells[Label.PREDOMINANT],
        "predominant": cells[Label.PREDOMINANT],
        "absent": cells[Label.ABSENT],
        "unknown": cells[Label.UNKNOWN],
    }
