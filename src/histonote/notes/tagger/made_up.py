"""Made-up notes in hospitals' layouts, with their headings, for both taggers to train on.

`made_up.toml` is the grammar, and explains its notation. This module expands it, and sets the
headings of each note in a style drawn for that note.
"""

import functools
import random
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, TypeAlias

from histonote.notes.headings import TITLE
from histonote.notes.tagger.augment import END, OPEN, Example, unmark, with_noise
from histonote.notes.vocabulary import read_shipped

_TOKEN = re.compile(r"\{([@\w]+)(\?\?|[?*+^]?)\}|([{}|%])")
_HEADING = re.compile(r"«([12TNGFPL]):([^»]*)»")
_SYMBOLS = str.maketrans({"¶": "\n", "→": "\t", "¦": "|", "‰": "%"})
_REPEATS = {"*": (1, 4), "+": (3, 7), "?": (0, 1), "??": (-3, 1)}
_SMALL_WORDS = re.compile(r"(?<= )(?:And|At|By|For|In|Of|On|Or|The|To|With)\b")
_SENTENCE = re.compile(r"(?<=\.\s)\s?([A-Z][a-z ][a-zA-Z\d ,'/()-]{8,130}\.)(?=\s)")
_COMMON_WORDS = 300

_Item: TypeAlias = "str | tuple[str, str] | _Choices | None"
"""Text, a rule with its suffix, further choices, or a digit (None)."""
_Choices: TypeAlias = list[list[_Item]]
_Case: TypeAlias = Callable[[str], str]
_Style: TypeAlias = tuple[int, str, _Case]


@functools.cache
def _grammar() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("made_up.toml").read_text("utf-8"))


def _parse(text: str) -> _Choices:
    stack: list[_Choices] = [[[]]]
    pieces = _TOKEN.split(text.replace("\n", ""))
    for plain, name, suffix, mark in zip(*[iter([*pieces, None, None, None])] * 4, strict=True):
        stack[-1][-1] += [plain] if plain else []
        if name or mark == "%":
            stack[-1][-1].append((name, suffix) if name else None)
        elif mark == "{":
            stack.append([[]])
        elif mark == "|":
            stack[-1].append([])
        elif mark == "}":
            stack[-2][-1].append(stack.pop())
    [choices] = stack
    return choices


def _title_case(words: str) -> str:
    if words.isupper() and len(words) <= 6:
        return words
    capitalised = re.sub(r"(?<![\w'(])[a-z]", lambda letter: letter[0].upper(), words)
    return _SMALL_WORDS.sub(lambda word: word[0].lower(), capitalised)


def _sentence_case(words: str) -> str:
    return re.sub(r"(?<= )[A-Z](?=[a-z]+\b)", lambda letter: letter[0].lower(), words)


_CASES = [str.upper] * 7 + [_title_case] * 8 + [_sentence_case] * 3 + [str] * 2


class Writer:
    """Writes notes whose prose, and some of whose titles, are borrowed from real `examples`."""

    def __init__(self, examples: Sequence[Example]) -> None:
        shipped, lists = read_shipped(), _borrowed(examples)
        for category, titles in shipped["titles"].items():
            names = [*titles, *shipped["synonyms"].get(category, ())]
            lists[f"@{category}"] = [
                name.upper() if len(name) < 4 else _title_case(name) for name in names if name[1:]
            ]
        self.rules = {name: _parse(text) for name, text in _grammar()["rules"].items()}
        for name, texts in lists.items():
            self.rules.setdefault(name, []).extend([each] for each in texts)

    def __call__(self, rng: random.Random) -> Example:
        """One note as a database gives it: often wrapped, or with spaces for its line breaks."""
        out: list[str] = []
        self._expand([("note", "")], rng, out)
        note = _set("".join(out).translate(_SYMBOLS), rng)
        if (draw := rng.random()) < 0.12:
            spaces = rng.choice(["  ", "  ", "  ", "   ", "    "])
            note = note.replace("\n", spaces).replace("\t", " ")
        elif draw < 0.32:
            width = rng.choice([64, 64, 72, 80])
            note = re.sub(f"(?m)(?:^|(?<= ))(?=.{{{width}}}.)(.{{1,{width}}} )", "\\1\n", note)
        else:
            note = with_noise(note, 0.35, rng)
        return Example(*unmark(note))

    def _expand(self, items: Sequence[_Item], rng: random.Random, out: list[str]) -> None:
        for item in items:
            if isinstance(item, str):
                out.append(item)
            elif item is None:
                out.append(str(rng.randrange(10)))
            elif isinstance(item, list):
                self._expand(rng.choice(item), rng, out)
            else:
                choices, start = self.rules[item[0]], len(out)
                count = max(0, rng.randint(*_REPEATS[item[1]])) if item[1] in _REPEATS else 1
                draw = rng.sample if len(choices) > 8 else rng.choices
                for choice in draw(choices, k=count):
                    self._expand(choice, rng, out)
                if item[1] == "^":
                    out[start:] = ["".join(out[start:]).upper()]


