"""Corrections that people make to slides' labels: which of them hold, and how they are stored."""

import contextlib
import dataclasses
import itertools
import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from histonote.cohort import SlideRecord
from histonote.cohorts.corrections_db import (
    StaleError,
    now,
    select,
    transaction,
)
from histonote.cohorts.renames import SlideFinder, content_of
from histonote.errors import InputError, check_choice
from histonote.io.tables import id_key, read_table
from histonote.scheme import Label, Scheme, parse_label

Labels = Mapping[str, Label]


def corrected(reported: Labels, corrections: Labels, scheme: Scheme) -> dict[str, Label]:
    """A slide's known labels: its corrections, what they imply, and the report's other labels."""
    corrections = {name: label for name, label in corrections.items() if name in scheme.labels}
    known = {name: label for name, label in reported.items() if label >= Label.ABSENT}
    if not corrections:
        return known
    merged = scheme.implied({**_survivors(known, corrections, scheme), **corrections})
    return {name: merged[name] for name in merged if corrections.get(name) is not Label.UNKNOWN}


def allowed(name: str, label: Label, scheme: Scheme) -> Label:
    """Only a label with siblings under a parent can be predominant. Any other is just present."""
    can = name in scheme.labels and scheme.can_be_predominant(name)
    return label if can else min(label, Label.PRESENT)


def displaced(standing: Labels, new: Labels, scheme: Scheme) -> dict[str, Label | None]:
    """How older corrections must change to fit the `new` ones. None withdraws one."""
    older = {name: label for name, label in standing.items() if name in scheme.labels}
    answered = [name for name in scheme.implied(new) if older.get(name) is Label.UNKNOWN]
    kept = _survivors(older, new, scheme)
    after = {name: None if name in answered else kept.get(name) for name in older}
    return {name: after[name] for name in older if name not in new and after[name] != older[name]}


def _survivors(older: Labels, winners: Labels, scheme: Scheme) -> dict[str, Label]:
    """The `older` labels that fit `winners`. An overruled one loses the absences that it implied.

    So a squamous carcinoma that is corrected to adenocarcinoma no longer lacks every pattern.
    """
    overruled = {name: old for name, old in older.items() if _clashes(name, old, winners, scheme)}
    followed = scheme.implied(overruled)
    return {
        name: Label.PRESENT if _outranked(name, label, winners, scheme) else label
        for name, label in older.items()
        if name not in overruled and (label, followed.get(name)) != (Label.ABSENT, Label.ABSENT)
    }


def _clashes(name: str, label: Label, winners: Labels, scheme: Scheme) -> bool:
    """Whether a label contradicts `winners`, or is present under an unknown parent."""
    if winners.get(name, label).target != label.target:
        return True
    settled = scheme.implied(winners)
    for other, follows in scheme.implied({name: label}).items():
        if winners.get(other) is Label.UNKNOWN and follows is not Label.ABSENT:
            return True
        if settled.get(other, follows).target != follows.target:
            return True
    return False


def _outranked(name: str, label: Label, winners: Labels, scheme: Scheme) -> bool:
    """Only one child of a parent predominates."""
    parent = scheme.labels[name].parent
    siblings = scheme.children(parent) if parent and label is Label.PREDOMINANT else ()
    return any(winners.get(other) is Label.PREDOMINANT for other in siblings if other != name)


class Context(NamedTuple):
    """What an edit was about. Either part is None where it was not recorded."""

    content: str | None = None
    """Identifies the slide under any name."""
    reported: Labels | None = None
    """The report's labels at the time."""


@dataclass(frozen=True)
class Edit:
    """One action of one person, which is undone as a whole."""

    id: int
    slide_id: str
    """The slide's name at the time."""
    author: str
    time: str
    blind: bool
    """The model's answer for the slide had never been shown."""
    undoes: int | None
    changes: Mapping[str, Label | None]
    """None withdraws a correction, so that the report's label holds again."""
    context: Context


class Correction(NamedTuple):
    label: Label
    edit: Edit


class Review(NamedTuple):
    """What one slide's edits amount to, given its report as it is now."""

    labels: dict[str, Label]
    """The corrections in force. `Label.UNKNOWN` overrules a report too."""
    sent_back: bool = False
    """The report has changed since the last edit, and contradicts the corrections."""


