"""Which specimen an addendum is about, where it names a block: "Deeper levels of A1 show ..."."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from histonote.reports.blocks import cited_blocks
from histonote.reports.kinds import Kind, Rule
from histonote.reports.mention import FINAL, RANKS, Mention
from histonote.reports.sections import REVISIONS, ReportSection
from histonote.reports.specimens import Head, Part

if TYPE_CHECKING:
    from histonote.reports.report import Report

_GOES_ON = re.compile(r"^ (?:they|these|this|it|there) | (?:levels?|sections?|\w*metasta\w+) ")
_NODE_OR_MARGIN = re.compile(r" (?:\w*nod(?:es?|al)|lns?|station|margins?|staple) ")


def place_addenda(report: "Report") -> list[Part]:
    """Give the addenda's mentions the specimens of their blocks, and return those stretches."""
    revisions = [each for each in report.sections if each.kind in REVISIONS]
    if not revisions or len(report.specimens.heads) < 2:
        return []
    final = [each for each in report.mentions if RANKS.get(each.section) == FINAL]
    raised = [each for each in final if each.rule in (Rule.STATED, Rule.HEDGED)]
    with_tumour = {name for each in raised if each.is_typed for name in each.specimen_ids}
    suspect = (each for each in raised if each.is_malignant or each.finding.role == "doubt")
    with_lesion = {name for each in suspect for name in each.specimen_ids}
    parts = [part for section in revisions for part in _parts(report, section, with_lesion)]
    for part in parts:
        for mention in report.mentions_in(part.start, part.stop):
            mention.specimen_ids = part.ids
    for section in revisions:
        for mention in report.mentions_in(section.start, section.stop):
            if mention.specimen_ids:
                _set_site(report, mention, with_tumour.isdisjoint(mention.specimen_ids))
    return parts


def _parts(report: "Report", section: ReportSection, with_lesion: set[str]) -> Iterator[Part]:
    """A block holds for its sentence, and for those that go on about the same lesion or slides."""
    words, search, start = report.words, report.search, section.start
    ids: tuple[str, ...] = ()
    while start < section.stop:
        stop = min(section.stop, words.sentence(start, start, section.stop).stop + 1)
        cited = list(cited_blocks(report.text, *words.span(start, stop), report.specimens.heads))
        said = search.between(start, stop)
        lettered = report.specimens.part_at(stop - 1)
        if lettered and lettered.start >= start:
            ids = ()
        elif cited:
            # "Carcinoma in A1 and a granuloma in B1" has each block after its finding.
            follows = report.mentions_in(start, words.index_at(cited[0].start))
            cuts = [each.end for each in cited[:-1]] if follows else [e.start for e in cited[1:]]
            edges = [start, *map(words.index_at, cuts), stop]
            for each, first, last in zip(cited, edges, edges[1:], strict=False):
                yield _part(ids := each.specimens, first, last, section)
        elif ids and (with_lesion.intersection(ids) or _GOES_ON.search(said)):
            yield _part(ids, start, stop, section)
        else:
            ids = ()
        start = stop


def _part(ids: tuple[str, ...], start: int, stop: int, section: ReportSection) -> Part:
    return Part(ids, start, stop, section.kind, Head(start, start, None, "", False))


def _set_site(report: "Report", mention: Mention, is_first_tumour: bool) -> None:
    """A tumour in deeper levels is no mere detail where its specimen has had none."""
    sites = {report.site(report.specimens.heads[name].head) for name in mention.specimen_ids}
    if sites == {Kind.SECONDARY_SITE}:
        mention.secondary_site = mention.incidental = True
    elif Kind.ORGAN in sites and mention.is_typed and is_first_tumour:
        start, end = report.sentence(mention)
        if not _NODE_OR_MARGIN.search(report.search.text, start, end):
            mention.secondary_site = mention.incidental = False
