"""What kind of note a text is: a radiology report, a discharge summary, a letter and so on."""

import enum
import re
from collections.abc import Sequence

from histonote.notes.headings import TITLE, Heading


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
# The name of an imaging study as a line of its own, which is how a radiology report opens. A
# line with a result, a participle ("reviewed", "guided") or a biopsy opens some other note.
_STUDY = re.compile(
    r"(?m)^[ \t#*]{0,40}(?:(?:exam\w*|study|procedure|order): +)?(?:[\w-]+ ){0,2}"
    r"(?:ct|cta|mr[ia]?|c?xr|us|nm|pet|x-?rays?|ultrasound|(?:radio|mammo|sono)gra\w+"
    r"|chest \(?(?:pa|ap|portable))\b"
    r"(?:(?![:.]|  |ed\b(?<!limited)(?<!enhanced)|biops"
    r"| (?:is|was|show|result|review|follow|clinic)).){0,90}(?:  |[:.]?\r?$)"
)
_OF_PATHOLOGY = {"gross_description", "microscopic_description", "synoptic_report"}
_OF_VISITS = {
    *("allergies", "assessment_and_plan", "chief_complaint", "family_history", "medical_history"),
    *("medications", "plan", "review_of_systems", "social_history", "vital_signs"),
}
_NEVER_IN_IMAGING = {
    *("assessment_and_plan", "hospital_course", "review_of_systems", "specimen", "vital_signs"),
    *_OF_PATHOLOGY,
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
    r"|nerve conduction|cassettes?|formalin|immunostains?|malignant cells|auscultation|denies"
    r"|abdomen (?:is )?soft|specimens?|overnight|mdt|told|telephone encounter)\b"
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
    could_be_imaging = categories.isdisjoint(_NEVER_IN_IMAGING) and not _VISIT_TITLE.search(names)
    study = could_be_imaging and _STUDY.search(opening)
    if study and not any(each.category and each.end < study.start() for each in titles):
        return NoteKind.RADIOLOGY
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
