"""What ids say: who the patient is, and a slide's case, specimen, block and stain."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from histonote.io.barcodes import read_barcode

_NO_PATIENT = re.compile(
    r"[\W_]*(?:n/?a|nan|nat|nil|null|none|unk|unknown|missing|anon|anonymous|redacted|tbd"
    r"|pending|value|ref|not?[ _](?:available|applicable|known|recorded|reported|id|mrn)"
    r"|(?<=\\)n)?[\W_]*"
)
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+")
_GROUPED_DIGITS = re.compile(r"[\d -]{9,}|\d{1,3}(?:[\s,']\d{3})+")
"""As on a patient's card, or as a spreadsheet shows thousands."""
_TOKEN = re.compile(r"\d+|[^\W\d_]+")


def without_decimals(name: str) -> str:
    """Undo what pandas does to a column of whole numbers with a gap in it: 70470.0 is 70470."""
    return found[1] if (found := _WHOLE_NUMBER.fullmatch(name)) else name


def stated_patient(cell: str) -> str:
    """The patient's id in a cell, or "" for NULL, N/A and other ways of naming nobody."""
    return "" if _NO_PATIENT.fullmatch(cell.casefold()) else without_decimals(cell)


def patient_key(patient_id: str) -> str:
    """What patients are compared by: P1 and p1 are one patient, as are 00123, 123 and 123.0."""
    key = without_decimals(unicodedata.normalize("NFC", patient_id).casefold())
    return (key.lstrip("0") or "0") if key.isdecimal() else key


@functools.lru_cache(maxsize=1024)  # a slide is looked up in each table, in several ways
def accession_key(name: str) -> str:
    """An id without case, separators and padding: S21_01237 and S-21-1237 both give s-21-1237."""
    tokens = _TOKEN.findall(without_decimals(name).casefold())
    return "-".join(token.lstrip("0") or "0" for token in tokens)


def loose_patient_key(patient_id: str) -> str:
    """What the patients of two tables are compared by: P-001 is P1, and 943 476 59 is 94347659."""
    is_grouped = _GROUPED_DIGITS.fullmatch(patient_id)
    return accession_key(re.sub(r"\D", "", patient_id) if is_grouped else patient_id) or patient_id


@functools.lru_cache(maxsize=1024)  # a patient's rows mostly follow each other
def patient_in_cell(cell: str) -> str:
    """The `loose_patient_key` of a cell's patient, or "" if it names nobody."""
    return loose_patient_key(read_barcode(cell).patient or stated_patient(cell))


def one_spelling(patient_ids: Iterable[str]) -> dict[str, str]:
    """Map each id that is another one but for case, separators or padding to that other.

    The longest spelling is kept, as it is the one that no spreadsheet has shortened.
    """
    ids = sorted(dict.fromkeys(filter(None, patient_ids)), key=lambda name: -len(name))
    kept: dict[str, str] = {}
    same = {name: kept.setdefault(loose_patient_key(name), name) for name in ids}
    return {name: other for name, other in same.items() if name != other}


class NamePart(NamedTuple):
    """A stretch of a slide's name that may be the id of its case or patient."""

    text: str
    rest: str
    """What follows it."""


_ACCESSION = re.compile(r"(?<![^\W_])[a-z]{1,4}[-_ ]?(?:\d\d|(?:19|20)\d\d)[-_/ .]\d+", re.I)
_GLUED_BLOCK = re.compile(r"[a-z]\d{0,2}(?![^\W_])", re.I)
_SERIAL_OR_DATE = re.compile(
    r"(?:[_ ]0\d\d|-0\d|[-_ ](?:19|20)\d\d-?[01]\d-?[0-3]\d)(?!\d)"  # _001, -01, _2021-03-04
)
_YEAR = re.compile(r"\d\d|(?:19|20)\d\d")


