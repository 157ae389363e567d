"""A row of the worklist and a case, as the page receives them."""

import dataclasses
import json
from collections.abc import Mapping

from histonote.corrections import corrected
from histonote.corrections.history import Edit, history, in_force, revision_of, standing
from histonote.errors import InputError
from histonote.evidence import parse_evidence_line
from histonote.labels import Label
from histonote.results.contents import RunEntry
from histonote.results.record import RunRecord
from histonote.results.triage import Triage, score, triage
from histonote.review.desk import Desk
from histonote.review.worklist import sorted_score
from histonote.tables import id_key

Json = dict[str, object]


def row(entry: RunEntry, result: Triage, sort: str) -> Json:
    """Only what is present or sorted by, which keeps a page small."""
    prediction = entry.prediction
    calls = [name for name, called in prediction.calls.items() if called] if prediction else []
    return {
        **_head(entry, result),
        "reported": _present(entry.reported),
        "labels": _present(result.labels),
        "corrected": result.corrected,
        "calls": prediction and {name: score(prediction, name) for name in calls},
        "score": sorted_score(entry, sort),
    }


def case(desk: Desk, slide_id: str) -> Json:
    entry = desk.entry(slide_id) if desk.blind else desk.reveal(slide_id)
    record, edits = desk.run.record, history(desk.folder.root, entry.slide_id)
    corrections = standing(edits)
    by_people = {name: each.label for name, each in corrections.items()}
    result = triage(entry, by_people, record)
    following = corrected({}, by_people, record.scheme)
    labels = [
        {
            "name": name,
            "reported": entry.reported.get(name, Label.UNKNOWN),
            "value": result.labels.get(name, Label.UNKNOWN),
            "corrected": name in corrections,
            "follows": name in following and name not in corrections,
            "model": _answer(entry, name, record),
        }
        for name in record.scheme.labels
    ]
    live = {edit.id for edit in in_force(edits)}
    return {
        **_head(entry, result),
        "labels": labels,
        "predicted": entry.prediction is not None,
        "out_of_fold": entry.prediction is not None and entry.prediction.out_of_fold,
        "counts_as_blind": desk.is_blind_to(entry.slide_id),
        "revision": revision_of(edits),
        "history": [_edit(edit, edit.id in live) for edit in edits if edit.undoes is None],
    }


def report(desk: Desk, slide_id: str) -> Json | None:
    """The slide's report with its headings and evidence, at offsets in code points."""
    report_id = id_key(desk.entry(slide_id).report_id)
    if not report_id or (line := desk.reports.get(report_id)) is None:
        return None
    try:
        record = json.loads(line)
        found = {"id": report_id, "text": record["text"], "headings": record["headings"]}
    except (ValueError, KeyError) as error:
        raise InputError(desk.reports.path, "is damaged", "run `histonote run` again") from error
    if (line := desk.evidence.get(report_id)) is None:
        return found | {"evidence": [], "contradictions": []}
    reading = parse_evidence_line(line, desk.evidence.path).reading
    evidence = [dataclasses.asdict(each) for each in reading.evidence]
    return found | {"evidence": evidence, "contradictions": reading.contradictions}


def _head(entry: RunEntry, result: Triage) -> Json:
    return {
        "slide_id": entry.slide_id,
        "patient_id": entry.patient_id,
        "report_id": entry.report_id,
        "site": entry.site,
        "split": entry.split,
        "status": entry.status,
        "message": entry.message,
        "group": result.group.name.lower(),
        "about": result.about,
        "flags": entry.prediction.flags if entry.prediction else (),
    }


def _present(labels: Mapping[str, Label]) -> dict[str, Label] | None:
    """None where nothing at all is known."""
    return {name: label for name, label in labels.items() if label} if labels else None


def _answer(entry: RunEntry, name: str, record: RunRecord) -> Json | None:
    if (prediction := entry.prediction) is None or name not in prediction.probabilities:
        return None
    return {
        "score": score(prediction, name),
        "probability": prediction.probabilities[name],
        "conditional": name in prediction.conditionals,
        "threshold": record.thresholds.get(name),
        "call": prediction.calls[name],
        "predominant": name in prediction.predominant.values(),
        "ranks_only": name in record.ranks_only,
    }


def _edit(edit: Edit, live: bool) -> Json:
    kept = {"author": edit.author, "time": edit.time, "blind": edit.blind}
    return {**kept, "changes": edit.changes, "undone": not live}
