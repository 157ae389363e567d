"""Put the pieces that share an id together: lines, sections, addenda and corrected versions."""

import itertools
import pickle
import re
from collections.abc import Iterable, Iterator
from typing import cast

from histonote.errors import InputError
from histonote.io.scratch import scratch_database
from histonote.io.tables import id_key, is_missing
from histonote.notes.formats.pieces import ADDENDUM, HEADING, SECTION, Piece, Status, with_titles

_ADDENDUM_SUFFIX = re.compile(
    r"(?:[-_./ ]*(?:a|ad|add|addendum|am|amend[a-z]*|c|r|rev|s|supp[a-z]*|v)[-_ ]?\d{0,2}"
    r"|[-_./ ]\d)$",
    re.I,
)
_ADDENDUM_FILE = re.compile(r"\d[-_. ]*(?:addendum|amend[a-z]*)[-_ ]?\d?$", re.I)
_OPEN_END = re.compile(r"(?:[:,]|\b(?:of|for|no|not|with|without|and|or|is|the))\s*$", re.I)
_MAX_PIECES = 100_000  # of one note; a column of one value may have been given as the id


def gathered(pieces: Iterable[Piece | InputError]) -> Iterator[Piece | InputError]:
    """Bring the pieces of each id together, in the order in which the ids first come.

    An addendum filed as S21-2-A1 takes the id S21-2 if a report has that.
    """
    with scratch_database(memory_mb=50) as database:
        database.executescript("CREATE TABLE pieces (piece); CREATE TABLE keys (id, base)")
        for piece in pieces:
            if isinstance(piece, InputError):
                yield piece
                continue
            base = _ADDENDUM_SUFFIX.sub("", piece.id) if _is_addendum(piece) else None
            database.execute("INSERT INTO pieces VALUES (?)", (pickle.dumps(tuple(piece)),))
            keys = id_key(piece.id), base and id_key(base)
            database.execute("INSERT INTO keys VALUES (?, ?)", keys)
        database.execute("UPDATE keys SET id = base WHERE base IN (SELECT id FROM keys)")
        order = "SELECT rowid, id FROM keys ORDER BY min(rowid) OVER (PARTITION BY id), rowid"
        for row, name in database.execute(order):
            [(data,)] = database.execute("SELECT piece FROM pieces WHERE rowid = ?", (row,))
            piece = Piece._make(pickle.loads(data))
            yield piece if id_key(piece.id) == name else _renamed(piece, name)


def _renamed(addendum: Piece, name: str) -> Piece:
    """Its own id may be all that says that it is an addendum."""
    return addendum._replace(id=name, section=addendum.section or "Addendum" * addendum.whole_file)


def assembled(pieces: Iterable[Piece | InputError]) -> Iterator[Piece | InputError]:
    """Make one piece of each run of pieces that are one note."""
    group: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, InputError):
            yield piece
            continue
        if group and (piece.id != group[0].id or len(group) == _MAX_PIECES):
            yield from _notes_of(group)
            group = []
        group.append(piece)
    yield from _notes_of(group) if group else ()


def _notes_of(group: list[Piece]) -> Iterator[Piece | InputError]:
    first = group[0]
    if len(group) == 1 and not first.section and first.status is not Status.CANCELLED:
        yield first
    elif _are_unrelated(group):
        yield from group
    elif errors := [piece.text for piece in group if isinstance(piece.text, InputError)]:
        for error in errors:
            lost = ", so the rest of its report is left out too" * (len(group) > len(errors))
            yield InputError(error.source, error.cause + lost, error.remedy)
    elif len(uses := _uses(group)) > 1:
        for use in uses:
            yield from _notes_of(use)
    else:
        metadata = {k: v for piece in reversed(group) for k, v in piece.metadata.items()}
        for note in _versions(_parts(group)):
            if note.status is Status.CANCELLED:
                yield InputError(note.source, "the report was cancelled", "export its replacement")
            else:
                yield note._replace(metadata={**metadata, **note.metadata})


def _are_unrelated(group: list[Piece]) -> bool:
    """Files share a name where each case's folder has a report.txt, or a scan has been typed."""
    if any(piece.headings is not None for piece in group):
        return True
    files = all(piece.whole_file and piece.status is None for piece in group)
    return files and not (re.search(r"\d", group[0].id) and any(map(_is_addendum, group)))


def _uses(group: list[Piece]) -> list[list[Piece]]:
    """One id may have been used for two patients, or on both sides of a split."""
    for key in ("patient_id", "split"):
        stated = [piece.metadata.get(key, "") for piece in group]
        values = {cell: cell.lstrip("0").lower() for cell in set(stated) if not is_missing(cell)}
        if len(owners := sorted(set(values.values()))) > 1:
            pairs = list(zip(group, stated, strict=True))
            return [[p for p, cell in pairs if values.get(cell, own) == own] for own in owners]
    return [group]


def _text(piece: Piece) -> str:
    return cast(str, piece.text)


def _is_addendum(piece: Piece) -> bool:
    text = piece.text if isinstance(piece.text, str) else ""
    named = ADDENDUM.match(piece.section or piece.kind) or _ADDENDUM_FILE.search(piece.id)
    return piece.status is Status.ADDENDUM or bool(named or ADDENDUM.match(text))


