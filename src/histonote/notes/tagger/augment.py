"""Data augmentation: rewrite a note in another layout, or add noise, and keep its labels.

While a note is worked on, private-use characters enclose its headings. Any edit of that one string
then carries the labels along.
"""

import functools
import random
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from importlib import resources
from typing import NamedTuple, TypeVar

from histonote.notes.headings import Span

END, OPEN_TITLE, OPEN_SUBTITLE = "\ue000", "\ue001", "\ue002"
OPEN = OPEN_TITLE + OPEN_SUBTITLE
HEADING = re.compile(f"([{OPEN}])([^{END}]*){END}")
_MARKS = re.compile(f"[{END}{OPEN}]")


def mark(text: str, headings: Iterable[Span]) -> str:
    text = _MARKS.sub("\ufffd", text)
    pieces, done = [], 0
    for start, end, level in headings:
        pieces += [text[done:start], OPEN[level - 1], text[start:end], END]
        done = end
    return "".join(pieces) + text[done:]


def unmark(note: str) -> tuple[str, tuple[Span, ...]]:
    headings = tuple(
        Span(match.start() - 2 * seen, match.end() - 2 * seen - 2, OPEN.index(match[1]) + 1)
        for seen, match in enumerate(HEADING.finditer(note))
    )
    return _MARKS.sub("", note), headings


_SLOT = re.compile(r"\{(\w+)\}|%")


@functools.cache
def _phrases() -> dict[str, list[str]]:
    text = resources.files(__package__).joinpath("phrases.toml").read_text("utf-8")
    return {kind: re.split(r"\s*\|\s*", each.strip()) for kind, each in tomllib.loads(text).items()}


