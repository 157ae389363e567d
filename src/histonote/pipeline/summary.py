"""The end of a run: its scores, its disagreements and its report page."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.cohort import Cohort
from histonote.cohorts.audit import AuditResult
from histonote.cohorts.corrections import Corrections, corrected, read_corrections
from histonote.errors import Failures, InputError
from histonote.evaluation.evaluate import evaluate
from histonote.evaluation.figures import EvaluateResult
from histonote.evaluation.report import page_values
from histonote.io.pages import render
from histonote.io.storage import atomic_text
from histonote.io.tables import read_table, write_table
from histonote.pipeline.step_cache import digest
from histonote.pipeline.steps import Steps, report_ids
from histonote.review.run_folder import RunContents, RunFolder, read_contents
from histonote.review.worklist import TriageGroup, triage
from histonote.scheme import as_cells


@dataclass(frozen=True)
class Disagreement:
    """A slide whose report and model say different things. Either may be wrong."""

    slide_id: str
    report: tuple[str, ...]
    """Of the disputed labels, those that the report has."""
    model: Mapping[str, float]
    """Those that the model calls instead, with their probabilities."""


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """How a run ended. With `check`, all from `predicted` on is empty."""

    folder: Path
    audit: AuditResult
    without_report: tuple[str, ...]
    """Slide ids, as are the next two."""
    ambiguous: tuple[str, ...]
    """They match several reports, or several rows of a table, so none of those is used."""
    uninformative: tuple[str, ...]
    """They have a report, which settles no label."""
    without_slide: tuple[str, ...]
    """The ids of the reports that no slide has taken."""
    failures: tuple[InputError, ...]
    predicted: int = 0
    """How many slides, as is the next."""
    corrected: int = 0
    evaluation: EvaluateResult | None = None
    """Agreement with the labels, which is not accuracy."""
    blind_evaluation: EvaluateResult | None = None
    """Against the corrections that were made without seeing the model's answer."""
    disagreements: tuple[Disagreement, ...] = ()
    """The model's surest first, as in the worklist of `review`."""
    redone: tuple[str, ...] = ()
    """The steps that this call did not find already done, such as "extract" and "train"."""


def summarise(
    folder: RunFolder, cohort: Cohort, audit: AuditResult, failures: Failures
) -> RunResult:
    remarks = (row.cells for row in read_table(folder.remarks, "kind").rows)
    ambiguous = {remark["id"]: None for remark in remarks if remark["kind"] == "ambiguous"}
    reports = dict.fromkeys(report_ids(folder))
    clear = [case for case in cohort.slides if case.slide_id not in ambiguous]
    taken = {case.report_id for case in cohort.slides}
    return RunResult(
        folder=folder.root,
        audit=audit,
        without_report=tuple(case.slide_id for case in clear if case.report_id not in reports),
        ambiguous=tuple(ambiguous),
        uninformative=tuple(
            case.slide_id for case in clear if case.report_id in reports and not case.labels
        ),
        without_slide=tuple(name for name in reports if name not in taken),
        failures=failures.distinct(),
    )


def conclude(result: RunResult, steps: Steps) -> RunResult:
    """Score the predictions, and write the report."""
    folder, ledger = steps.folder, steps.ledger
    contents, corrections = read_contents(folder), read_corrections(folder.root)
    learned = list(contents.record.thresholds)
    evaluation = evaluate(
        folder.predictions,
        folder.cohort,
        split=_split_to_score(contents, corrections, learned),
        from_reports=True,
        scheme=steps.scheme_file,
        labels=learned,
    )
    steps.write_json("evaluate", folder.evaluation, evaluation.as_json())
    result = dataclasses.replace(
        result,
        predicted=len(contents.predictions),
        corrected=len(corrections.labels.keys() & contents.slides.keys()),
        evaluation=evaluation,
        blind_evaluation=_against_blind(steps, contents, corrections, learned),
        disagreements=_disagreements(contents, corrections),
        failures=steps.failures.distinct(),
    )
    _write_report(steps, result, evaluation, corrections)
    ledger.finish()
    return dataclasses.replace(result, redone=tuple(ledger.redone))


def _write_report(
    steps: Steps, result: RunResult, evaluation: EvaluateResult, corrections: Corrections
) -> None:
    folder, ledger = steps.folder, steps.ledger

    def work() -> Sequence[InputError]:
        page = render(
            "run.html",
            result=result,
            facts=ledger.facts,
            **page_values(evaluation),
        )
        with atomic_text(folder.report) as file:
            file.writelines(page)
        return ()

    shown = (folder.predictions, folder.cohort, folder.remarks, folder.slides, folder.blind)
    inputs = [list(map(digest, shown)), ledger.facts, result.failures, corrections.labels]
    ledger.step("report", inputs, [folder.report], work)


def _split_to_score(contents: RunContents, corrections: Corrections, labels: Sequence[str]) -> str:
    """Test slides may have no report yet. The others are predicted out of fold."""
    scheme = contents.record.scheme
    tested = (
        corrected(entry.labels, corrections.labels.get(name, {}), scheme)
        for name, entry in contents.slides.items()
        if entry.split == "test" and name in contents.predictions
    )
    return "test" if any(known.keys() & labels for known in tested) else "all"


def _disagreements(contents: RunContents, corrections: Corrections) -> tuple[Disagreement, ...]:
    def weighed() -> Iterator[tuple[float, Disagreement]]:
        for name, entry in contents.slides.items():
            answer = contents.predictions.get(name)
            verdict = triage(entry, answer, corrections.labels.get(name, {}), contents.record)
            if verdict.group is TriageGroup.DISAGREE and answer:
                called = [label for label in verdict.about if answer.calls[label]]
                report = tuple(label for label in verdict.about if label not in called)
                scores = {label: answer.probabilities[label] for label in called}
                yield verdict.weight, Disagreement(name, report, scores)

    return tuple(each for _, each in sorted(weighed(), key=lambda pair: -pair[0]))


def _against_blind(
    steps: Steps, contents: RunContents, corrections: Corrections, labels: Sequence[str]
) -> EvaluateResult | None:
    rows = []
    for name, blind in corrections.blind.items():
        known, entry = corrected({}, blind, steps.scheme), contents.slides.get(name)
        if entry and name in contents.predictions and known.keys() & labels:
            rows.append([name, entry.patient_id, *as_cells(known, labels)])
    folder = steps.folder
    if not rows:
        folder.blind.unlink(missing_ok=True)
        return None
    write_table(folder.blind, ["slide_id", "patient_id", *labels], rows)
    return evaluate(folder.predictions, folder.blind, scheme=steps.scheme_file)
