"""Which rows of a table belong to a slide. The surest rule that finds any row decides."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from histonote.assembly.barcodes import read_barcode
from histonote.assembly.statements import KeyedTable, Statement
from histonote.file_names import bare

_SEPARATOR = re.compile(r"[\W_]")


class Index:
    """A table's rows, by each of the names that a slide can find them under.

    Args:
        slides: Every slide's id. A row with exactly one's id is no near match for another.
    """

    def __init__(self, table: KeyedTable, slides: Collection[str]) -> None:
        self.table = table
        self._rows: dict[tuple[str, str], list[Statement]] = defaultdict(list)
        for statement in table.statements:
            for name in self._names(statement, slides):
                self._rows[name].append(statement)

    def _names(self, statement: Statement, slides: Collection[str]) -> Iterator[tuple[str, str]]:
        name = statement.id if statement.id in slides else bare(statement.id)
        barcode = read_barcode(statement.id)
        yield from {("exact", statement.id), ("exact", name)}
        yield "folded", name.casefold()
        if name not in slides:
            yield "near", name.casefold()
            yield "barcode", barcode.slide
        if self.table.key != "slide_id":
            stated = statement.facts.get("patient_id") or barcode.patient or name
            yield "patient", stated.casefold()

    def find(self, slide: str, facts: Mapping[str, str]) -> list[Statement]:
        """The slide's rows, given what is known of it so far. Several are an ambiguous match."""
        rules = {
            "slide_id": self._of_slide,
            "report_id": self._of_report,
            "patient_id": self._of_patient,
        }
        return next(filter(None, rules[self.table.key](slide, facts)), [])

    def _get(self, kind: str, name: str) -> list[Statement]:
        return self._rows.get((kind, name), []) if name else []

    def _of_slide(self, slide: str, facts: Mapping[str, str]) -> Iterator[list[Statement]]:
        yield self._get("exact", slide)
        yield self._get("near", slide.casefold())
        # Two long names of one barcode are two scans, so one of the names must be the short one.
        short = read_barcode(slide).slide
        rows = self._get("barcode", short)
        yield [row for row in rows if short in (slide.upper(), bare(row.id).upper())]

    def _of_report(self, slide: str, facts: Mapping[str, str]) -> Iterator[list[Statement]]:
        if stated := facts.get("report_id"):
            yield self._get("exact", stated)
            yield self._get("folded", bare(stated).casefold())
            return
        yield from self._of_slide(slide, facts)
        patient = facts.get("patient_id", "").casefold()
        # A part that is only the patient's id says no more than the patient does.
        parts = [part for part in _leading_parts(slide) if part != patient]
        yield _same_patient(self._all("folded", parts), patient)
        rows = self._all("patient", [patient] if patient else [slide.casefold(), *parts])
        sample = read_barcode(slide).sample
        yield [row for row in rows if not sample or read_barcode(row.id).sample in ("", sample)]

    def _of_patient(self, slide: str, facts: Mapping[str, str]) -> Iterator[list[Statement]]:
        if stated := facts.get("patient_id"):
            yield self._get("folded", stated.casefold())
        else:
            yield self._all("folded", [slide.casefold(), *_leading_parts(slide)])

    def _all(self, kind: str, names: Iterable[str]) -> list[Statement]:
        return [row for name in names for row in self._get(kind, name)]


def outline(name: str) -> str:
    """An id without case, separators and leading zeros. Too loose to match by, but a good hint."""
    return "".join(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", bare(name).casefold()))


def _leading_parts(slide: str) -> list[str]:
    """S21-123_A1 has s21 and s21-123, and never s21-12."""
    return [slide[: found.start()].casefold() for found in _SEPARATOR.finditer(slide)]


def _same_patient(rows: list[Statement], patient: str) -> list[Statement]:
    """Without the rows that are stated to be of another patient."""
    return [
        row
        for row in rows
        if not patient or row.facts.get("patient_id", patient).casefold() == patient
    ]
