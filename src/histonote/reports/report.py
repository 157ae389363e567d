"""A report parsed once into words, sections, specimens and mentions, for every later step."""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter

from histonote.errors import InputError
from histonote.notes.headings import Heading
from histonote.reports import organs
from histonote.reports.addenda import place_addenda
from histonote.reports.kinds import Kind, Rule
from histonote.reports.language import is_english
from histonote.reports.lexicon import lexicon_for
from histonote.reports.mention import ADDENDUM, FINAL, RANKS, STAGE, Level, Mention
from histonote.reports.mentions import find_mentions
from histonote.reports.search import Hit, PhraseIndex, SearchText, hits_within
from histonote.reports.sections import ReportSection, find_sections
from histonote.reports.specimens import Head, Part, Specimens
from histonote.reports.tokenize import Words
from histonote.reports.treatment import tumour_beds
from histonote.scheme import FieldDefinition, Scheme, Terms

NEVER: Level = (-1, 0)
"""The level of a history, and of text that a later report has replaced."""


class Report:
    """`mentions` have offsets into the report, and `hits` positions in `search.text`.

    A `Head` is a specimen's heading, and a `Part` the text under it.
    """

    def __init__(self, text: str, headings: Sequence[Heading], scheme: Scheme) -> None:
        self.text, self.scheme = text, scheme
        self.words = Words(text, lexicon_for(scheme.terms))
        if not is_english(text, self.words):
            raise InputError("text", "is not in English", "translate it, or leave it out")
        self.own_organ, index = _index(scheme.name, scheme.terms, tuple(scheme.fields.items()))
        self.search = SearchText(self.words)
        self.hits = index.find(self.search)
        """For each field, and for `organs.ORGANS`, where its phrases are."""
        self.sections = find_sections(self.words, headings)
        self.specimens = Specimens(self.words, self.search, self.sections, self.hits[organs.ORGANS])
        self.mentions = find_mentions(self.words, list(self._sections_by_specimen()))
        self._recover_sections()
        self._section_starts = [self.search.position(each.start) for each in self.sections]
        self._part_starts = [self.search.position(each.start) for each in self.specimens.parts]
        self.block_parts = place_addenda(self)
        """The stretches of the addenda that name their specimen by one of its blocks."""
        self.mentions = sorted([*self.mentions, *tumour_beds(self)], key=attrgetter("start"))
        self._mark_own_tumours()
        self.sampled_organ = self._find_sampled_organ()
        """Where the report names the organ that its tissue came from."""
        self.other_organ = self._is_of_other_organ()
        if self.other_organ:
            self._mark_foreign()

    def section_at(self, position: int) -> ReportSection:
        return self.sections[max(0, bisect_right(self._section_starts, position) - 1)]

    def level_at(self, position: int) -> Level:
        """How much weight a position's section has, as `Mention.level` gives it."""
        section = self.section_at(position)
        rank = RANKS.get(section.kind, -1)
        return rank, section.revision if rank >= ADDENDUM else 0

    def part_at(self, position: int) -> Part | None:
        at = bisect_right(self._part_starts, position) - 1
        part = self.specimens.parts[at] if at >= 0 else None
        return part if part and position < self.search.position(part.stop) else None

    def mentions_in(self, start: int, stop: int) -> list[Mention]:
        """The mentions between two word indices."""
        offsets = self.words.span(start, stop) if start < stop else (0, 0)
        first, last = (bisect_left(self.mentions, at, key=attrgetter("start")) for at in offsets)
        return self.mentions[first:last]

    def positions(self, mention: Mention) -> tuple[int, int]:
        start, end = map(self.search.position_of_offset, (mention.start, mention.end))
        return start, max(start, end - 1)

    def sentence(self, mention: Mention) -> tuple[int, int]:
        start, end = self.positions(mention)
        return start - len(self.search.before(start)), end + len(self.search.after(end))

    def organs_within(self, start: int, end: int) -> Iterator[Hit]:
        return hits_within(self.hits[organs.ORGANS], start, end)

    def site(self, head: Head) -> Kind | None:
        """What kind of anatomical site a specimen is from, for this scheme."""
        if head.site in (Kind.SECONDARY_SITE, Kind.METASTATIC_SITE) or not head.organ:
            return head.site
        if head.organ == self.own_organ:
            return Kind.ORGAN
        named = self.words.has_phrase(frozenset((Kind.ORGAN,)), head.start, head.stop)
        return (
            Kind.ORGAN
            if named and head.site == Kind.ORGAN and self._is_joint(head)
            else Kind.OTHER_ORGAN
        )

    def _is_joint(self, head: Head) -> bool:
        """As in "oesophagus and right lung", but not "thyroid, right upper lobe"."""
        return not {"and", "with", "&"}.isdisjoint(self.words.words[head.start : head.stop])

    def _sections_by_specimen(self) -> Iterator[tuple[ReportSection, tuple[str, ...], Kind | None]]:
        """The sections, cut where a specimen starts, each with its specimens and their site."""
        parts = iter(self.specimens.parts)
        part = next(parts, None)
        for section in self.sections:
            stop = min(section.stop, part.start) if part else section.stop
            yield section._replace(stop=stop), (), None
            while part and part.start < section.stop:
                stretch = section._replace(start=part.start, stop=part.stop)
                yield stretch, part.ids, self.site(self.specimens.head(part))
                part = next(parts, None)

    def _recover_sections(self) -> None:
        """Start a section where the mentions show that a diagnosis has lost its heading."""
        starts = [each.start for each in self.sections]
        recovered: dict[int, ReportSection] = {}
        for mention in self.mentions:
            index = self.words.index_at(mention.start)
            at = max(0, bisect_right(starts, index) - 1)
            section = self.sections[at]
            is_lost = section.kind in ("history", "gross", "other") and mention.section in (
                "diagnosis",
                "other",
            )
            if is_lost and mention.section != section.kind and at not in recovered:
                own = self.words.sentence(index, section.start, section.stop).start
                start = (
                    max(section.start, mention.specimen) if mention.section == "diagnosis" else own
                )
                recovered[at] = section._replace(kind=mention.section, start=start)
        self.sections = sorted([*self.sections, *recovered.values()], key=lambda each: each.start)

    def _mark_own_tumours(self) -> None:
        """A metastasis has its origin in its name if that is "renal cell carcinoma" or the like."""
        for each in (each for each in self.mentions if each.origin == "unstated"):
            if self.own_organ in map(organs.organ_of, self.organs_within(*self.positions(each))):
                each.origin, each.names_organ = "own", True

    def _find_sampled_organ(self) -> Hit | None:
        hits = self.hits[organs.ORGANS]
        current = [hit for hit in hits if self.level_at(hit.start) != NEVER]
        if not current:  # with no other heading, the whole report runs on in the history
            current = [hit for hit in hits if "specimen" in self.search.before(hit.start)[-40:]]
        return organs.sampled_organ(self.search, current, self.own_organ, self._tumour_sites)

    def _tumour_sites(self) -> set[Hit]:
        """The organs that are named with a primary tumour, in its sentence or its specimen."""
        sites: set[Hit] = set()
        for each in self.mentions:
            is_primary = each.is_malignant and each.origin != "unstated" and not each.secondary_site
            if is_primary and each.rule == Rule.STATED and RANKS.get(each.section, 0) >= FINAL:
                sites.update(self.organs_within(*self.sentence(each)))
                for name in each.specimen_ids:
                    sites.update(self.organs_within(*self.head_positions(name)))
        return sites

    def head_positions(self, specimen: str) -> tuple[int, int]:
        head = self.specimens.heads[specimen].head
        return self.search.position(head.start), self.search.position(head.stop)

    def _is_of_other_organ(self) -> bool:
        """No specimen is from the scheme's organ, and no tumour is said to have come from it."""
        if not self.sampled_organ or not self.scheme.terms.organ:
            return False
        if organs.organ_of(self.sampled_organ) == self.own_organ:
            return False
        heads = (part.head for part in self.specimens.heads.values() if part.section != "gross")
        if any(head.organ == self.own_organ and head.site == Kind.ORGAN for head in heads):
            return False
        return not any(
            each.names_organ and each.rule in (Rule.STATED, Rule.HEDGED) and each.section in RANKS
            for each in self.mentions
        )

    def _mark_foreign(self) -> None:
        """Mark the tumours as another organ's. A metastasis with no primary stays unknown."""
        has_primary = any(
            each.is_malignant
            and each.rule == Rule.STATED
            and each.section in RANKS
            and each.origin != "unstated"
            and not each.secondary_site
            for each in self.mentions
        )
        for mention in self.mentions:
            if mention.finding is STAGE:
                mention.rule = Rule.GENERAL
            elif not mention.is_malignant or mention.rule == Rule.NEGATED:
                mention.secondary_site = True
            elif has_primary or mention.origin != "unstated":
                mention.origin = "foreign"


@functools.lru_cache(maxsize=4)
def _index(
    name: str, terms: Terms, fields: tuple[tuple[str, FieldDefinition], ...]
) -> tuple[str, PhraseIndex]:
    """The scheme's organ, and an index of the organs and of each field's phrases."""
    index = PhraseIndex(lexicon_for(terms).speller)
    own = organs.add_organs(index, name, terms)
    for column, field in fields:
        for tag, listed in (
            ("word", field.words),
            ("subject", field.subjects),
            ("", field.ignore),
            *field.values,
        ):
            index.add(column, tag, listed)
    return own, index
