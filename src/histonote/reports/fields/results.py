"""Fields that a report answers with yes, no or a score: invasion, margins and biomarkers."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from histonote.reports.fields.case import PHRASES, Candidate, Case, as_number
from histonote.reports.search import Hit
from histonote.scheme import FieldDefinition

_NUMBER = r"\d{1,3}(?:[.,]\d+)?"
_VARIANT = (
    r"(?:[a-z]\d{2,4}(?:[a-z]|del\w*)|[a-z]{3}\d{2,4}[a-z]{3}|[a-z]\d{3}) "  # L858R, Gly12Cys
)
_SCORE = r"(?:score )?(?:(?P<high>3 \+)|(?P<low>1 \+|0(?! / ))|(?P<middle>2 \+)) "
_STAINED = rf"(?P<bound>[<>] )?(?P<percent>{_NUMBER}) % "
_ANSWER = "(?P<undecided>{undecided})|(?P<no>{negative})|(?P<yes>{positive})".format_map(PHRASES)
_RESULT = (
    rf"(?P<unaltered>{PHRASES['unaltered']})|{_ANSWER}|"
    rf"(?P<altered>{PHRASES['altered']}|{_VARIANT})|{_STAINED}|{_SCORE}"
)
_ANSWERS = {False: re.compile(_ANSWER), True: re.compile(_RESULT)}
_VALUES = {"yes": 1, "altered": 1, "high": 1, "no": 0, "unaltered": 0, "low": 0}
_CUE = re.compile(
    f"(?<= )(?:(?P<undecided>{PHRASES['doubts']})|(?P<no>{PHRASES['denies']})"
    f"|(?P<yes>{PHRASES['affirms']})|{PHRASES['clause_end']}|: )"
)
_NEUTRAL, _CLAUSE_END = re.compile(PHRASES["neutral"]), re.compile(PHRASES["clause_end"])
_ASIDE = re.compile(r"\( [^()]{0,80}\) ")
_ALTERATION = re.compile(
    r" (?:gene )?(?:mutation|rearrangement|fusion|translocation|amplification|alteration"
    r"|variant)s? "
)
_MAX_OTHER_WORDS = 3


class _Answer(NamedTuple):
    value: int | None
    """None for "pending" and the like."""
    position: int
    """Its end if it follows the name; the start of the cue if it comes before."""
    is_direct: bool = False
    """It follows a colon, so no earlier word overrules it."""
    has_or: bool = False


def _value(match: re.Match[str]) -> int | None:
    if match.lastgroup == "percent":
        return int(
            as_number(match["percent"]) > 1 or (match["percent"] == "1" and match["bound"] != "< ")
        )
    return _VALUES.get(match.lastgroup or "")


def _following(case: Case, position: int, is_marker: bool) -> _Answer | None:  # noqa: C901
    """The answer after a name, past asides, small words and the other names of a list."""
    text, answers = case.text.text, _ANSWERS[is_marker]
    stop, position = position + len(case.text.after(position)), position + 1
    direct = listed = has_or = comma = False
    others = 0
    while position < stop:
        word = text[position : text.index(" ", position)]
        if (match := answers.match(text, position)) and match.end() <= stop:
            following = text[match.end() : match.end() + 6]
            governs_next = following.startswith("for ") and (comma or listed) and not direct
            denies_next = word in ("no", "without") and (
                comma or listed or (is_marker and not direct and others)
            )
            if governs_next or denies_next:
                return None
            if match.lastgroup == "altered" and (later := _following(case, match.end() - 1, False)):
                return later  # "exon 19 deletion: not detected"
            if match.lastgroup == "middle" and (later := _following(case, match.end() - 1, True)):
                return later
            return _Answer(_value(match), match.end(), direct, has_or)
        if word == "(" and (aside := _ASIDE.match(text, position)):
            inner = answers.match(text, position + 2)
            sign = text.startswith("( - ) ", position)
            asks = text[aside.end()] in ":=" or (inner and inner.lastgroup == "undecided")
            if sign or (inner and not asks):
                return _Answer(_value(inner) if inner else 0, aside.end(), True)
            position = aside.end()
            continue
        if (
            word == "-"
            and is_marker
            and position + 2 < stop + 1
            and text[position + 2] in ",;.)/"
            and not direct
        ):
            return _Answer(0, position + 2, True)  # "ALK-, ..."
        if match := _NEUTRAL.match(text, position):
            position = match.end()
            continue
        if word in (":", "=", "-", "?"):
            if direct and others:
                return None  # this is the next field's colon
            direct, others = True, 0
        elif word in (",", "and", "or", "nor", "/", "&"):
            listed, comma, has_or = True, comma or word == ",", has_or or word in ("or", "nor")
        elif _CLAUSE_END.match(text, position) or word in ("with", "without"):
            return None
        elif name := _name_at(case, position):
            if (direct or not listed) and not is_marker and text[name.end + 1] in ":=":
                return None
            position = name.end + 1
            others += direct
            continue
        elif not (is_marker and _is_symbol(case, position)) and word != ")":
            others += 1
            if others > (0 if comma or (direct and not is_marker) else _MAX_OTHER_WORDS):
                return None
        position += len(word) + 1
    return None


def _name_at(case: Case, position: int) -> Hit | None:
    """Another field's name that starts here."""
    if "names" not in case.cache:
        fields = case.report.scheme.fields.items()
        names = (name for name, field in fields if field.kind in ("presence", "marker", "percent"))
        case.cache["names"] = {hit.start: hit for name in names for hit in case.report.hits[name]}
    name: Hit | None = case.cache["names"].get(position)
    return name