@functools.lru_cache(maxsize=64)
def name_parts(slide: str) -> tuple[NamePart, ...]:
    """Return the parts of a slide's name that are evidence of whose slide it is.

    These are its beginnings, and an accession number anywhere in it. `S21-123_A1` gives `S21-123`
    and never `S21-12`. `21-5555_A1` does not give `21`, as the number goes on;
    `21_001` does, as that counts the slides.
    """
    ends = [token.end() for token in _TOKEN.finditer(slide)][:-1]
    spans = [(0, end) for end in ends]
    spans += [found.span() for found in _ACCESSION.finditer(slide, 1)]
    parts = (NamePart(slide[start:end], slide[end:]) for start, end in spans)
    return tuple(part for part in parts if _can_end(*part))


def _can_end(part: str, rest: str) -> bool:
    numbers = re.findall(r"\d+", part)
    is_long = len(numbers) > 1 or any(len(number) >= 5 for number in numbers)
    if rest[:1].isalnum():
        return is_long and bool(_GLUED_BLOCK.match(rest))
    if _YEAR.fullmatch(part) and re.match(r"[-/ ](?!he)[a-z]{1,2}[-/ ]?\d{3}", rest, re.I):
        return False  # 21-S-5555
    following = re.match(r"([\W_]+)(\d+)", rest)
    if is_long or not following or not part[-1].isdigit() or _SERIAL_OR_DATE.match(rest):
        return True
    is_year = bool(_YEAR.fullmatch(numbers[-1]))
    if len(following[2]) >= 3:
        return not is_year and not part.isdigit()
    return not (is_year and following[1] in "-/" and len(following[2]) == 2)


def is_accession(name: str) -> bool:
    """Whether an id has the form of a laboratory's case number, such as S21-1234."""
    return bool(_ACCESSION.fullmatch(name)) and not read_barcode(name).patient


def has_accession_number(name: str, like: str = "") -> bool:
    """Whether the name holds a case number: a long one, or one with the letters of `like`."""
    letters = _TOKEN.findall(like.casefold())[:1]
    found = (_TOKEN.findall(each.casefold()) for each in _ACCESSION.findall(name))
    return any(len(tokens[-1]) >= 3 or tokens[:1] == letters for tokens in found) or bool(
        re.search(r"(?<![^\W_])(?<!\d-)\d\d-\d{4}", name)  # 21-5555, but no date
    )


HE, FROZEN = "he", "frozen"

