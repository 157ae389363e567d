"""What a cohort table cannot teach, in plain words."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import Cohort, SlideRecord
from histonote.errors import some
from histonote.evaluation.baselines import trivial_predictors
from histonote.evaluation.metrics import Ranking, count_patients
from histonote.evaluation.truth import Truth
from histonote.io.ids import HE
from histonote.scheme import Scheme

FEW_PATIENTS = 10
_TELLING_AUC = 0.7
_TELLING_ERRORS = 2.5  # standard errors above chance, as several labels are tried

ADVICE = {
    "faulty_rows": "Fix the rows that the errors name; until then they have no labels.",
    "patients_in_several_splits": (
        "Put all slides of a patient in one split; histonote cohort --test-share draws such a "
        "split. Until then, train leaves out the other slides of patients who have a test slide."
    ),
    "slides_without_patient": (
        "Fill in patient_id. Each of these slides or reports counts as a patient, so one person's "
        "slides can end up on both sides of a split."
    ),
    "repeated_slides": "Keep one row for each slide.",
    "contradictions": "Look these slides up, and correct or empty the wrong cell.",
    "no_negatives_within_parent": (
        "Judge these labels by their within-parent AUC, and read their scores as ranks. To do "
        "better, have a pathologist mark some of them absent in histonote review."
    ),
    "too_few_positives": "Label more patients, or leave these labels out with --labels.",
    "too_few_negatives": "Label more patients, or leave these labels out with --labels.",
    "too_few_test_positives": (
        "Expect wide intervals for these labels, or score the out-of-fold predictions of all "
        "patients instead."
    ),
    "predicted_by_site": (
        "A model can learn a site's stain or scanner in place of the disease. Train with "
        "--group-by site, and test on whole sites (histonote cohort --hold-out)."
    ),
    "predicted_by_source": (
        "A model can learn a source's stain or scanner in place of the disease. Compare the "
        "results within each source, or test on a whole one (histonote cohort --hold-out)."
    ),
    "other_stains": "They are not trained on. If one is H&E, write he in its column stain.",
    "missing_bags": "Extract these slides, or correct their slide_id.",
    "unreadable_bags": "Extract these slides again.",
    "mismatched_bags": "Extract these slides again, with the others' encoder and scale.",
    "duplicate_bags": "Keep one bag and one row for each slide.",
}
"""What to do about each kind of finding."""


@dataclass(frozen=True)
class AuditFinding:
    """Something that a cohort table cannot teach, or that is wrong with it or its bags."""

    kind: str
    """Its key in the audit's JSON, such as "patients_in_several_splits"."""
    message: str
    items: tuple[str, ...]
    """All the ids or labels that it is about."""

    @property
    def advice(self) -> str:
        """What to do about it."""
        return ADVICE[self.kind]

    def __str__(self) -> str:
        return f"{self.message} {self.advice}"


def examine(cohort: Cohort, scheme: Scheme) -> list[AuditFinding]:
    """The findings that the table alone gives."""
    slides = [slide for slide in cohort.slides if slide.labels.keys() & cohort.labels]
    if not cohort.labels:
        return list(_patients(cohort))
    truth = Truth.of(slides, cohort.labels, scheme)
    tested = {slide.patient for slide in cohort.slides if slide.split == "test"}
    training = truth.take(np.array([slide.patient not in tested for slide in slides], bool))
    test = truth.take(np.array([slide.split == "test" for slide in slides], bool))
    return [
        *_patients(cohort),
        *_contradictions(cohort.slides, scheme),
        *no_negatives(truth),
        *_scarce(training, test),
        *(_origins(truth, slides) if slides else ()),
    ]


def about(kind: str, items: Collection[str], what: str) -> Iterator[AuditFinding]:
    """A finding such as "Slides without a bag: 7 (a, b, c and 4 more).", if there are items."""
    if items:
        yield AuditFinding(kind, f"{what}: {len(items):,} ({some(items)}).", tuple(items))


