"""What each section of a note is about, and what kind of note it is."""

import enum
import re
from collections.abc import Iterable, Sequence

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


class NoteKind(enum.StrEnum):
    RADIOLOGY = "radiology"
    PATHOLOGY = "pathology"
    DISCHARGE_SUMMARY = "discharge_summary"
    OPERATIVE_NOTE = "operative_note"
    EMERGENCY_NOTE = "emergency_note"
    NURSING_NOTE = "nursing_note"
    LETTER = "letter"
    VISIT_NOTE = "visit_note"
    """An admission, progress, consultation or clinic note."""


_OPENING_CHARS, _SAMPLE_CHARS = 400, 2500
# A note's own name, where it begins a line or follows a field's name, such as "Note type:".
_NAMES = {
    NoteKind.RADIOLOGY: r"(?:radiology|imaging|x-?ray|ultrasound|mri|ct) report",
    NoteKind.PATHOLOGY: r"(?:histo|cyto)?(?:pathology|cytology) (?:final )?(?:report|consultation)",
    NoteKind.DISCHARGE_SUMMARY: r"(?:discharge|transfer|death) (?:summary|letter|note)",
    NoteKind.OPERATIVE_NOTE: r"(?:operative|operation|op|procedure) (?:note|report|record)",
    NoteKind.EMERGENCY_NOTE: r"(?:ed|er|emergency(?: \w+)?) (?:\w+ )?(?:notes?|visit|report)",
    NoteKind.NURSING_NOTE: r"npn|(?:nursing|nurses?|shift) (?:\w+ )?(?:note|summary|assessment)",
}
_NAME = re.compile(
    r"(?m)(?:^|(?:title|type):)[^\w\n]{0,60}(?!see |per |the )(?:\w+ ){0,2}(?:"
    + "|".join(f"(?P<{kind}>{name})" for kind, name in _NAMES.items())
    + r")\b(?! (?:[a-z]{2,} ){2}[a-z])"
)
_OF_PATHOLOGY = {"gross_description", "microscopic_description", "synoptic_report"}
_OF_VISITS = {
    *("allergies", "assessment_and_plan", "chief_complaint", "family_history", "medical_history"),
    *("medications", "plan", "review_of_systems", "social_history", "vital_signs"),
}
_VISIT_TITLE = re.compile(r"physical|present illness|subjective|\bhpi\b|\bo/e\b|\bpe\b")
_IMAGING_TITLE = re.compile(
    r"finding|impression|conclusion|comparison|technique|indication|for exam|interpret"
)
_IMAGING = re.compile(
    r"\b(?:radiogra|x-?ray|xr\b|cta?\b|mr[ia]?\b|ultraso|sonogra|mammogra|fluorosc|tomogra|scinti"
    r"|contrast|images|views?\b|axial|sagittal|coronal|projection|opaci|lucen|attenuat|enhanc"
    r"|echogen|signal|uptake|pneumothora|effusion|consolidat|atelecta|infiltrate|air ?space"
    r"|cardiomedia|cardiopulm|cardiomeg|mediastin|silhouette|hil(?:ar|um|a)\b|costophren|osseous"
    r"|bony|calcifi|granuloma|degenerative|heart size|heart is normal|lungs are|lung volumes"
    r"|pulmonary vascula|hyper(?:expan|infla)|diaphragm|thoracic spine|visualized"
    r"|doppler|duplex|transducer|real-time|foram[ie]n|disc space|vertebral bod|alignment|films?\b"
    r"|(?:normal|negative|portable|lateral) chest"
    r"|no (?:acute|active) (?:disease|process|finding|abnormal|pulmonary))"
)
_NOT_IMAGING = re.compile(
    r"\b(?:\w*[^r]oscop[ey]|eeg|electro(?:enceph|myo|cardio)\w+|sinus rhythm|polysomno\w+|fev1"
    r"|nerve conduction|cassettes?|formalin|immunostains?|auscultation|denies)\b"
)
_NARRATIVE = re.compile(r"\b(?:s?he|i|we|pt|plan|will|continue|mg|called|reports|tolerat\w+)\b")
_OPERATION = re.compile(r"prepped|draped|anesthe|anaesthe|sedation|tolerated the|was brought")
_TISSUE = re.compile(r"specimen|biopsy|resection|ectomy|lymph node|margin|histolog|cytolog")
_SALUTATION = re.compile(r"(?:^|\s)dear \S")


def note_kind(text: str, headings: Sequence[Heading]) -> NoteKind | None:
    """Go by the note's own name, then by its titles, and last by its words."""
    opening = text[:_OPENING_CHARS].lower()
    if named := _NAME.search(opening):
        return NoteKind(named.lastgroup or "")
    titles = [each for each in headings if each.level == TITLE]
    categories = {each.category for each in titles}
    names = "\n".join([each.text for each in titles]).lower()
    visit_signs = len(categories & _OF_VISITS) + bool(_VISIT_TITLE.search(names))
    operated = "procedure" in categories and _OPERATION.search(text, 0, _SAMPLE_CHARS)
    if categories & _OF_PATHOLOGY and visit_signs < 2 and not operated:
        return NoteKind.PATHOLOGY
    if re.search(r"\b(?:ed|emergency \w+) course|triage", names) and "hospital" not in names:
        return NoteKind.EMERGENCY_NOTE
    if "hospital_course" in categories or names.count("discharge") > 1:
        return NoteKind.DISCHARGE_SUMMARY
    if operated or "anesthesia" in categories:
        return NoteKind.OPERATIVE_NOTE
    if _SALUTATION.search(opening):
        return NoteKind.LETTER
    return _kind_by_words(text[:_SAMPLE_CHARS].lower(), names, visit_signs)


def _kind_by_words(sample: str, titles: str, visit_signs: int) -> NoteKind | None:
    imaging_titles = set(_IMAGING_TITLE.findall(titles))
    # A radiologist may give a "Recommendation", or a "Reason for visit".
    if visit_signs > (len(imaging_titles) > 1 and not _VISIT_TITLE.search(titles)):
        return NoteKind.VISIT_NOTE
    if _is_imaging_report(sample, imaging_titles):
        return NoteKind.RADIOLOGY
    if re.search(r"post.?op\w* diagnos", titles) and "final" not in titles:
        return NoteKind.OPERATIVE_NOTE
    if visit_signs:
        return NoteKind.VISIT_NOTE
    tissue = "diagnos" in sample and len(set(_TISSUE.findall(sample))) > 1
    return NoteKind.PATHOLOGY if tissue and len(_NARRATIVE.findall(sample)) < 3 else None


def _is_imaging_report(sample: str, titles: set[str]) -> bool:
    cues = len(set(_IMAGING.findall(sample)))
    if "comparison" in titles and len(titles) > 1 and cues:
        return True
    if len(titles) > 1:
        likely = cues > 1 or (len(sample) < 600 and bool(titles & {"finding", "impression"}))
    else:
        spare = cues + len(titles) - len(sample) / 250
        likely = cues > 0 and spare > 0 and spare > 2 * len(_NARRATIVE.findall(sample))
    return likely and (cues >= 6 or not _NOT_IMAGING.search(sample))
