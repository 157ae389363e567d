"""What exports, scanners and de-identification do to a note. Each edit keeps the marks."""

import random
import re
from collections.abc import Callable

from histonote.text.tagger.relaying.marks import END, HEADING, OPEN, OPEN_TITLE
from histonote.text.tagger.relaying.phrases import phrase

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


TROUBLES: dict[Callable[[str, random.Random], str], float] = {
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