def _patients(cohort: Cohort) -> Iterator[AuditFinding]:
    splits, ids = defaultdict(set), dict[str, str]()
    for slide in cohort.slides:
        if (slide.split or slide.labels) and slide.split != "unused":
            splits[slide.patient].add(slide.split or "train")  # without a split, it is trained on
        ids.setdefault(slide.patient, slide.patient_id or slide.slide_id)
    several = sorted(ids[patient] for patient in ids if len(splits[patient]) > 1)
    yield from about("patients_in_several_splits", several, "Patients in several splits")
    nameless = [
        slide.slide_id
        for slide in cohort.slides
        if (slide.labels or not cohort.labels) and not slide.names_patient
    ]
    yield from about("slides_without_patient", nameless, "Labelled slides without a patient")
    yield from about("repeated_slides", cohort.repeated, "Slides with several rows")
    stained = [slide.slide_id for slide in cohort.slides if slide.stain not in ("", HE)]
    if len(stained) < len(cohort.slides):
        yield from about("other_stains", stained, "Frozen sections and other stains than H&E")


def _contradictions(slides: Sequence[SlideRecord], scheme: Scheme) -> Iterator[AuditFinding]:
    rows = {tuple(slide.labels.items()) for slide in slides}
    pairs = {row: scheme.contradictions(dict(row)) for row in rows}
    found = {
        slide.slide_id: each[0] for slide in slides if (each := pairs[tuple(slide.labels.items())])
    }
    if found:
        shown = some([f"{name}: {one} against {other}" for name, (one, other) in found.items()])
        message = f"Slides whose labels contradict each other: {len(found):,} ({shown})."
        yield AuditFinding("contradictions", message, tuple(found))


def no_negatives(truth: Truth) -> Iterator[AuditFinding]:
    """The children that no slide with their parent is known to lack."""
    lacking = defaultdict(list)
    for child, parent in truth.parents.items():
        if (truth.implied[parent] > 0).any() and not (truth.within_parent(child) == 0).any():
            lacking[parent].append(child)
    for parent, children in lacking.items():
        message = (
            f"No {parent} slide is marked negative for {', '.join(children)}, so the plain AUCs of "
            f"these only measure {parent} against the rest."
        )
        yield AuditFinding("no_negatives_within_parent", message, tuple(children))


def _scarce(training: Truth, test: Truth) -> Iterator[AuditFinding]:
    def patients(truth: Truth, rows: NDArray[np.bool_]) -> int:
        return count_patients(truth.patient_index[rows])

    def negatives(name: str) -> int:
        if name not in training.parents:
            return patients(training, training.column(name) == 0)
        count = patients(training, training.within_parent(name) == 0)
        # None anywhere is a finding of its own.
        return count if count or (test.within_parent(name) == 0).any() else FEW_PATIENTS

    names = training.names
    counts = {
        ("too_few_positives", "training patients have"): {
            name: patients(training, training.column(name) == 1) for name in names
        },
        ("too_few_negatives", "training patients are known to lack"): {
            name: negatives(name) for name in names
        },
        ("too_few_test_positives", "test patients have"): {
            name: patients(test, test.column(name) == 1)
            for name in names
            if len(test.patient_index)
        },
    }
    for (kind, who), by_label in counts.items():
        if few := {name: count for name, count in by_label.items() if count < FEW_PATIENTS}:
            listed = ", ".join(f"{name} ({count})" for name, count in few.items())
            yield AuditFinding(kind, f"Fewer than {FEW_PATIENTS} {who} {listed}.", tuple(few))


def _origins(truth: Truth, slides: Sequence[SlideRecord]) -> Iterator[AuditFinding]:
    predictors = trivial_predictors(truth, slides)
    for column in ("site", "source"):
        if predictor := predictors.get(f"{column}_only"):
            telling: dict[str, str] = {}
            for name, ranking in truth.rankings(predictor).items():
                if _is_telling(ranking):
                    telling[name] = f"{name} (AUC {ranking.auc:.2f})"
            for within in (truth.predominance(predictor), truth.presence(predictor)):
                for name, ranking in within.items():
                    if _is_telling(ranking):
                        telling[name] = (
                            f"{name} (AUC {ranking.auc:.2f} within {truth.parents[name]})"
                        )
            if telling:
                message = f"The {column} alone predicts {', '.join(telling.values())}."
                yield AuditFinding(f"predicted_by_{column}", message, tuple(telling))


def _is_telling(ranking: Ranking) -> bool:
    if ranking.auc is None:
        return False
    positives, negatives = ranking.patients
    # The standard error of Mann and Whitney's statistic where there is no effect.
    error = math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
    return ranking.auc >= max(_TELLING_AUC, 0.5 + _TELLING_ERRORS * error)
