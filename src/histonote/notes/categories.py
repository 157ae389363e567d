"""What each section of a note is about."""

import re
from collections.abc import Iterable

from histonote.notes.headings import TITLE, Heading
from histonote.notes.vocabulary import Kind, Vocabulary

# Sections that go through the patient's problems, whose names may hold any keyword: "Lab error".
BY_PROBLEM = frozenset({"assessment", "assessment_and_plan", "hospital_course", "plan"})

_FREE_STANDING = frozenset(
    {
        *("allergies", "family_history", "immunizations", "labs", "medical_history"),
        *("medications", "physical_exam", "radiology", "review_of_systems", "social_history"),
        "vital_signs",
    }
)
_PARTS = {
    **dict.fromkeys([*BY_PROBLEM, "instructions", "synoptic_report", "history"], _FREE_STANDING),
    "results": {"labs", "radiology"},
    "physical_exam": {"vital_signs"},
    "radiology": {"physical_exam"},  # "Exam: CT of the chest"
}
# The subtitles that continue the subtitle before them, as deeper levels are all level 2.
_CONTINUED_BY = {
    "radiology": re.compile(
        r"(?i)findings?|impressions?|conclusions?|comparisons?|technique|indications?|result"
    ),
    "medications": re.compile(
        r"(?i)scheduled|continuous|prn|as needed|home|(?:in|out)patient|new|held|regular|current"
        r"|(?:un)?changed|continued?|stop(?:ped)?|start(?:ed)?|discontinued?"
        r"|active|documented|ordered|prescribed"
    ),
}
_STREET_DRUGS = re.compile(r"(?i)(?:other )?drugs?(?: history)?")


def belongs_to_title(category: str | None, title_category: str | None) -> bool:
    """Whether a subsection of this category is also a part of its title's.

    A "Plan" is part of whatever stands above it, and "Labs" are part of "Results". But "Scheduled
    Meds" under "Objective" are no part of the examination.
    """
    return category not in _FREE_STANDING or category in _PARTS.get(title_category or "", ())


def to_headings(
    text: str, spans: Iterable[tuple[int, int, int]], vocabulary: Vocabulary
) -> list[Heading]:
    """Turn spans into headings: apply the curation, and add the categories."""
    headings: list[Heading] = []
    title = previous = _NO_CATEGORY
    for start, end, level in spans:
        entry, certain = vocabulary.categorise(words := text[start:end])
        if entry.kind is Kind.REJECTED:
            continue
        level, own = entry.level or level, (entry.category, entry.loinc)
        if level != TITLE and title[0] == "social_history" and _STREET_DRUGS.fullmatch(words):
            own = title
        if level == TITLE:
            title = own
        elif (pattern := _CONTINUED_BY.get(previous[0] or "")) and pattern.fullmatch(words):
            own = previous
        elif not own[0] or not (certain or _trusts_keywords(entry.kind, own[0], title[0])):
            own = title
        headings.append(Heading(start, end, level, words, *own))
        previous = own
    return headings


_NO_CATEGORY: tuple[str | None, str | None] = (None, None)


def _trusts_keywords(kind: Kind, category: str, title_category: str | None) -> bool:
    """Whether a subtitle such as "CT of the neck" gets the category that one word suggests."""
    if kind not in (Kind.UNLISTED, Kind.PROSE) or title_category in BY_PROBLEM:
        return False
    return category in ("labs", "medications", "radiology")
