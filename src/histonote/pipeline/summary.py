"""The end of a run: its scores, its disagreements and its report page."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from histonote.cohort import Cohort, SlideRecord
from histonote.cohorts.audit import AuditResult
from histonote.cohorts.build import JoinedCohort
from histonote.cohorts.corrections import corrected
from histonote.errors import Failures, InputError
from histonote.evaluation import report
from histonote.evaluation.evaluate import score_predictions
from histonote.evaluation.provenance import Provenance, read_provenance
from histonote.evaluation.result import EvaluateResult
from histonote.io.pages import render
from histonote.io.storage import atomic_text
from histonote.io.tables import to_frame, write_table
from histonote.pipeline.step_cache import digest
from histonote.pipeline.steps import Steps
from histonote.predictions import OUT_OF_FOLD_FILE, Prediction, read_predictions, read_repeats
from histonote.review.run_folder import RunRecord
from histonote.review.worklist import TriageGroup, triage
from histonote.scheme import as_cells
from histonote.targets import Classes, Labels

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Disagreement:
    """A slide whose report and model say different things. Either may be wrong."""

    slide_id: str
    report: tuple[str, ...]
    """Of the disputed labels, those that the report has."""
    model: Mapping[str, float]
    """Those that the model calls instead, with their probabilities."""
    flags: tuple[str, ...] = ()
    """Why the model's answer on this slide is doubtful, if it is."""


@dataclass(frozen=True, kw_only=True, repr=False)
class RunResult:
    """How a run ended. With `check`, everything from `predicted` on is empty."""

    folder: Path
    audit: AuditResult
    without_report: tuple[str, ...]
    """The slides that match no report, or in a run without reports, no row of a table."""
    ambiguous: tuple[str, ...]
    """The slides that match several reports, rows or specimens, so that none is used."""
    uninformative: tuple[str, ...]
    """The slides whose report settles no label."""
    without_slide: tuple[str, ...]
    """The reports that no slide matches."""
    other_organ: tuple[str, ...] = ()
    """The slides that are left out, as their report is about another organ."""
    other_stain: tuple[str, ...] = ()
    """The frozen sections and other stains than H&E, which are not trained on."""
    not_tumour: tuple[str, ...] = ()
    """The slides of a cancer case that show another block than the tumour."""
    orphaned_corrections: tuple[str, ...] = ()
    """The ids under which corrections are stored that belong to none of the slides."""
    sent_back: tuple[str, ...] = ()
    """The slides to review again, as their report was amended after their review."""
    failures: tuple[InputError, ...]
    predicted: int = 0
    """The number of slides that have a prediction."""
    corrected: int = 0
    """The number of slides with corrections from `review`."""
    evaluation: EvaluateResult | None = None
    """Scores against what the reports and tables say, without the corrections."""
    blind_evaluation: EvaluateResult | None = None
    """Scores against the corrections that were made without seeing the model's answer."""
    disagreements: tuple[Disagreement, ...] = ()
    """Those that nobody has reviewed. The model's surest come first, as in `review`."""
    redone: tuple[str, ...] = ()
    """The steps that this call did not find already done, such as "extract" and "train"."""

    @property
    def lists(self) -> dict[str, tuple[str, ...]]:
        """What the join has left for a person to look at: the ids under each plain title."""
        lists = {
            "Slides without a report or row": self.without_report,
            "Slides that match several reports, rows or specimens": self.ambiguous,
            "Slides whose report settles no label": self.uninformative,
            "Slides of another organ, left out": self.other_organ,
            "Frozen sections and other stains, not trained on": self.other_stain,
            "Slides of a block that is not the tumour": self.not_tumour,
            "Reports without a slide": self.without_slide,
            "Corrections that find no slide": self.orphaned_corrections,
            "Slides to review again, as their report was amended": self.sent_back,
        }
        return {title: ids for title, ids in lists.items() if ids}

    def to_frame(self) -> "pandas.DataFrame":
        """Return the evaluation's figures; after a check, what the join has left to look at."""
        if self.evaluation:
            return self.evaluation.to_frame()
        rows = ([title, name] for title, ids in self.lists.items() for name in ids)
        return to_frame(["list", "id"], rows)

    def __repr__(self) -> str:
        return f"<RunResult {self.folder}: {self.audit.slides} slides, {self.predicted} predicted>"


def summarise(
    steps: Steps, joined: JoinedCohort, reports: Sequence[str], audit: AuditResult
) -> RunResult:
    """How the join went."""

    def remarked(*kinds: str) -> dict[str, None]:
        return dict.fromkeys(each.id for each in joined.remarks if each.kind in kinds)

    explained, known = remarked("ambiguous", "other_stain", "not_tumour"), set(reports)
    clear = [slide for slide in joined.slides if slide.slide_id not in explained]
    labels = str(steps.folder.labels)
    unmatched = (each for each in joined.remarks if each.kind == "unmatched_rows")
    without_report = [slide.slide_id for slide in clear if slide.report_id not in known]
    return RunResult(
        folder=steps.folder.root,
        audit=audit,
        without_report=tuple(without_report if reports else remarked("unmatched_slides")),
        ambiguous=tuple(remarked("ambiguous")),
        uninformative=tuple(
            each.slide_id for each in clear if each.report_id in known and not each.labels
        ),
        without_slide=tuple(dict.fromkeys(each.id for each in unmatched if each.table == labels)),
        other_organ=tuple(remarked("other_organ")),
        other_stain=tuple(remarked("other_stain")),
        not_tumour=tuple(remarked("not_tumour")),
        orphaned_corrections=joined.corrections.orphans if joined.corrections else (),
        sent_back=joined.corrections.sent_back if joined.corrections else (),
        failures=steps.failures.distinct(),
    )


