"""Read a line of a note for signs of a prescription: a drug's name, a dose and directions."""

import functools
import re
import tomllib
from importlib import resources
from typing import NamedTuple

_WORD = re.compile(r"[a-z]+(?:\.[a-z]\b)*")
_AMOUNT = r"\d ?(?:{})\b(?!/[dm]?l\b)"  # but not a concentration in the blood
_UNITS = "mg|mcg|[\xb5\u03bcu]g|micrograms?|units?|meq|iu|puffs?|tab|cap"
_LATIN = r"p\.?o|q\.?d|q\.?h\.?s|[btq]\.?i\.?d|bd|[tq]ds"  # dictation leaves the unit out: "25 bid"
_DOSE = re.compile(_AMOUNT.format(f"{_UNITS}|{_LATIN}"))
_OTHER_AMOUNT = re.compile(_AMOUNT.format("gm?|ml|u") + r"|\d ?%|\bq ?\d")
_SENTENCE = re.compile(
    r"\b(?:s?he|we|you|they|it|(?:i|pt|patient)(?= [a-z]{2})|is|are|was|were|ha(?:s|ve|d)|will)\b"
)
_ACTIONS = frozenset(
    {"add", "cont", "continue", "decrease", "give", "given", "hold", "increase", "on", "start"}
    | {"reduce", "restart", "resume", "stop"}
)
_ABOUT_DRUGS = re.compile(
    r"\b(?:medic(?:ation|ine)|meds?\b|drugs?\b(?! allerg)|prescri|tak(?:es?|ing)\b(?! care)|taper"
    r"|doses?\b|supplement|hold\b|held\b|stop|restart|discontinue|over.the.counter|otc\b"
    r"|herbal|known as|us(?:es|ing)\b|(?:is|been|remains|was) on\b|receiv|inhaler|pharmac|refill)"
)
_OPENING_WORDS, _ITEM_WORDS, _CHARS_READ = 5, 35, 400


class Signs(NamedTuple):
    words: int
    drugs: int
    """How many drugs it names, or how many doses it gives."""
    mentions: int
    """Of drugs, doses, directions, and medication in general."""
    is_sentence: bool
    is_item: bool
    """It opens with a drug, as the items of a list do."""
    is_prescription: bool
    """It is such an item, with a dose or directions, and no step such as "increase"."""


@functools.cache
def _lexicon() -> tuple[tuple[str, ...], frozenset[str], frozenset[str]]:
    file = tomllib.loads(resources.files(__package__).joinpath("drugs.toml").read_text("utf-8"))
    stems, names, directions = (file[key].split() for key in ("stems", "names", "directions"))
    return tuple(stems), frozenset(names), frozenset(directions)


@functools.lru_cache(1 << 14)
def _is_drug(word: str) -> bool:
    stems, names, _ = _lexicon()
    return word in names or word.endswith(stems, 2)


def read_signs(line: str) -> Signs:
    *_, directing = _lexicon()
    line = line.strip()[:_CHARS_READ].lower().replace("as needed", "prn")
    words = " ".join(_WORD.findall(line)).replace(".", "").split()
    names = list(filter(_is_drug, words))
    doses, directions = list(_DOSE.finditer(line)), directing.intersection(words)
    drugs = max(len(names), len(doses))
    sentence = _SENTENCE.search(line)
    mentions = len(names) + len(doses) + len(_ABOUT_DRUGS.findall(line))
    if len(directions) > bool(sentence):  # one is too little in "She walks daily"
        mentions += len(directions)
    # What follows the dose may be a sentence: "Senna 15 mg, which she takes at night".
    opening = line[: doses[0].start()] if doses else line
    lead = len(_WORD.findall(opening)) if doses else 0
    dosed = 0 < lead <= _OPENING_WORDS + bool(names)
    named = bool(names) and words.index(names[0]) < _OPENING_WORDS - 2
    if names[:1] == words[:1]:  # and so may what follows the name: "Senna: she stopped it"
        opening = opening.partition(":")[0].partition(" - ")[0]
    directed = len(directions) + bool(named and _OTHER_AMOUNT.search(line)) + named > 1
    is_item = (
        len(words) < _ITEM_WORDS
        and not (sentence and sentence.start() < len(opening))
        and (dosed or named or (directed and words[0] not in directing))
    )
    is_prescription = is_item and (dosed or directed) and words[0] not in _ACTIONS
    return Signs(len(words), drugs, mentions, bool(sentence), is_item, is_prescription)