_STAINS = {
    FROZEN: r"frozen|fs[a-z]?\d{0,2}|[a-z]\d{0,2}fs\d?|cryo",
    HE: r"h[ _-]?(?:&|and|\+|n)?[ _-]?e|hes|hps",
    "ttf1": r"ttf[ _-]?1?",
    "pdl1": r"pd[ _-]?l[ _-]?1|22c3|sp263|sp142",
    "ki67": r"ki[ _-]?67|mib[ _-]?1",
    "napsin": r"napsin[ _-]?a?",
    "pas": r"(?:d|ab)?pas[ _-]?d?",
}
_OTHER_STAINS = (
    r"p16|p40|p53|p63|ck[ -]?\d\d?(?:[-_/]6)?|pan[ _-]?ck|ae1(?:ae3)?|cam5|cd[ -]?\d{1,3}[a-z]?"
    r"|alk|ros[ -]?1|her[ -]?2|er|pr|pgr|gata[ -]?3|pax[ -]?8|wt[ -]?1|sox[ -]?10|s100|insm[ -]?1"
    r"|syn|synapto(?:physin)?|chromo(?:granin)?|cga|calret(?:inin)?|desmin|vimentin|sma|caix|amacr"
    r"|gms|grocott|afb|zn|evg|vvg|elasti[cn]a?|muci(?:carmine)?|alcian|trichrome|masson|congo"
    r"|retic(?:ulin)?|giemsa|perls|ihc|immuno|ish|fish|unstained|ber[ -]?ep4|moc[ -]?31|d2-40"
    r"|chra?|ema|cea|bap[ -]?1|brg[ -]?1|movat|gram|isotype"
    r"|(?:neg(?:ative)?|pos(?:itive)?)[ _-]?(?:ctr?l|control)|(?:ctr?l|control)[ _-]?(?:neg|pos)"
    r"|diff[ _-]?quic?k|touch[ _-]?prep|smear|cdx[ -]?2|ttf1p40"
)
_STAIN = re.compile(
    r"(?:(?<![^\W_])|(?<=(?<![^\W_])[a-z]\d)(?=[a-z]{2}|p\d\d))(?:"  # also right after a block
    + "|".join(f"(?P<{name}>{words})" for name, words in _STAINS.items())
    + rf"|{_OTHER_STAINS})(?![^\W_])",
    re.I,
)
_ROUTINE = re.compile(
    r".*matoxylin\w*\W*(?:and\W*)?eosin.*|(?:routine|recut|deeper|level|ffpe|permanent)s?[\W\d]*",
    re.I,
)
_BLOCK = re.compile(
    r"(?:[\W_]+(?:\d{4}-\d\d-\d\d|\d{3,})(?=[\W_]+[a-z]\d))?"  # a date or a serial number
    r"[\W_]*(?:(?:block|blk|part|specimen)[\W_]*)?"
    r"(?:(?P<letter>[a-z])(?:[-._ ]?0?(?P<number>\d\d?)(?:l\d)?)?(?:fs\d?)?"
    r"|0?(?P<digits>\d\d?)(?:-?(?P<sub>[a-z]))?)(?![^\W_]|&)",
    re.I,
)
_CONTROL = re.compile(
    r"[\W_]+(?:neg(?:ative)?|pos(?:itive)?|nr?c|ctr?l|control|igg)(?![a-z])", re.I
)
"""Right after a block, this is a stain's control. Elsewhere it may be a result or a study's arm."""
_SPECIMEN = re.compile(r"(?:(?:part|specimen|container)[ #]*)?0?([a-z]|\d\d?)[.)]?", re.I)
_BARE_NUMBER = re.compile(
    r"[\W_]*(?:(?:block|blk|cassette)[\W_]*)?0?(\d\d?)(?![^\W_]|[-._]\d|-[a-z](?![^\W_]|&))", re.I
)


@functools.lru_cache(maxsize=256)
def stain_name(cell: str) -> str:
    """One name for each stain in a table's cell: "H&E" is `he`, and "TTF-1" is `ttf1`."""
    stains = [found.lastgroup for found in _STAIN.finditer(cell)]
    if FROZEN in stains:
        return FROZEN
    if _ROUTINE.fullmatch(cell):
        return HE
    return (stains and stains[0]) or "".join(_TOKEN.findall(stated_patient(cell).casefold()))


def stain_in_name(slide: str, rest: str | None = None) -> str:
    """The stain that a slide's name states, `frozen` for a frozen section, or "".

    Args:
        rest: What follows the case's id, where that is known. Otherwise the name is read from its
            first number on, so that patient P40 is not taken for the stain p40.
    """
    if (barcode := read_barcode(slide)).source == "TCGA":
        return FROZEN if re.search(r"-[TBM]S\w+$", barcode.slide) else ""
    if rest is None:
        rest = re.sub(r"^\D*\d+", "", slide) if re.search(r"\d", slide) else ""
    stains = [stain_name(found[0]) for found in _STAIN.finditer(rest)]
    block = _BLOCK.match(rest)
    if block and (block["number"] or block["sub"]) and _CONTROL.match(rest, block.end()):
        stains.append("control")
    return next((stain for stain in stains if stain != HE), HE if stains else "")