def _borrowed(examples: Sequence[Example]) -> dict[str, list[str]]:
    """Real sentences, titles and words, which keep the made-up notes from being learned by rote."""
    prose = [sentence for each in examples for sentence in _SENTENCE.findall(each.text)]
    titles = {
        each.text[a:b].lower() for each in examples for a, b, n in each.headings if n == TITLE
    }
    words = Counter(re.findall(r"\b[a-z]{4,}\b", " ".join(prose)))
    rarer = [word for word, _ in words.most_common()[_COMMON_WORDS:]]
    return {
        "prose": prose,
        "real_title": sorted(_title_case(t) for t in titles if re.fullmatch(r"[a-z /-]{4,40}", t)),
        "word": [word.capitalize() for word in rarer],
        "small": rarer,
    }


def _form(role: str, rng: random.Random) -> str:
    forms: dict[str, float] = _grammar()["forms"][role]
    return rng.choices(list(forms), list(forms.values()))[0].translate(_SYMBOLS)


def _styles(rng: random.Random) -> dict[str, _Style]:
    """For each role of heading: its level, its form and its case."""
    above = rng.choice(["\n\n"] * 13 + ["\n"] * 5 + ["\n\n\n", "\n \n"])
    form, case = _form("title", rng), rng.choice(_CASES)
    styles = {
        "T": (1, above + form, case),
        "G": (2, rng.choice(["\n\n", "\n\n", "\n"]) + _form("group", rng), rng.choice(_CASES)),
        "F": (2, _form("field", rng), rng.choice([str, str, str, str.upper, _title_case])),
        "P": (2, _form("problem", rng), rng.choice([str] * 5 + [str.upper, _title_case])),
        "L": (2, _form("list", rng), rng.choice([str] * 5 + [str.upper, _title_case])),
    }
    # A section's own name is a subtitle only where it is less prominent than the titles.
    lesser = [("\n\n" + rng.choice(["X:\n", "X: "]), _title_case)] * (form[0] not in "XN")
    lesser += (
        [(rng.choice(["\n\n", "\n"]) + rng.choice(["X:\n", "X: "]), _title_case)]
        * 3
        * (case is str.upper)
    )
    lesser += [("\nX: ", _title_case)] * (above != "\n") + [("\n  X: ", _title_case)]
    styles["N"] = (2, *rng.choice(lesser)) if rng.random() < 0.5 else styles["T"]
    if form.startswith("#"):
        deeper = "\n\n#" + form
        styles |= {"G": (2, deeper, case), "N": rng.choice([(2, deeper, case), styles["T"]])}
        styles["P"] = styles["L"] = (2, rng.choice([deeper, "\n\n**X**\n", "\nM. **X**\n"]), str)
    return styles


def _set(note: str, rng: random.Random) -> str:
    styles, careless = _styles(rng), rng.choice([0, 0, 0, 0, 0.1, 0.3])
    text, *pieces = _HEADING.split(note)
    counts = {1: 0, 2: 0}
    for role, words, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if role.isdigit():
            text += OPEN[int(role) - 1] + words + END + body
            continue
        level, form, case = styles[role]
        if rng.random() < careless and role != "N" and "#" not in styles["T"][1]:
            loose = {"T": "loose", "G": "group", "F": "field", "P": "problem", "L": "list"}[role]
            form = rng.choice(["\n", "\n\n"]) * (role in "TG") + _form(loose, rng)
            case = rng.choice([case, *_CASES[::5]])
        counts = {1: counts[1] + 1, 2: 0} if level == 1 else {1: counts[1], 2: counts[2] + 1}
        before, after = form.replace("N", str(counts[1])).replace("M", str(counts[2])).split("X")
        after = after.replace("~", after[-2:-1] * len(words)) if "~" in after else after
        if body.startswith("\n") or not body:
            after = after.rstrip(" -") if ":" not in after and "\n" not in after else after
            body = body[1:] if after.endswith("\n") else body
        text = text.rstrip() + before + OPEN[level - 1] + case(words) + END + after + body
    return "".join(map(_numbered, re.split(f"(?={END})", text))).lstrip("\n")


def _numbered(section: str) -> str:
    first, *items = section.split("№")
    return first + "".join(f"{number}{item}" for number, item in enumerate(items, start=1))
