"""What a report says of a name such as "EGFR" or "vascular invasion": yes, no, or not decided.

The answer can follow the name ("ALK: negative"), come before it ("no vascular invasion"), or stand
on the next line. Names can share one answer: "EGFR, ALK and ROS1 are negative".
"""

import re
from typing import NamedTuple

from histonote.reports.fields.case import ASIDE, PHRASES, Candidate, Case, as_number
from histonote.reports.search import Hit

NUMBER = r"\d{1,3}(?:[.,]\d+)?"
_VARIANT = (
    r"(?:[a-z]\d{2,4}[a-z]|[a-z]{3}\d{2,4}[a-z]{3}|[a-z]\d{3}"  # L858R, Gly12Cys
    r"|[a-z]{0,3}\d{2,4}(?:del|dup|ins)\w*) "
)
_YES_OR_NO = "(?P<undecided>{undecided})|(?P<no>{negative})|(?P<yes>{positive})".format_map(PHRASES)
_MARKER_RESULTS = (
    f"(?P<unaltered>{PHRASES['unaltered']})",
    _YES_OR_NO,
    f"(?P<altered>{PHRASES['altered']}|{_VARIANT})",
    rf"(?P<bound>[<>] )?(?P<percent>{NUMBER})(?: (?:- )?{NUMBER})? % ",
    r"(?:(?P<high>3 \+|[3-8] / 8)|(?P<low>1 \+|0|2 / 8)|(?P<middle>2 \+)) ",
)
_ANSWERS = {False: re.compile(_YES_OR_NO), True: re.compile("|".join(_MARKER_RESULTS))}
_VALUES = {"yes": 1, "altered": 1, "high": 1, "no": 0, "unaltered": 0, "low": 0}
_CUE = re.compile(
    f" (?=(?P<undecided>{PHRASES['doubts']})|(?P<no>{PHRASES['denies']})"
    f"|(?P<yes>{PHRASES['affirms']})|(?P<end>{PHRASES['clause_end']}|: ))"
)
_NEUTRAL, _CLAUSE_END = re.compile(PHRASES["neutral"]), re.compile(PHRASES["clause_end"])
_ALTERATION = re.compile(f" (?:gene )?{PHRASES['alteration']}")
_RESULT_LINE = re.compile(r" (?:- )?(?P<name>(?:\w+ )?(?:result|status|interpretation)s? : )?")
_THRESHOLD = re.compile(rf"(?:if |when |= |[<>≤≥] (?:= )?{NUMBER} (?!%))")  # in a legend
_HEADS_LIST = re.compile(rf" (?:for |of |in |{PHRASES['alteration']}(?:detected |identified )?)$")
_JOINERS = (",", "and", "or", "nor", "/", "&")
_MAX_OTHER_WORDS, _MAX_LIST_WORDS = 3, 30


class Answer(NamedTuple):
    value: int | None
    """None for "pending" and the like."""
    position: int
    """Its end if it follows the name, and its start if it comes before."""
    is_direct: bool = False
    """It follows a colon, or stands right before the name, so that it can be about nothing else."""
    has_or: bool = False
    """An "or" lies between it and the name, as in a list of denials."""


def _value(match: re.Match[str]) -> int | None:
    if match.lastgroup == "percent":
        percent = as_number(match["percent"])
        return int(percent > 1 or (percent == 1 and match["bound"] != "< "))
    return _VALUES.get(match.lastgroup or "")


class _Walk:
    """A walk from a name to its answer, past asides, small words and the other names of a list."""

    def __init__(self, case: Case, position: int, is_marker: bool, limit: int = 0) -> None:
        self.case, self.text, self.is_marker = case, case.text.text, is_marker
        self.position, self.stop = position + 1, limit or position + len(case.text.after(position))
        self.after_colon = False
        self.joiners: set[str] = set()
        self.other_words = 0

    def answer(self) -> Answer | None:
        while self.position < self.stop:
            match = _ANSWERS[self.is_marker].match(self.text, self.position)
            if match and match.end() <= self.stop:
                return self._from_match(match)
            if signed := self._sign_or_aside():
                return signed
            if not self._step():
                break
        return None

    def _from_match(self, match: re.Match[str]) -> Answer | None:
        starts_statement = match[0] in ("no ", "without ") or self.text.startswith(
            "for ", match.end()
        )
        if starts_statement and (self.joiners or self.other_words) and not self.after_colon:
            return None  # "EGFR, no other mutation"
        if _THRESHOLD.match(self.text, match.end()):
            return None
        if match.lastgroup in ("altered", "middle"):  # "exon 19 deletion: not detected"
            later = _Walk(self.case, match.end() - 1, match.lastgroup == "middle", self.stop)
            if (answer := later.answer()) and (
                later.after_colon or not later.joiners or match["middle"]
            ):
                return answer
        has_or = not self.joiners.isdisjoint(("or", "nor"))
        return Answer(_value(match), match.end(), self.after_colon, has_or)

    def _sign_or_aside(self) -> Answer | None:
        """As in "ALK (-)", "ALK-," and "STAS (present)"; but not "STAS (present/absent):"."""
        text, at = self.text, self.position
        if re.match(r"\( - \) |- [,;)/] " + r"|- \. " * self.is_marker, text[at : at + 6]):
            return Answer(0, at + 2 + 4 * (text[at] == "("), True)
        if (aside := ASIDE.match(text, at)) and text[aside.end()] not in ":=":
            inner = _ANSWERS[self.is_marker].match(text, at + 2)
            is_clone = (
                inner
                and inner.lastgroup == "altered"
                and _Walk(self.case, aside.end() - 1, True, self.stop).answer()
            )
            if inner and inner.lastgroup != "undecided" and not is_clone:
                return Answer(_value(inner), aside.end(), True)
        return None

    def _step(self) -> bool:
        """Pass one word or phrase. False if the name's statement ends there."""
        text, at = self.text, self.position
        word = text[at : text.index(" ", at)]
        self.position += len(word) + 1
        if skipped := ASIDE.match(text, at) or _NEUTRAL.match(text, at):
            self.position = skipped.end()
        elif word in (":", "=", "-", "?"):
            is_next_field = self.after_colon and self.other_words
            self.after_colon, self.other_words, self.joiners = True, 0, set()
            return not is_next_field
        elif word in _JOINERS:
            self.joiners.add(word)
        elif name := self.case.names.get(at):
            self.position = name.end + 1
            self.other_words += self.after_colon
            return self.is_marker or bool(self.joiners) or text[self.position] not in ":="
        elif _CLAUSE_END.match(text, at) or word in ("with", "without"):
            return False
        elif word != ")" and not (self.is_marker and self._is_symbol(at)):
            self.other_words += 1
            is_strict = "," in self.joiners or (self.after_colon and not self.is_marker)
            return self.other_words <= (0 if is_strict else _MAX_OTHER_WORDS)
        return True

    def _is_symbol(self, position: int) -> bool:
        """A gene or an antibody's clone: ROS1, D5F3."""
        written = self.case.text.written(position)
        return len(written) < 8 and (written.isupper() or any(map(str.isdigit, written)))