def _is_symbol(case: Case, position: int) -> bool:
    """A gene, a clone or a number: ROS1, D5F3."""
    written = case.text.written(position)
    return len(written) < 8 and (written.isupper() or any(map(str.isdigit, written)))


def _preceding(case: Case, hit: Hit) -> _Answer | None:
    """The last cue in the clause before a name."""
    before = case.text.before(hit.start)[-160:]
    found: _Answer | None = None
    for cue in _CUE.finditer(before):
        start, rest = hit.start - len(before) + cue.start(), before[cue.end() - 1 :]
        if not cue.lastgroup:
            found = found if cue[0] == ": " and before[: cue.start()].endswith(" for ") else None
        elif (
            cue.lastgroup != "yes"
            or not found
            or " , " in before[found.position - hit.start :]
            or cue[0].startswith("positive")
        ):
            answers_last_field = (
                before[: cue.start()].endswith(": ")
                and cue[0] in ("no ", "not ", "positive ")
                and rest.startswith((" , ", " identified ", " seen "))
            )
            is_list = " , " not in rest or rest.count(" ") < 25
            has_or = " or " in rest or " nor " in rest
            found = (
                None
                if answers_last_field or not is_list
                else _Answer(
                    _VALUES.get(cue.lastgroup),
                    start,
                    " , " not in rest and " and " not in rest,
                    has_or,
                )
            )
    return found


def _answer(case: Case, hit: Hit, is_marker: bool, default: int | None) -> Candidate | None:
    """What is said of one name. `default` is the value of a name that is only mentioned."""
    before, after = _preceding(case, hit), _following(case, hit.end, is_marker)
    is_denied = before and before.value != 1
    if after and after.value == 1 and before and is_denied and not after.is_direct:
        after = None if before.is_direct or before.has_or or after.has_or else after
    if after:
        return (
            None
            if after.value is None
            else Candidate(after.value, hit.start, after.position - 1, 1 + after.is_direct)
        )
    rest = case.text.after(hit.end)
    if before and before.value == 1 and is_marker:
        cue = case.text.text[before.position : hit.start]
        stated = (
            cue.startswith(("positive", "express", "detected"))
            or _ALTERATION.match(rest)
            or "mutation" in cue
        )
        return Candidate(1, before.position, hit.end, 1) if stated else None
    if before and (is_denied or default is not None):
        is_cell = not is_marker and default is None and not before.is_direct
        value = default if before.value == 1 else before.value
        return None if value is None or is_cell else Candidate(value, before.position, hit.end, 1)
    if below := _below(case, hit, rest, is_marker):
        return (
            None
            if below.value is None
            else Candidate(below.value, hit.start, below.position - 1, 1)
        )
    is_question = ":" in rest or "?" in rest
    return None if default is None or is_question else Candidate(default, hit.start, hit.end)