def _parts(group: list[Piece]) -> list[Piece]:
    """Join the rows that are lines or sections. What is left are whole texts."""
    rows = [piece for piece in group if piece.status is None and not piece.whole_file]
    others = [piece for piece in group if piece.status is not None or piece.whole_file]
    # A row's type names its section if it is an addendum, or if all the types are sections.
    kinds = {piece.kind for piece in rows if not ADDENDUM.match(piece.kind)}
    sectioned = len(kinds) > 1 and all(map(SECTION.search, kinds))
    rows = [
        piece._replace(section=piece.section or piece.kind)
        if sectioned or ADDENDUM.match(piece.kind)
        else piece
        for piece in rows
    ]
    rows = _latest(rows)
    if any(piece.line is not None for piece in rows):
        whole = [piece for piece in rows if piece.line is None and _is_addendum(piece)]
        rows = _joined_lines([piece for piece in rows if piece not in whole]) + whole
    # With a row for each line, an addendum's heading is just another line.
    lines = any(HEADING.fullmatch(_text(piece).rstrip()) for piece in rows)
    addenda = [piece for piece in rows if _is_addendum(piece) and not lines]
    parts = [piece for piece in rows if not _is_addendum(piece) or lines]
    if parts and _are_parts(parts):
        titled = len({part.section for part in parts}) > 1 or SECTION.search(parts[0].section)
        runs = itertools.groupby(parts, lambda part: part.section if titled else "")
        text = with_titles((name, "\n".join(map(_text, run))) for name, run in runs)
        parts = [parts[0]._replace(text=text if titled or parts[1:] else parts[0].text)]
    named = (p._replace(text=with_titles([(p.section, _text(p))])) for p in addenda)
    return [*parts, *others, *named]


def _latest(rows: list[Piece]) -> list[Piece]:
    """The addenda, and the rows of each section's last version."""

    def version(row: Piece) -> tuple[bool, float]:
        return not row.kind.lower().startswith("prelim"), row.version

    latest = {row.section: version(row) for row in sorted(rows, key=version)}
    return [row for row in rows if version(row) == latest[row.section] or _is_addendum(row)]


def _joined_lines(rows: list[Piece]) -> list[Piece]:
    """One piece for each section. Numbers may start again in each section, or in an addendum."""
    rows = list({(p.section, p.line, _text(p)): p for p in rows}.values())  # exported twice
    numbers = [piece.line for piece in rows]
    if len(set(numbers)) == len(numbers):
        rows.sort(key=lambda piece: piece.line or 0)
        blocks = [list(run) for _, run in itertools.groupby(rows, lambda piece: piece.section)]
    else:
        by_start: dict[tuple[str, int], list[Piece]] = {}
        seen: dict[tuple[str, float | None], int] = {}
        rounds: dict[str, int] = {}
        for piece in rows:
            times = seen[piece.section, piece.line] = seen.get((piece.section, piece.line), 0) + 1
            rounds[piece.section] = max(times, rounds.get(piece.section, 0))
            by_start.setdefault((piece.section, rounds[piece.section]), []).append(piece)
        blocks = [sorted(run, key=lambda piece: piece.line or 0) for run in by_start.values()]
    return [block[0]._replace(text=joined_text(list(map(_text, block)))) for block in blocks]


def joined_text(lines: list[str]) -> str:
    """Join lines. A text that was cut every so many characters is cut within words."""
    width = len(lines[0])
    round_width = width >= 250 and (width % 250 == 0 or (width + 1) % 256 < 2)
    if round_width and all(len(line) == width for line in lines[:-1]):
        return "".join(lines)
    return "\n".join(line.rstrip("\r\n") for line in lines)


def _are_parts(rows: list[Piece]) -> bool:
    """Whether the rows make one report, and are not several reports under one id."""
    texts = list(map(_text, rows))
    sections = [piece.section for piece in rows]
    if len(rows) == 1 or len(set(sections)) > 1:
        return True
    if len(set(texts)) == 1:
        return False
    starts = [match[1] if (match := HEADING.match(text)) else None for text in texts]
    if all(starts) and len(set(starts)) == len(starts):
        return True
    unfinished = any(_OPEN_END.search(text[-20:]) or text[:1].islower() for text in texts)
    one_line_each = not any("\n" in text.strip() for text in texts)
    lines = len(texts) > 2 and max(map(len, texts)) < 300 and starts.count(starts[0] or "") < 2
    return one_line_each and (unfinished or lines or bool(SECTION.search(sections[0])))


def _versions(pieces: list[Piece]) -> list[Piece]:
    """Apply messages and addenda in order of time. Other whole texts stay apart."""
    timed = all(piece.time for piece in pieces)

    def order(piece: Piece) -> tuple[bool, bool, str, int]:
        last = _is_addendum(piece) and (piece.status is None or not timed)
        return piece.status is not Status.PRELIMINARY, last, piece.time * timed, piece.status or 0

    apart: list[Piece] = []
    current: list[Piece] = []
    for piece in sorted(pieces, key=order):
        if current and piece.status is None and not _is_addendum(piece):
            apart.append(_report(current))
            current = []
        kept = [earlier for earlier in current if not _replaces(piece, earlier)]
        current = [*kept, piece]
    return [*apart, _report(current)]


def _replaces(later: Piece, earlier: Piece) -> bool:
    if Status.CANCELLED in (later.status, earlier.status):
        return later.kind == earlier.kind
    new, old = (" ".join(_text(piece).lower().split()) for piece in (later, earlier))
    if new.startswith(old):  # sent again, perhaps with more at its end
        return True
    if later.status in (None, Status.ADDENDUM) or later.kind != earlier.kind:
        return False
    whole = "diagnos" in new or "diagnos" not in old  # or only the changed section was sent
    newer = later.status is Status.CORRECTED or earlier.status is Status.PRELIMINARY
    return whole and newer and not re.match(r"\W*addend", new)


def _report(versions: list[Piece]) -> Piece:
    """The first text, and the later ones as its addenda."""
    first, *later = [each for each in versions if each.status is not Status.CANCELLED] or versions
    addenda = (("" if ADDENDUM.match(_text(each)) else "Addendum", _text(each)) for each in later)
    return first._replace(text=with_titles([("", _text(first)), *addenda])) if later else first