def in_force(edits: Sequence[Edit]) -> list[Edit]:
    undone = {edit.undoes for edit in edits}
    return [edit for edit in edits if edit.undoes is None and edit.id not in undone]


def standing(edits: Sequence[Edit]) -> dict[str, Correction]:
    """The corrections that one slide's history leaves."""
    last = {name: (label, edit) for edit in in_force(edits) for name, label in edit.changes.items()}
    return {name: Correction(new, edit) for name, (new, edit) in last.items() if new is not None}


def review_of(edits: Sequence[Edit], slide: SlideRecord, scheme: Scheme) -> Review:
    """The corrections that hold for `slide`, whose labels are its report's.

    If an amended report contradicts them, the confirmations of the old report are dropped. Where
    the reviewer had overruled the old report and the new one still disagrees, the label is unknown.
    """
    labels = {name: allowed(name, each.label, scheme) for name, each in standing(edits).items()}
    seen = in_force(edits)[-1].context.reported if labels else None
    if not seen or seen == slide.labels or not _amended(seen, slide, labels, scheme):
        return Review(labels)
    own = {name: label for name, label in labels.items() if label != seen.get(name)}
    merged = corrected(slide.labels, own, scheme)
    disputed = [name for name in slide.labels if merged.get(name) != slide.labels[name]]
    undecided = {*disputed, *(name for name in merged if name not in slide.labels)}
    return Review(dict.fromkeys(sorted(undecided), Label.UNKNOWN), sent_back=True)


def blind_labels(edits: Sequence[Edit], slide: SlideRecord, scheme: Scheme) -> dict[str, Label]:
    """The labels that were set blind. Nothing done after seeing the model's answer changes them."""
    review = review_of([edit for edit in edits if edit.blind], slide, scheme)
    return {} if review.sent_back else review.labels


def _amended(seen: Labels, slide: SlideRecord, corrections: Labels, scheme: Scheme) -> bool:
    """Whether the corrections would hide a change that was made to the report after review."""
    if not slide.labels and not slide.report_id:  # the report is missing, not amended
        return False
    merged = corrected(slide.labels, corrections, scheme)
    for name in scheme.labels:
        old, new, kept = seen.get(name), slide.labels.get(name), merged.get(name)
        if old != new and kept != new and (new is not None or kept == old):
            return True
    return False


@dataclass(frozen=True, repr=False)
class AppliedCorrections:
    """The result of `apply_corrections`. Slides go by their present ids."""

    slides: tuple[SlideRecord, ...]
    """The slides that were given, with the labels to train on."""
    labels: dict[str, dict[str, Label]]
    """The corrections in force, by slide."""
    blind: dict[str, dict[str, Label]]
    """The labels that were set before the model's answer was shown, by slide."""
    orphans: tuple[str, ...]
    """The ids under which corrections are stored that belong to none of the slides."""
    sent_back: tuple[str, ...]
    """The slides to review again, as their report has changed and contradicts the corrections."""
    renamed: dict[str, str]
    """The id under which a slide was corrected, to its present id."""


def apply_corrections(
    folder: Path, slides: Sequence[SlideRecord], scheme: Scheme
) -> AppliedCorrections:
    """Lay the corrections in `folder` over the reported labels of `slides`. Nothing is written.

    A slide that was renamed is recognised by the content of its `slide` or `bag` file.
    """
    by_id = {slide.slide_id: slide for slide in slides}
    finder = SlideFinder(by_id, bags=folder / "bags")
    found, orphans = histories(folder, finder)
    reviews = {name: review_of(edits, by_id[name], scheme) for name, edits in found.items()}
    labels = {name: review.labels for name, review in reviews.items() if review.labels}
    blind = {name: blind_labels(edits, by_id[name], scheme) for name, edits in found.items()}
    return AppliedCorrections(
        slides=tuple(
            dataclasses.replace(each, labels=corrected(each.labels, labels[each.slide_id], scheme))
            if each.slide_id in labels
            else each
            for each in slides
        ),
        labels=labels,
        blind={name: each for name, each in blind.items() if each},
        orphans=tuple(sorted(name for name, edits in orphans.items() if standing(edits))),
        sent_back=tuple(sorted(name for name, review in reviews.items() if review.sent_back)),
        renamed={
            edit.slide_id: name
            for name, edits in found.items()
            for edit in in_force(edits)
            if edit.slide_id != name
        },
    )


