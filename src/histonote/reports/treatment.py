"""The bed of a treated tumour, which is not benign tissue even where no tumour is left."""

import re
from typing import TYPE_CHECKING

from histonote.reports.kinds import Kind, Rule
from histonote.reports.mention import DISCUSSION, RANKS, TUMOUR_BED, Mention

if TYPE_CHECKING:
    from histonote.reports.report import Report

_TREATED = re.compile(
    r" (?:yp? ?t ?0\w*|tumou?r bed|neo ?adjuvant|regression bed"
    r"|complete (?:\w+ ){0,2}(?:response|regression|remission)"
    r"|(?:residual viable|viable residual) (?:\w+ ){0,3}(?:\w*carcinoma|malignancy)"
    r"|(?<! no )(?:treatment|therapy) (?:related |induced )?(?:effect|change)s?(?! :))(?= )"
)


def tumour_beds(report: "Report") -> list[Mention]:
    """A doubt for each specimen that shows a response to treatment and no tumour."""
    with_tumour = {
        name
        for each in report.mentions
        if each.is_malignant and each.rule == Rule.STATED and each.section in RANKS
        for name in ("", *each.specimen_ids)
        if not each.secondary_site
    }
    beds: dict[tuple[str, ...], Mention] = {}
    for found in _TREATED.finditer(report.search.text):
        start = found.start() + 1
        section, part = report.section_at(start), report.part_at(start)
        if RANKS.get(section.kind, -1) < DISCUSSION:
            continue
        if part and report.site(report.specimens.head(part)) not in (None, Kind.ORGAN):
            continue
        ids = part.ids if part else ()
        if ids not in beds and with_tumour.isdisjoint(ids or ("",)):
            first, last = report.search.span(start, found.end())
            place = section.kind, section.revision, (part or section).start, ids
            beds[ids] = Mention(TUMOUR_BED, first, last, *place, Rule.HEDGED)
    return list(beds.values())