def conclude(result: RunResult, steps: Steps, joined: JoinedCohort, cohort: Cohort) -> RunResult:
    """Score the predictions, and write the report."""
    folder, settings = steps.folder, steps.settings
    record = RunRecord.model_validate(steps.cache.facts)
    provenance = read_provenance(folder.predictions, folder.model)
    target = provenance.target or Labels(columns=cohort.labels)
    if isinstance(target, Classes):  # a class is not learned if all of its slides failed
        target = target.model_copy(update={"ignores_others": True})
        provenance = provenance.model_copy(update={"target": target})
    predictions = {
        each.slide_id: each for each in read_predictions(folder.predictions, target, Failures())
    }

    def known(slides: Sequence[SlideRecord]) -> list[SlideRecord]:
        """All rows are read, as what a cell means can depend on the rest of its column."""
        rows = zip(slides, target.read(slides, cohort.path), strict=True)
        return [s for s, row in rows if s.slide_id in predictions and not np.isnan(row).all()]

    def score(slides: Sequence[SlideRecord], **options: Any) -> EvaluateResult:
        table = dataclasses.replace(cohort, slides=tuple(slides))
        return score_predictions(
            [*predictions.values()], table, provenance, ranks_only=record.ranks_only, **options
        )

    uncorrected = dataclasses.replace(joined, slides=joined.uncorrected)
    reported = uncorrected.as_cohort(cohort.path, settings.learns_labels).slides
    truth = reported if known(reported) else cohort.slides
    # Test slides may have no report yet. The others are predicted out of fold.
    tested = any(slide.split == "test" for slide in known(truth))
    evaluation = score(
        truth,
        split="test" if tested else "all",
        from_reports=joined.from_reports and truth is reported,
        clinical=settings.clinical,
        repeats=() if tested else read_repeats(folder.model / OUT_OF_FOLD_FILE, target, Failures()),
    )
    steps.write_json("evaluate", folder.evaluation, evaluation.as_json())
    blind = known([*_with_blind_labels(joined, steps)]) if settings.learns_labels else []
    _save_blind(folder.blind, blind, target.outputs)
    result = dataclasses.replace(
        result,
        predicted=len(predictions),
        corrected=len(joined.corrections.labels) if joined.corrections else 0,
        evaluation=evaluation,
        blind_evaluation=score(blind, split="all") if blind else None,
        disagreements=_disagreements(joined, predictions, record) if settings.learns_labels else (),
        failures=steps.failures.distinct(),
    )
    _write_report(steps, result, evaluation, provenance)
    steps.cache.finish()
    return dataclasses.replace(result, redone=tuple(dict.fromkeys(steps.cache.redone)))


def _with_blind_labels(joined: JoinedCohort, steps: Steps) -> Iterator[SlideRecord]:
    blind = joined.corrections.blind if joined.corrections else {}
    for slide in joined.slides:
        if slide.slide_id in blind:
            yield dataclasses.replace(
                slide, labels=corrected({}, blind[slide.slide_id], steps.scheme)
            )


def _save_blind(path: Path, slides: Sequence[SlideRecord], labels: Sequence[str]) -> None:
    if not slides:
        path.unlink(missing_ok=True)
        return
    rows = ([each.slide_id, each.patient_id, *as_cells(each.labels, labels)] for each in slides)
    write_table(path, ["slide_id", "patient_id", *labels], rows)


def _disagreements(
    joined: JoinedCohort, predictions: Mapping[str, Prediction], record: RunRecord
) -> tuple[Disagreement, ...]:
    corrections = joined.corrections.labels if joined.corrections else {}
    weighed = []
    for slide in joined.uncorrected:
        answer = predictions.get(slide.slide_id)
        verdict = triage(slide, answer, corrections.get(slide.slide_id, {}), record)
        if verdict.group is TriageGroup.DISAGREE and answer:
            called = {
                name: answer.probabilities[name] for name in verdict.about if answer.calls[name]
            }
            reported = tuple(name for name in verdict.about if name not in called)
            weighed.append(
                (
                    verdict.weight,
                    Disagreement(slide.slide_id, reported, called, tuple(answer.flags)),
                )
            )
    return tuple(each for _, each in sorted(weighed, key=lambda pair: -pair[0]))


def _write_report(
    steps: Steps, result: RunResult, evaluation: EvaluateResult, provenance: Provenance
) -> None:
    folder, facts = steps.folder, steps.cache.facts

    def write() -> None:
        drawn = report.draw(evaluation, "svg", "pdf")
        report.write_manuscript(evaluation, folder.manuscript, drawn)
        values = {
            "result": result,
            "facts": facts,
            "provenance": provenance,
            "scheme": steps.scheme,
        }
        with atomic_text(folder.report) as file:
            file.writelines(render("run.html", **values, **report.page_values(evaluation, drawn)))

    shown = (
        folder.predictions,
        folder.cohort,
        folder.remarks,
        folder.slides,
        folder.blind,
        folder.evaluation,
        folder.audit,
    )
    content = [
        list(map(digest, shown)),
        facts,
        result.failures,
        result.corrected,
        result.disagreements,
    ]
    steps.save("report", content, [folder.report, folder.manuscript], write)