def phrase(kind: str, rng: random.Random) -> str:
    """One of that kind, with its slots filled."""

    def fill(slot: re.Match[str]) -> str:
        return phrase(slot[1], rng) if slot[1] else str(rng.randrange(10))

    return _SLOT.sub(fill, rng.choice(_phrases()[kind]))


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
_TITLES_AND_SUBTITLES = {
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
    title, subtitle = _draw(_TITLES_AND_SUBTITLES, rng)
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


_NAME_OR_NUMBER = re.compile(f"[{OPEN}][^{END}]*|(\\b(?:[A-Z][a-z]+|\\d[\\d/]+)\\b)")
_MISREADINGS = dict(zip("ceilnorstuIOSDEGT", "octirapzlvl05OFCI", strict=True))


def _sometimes(pattern: str, new: list[str], chance: float, note: str, rng: random.Random) -> str:
    return re.sub(pattern, lambda old: rng.choice(new) if rng.random() < chance else old[0], note)


def _restore_lines(note: str, rng: random.Random) -> str:
    """Undo `_scan`, for a note that came without lines."""
    if "\n" in note:
        return note
    note = re.sub(f"(?<={END})\\. |\\. (?=[a-z])", "\n", note)
    note = re.sub(f" (?={OPEN_TITLE})", rng.choice(["\n", "\n\n"]), note)
    return re.sub(r"(?<=\w\w\.) ", "\n", note)


def _deidentify(note: str, rng: random.Random) -> str:
    def hide(match: re.Match[str]) -> str:
        return phrase("hidden", rng) if match[1] and rng.random() < 0.2 else match[0]

    return _NAME_OR_NUMBER.sub(hide, note)


def _drop_colons(note: str, rng: random.Random) -> str:
    return re.sub(f"(?<={END}):(?=\\s*\n)|(?<=[A-Z]{{3}}{END}):(?= )", "", note)


def _break_headings(note: str, rng: random.Random) -> str:
    def broken(match: re.Match[str]) -> str:
        words = match[0].split(" ")
        if len(words) < 2 or rng.random() > 0.15 * len(words):
            return match[0]
        if len(words[-1]) > 8 and rng.random() < 0.2:
            return match[0][:-5] + "-\n" + match[0][-5:]
        cut = rng.randrange(len(words) // 2, len(words))
        return " ".join(words[:cut]) + "\n" + " ".join(words[cut:])

    return HEADING.sub(broken, note)


def _space_letters(note: str, rng: random.Random) -> str:
    def spaced(match: re.Match[str]) -> str:
        letters = " ".join(match[2].upper()) if match[1] == OPEN_TITLE else match[2]
        return match[1] + letters + END

    return HEADING.sub(spaced, note)


def _wrap(note: str, rng: random.Random) -> str:
    width = rng.choice([30, 40, 50, 60, 72, 80, 80])
    return re.sub(f"(?=.{{{width}}}.)(.{{1,{width}}}) +", "\\1" + rng.choice(["\n", " \n"]), note)


def _space_lines(note: str, rng: random.Random) -> str:
    old, new = rng.choice([(r"\n\s*\n", "\n"), (r"\n\s*\n", "\n"), ("\n", "\n\n"), ("\n+", "\n\n")])
    return re.sub(old, new, note)


def _indent(note: str, rng: random.Random) -> str:
    margins = ["\n ", "\n  ", "\n      ", "\n\t"]
    if rng.random() < 0.5:
        return _sometimes("\n", margins, 0.4, "\n" + note, rng)[1:]
    return ("\n" + note).replace("\n", rng.choice(margins))[1:]


def _space_words(note: str, rng: random.Random) -> str:
    note = _sometimes(f"(?<={END}): ?", [" : ", ":", ":   ", "  :\t"], 0.4, note, rng)
    return _sometimes(" ", ["  ", "   ", "\t"], rng.choice([0.03, 0.2, 1]), note, rng)


def _flatten(note: str, rng: random.Random) -> str:
    old, new = rng.choice([("\n", " ")] * 4 + [(r"\s+", " ")] * 3 + [(r"(?<=[.:])\n+", "")])
    return re.sub(old, new, note).replace("\n", " ")


def _join_lines(note: str, rng: random.Random) -> str:
    return re.sub(f"(?<=\\w)\n+(?=[{OPEN}])", rng.choice(["; ", ", ", " | ", "\t"]), note)


def _scan(note: str, rng: random.Random) -> str:
    """Some OCR ends every line with a full stop, and joins the lines."""
    return re.sub(r"\s*\n\s*", " ", re.sub(r"(?<![.:\s]) *\n", ".\n", note))


def _misread(note: str, rng: random.Random) -> str:
    letters = list(note)
    for place in rng.sample(range(len(letters)), len(letters) // 50):
        letters[place] = _MISREADINGS.get(letters[place], letters[place])
    return "".join(letters)


def _one_case(note: str, rng: random.Random) -> str:
    return rng.choice([str.upper, str.lower])(note)


NOISE: dict[Callable[[str, random.Random], str], float] = {
    _restore_lines: 0.2,
    _deidentify: 0.1,
    _drop_colons: 0.05,
    _break_headings: 0.07,
    _space_letters: 0.004,
    _space_lines: 0.08,
    _wrap: 0.12,
    _indent: 0.07,
    _space_words: 0.07,
    _join_lines: 0.02,
    _scan: 0.02,
    _flatten: 0.18,
    _misread: 0.04,
    _one_case: 0.12,
}
"""Each with its chance, in the order in which they strike."""


class Example(NamedTuple):
    text: str
    headings: tuple[Span, ...]
    masked: bool = False
    """Its subtitles are guesses, which must teach nothing."""


def augment(example: Example, rng: random.Random) -> Example:
    """The note in another house style, or with noise such as lost line breaks, or both."""
    note = mark(example.text, example.headings)
    restyled = rng.random() < 0.6
    if restyled:
        note = restyle(note, rng)
    return Example(*unmark(with_noise(note, 1 if restyled else 1.6, rng)), example.masked)


def with_noise(note: str, strength: float, rng: random.Random) -> str:
    """Let each kind of noise strike a marked note, at `strength` times its chance."""
    for noise, chance in NOISE.items():
        if rng.random() < strength * chance:
            note = noise(note, rng)
    return note
