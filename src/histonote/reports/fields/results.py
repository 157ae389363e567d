"""Fields that a report answers with yes, no or a score: invasion, biomarkers and margins."""

import functools
import re
from collections.abc import Iterator
from operator import attrgetter

from histonote.reports.fields.answers import NUMBER, answer_for, following, preceding
from histonote.reports.fields.case import ASIDE, PHRASES, Candidate, Case, as_number
from histonote.reports.lexicon import phrases
from histonote.reports.search import Hit, hits_within
from histonote.reports.specimens import Part
from histonote.scheme import FieldDefinition

_VALUE = attrgetter("value")
_FOUND = re.compile(r"[a-z]\d{2,4}[a-z]|exon|detect|amplif|mutat|rearr|fusion")
_PART = re.compile(r"[a-z]\d{2,4}[a-z]|exon|codon|other|additional")
_SHARED_NOUN = re.compile(r" (?:invasion|involvement|infiltration|permeation|pleurae?)(?= )")
_ITEM = re.compile(f"(?<= )(?:{PHRASES['invaded']})+")
_LIST = re.compile(rf"(?:{_ITEM.pattern}(?:(?:,|and|or|nor|/) )+)+{_ITEM.pattern}$")
_GENERALISES = re.compile(f" {PHRASES['generalises']}")
_REPORTS = re.compile(f" {PHRASES['reports']}")
_REMARK = re.compile(r" (?:[;,]|which|that|and (?:is|may|\w+s)) ")


def _answers(case: Case, hits: list[Hit], is_marker: bool) -> Iterator[Candidate]:
    for hit in hits:
        if hit.tag in ("0", "1"):
            yield Candidate(int(hit.tag), hit.start, hit.end, 1)
        elif found := answer_for(case, hit, is_marker, None if hit.tag == "subject" else 1):
            yield found