_EDITS = """
    SELECT * FROM edits
    LEFT JOIN contexts ON contexts.edit = id LEFT JOIN changes ON changes.edit = id
    WHERE {} ORDER BY id, changes.rowid
"""
_OF_SLIDE = _EDITS.format(
    "id IN (SELECT id FROM edits WHERE slide_id = ?"
    " UNION SELECT edit FROM contexts WHERE content = ?)"
)
_WITHOUT_CONTEXT = "SELECT id, slide_id FROM edits WHERE id NOT IN (SELECT edit FROM contexts)"


class Histories(NamedTuple):
    """Edits, oldest first."""

    found: dict[str, list[Edit]]
    """By the slide's present id."""
    orphans: dict[str, list[Edit]]
    """Those that belong to no present slide, by the id that was stored."""


def histories(folder: Path, finder: SlideFinder, after: int = 0) -> Histories:
    """Every edit later than number `after`."""
    edits = _edits(select(folder, _EDITS.format("id > ?"), after))
    unrecorded = {edit.slide_id for edit in edits if edit.context == Context()}
    last_run = _contexts_in_last_run(folder, unrecorded)
    result = Histories({}, {})
    for edit in edits:
        if edit.context == Context():
            edit = dataclasses.replace(edit, context=last_run[edit.slide_id])
        if name := finder.find(edit.slide_id, edit.context.content):
            result.found.setdefault(name, []).append(edit)
        else:
            result.orphans.setdefault(edit.slide_id, []).append(edit)
    return result


def history(folder: Path, slide_id: str, finder: SlideFinder | None = None) -> list[Edit]:
    """A slide's edits, oldest first. With a `finder`, those under its former names too."""
    finder = finder or _by_name(slide_id)
    return _own(select(folder, _OF_SLIDE, slide_id, finder.content(slide_id)), slide_id, finder)


def last_edit(folder: Path) -> int:
    """The number of the newest edit of any slide, or 0."""
    return max((row[0] or 0 for row in select(folder, "SELECT max(id) FROM edits")), default=0)


def revision_of(edits: Sequence[Edit]) -> int:
    return edits[-1].id if edits else 0


def correct(
    folder: Path,
    slide_id: str,
    changes: Mapping[str, Label | None],
    scheme: Scheme,
    *,
    author: str,
    blind: bool = False,
    revision: int | None = None,
    finder: SlideFinder | None = None,
) -> None:
    """Store one edit, which also withdraws the slide's older corrections that clash with it.

    An edit that would change nothing is not stored.

    Args:
        revision: The slide's last edit as the author saw it. If another has come since, this
            raises `StaleError`.
        finder: The slides with their reported labels, so that the edit can record its context.
    """
    for name in changes:
        check_choice("label", name, scheme.labels)
    new = {name: label for name, label in changes.items() if label is not None}
    for first, second in scheme.contradictions(new):
        raise InputError(slide_id, f"{first} contradicts {second}", "change one of them")
    for name, label in new.items():
        if allowed(name, label, scheme) is not label:
            cause = f"{name} cannot be predominant, as it is not one of a tumour's patterns"
            raise InputError(slide_id, cause, "set it to present")
    context = Context(finder.content(slide_id), finder.slides[slide_id].labels) if finder else None
    finder = finder or _by_name(slide_id)
    with transaction(folder) as database:
        edits = _unchanged_history(database, slide_id, finder, revision)
        older = {name: correction.label for name, correction in standing(edits).items()}
        if review_of(edits, finder.slides[slide_id], scheme).sent_back:
            effects = {**dict.fromkeys(older), **changes}  # the new review replaces the old one
        else:
            effects = {**displaced(older, new, scheme), **changes}
            if all(older.get(name) == label for name, label in effects.items()):
                return
        edit = _append(database, slide_id, author, blind, context)
        rows = [(edit, name, label) for name, label in effects.items()]
        database.executemany("INSERT INTO changes VALUES (?, ?, ?)", rows)


