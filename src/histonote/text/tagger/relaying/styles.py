"""Setting a note's sections anew, in a house style drawn at random."""

import random
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from histonote.text.tagger.relaying.marks import END, HEADING, OPEN_SUBTITLE, OPEN_TITLE
from histonote.text.tagger.relaying.phrases import phrase

_Choice = TypeVar("_Choice")

_AFTER_HEADING = re.compile(r"\A[ \t]*[*_\]]*[:;.,-]*[*_]*\s*")
_BEFORE_HEADING = re.compile(r"(?<!\S)(?:[-\u2022*#]+|\(?\d{1,2}[.)]|[A-Z][.)])\Z")
_SENTENCE = re.compile(r".{3,}?(?:[.?](?=\s)|$)", re.MULTILINE)
_LONG_WORD = re.compile(r"\b(?!(?:and|for|the|with)\b)[a-z](?=\w\w)")
_ROMAN = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X")

# Each form has its weight. {0} is the heading, {n} the number of its title, {m} its own.
_TITLE_FORMS = {
    "{0}:\n": 22, "{0}: ": 22, "{0}:  ": 3, "{0}:\n\n": 3, "{0}\n": 16, "{0}\n\n": 5, "{0} : ": 2,
    "{0} :\n": 2, "{0}:": 2, "{0}:\t": 1, "{0}\t": 1, "{0} - ": 4, "{0}:-\n": 1, "{0}.\n": 1,
    "{n}. {0}\n": 4, "{n}. {0}:\n": 2, "{n}) {0}: ": 1, "{roman}. {0}\n": 1, "{roman}. {0}: ": 1,
    "{letter}. {0}:\n": 1, "# {0}\n": 3, "## {0}\n": 2, "### {0}:\n": 1, "**{0}:** ": 2,
    "**{0}**\n": 2, "**{0}**: ": 1, "__{0}__\n": 0.3, "{0}\n--------\n": 2, "{0}:\n=======\n": 1,
    "{0}\n=======\n": 1, "------\n{0}\n------\n": 0.5, "=== {0} ===\n": 1, "--- {0} ---\n": 0.5,
    "*** {0} ***\n": 0.5, "[{0}]\n": 1, "<b>{0}:</b> ": 0.5, "\u25a0 {0}:\n": 1, "- {0}: ": 0.5,
    "> {0}:\n": 0.3,
}  # fmt: skip
_SUBTITLE_FORMS = {
    "\n{0}: ": 30, " {0}: ": 10, "  {0}: ": 4, "\n  {0}: ": 4, "\n\t{0}: ": 1, "\n- {0}: ": 5,
    "\n\u2022 {0}: ": 3, "\n* {0}: ": 1, "\n{0} - ": 3, "\n{0}:\n": 2, "\n{m}. {0}: ": 1,
    "\n{0}:\t": 1, "\n\n{0}: ": 2, "\n{0}\n": 2, "\n# {0}: ": 1.5, "\n    {0}: ": 1,
}  # fmt: skip
# By how a title's form begins: the subtitles that are set to match it.
_MATCHING_FORMS = {
    "{n}": ["\n{n}.{m} {0}\n", "\n{n}.{m}. {0}: ", "\n  {letter}) {0}: "],
    "# ": ["\n## {0}\n", "\n\n## {0}\n", "\n**{0}:** "],
    "## ": ["\n### {0}\n", "\n\n### {0}\n", "\n- **{0}**: "],
    "**": ["\n- **{0}:** ", "\n*{0}*: "],
    "{0}\n=": ["\n\n{0}\n------\n"],
}
_LOOSE_FORMS = ("{0}: ", "{0}: ", "{0} - ", "{0}- ", "{0}:\n", "{0}\n", "{0} : ", "{0}; ", "{0}. ")


# Kinds of phrase: titles, and the subtitles that go under them.
_SURVEYS = {
    ("survey", "system"): 6, ("course", "problem"): 2, ("social", "habit"): 1,
    ("family", "relative"): 1,
}  # fmt: skip
_SOAP = ("SOAP", ("Subjective", "Objective", "Assessment", "Plan"), ("S", "O", "A/P"))


def _sentence_case(words: str) -> str:
    """Short words in capitals are taken for abbreviations."""
    return words if len(words) <= 5 and not words.islower() else words.capitalize()


def _title_case(words: str) -> str:
    return _LONG_WORD.sub(lambda letter: letter[0].upper(), _sentence_case(words))


_CASES: dict[Callable[[str], str], float] = {
    str: 2, str.upper: 3, _title_case: 4, _sentence_case: 2, str.lower: 0.4
}  # fmt: skip


class _Section(NamedTuple):
    opener: str
    heading: str
    body: str