def _below(case: Case, hit: Hit, rest: str, is_marker: bool) -> _Answer | None:
    """An answer on the next line, where the name is a heading: "ALK by FISH. Result: negative"."""
    position = hit.end + len(rest) + 2
    if len(rest) > 70 or len(case.text.before(hit.start)) > 40 or position >= len(case.text.text):
        return None
    line = case.text.after(position - 1)
    if match := re.match(r" (?:- )?(?:(?:result|status|interpretation)s? : )?", line):
        position += match.end() - 1
    answer = _ANSWERS[is_marker].match(case.text.text, position)
    if not answer or (
        match and match.end() < 4 and len(line) - len(answer[0]) > 4 and not _is_about(answer, line)
    ):
        return None
    return _Answer(_value(answer), answer.end())


def _is_about(answer: re.Match[str], line: str) -> bool:
    """Whether a line such as "No mutation detected" goes on about the same test."""
    rest = line[len(answer[0]) :]
    return bool(
        _ALTERATION.match(rest) or re.match(r" (?:for )?(?:mutation|rearrangement|[(,])", rest)
    )


def _candidates(case: Case, name: str, is_marker: bool) -> Iterator[Candidate | None]:
    for hit in case.report.hits[name]:
        if hit.tag == "0":
            yield Candidate(0, hit.start, hit.end, 1)
        else:
            yield _answer(case, hit, is_marker, None if hit.tag == "subject" else 1)


