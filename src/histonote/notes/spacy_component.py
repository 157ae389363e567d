"""`nlp.add_pipe("histonote_sections")`: headings and sections as a spaCy document's span groups."""

import bisect
import itertools
from collections.abc import Iterable, Iterator

from histonote.errors import missing_extra
from histonote.notes import DEFAULT_DETECTOR
from histonote.notes.headings import TITLE, UNCATEGORISED, Heading, Section, SectionedNote

try:
    from spacy.language import Language
    from spacy.tokens import Doc, Span
except ModuleNotFoundError as error:
    raise missing_extra("histonote_sections", "spacy") from error


@Language.factory(
    "histonote_sections",
    default_config={"detector": DEFAULT_DETECTOR, "vocabulary": None, "curation": None},
    assigns=["doc.spans"],
)
class SectionFinder:
    """Fills `doc.spans`. Where a heading starts or ends within a token, the whole token counts.

    "headings" are labelled "title" or "subtitle". "sections" cover the document, and "subsections"
    lie within them; both have the category as their label, and its LOINC code as their `kb_id_`.
    """

    def __init__(
        self, nlp: Language, name: str, detector: str, vocabulary: str | None, curation: str | None
    ) -> None:
        # spaCy imports this module for every pipeline, whether it has this component or not.
        from histonote.notes.detect import load_detector

        self._detector = load_detector(detector, vocabulary, curation)

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 128) -> Iterator[Doc]:
        stream = iter(docs)
        while batch := list(itertools.islice(stream, batch_size)):
            texts = [doc.text for doc in batch]
            for doc, text, headings in zip(batch, texts, self._detector(texts), strict=True):
                _annotate(doc, SectionedNote("", text, tuple(headings)))
                yield doc


def _annotate(doc: Doc, note: SectionedNote) -> None:
    ends = [token.idx + len(token) for token in doc]
    starts = [token.idx for token in doc]

    def of_heading(heading: Heading) -> Span:
        first = bisect.bisect_right(ends, heading.start)
        label = "title" if heading.level == TITLE else "subtitle"
        return Span(doc, first, bisect.bisect_left(starts, heading.end), label)

    def of_sections(sections: Iterable[Section]) -> list[Span]:
        spans = []
        for section in sections:
            first, last = (bisect.bisect_right(ends, at) for at in (section.start, section.end))
            heading = section.heading
            category, code = (heading.category, heading.loinc) if heading else (None, None)
            if first < last:
                spans.append(Span(doc, first, last, category or UNCATEGORISED, kb_id=code or ""))
        return spans

    sections = note.sections
    doc.spans["headings"] = list(map(of_heading, note.headings))
    doc.spans["sections"] = of_sections(sections)
    doc.spans["subsections"] = of_sections(part for each in sections for part in each.subsections)