def restyle(note: str, rng: random.Random) -> str:
    preamble, *pieces = HEADING.split(note)
    sections = [
        _Section(opener, " ".join(heading.split()), _bare(_AFTER_HEADING.sub("", body)))
        for opener, heading, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    ]
    if rng.random() < 0.6:
        preamble, sections = "", _abridged(sections, rng)
    if rng.random() < 0.6:
        sections = _mixed(sections, rng)
    if rng.random() < 0.03:
        bodies = [phrase("finding", rng), phrase("brief", rng), *(each.body for each in sections)]
        sections = [_Section(OPEN_TITLE, title, rng.choice(bodies)) for title in rng.choice(_SOAP)]
    header = phrase("header", rng) if rng.random() < 0.25 else _bare(preamble)
    signature = "\n\n" + phrase("signature", rng) if rng.random() < 0.15 else ""
    return (header + _set(sections, rng) + signature).strip() + rng.choice(["", "\n"])


def _bare(body: str) -> str:
    """Without the bullet or number of the heading that follows it."""
    body = body.rstrip()
    return (body[:-8] + _BEFORE_HEADING.sub("", body[-8:])).rstrip()


def _abridged(sections: list[_Section], rng: random.Random) -> list[_Section]:
    """A few sections from some title on, cut to their first sentences."""
    titles = [number for number, each in enumerate(sections) if each.opener == OPEN_TITLE]
    first = rng.choice([0, *titles[:-1]])
    return [
        each._replace(body=match[0] if (match := _SENTENCE.match(each.body)) else each.body)
        for each in sections[first : first + rng.randint(1, 12)]
    ]


def _mixed(sections: list[_Section], rng: random.Random) -> list[_Section]:
    """With made-up sections among them, and with lines that only look like headings."""
    mixed = []
    bodies = [each.body for each in sections]
    for section in [*sections, None]:
        while (section is None or section.opener == OPEN_TITLE) and rng.random() < 0.35:
            mixed += _made_up(bodies, rng)
        if section and rng.random() < 0.15:
            lines = rng.sample([section.body, phrase("decoy", rng)], 2)
            section = section._replace(body=rng.choice(["\n", "\n\n"]).join(lines).strip())
        mixed += [section] if section else []
    return mixed


def _made_up(bodies: list[str], rng: random.Random) -> list[_Section]:
    if rng.random() < 0.72:
        body = rng.choice(
            [phrase("brief", rng), phrase("decoy", rng), *rng.sample([*bodies, ""], 1)]
        )
        return [_Section(OPEN_TITLE, phrase("title", rng), body if rng.random() < 0.93 else "")]
    title, subtitle = _draw(_SURVEYS, rng)
    cases: list[Callable[[str], str]] = [str, _sentence_case]
    case, stop = rng.choice(cases), rng.choice(["", "."])
    systems = [
        _Section(OPEN_SUBTITLE, phrase(subtitle, rng), case(phrase("finding", rng)) + stop)
        for _ in range(rng.randint(1, 5))
    ]
    return [_Section(OPEN_TITLE, phrase(title, rng), ""), *systems]


def _set(sections: list[_Section], rng: random.Random) -> str:
    title_form, subtitle_form = _draw(_TITLE_FORMS, rng), _draw(_SUBTITLE_FORMS, rng)
    for start, matching in _MATCHING_FORMS.items():
        if title_form.startswith(start) and rng.random() < 0.7:
            subtitle_form = rng.choice(matching)
    above = _draw({"\n\n": 7, "\n": 3, "\n\n\n": 0.5}, rng)
    cases = {OPEN_TITLE: _draw(_CASES, rng), OPEN_SUBTITLE: _draw(_CASES, rng)}
    carelessness = _draw({0: 8, 0.15: 1, 0.6: 1}, rng)
    lines, n, m = [""], 0, 0
    for opener, heading, body in sections:
        n, m = (n + 1, 0) if opener == OPEN_TITLE else (n, m + 1)
        form, case = above + title_form if opener == OPEN_TITLE else subtitle_form, cases[opener]
        if opener == OPEN_TITLE and rng.random() < carelessness:
            form = rng.choice(["\n", "\n\n"]) + rng.choice(_LOOSE_FORMS)
            case = rng.choice([case, _draw(_CASES, rng)])
        counts = {"roman": _ROMAN[(n - 1) % 10], "letter": chr(ord("A") + ((m or n) - 1) % 26)}
        lines[-1] = lines[-1].rstrip()
        lines.append(form.format(opener + case(heading) + END, n=n, m=m, **counts) + body)
    return "".join(lines)


def _draw(weights: Mapping[_Choice, float], rng: random.Random) -> _Choice:
    return rng.choices(list(weights), list(weights.values()))[0]