def following(case: Case, position: int, is_marker: bool = False) -> Answer | None:
    """The answer after the name that ends at a position."""
    return _Walk(case, position, is_marker).answer()


def preceding(case: Case, position: int) -> Answer | None:
    """The cue that governs the name that starts at a position."""
    before = case.text.before(position)[-200:]
    found: re.Match[str] | None = None
    done = 0
    for cue in _CUE.finditer(before):
        if cue.end() >= done:
            done = cue.end(cue.lastgroup or 0)
            found = _governing(found, cue, before)
    if not found:
        return None
    between = before[found.end(found.lastgroup or 0) :].split()
    is_direct, has_or = {",", "and"}.isdisjoint(between), not {"or", "nor"}.isdisjoint(between)
    if len(between) > _MAX_LIST_WORDS:
        return None
    return Answer(
        _VALUES.get(found.lastgroup or ""), position - len(before) + found.end(), is_direct, has_or
    )


def _governing(
    earlier: re.Match[str] | None, cue: re.Match[str], before: str
) -> re.Match[str] | None:
    """Which of two cues governs what follows them, if either does."""
    words, rest = cue[cue.lastgroup or 0], before[cue.end(cue.lastgroup or 0) :]
    if cue["end"]:
        return earlier if words == ": " and _HEADS_LIST.search(before, 0, cue.end()) else None
    if words in ("no ", "not ", "positive ") and rest.startswith(
        (", ", "and ", "identified ", "seen ", "detected ", "( ")
    ):
        return None  # it answers an earlier name
    within_denial = (
        earlier and not earlier["yes"] and " , " not in before[earlier.start() : cue.end()]
    )
    return earlier if cue["yes"] and within_denial and not words.startswith("positive") else cue


def answer_for(case: Case, hit: Hit, is_marker: bool, default: int | None) -> Candidate | None:
    """What is said of one name. `default` is the value of a name that is only mentioned."""
    before, after = preceding(case, hit.start), following(case, hit.end, is_marker)
    if after and before and before.value != 1 and after.value == 1 and not after.is_direct:
        after = (
            None if before.is_direct or before.has_or or after.has_or else after
        )  # "no X is seen"
    rest = case.text.after(hit.end)
    if not after and before:
        if before.value == 1 and is_marker:
            cue = case.text.text[before.position - 1 : hit.start]
            is_stated = cue.startswith(
                (" positive", " express", " detected")
            ) or _ALTERATION.search(cue + rest[:30])
            default = 1 if is_stated else default
        elif before.value == 1 or (default is None and not is_marker and not before.is_direct):
            default = default if before.value else None
        else:
            default = before.value
        return None if default is None else Candidate(default, before.position, hit.end, 1)
    if after := after or _below(case, hit.end + len(rest), is_marker, rest):
        return (
            None
            if after.value is None
            else Candidate(after.value, hit.start, after.position - 1, 1)
        )
    is_question = ":" in rest or "?" in rest
    return None if default is None or is_question else Candidate(default, hit.start, hit.end)


def _below(case: Case, stop: int, is_marker: bool, rest: str) -> Answer | None:
    """An answer on the next line, where the name is a heading: "ALK by FISH. Result: negative"."""
    line = case.text.after(stop + 1)
    opening = _RESULT_LINE.match(line)
    if len(rest) > 90 or not opening or stop + 2 >= len(case.text.text):
        return None
    if not (match := _ANSWERS[is_marker].match(case.text.text, stop + 1 + opening.end())):
        return None
    more = line[opening.end() + len(match[0]) - 1 :]
    goes_on = _ALTERATION.search(more[:40]) if is_marker else None
    is_alone = (
        len(more) < 3
        or re.match(r" [(,\d<>]", more)
        or (is_marker and match.lastgroup == "altered")
    )
    is_other_test = any(at in case.names for at in range(match.end(), match.end() + len(more)))
    return (
        Answer(_value(match), match.end())
        if (opening["name"] or is_alone or goes_on) and not is_other_test
        else None
    )