def presence(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """1 if any statement of the highest section finds it. A bare mention yields to a statement."""
    hits = [*case.hits(name), *_in_lists(case, field)]
    return case.best(_answers(case, hits, is_marker=False), tie=_VALUE)


def _in_lists(case: Case, field: FieldDefinition) -> Iterator[Hit]:
    """The field's phrases that share their noun, as "pleural" in "pleural or vascular invasion"."""
    text = case.text.text
    if "lists" not in case.cache:
        nouns = _SHARED_NOUN.finditer(text)
        lists = ((_LIST.search(text, max(0, n.start() - 90), n.start() + 1), n) for n in nouns)
        case.cache["lists"] = [(items.span(), noun) for items, noun in lists if items]
    for (start, stop), noun in case.cache["lists"]:
        for item in _ITEM.finditer(text, start, stop):
            lead = case.text.before(start).split()[-5:]
            words = (*lead, *item[0].split(), noun[0][1:].replace("pleurae", "pleura"))
            for at in (at for at in range(len(words)) if words[at:] in _phrases(field.words)):
                back = sum(len(word) + 1 for word in lead[at:])
                yield Hit(start - back, noun.end(), "word")
                break


@functools.cache
def _phrases(terms: tuple[str, ...]) -> frozenset[tuple[str, ...]]:
    return frozenset(phrases(terms))


def marker(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """1 for a mutation, a rearrangement or positive staining; but not for a control's."""
    text = case.text.text
    found = _answers(case, case.hits(name), is_marker=True)
    own = [
        each
        for each in found
        if "control" not in case.text.before(each.start)[-30:] + text[each.start : each.end]
        and not _is_generalisation(case, each)
    ]
    # A negative for the whole gene outranks an alteration that is only named.
    if any(not each.value and not _PART.search(text, each.start, each.end + 12) for each in own):
        own = [each if _is_reported(case, each) else each._replace(strength=0) for each in own]
    # The first result counts, as a legend may follow it. But any alteration that is found wins.
    return case.best(
        own,
        tie=lambda each: bool(
            each.value and each.strength and _FOUND.search(text, each.start, each.end)
        ),
    )


def _is_generalisation(case: Case, found: Candidate) -> bool:
    """As in "ALK fusions occur in 5% of adenocarcinomas". A remark may follow a real result."""
    said = case.text.text[found.start : found.end]
    before = case.text.before(found.start).rpartition(" ; ")[2]
    after = _REMARK.split(ASIDE.sub("", case.text.after(found.end)))[0]
    return " : " not in said and bool(_GENERALISES.search(f" {before}{said}{after} "))


def _is_reported(case: Case, found: Candidate) -> bool:
    sentence = case.text.around(found.start)
    return not found.value or " : " in sentence or bool(_REPORTS.search(sentence))


_PERCENT = re.compile(
    rf" (?:(?P<lower>{NUMBER}) (?:% )?(?:- |to )?)?"
    r"(?P<bound>(?:[<>≤≥]|less than|more than|greater than|at least) (?:= |or equal to )?)?"
    rf"(?P<number>{NUMBER}) (?:%|percent)(?= )"
)
_SCORE = re.compile(r" (?:\) )?(?:[:=]|of|is) (?P<bound>< )?(?P<number>\d{1,3}) (?:[,;)(.]|$)")
_LEADING_PERCENT = re.compile(
    rf" (< )?({NUMBER}) % (?:\) )?(?:of|tumo|express|show|stain)\w* (?:\w+ ){{0,7}}$"
)
_LIMIT = re.compile(rf" (?:of (?:\w+ ){{1,3}})?{PHRASES['after_limit']}")
_LEGEND = re.compile(r" (?:[>≥] (?:= )?|1 (?:% )?(?:- |to )?)(?:1|49|50) % ")
_LINES_OF_FORM = re.compile(
    r"[^.%]{1,60}\. (?:[^.:%]{1,30}: [^.%]{1,60}\. ){1,4}"
    r"[^.:%]{0,60}cells[^.:%]{1,40}: [^.%]{1,9}% "
)
_OTHER_PERCENT = re.compile(f" {PHRASES['other_percentage']}")


def percent(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The first percentage after the name. "<1%" is 0; a range or another bound is no value."""
    return case.best(_percentage(case, hit) for hit in case.hits(name))


def _result_lines(case: Case, hit: Hit) -> str:
    """The rest of a name's line and the next; or more of a form's, up to the stained cells."""
    form = _LINES_OF_FORM.match(case.text.text, hit.end)
    if form and not any(at in case.names for at in range(hit.end, form.end())):
        return form[0]
    return case.text.after(hit.end, sentences=2)


def _percentage(case: Case, hit: Hit) -> Candidate | None:
    after = _result_lines(case, hit)
    if leading := _LEADING_PERCENT.search(case.text.before(hit.start)[-80:]):
        start = hit.start - len(leading[0]) + 1
        return Candidate(0 if leading[1] else as_number(leading[2]), start, hit.end)
    for match in list(_PERCENT.finditer(after)) or filter(None, [_SCORE.match(after)]):
        between, lower = after[: match.start() + 1], match.groupdict().get("lower")
        number, end = as_number(match["number"]), hit.end + match.end("number")
        end += 2 * after.startswith(" %", match.end("number"))
        first, *lines = between.split(" . ")
        if _OTHER_PERCENT.search(" ".join([first, *lines[-1:]])) or (
            " . " in between
            and not re.search("cells|score|result|express|stain", after[between.index(" . ") :])
        ):
            break
        rest = ASIDE.sub("", case.text.after(end))
        if _LIMIT.match(rest):
            continue
        if match["bound"] and number == 1 and match["bound"].startswith(("<", "less")):
            if _LEGEND.search(rest) and not between.endswith(": "):
                break
            return Candidate(0, hit.start, end, 1)
        is_range = lower and as_number(lower) < number and not between.endswith(("l ", "pdl "))
        if not match["bound"] and not is_range and number <= 100:
            return Candidate(number, hit.start, end, 1)
    return None


_AT_MARGIN = re.compile(
    rf" {PHRASES['at_margin']}(?:(?!from |of |within |but |with )[^ ,(]+ ){{0,8}}$"
)
_AWAY = re.compile(
    rf" (?:\d*[cm]m (?:away )?(?:from |to |of |(?=$))|{PHRASES['off_margin']})(?:\S+ ){{0,7}}$"
)
_STATUS = re.compile(
    rf" (?:\( [^()]*\) |(?!{PHRASES['margin_clause_end']})[^ (]+ ){{0,14}}?"
    rf"(?:(?P<undecided>{PHRASES['undecided']})|(?P<no>{PHRASES['negative']}|benign |r0 )"
    rf"|(?P<yes>{PHRASES['margin_involved']}))"
)
_FINAL = re.compile(
    r" (?:final|true|new|revised|re ?(?:excision|resection)) "
    r"(?:\w+ (?:, |and )+){0,3}(?:\w+ ){0,2}$"
)
_ANSWERED_NO = re.compile(r" (?:of \w+ )?[:?] no (?:$|\()")  # "completely excised: no"
_NOT_INVASIVE = re.compile(f" {PHRASES['not_invasive']}")
_NEAR = re.compile(rf" (?:{PHRASES['near_margin']}|\d*[cm]m )")
_RESIDUAL_TUMOUR = re.compile(
    r"margin|resect|excis|residual|status|classif|stag| y?p?[tn] ?[0-4ox]| pl ?[0-3o] |^ +$"
)


def margins(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """Positive if invasive tumour is at any margin, unless a final one is said to be free."""
    read = {
        "word": _margin,
        "subject": _named_margin,
        "positive": _completeness,
        "negative": _completeness,
    }
    found = (read[hit.tag](case, hit) for hit in case.hits(name) if hit.tag in read)
    stated = list(filter(None, found))
    for part in filter(None, (case.report.part_at(e.start) for e in stated[:50] if not e.value)):
        if any(each.value for each in stated) and _is_completion(case, part):
            stated = [each for each in stated if not _is_superseded(case, each, part)]
    best = case.best(stated, tie=_VALUE)
    return best and best._replace(value="positive" if best.value else "negative")


def _is_completion(case: Case, part: Part) -> bool:
    """Whether a specimen is the rest of the lobe or organ, taken after a smaller excision."""
    start, stop = case.report.head_positions(part.ids[0])
    name, text = case.text.text[start:stop], case.text.text[start : case.text.position(part.stop)]
    return "ectomy" in name and ("completion" in name or " no residual " in text)


def _is_superseded(case: Case, margin: Candidate, completion: Part) -> bool:
    """Whether a margin is that of an earlier specimen from the same side and lobe."""
    report = case.report
    part = report.part_at(margin.start)
    if not part or part.start >= completion.start or part.ids == completion.ids:
        return False
    heads = [report.head_positions(each.ids[0]) for each in (part, completion)]
    return all(
        len({hit.tag for head in heads for hit in hits_within(report.hits[name], *head)}) < 2
        for name, field in report.scheme.fields.items()
        if field.kind == "location"
    )


def _completeness(case: Case, hit: Hit) -> Candidate | None:
    """As in "R0" and "not completely excised". R1 and R2 can also be lymph node stations."""
    cue = preceding(case, hit.start)
    cue = cue if cue and cue.is_direct and hit.start - cue.position < 20 else None
    sentence = case.text.before(hit.start) + case.text.after(hit.end)
    is_station = hit.end - hit.start == 2 and not _RESIDUAL_TUMOUR.search(sentence)
    if is_station or (cue and cue.value is None):
        return None
    is_denied = bool(cue and cue.value == 0) or bool(_ANSWERED_NO.match(case.text.after(hit.end)))
    return Candidate(int((hit.tag == "positive") != is_denied), hit.start, hit.end, 1)


def _margin(case: Case, hit: Hit) -> Candidate | None:
    before, after = case.text.before(hit.start), case.text.after(hit.end)
    clause = " " + re.split(" [;:] | but ", before)[-1].lstrip()
    statement = re.split(" [;,] | but | and ", after)[0] + " "
    if _is_only_in_situ(clause + statement) or (
        re.search("distance|closest|nearest", clause) and ":" in after
    ):
        return None
    is_final = bool(_FINAL.search(before))
    found = _tumour_at_margin(case, hit, clause, statement) or _status(case, hit, after)
    if found:
        return found._replace(strength=1 + is_final)
    away = _AWAY.search(before[-90:])
    return away and Candidate(0, hit.start - len(away[0]) + 1, hit.end)


def _named_margin(case: Case, hit: Hit) -> Candidate | None:
    """A line such as "bronchial: involved" under the heading "margins"."""
    above = case.text.text[max(0, hit.start - 150) : hit.start]
    after = case.text.after(hit.end)
    is_listed = re.search(
        r" margins? (?:status )?[:.] (?:\S+ ){0,20}[.;,-] $", above
    ) and after.startswith((" : ", " - "))
    found = _status(case, hit, after) if is_listed and "invasion" not in above[-40:] else None
    return found and found._replace(strength=1)


def _is_only_in_situ(text: str) -> bool:
    return bool(_NOT_INVASIVE.search(text)) and not re.search(r"(?<!non) invasive", text)


def _tumour_at_margin(case: Case, hit: Hit, clause: str, statement: str) -> Candidate | None:
    """As in "carcinoma extends to the stapled margin", and its denial."""
    at = _AT_MARGIN.search(clause[-120:])
    if not at or _NEAR.search(at[0]) or statement.startswith(" : "):
        return None
    start = hit.start - len(at[0]) + 1
    cue, answer = preceding(case, start), following(case, hit.end)
    if cue and cue.value is None:
        return None
    is_denied = cue and cue.value == 0 and (cue.is_direct or cue.has_or)
    is_answered = (
        answer and answer.value == 0 and "," not in case.text.text[hit.end : answer.position]
    )
    return Candidate(int(not is_denied and not is_answered), start, hit.end)


def _status(case: Case, hit: Hit, after: str) -> Candidate | None:
    """As in "margins: negative", and "margin involved by invasive carcinoma: no"."""
    if not (match := _STATUS.match(after)) or match["undecided"]:
        return None
    end, rest = hit.end + match.end() - 1, after[match.end() - 1 :]
    if match["no"]:
        return Candidate(int(bool(_ANSWERED_NO.match(rest))), hit.start, end)
    if _is_only_in_situ(rest[:50]) or ("present" in match["yes"] and _NEAR.search(rest[:70])):
        return None
    if " : " not in rest[:45] or " : " in match[0]:
        return Candidate(1, hit.start, end)
    answer = following(case, end + rest.index(" : "))  # "involved" was part of the field's name
    if not answer or answer.value is None:
        return None
    return Candidate(answer.value, hit.start, answer.position - 1)