def only_stain(text: str) -> str:
    """The stain, if a cell or a folder's name says no more, as `IHC slides` does; or ""."""
    name = re.sub(r"[\W_]*(?:slides|sections|stains)$", "", text, flags=re.I)
    return stain_name(name) if _STAIN.fullmatch(name) else ""


def numbered_like_stains(slides: Iterable[str]) -> set[str]:
    """The words that are numbers in a series and no stains: P40 is a patient if there is a P41."""
    words = {word for slide in slides for word in re.findall(r"[a-z]+\d+", slide.casefold())}
    return {
        f"{letter}{number}"
        for letter, number in (("p", 16), ("p", 40), ("p", 53), ("p", 63), ("s", 100))
        if words & {f"{letter}{number - 1}", f"{letter}{number + 1}"}
    }


def block_in_name(rest: str) -> tuple[str, str]:
    """The specimen and block at the start of `rest`: `_C3_HE` gives C and C3, `-2B` 2 and 2B."""
    found = _BLOCK.match(_STAIN.sub(lambda stain: stain[0] * (stain.lastgroup == FROZEN), rest))
    if not found:
        return "", ""
    specimen, within = found["letter"] or found["digits"], found["number"] or found["sub"]
    return specimen.upper(), f"{specimen}{within}".upper() if within else ""


def specimen_name(cell: str) -> str:
    """The letter or number in a table's cell: "Part a" gives A, and "02" gives 2; or ""."""
    return found[1].upper() if (found := _SPECIMEN.fullmatch(without_decimals(cell))) else ""


def specimen_and_block(specimen: str, block: str, rest: str) -> tuple[str, str]:
    """A slide's specimen and block, from a table's cells or else from the `rest` of its name.

    Block 3 of specimen C is C3, and block A of specimen 2 is 2A. A number alone names no specimen,
    as it may count the blocks or the slides.
    """
    named = "" if _BARE_NUMBER.match(rest) else block_in_name(rest)[0]
    specimen = specimen_name(specimen) or specimen.upper()
    if number := _BARE_NUMBER.match(without_decimals(block)):
        specimen = specimen or named
        return specimen, "" if specimen.isdigit() else specimen + number[1]
    if not block:
        return specimen or named, block_in_name(rest)[1]
    own, whole = block_in_name(block)
    specimen = specimen or (named if named.isdigit() and not whole else own)
    return specimen, specimen + own if specimen.isdigit() and not whole else whole


_CASE_FOLDER = re.compile(
    r"[a-z]{0,4}[-_ ]?\d{5,7}|[a-z]{1,4}[-_ ]?\d{2,4}[-_ .]\d+|\d\d-\d{3,}", re.I
)
_COMMON_WORDS = r"(?:slide|scan|image|img|wsi|block|level|section|[a-z])?[\W_]*\d{0,2}[a-z]?"


def with_case_folder(stem: str, folder: str, above: str = "") -> str:
    """A slide's id where each case has a folder: `S21-7/HE.svs` gives `S21-7_HE`.

    A name that says more than the block and the stain is the id by itself.

    Args:
        above: The folder's own folder, for `S21-7/A1/HE.svs`.
    """
    is_part = _BLOCK.fullmatch(folder) or _STAIN.fullmatch(folder)
    if is_part and is_accession(above) and _says_little(stem):
        return f"{above}_{folder}_{stem}"
    names_stain = bool(_STAIN.search(stem)) and bool(re.fullmatch(r"[a-z]+[-_ ]?\d+", folder, re.I))
    is_case = bool(_CASE_FOLDER.fullmatch(folder)) or names_stain
    is_named = stem.casefold().startswith(folder.casefold()) or len(re.findall(r"\d+", stem)) > 2
    return f"{folder}_{stem}" if _says_little(stem) and is_case and not is_named else stem


def _says_little(name: str) -> bool:
    words = filter(None, re.split(r"[\W_]+", _STAIN.sub(" ", name)))
    return all(re.fullmatch(_COMMON_WORDS, word, re.I) for word in words)