def presence(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """1 if any statement of the highest section finds it, unless that is only a bare mention."""
    found = (
        each._replace(strength=min(1, each.strength))
        for each in _candidates(case, name, False)
        if each
    )
    return case.best(found, tie=lambda each: each.value)


def marker(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """1 for a mutation, a rearrangement or positive staining."""
    found = (
        each._replace(strength=0)
        for each in _candidates(case, name, True)
        if each and not _is_control(case, each)
    )
    return case.best(found, tie=lambda each: each.value)


def _is_control(case: Case, candidate: Candidate) -> bool:
    return (
        "control"
        in case.text.before(candidate.start)[-30:] + case.text.text[candidate.start : candidate.end]
    )


_PERCENT = re.compile(
    rf"(?<= )(?P<range>{_NUMBER} (?:% )?(?:- |to )?)?"
    r"(?P<bound>(?:[<>≤≥]|less than|more than|greater than|at least) (?:= |or equal to )?)?"
    rf"(?P<number>{_NUMBER}) (?:%|percent) "
)
_LEADING_PERCENT = re.compile(rf" ({_NUMBER}) % of (?:\w+ ){{1,7}}$")


def percent(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The first percentage after the name. "<1%" is 0; a range or another bound is no value."""
    return case.best(_percentage(case, hit) for hit in case.report.hits[name])


def _percentage(case: Case, hit: Hit) -> Candidate | None:
    if leading := _LEADING_PERCENT.search(case.text.before(hit.start)):
        return Candidate(as_number(leading[1]), hit.start - len(leading[0]) + 1, hit.end)
    after = case.text.after(hit.end)
    for match in _PERCENT.finditer(after):
        between = after[: match.start()]
        if re.search(
            r" (?:immune|ki|mib|vaf|allele|cellularity|content|pending|viable tumor :)", between
        ):
            break
        number, end = as_number(match["number"]), hit.end + match.end() - 1
        if match["bound"] and number == 1 and match["bound"].startswith(("<", "less")):
            return Candidate(0, hit.start, end, 1)
        is_range = (
            match["range"]
            and as_number(match["range"].split()[0]) < number
            and not between.endswith(("ventana ", "dako "))
        )
        if not match["bound"] and not is_range and number <= 100:
            return Candidate(number, hit.start, end, 1)
    return None


_NAMED = r"(?:(?!from |of |within |but )\S+ ){0,5}$"
_AT_MARGIN = re.compile(
    r" (?:(?:present|seen|identified|noted|found|tumou?r|carcinoma|positive|is|focally) "
    r"(?:at|in|on)|involv(?:es|ing|ement of)|(?:extend\w*|extension) (?:\w+ly )?(?:in)?to|reach"
    rf"(?:es|ing)|transected at|positive|involved) {_NAMED}"
)
_AWAY = re.compile(
    r" (?:(?:\d\S* )?(?:\d*[cm]m)(?: away)? (?:from|to|of)|(?:clear|free|away) (?:of|from)"
    r"|negative|clear|free|uninvolved) (?:\S+ ){0,5}$"
)
_NOT_INVASIVE = re.compile(r"in situ|dcis|lcis|\bcis\b|dysplasia|non ?invasive|atyp")
_NEAR = re.compile(r" (?:close|near|within|less|abuts|approach\w*|[cm]m) ")


def margins(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """Positive if invasive tumour is at any margin. Disease in situ there does not count."""
    hits = case.report.hits[name]
    found = case.best((_margin(case, hit) for hit in hits), tie=lambda each: each.value)
    return found and found._replace(value="positive" if found.value else "negative")


def _margin(case: Case, hit: Hit) -> Candidate | None:
    text = case.text
    before, after = text.before(hit.start), text.after(hit.end)
    if hit.tag in ("positive", "negative"):
        cue = _preceding(case, hit)
        is_station = re.search(
            r"(?:level|station|node|block|cassette)s? \W*$", before
        ) or after.startswith(" lymph")
        if is_station or (cue and cue.is_direct and cue.value is None):
            return None
        is_denied = bool(cue and cue.is_direct and cue.value == 0)
        return Candidate(int((hit.tag == "positive") != is_denied), hit.start, hit.end, 1)
    clause = re.split(" [;:] | but | and ", before)[-1]
    statement = re.split(" [;,] | but | and ", after)[0]
    if _NOT_INVASIVE.search(clause + statement) and not re.search(
        r"(?<!non )\binvasive", clause + statement
    ):
        return None
    if re.search(r"distance|closest|nearest", clause) and ":" in after:
        return None
    if at := _AT_MARGIN.search(f" {clause.strip()} "):
        start = hit.start - len(at[0]) + 1
        cue = _preceding(case, Hit(start, hit.end, ""))
        answer = _following(case, hit.end, False)
        if not _NEAR.search(at[0]) and not (cue and cue.value is None) and ":" not in statement[:3]:
            is_denied = bool(cue and cue.value == 0 and (cue.is_direct or cue.has_or)) or bool(
                answer and answer.value == 0 and "," not in text.text[hit.end : answer.position]
            )
            return Candidate(int(not is_denied), start, hit.end, 1)
    if stated := _margin_status(case, hit, after):
        return stated
    away = _AWAY.search(before)
    return away and Candidate(0, hit.start - len(away[0]) + 1, hit.end)


_MARGIN_STATUS = re.compile(
    r" (?:\( [^()]*\) |(?!(?:not|no|with|lymph|pleura\w*|invasion|but"
    rf"|distance) )[^ ;()] *){{0,70}}?(?<= )(?:(?P<undecided>{PHRASES['undecided']})|"
    rf"(?P<no>{PHRASES['negative']}|benign |r0 )"
    r"|(?P<yes>(?:positive|involved|infiltrated|r1|r2|yes|(?:carcinoma|tumou?r) "
    r"(?:is )?present) ))"
)


def _margin_status(case: Case, hit: Hit, after: str) -> Candidate | None:
    """As in "margins: negative", and "margin involved by invasive carcinoma: not applicable"."""
    if not (match := _MARGIN_STATUS.match(after)) or match.lastgroup == "undecided":
        return None
    end, rest = hit.end + match.end() - 1, after[match.end() - 1 :]
    if match.lastgroup == "no":
        return Candidate(0, hit.start, end, 1)
    if _NOT_INVASIVE.search(rest[:50]) and "invasive" not in rest[:30]:
        return None
    if " : " in rest[:45] and " : " not in match[0]:  # "involved" is part of the field's name
        answer = _following(case, end + rest.index(" : "), False)
        if answer or rest.endswith(" : "):
            return (
                None
                if not answer or answer.value is None
                else Candidate(answer.value, hit.start, answer.position - 1, 1)
            )
    return Candidate(1, hit.start, end, 1)