def undo(
    folder: Path,
    slide_id: str,
    *,
    author: str,
    blind: bool,
    revision: int,
    finder: SlideFinder | None = None,
) -> None:
    """Take back the slide's last edit that is still in force. Both stay in the history."""
    with transaction(folder) as database:
        edits = _unchanged_history(database, slide_id, finder or _by_name(slide_id), revision)
        if not in_force(edits):
            raise InputError(slide_id, "has no correction to undo", "open the slide that has")
        last = in_force(edits)[-1]
        # It takes that edit's name and context, so that the two always go to the same slide.
        context = None if last.context == Context() else last.context
        _append(database, last.slide_id, author, blind, context, undoes=last.id)


def upgrade_database(folder: Path) -> None:
    """Migrate an older format, and give its edits the context that the run's files still show.

    Call it before a new run replaces those files. It raises if the database is damaged or newer.
    """
    if rows := select(folder, _WITHOUT_CONTEXT):
        contexts = _contexts_in_last_run(folder, {row["slide_id"] for row in rows})
        with transaction(folder) as database:
            for edit, slide_id in rows:
                _store_context(database, edit, contexts[slide_id])


def _contexts_in_last_run(folder: Path, slide_ids: Collection[str]) -> dict[str, Context]:
    """The slides as `review` shows them until the next run."""
    if not slide_ids:
        return {}
    files, reports = (_rows(folder / name) for name in ("slides.csv", "cohort.uncorrected.csv"))
    contexts = {}
    for name in slide_ids:
        paths = (files.get(name, {}).get(column) for column in ("slide", "bag"))
        slide, bag = (folder / path if path else None for path in paths)
        # The bag tells which file the slide was then, whatever has its name now.
        content = content_of(None, bag) or content_of(slide, None)
        labels = {column: parse_label(cell) for column, cell in reports.get(name, {}).items()}
        known = {k: v for k, v in labels.items() if v is not None and v is not Label.UNKNOWN}
        contexts[name] = Context(content, known if name in reports else None)
    return contexts


def _rows(path: Path) -> dict[str, Mapping[str, str]]:
    with contextlib.suppress(InputError):
        return {
            id_key(row.cells["slide_id"]): row.cells for row in read_table(path, "slide_id").rows
        }
    return {}


def _by_name(slide_id: str) -> SlideFinder:
    return SlideFinder({slide_id: SlideRecord(slide_id)})


def _own(rows: Iterable[sqlite3.Row], slide_id: str, finder: SlideFinder) -> list[Edit]:
    return [e for e in _edits(rows) if finder.find(e.slide_id, e.context.content) == slide_id]


def _unchanged_history(
    database: sqlite3.Connection, slide_id: str, finder: SlideFinder, revision: int | None
) -> list[Edit]:
    rows = database.execute(_OF_SLIDE, [slide_id, finder.content(slide_id)])
    edits = _own(rows, slide_id, finder)
    if revision is not None and revision != revision_of(edits):
        raise StaleError(f"{edits[-1].author if edits else 'Somebody'} has changed this case")
    return edits


def _append(
    database: sqlite3.Connection,
    slide_id: str,
    author: str,
    blind: bool,
    context: Context | None,
    undoes: int | None = None,
) -> int | None:
    row = (slide_id, author, now(), blind, undoes)
    edit = database.execute("INSERT INTO edits VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
    if context:
        _store_context(database, edit, context)
    return edit


def _store_context(database: sqlite3.Connection, edit: int | None, context: Context) -> None:
    row = (
        edit,
        context.content,
        None if context.reported is None else json.dumps(context.reported),
    )
    database.execute("INSERT OR IGNORE INTO contexts VALUES (?, ?, ?)", row)


def _edits(rows: Iterable[sqlite3.Row]) -> list[Edit]:
    edits = []
    for head, group in itertools.groupby(rows, lambda row: row[:9]):
        number, slide_id, author, time, blind, undoes, _, content, reported = head
        changes = {
            row["label"]: None if row["value"] is None else Label(row["value"])
            for row in group
            if row["label"] is not None
        }
        seen = reported and {name: Label(value) for name, value in json.loads(reported).items()}
        context = Context(content, seen)
        edits.append(Edit(number, slide_id, author, time, bool(blind), undoes, changes, context))
    return edits
