"""How a run ended: its result, and the one page that reports it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from histonote.cohort import Cohort
from histonote.corrections import Corrections, corrected, read_corrections
from histonote.errors import Failures, InputError
from histonote.evaluation.auditing import AuditResult
from histonote.evaluation.report import page_values
from histonote.evaluation.results import EvaluateResult
from histonote.evaluation.scoring import evaluate
from histonote.files import atomic_text
from histonote.pages import render
from histonote.results.contents import RunContents, read_contents
from histonote.results.folder import RunFolder
from histonote.results.ledger import digest
from histonote.results.triage import TriageGroup, triage
from histonote.tables import read_table, write_table
from histonote.workflows.chain.patients import report_ids
from histonote.workflows.chain.steps import Steps


class Disagreement(NamedTuple):
    slide_id: str
    report: tuple[str, ...]
    """Of the disputed labels, those that the report has."""
    model: dict[str, float]
    """Those that the model calls instead, with its scores."""


@dataclass(frozen=True)
class RunResult:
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
    """How many slides. This and the following are empty after `check`."""
    evaluation: EvaluateResult | None = None
    """Agreement with the labels, which is not accuracy."""
    blind_evaluation: EvaluateResult | None = None
    """Against the corrections that were made without seeing the model's answer."""
    disagreements: tuple[Disagreement, ...] = ()
    """The model's surest first, as in the worklist of `review`."""
    redone: tuple[str, ...] = ()
    """The steps that this call did not find already done."""


def summarise(
    folder: RunFolder, cohort: Cohort, audit: AuditResult, failures: Failures
) -> RunResult:
    remarks = (row.cells for row in read_table(folder.remarks, "kind").rows)
    ambiguous = {remark["id"]: None for remark in remarks if remark["kind"] == "ambiguous"}
    reports = dict.fromkeys(report_ids(folder))
    clear = [case for case in cohort.cases if case.slide_id not in ambiguous]
    taken = {case.report_id for case in cohort.cases}
    return RunResult(
        folder.root,
        audit,
        tuple(case.slide_id for case in clear if case.report_id not in reports),
        tuple(ambiguous),
        tuple(case.slide_id for case in clear if case.report_id in reports and not case.labels),
        tuple(name for name in reports if name not in taken),
        _distinct(failures),
    )


def conclude(summary: RunResult, steps: Steps, failures: Failures) -> RunResult:
    """Score the predictions, and write the report."""
    folder, ledger = steps.folder, steps.ledger
    finished, corrections = read_contents(folder), read_corrections(folder.root)
    learned = list(finished.record.thresholds)
    evaluation = evaluate(
        folder.predictions,
        folder.cohort,
        split=_split_to_score(finished, corrections, learned),
        from_reports=True,
        scheme=steps.scheme_source,
        labels=learned,
    )
    steps.write_json("evaluate", folder.evaluation, evaluation.as_json())
    summary = dataclasses.replace(
        summary,
        predicted=sum(entry.prediction is not None for entry in finished.entries.values()),
        evaluation=evaluation,
        blind_evaluation=_against_blind(steps, finished, corrections, learned),
        disagreements=_disagreements(finished, corrections),
        failures=_distinct(failures),
    )

    def work() -> Sequence[InputError]:
        page = render(
            "run.html",
            summary=summary,
            corrected=len(corrections.labels),
            facts=ledger.facts,
            **page_values(evaluation),
        )
        with atomic_text(folder.report) as file:
            file.writelines(page)
        return ()

    shown = (folder.predictions, folder.cohort, folder.remarks, folder.slides, folder.blind)
    inputs = [list(map(digest, shown)), ledger.facts, summary.failures, corrections.labels]
    ledger.step("report", inputs, [folder.report], work)
    return dataclasses.replace(summary, redone=tuple(ledger.redone))


def _split_to_score(finished: RunContents, corrections: Corrections, labels: Sequence[str]) -> str:
    """Test slides may have no report yet. The others are predicted out of fold."""
    scheme = finished.record.scheme
    tested = (
        corrected(entry.reported, corrections.labels.get(name, {}), scheme)
        for name, entry in finished.entries.items()
        if entry.split == "test" and entry.prediction
    )
    return "test" if any(known.keys() & labels for known in tested) else "all"


def _distinct(failures: Sequence[InputError]) -> tuple[InputError, ...]:
    """Training and prediction both meet a damaged bag."""
    return tuple({str(failure): failure for failure in failures}.values())


def _disagreements(finished: RunContents, corrections: Corrections) -> tuple[Disagreement, ...]:
    def weighed() -> Iterator[tuple[float, Disagreement]]:
        for name, entry in finished.entries.items():
            verdict = triage(entry, corrections.labels.get(name, {}), finished.record)
            if verdict.group is TriageGroup.DISAGREE and (answer := entry.prediction):
                called = [label for label in verdict.about if answer.calls[label]]
                report = tuple(label for label in verdict.about if label not in called)
                scores = {label: answer.probabilities[label] for label in called}
                yield verdict.weight, Disagreement(name, report, scores)

    return tuple(each for _, each in sorted(weighed(), key=lambda pair: -pair[0]))


def _against_blind(
    steps: Steps, finished: RunContents, corrections: Corrections, labels: Sequence[str]
) -> EvaluateResult | None:
    rows = []
    for name, blind in corrections.blind.items():
        known, entry = corrected({}, blind, steps.scheme), finished.entries.get(name)
        if entry and entry.prediction and known.keys() & labels:
            cells = (int(known[label]) if label in known else None for label in labels)
            rows.append([name, entry.patient_id, *cells])
    folder = steps.folder
    if not rows:
        folder.blind.unlink(missing_ok=True)
        return None
    write_table(folder.blind, ["slide_id", "patient_id", *labels], rows)
    return evaluate(folder.predictions, folder.blind, scheme=steps.scheme_source)
