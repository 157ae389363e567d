"""Made-up notes in hospitals' layouts, with their headings, for the built-in tagger.

`made_up_notes.toml` is the grammar, and explains its notation. This module expands it, and sets the
headings of each note in a style drawn for that note.
"""

import re
import tomllib
from pathlib import Path

from histonote.notes.tagger.augment import END, OPEN
from histonote.notes.vocabulary import read_shipped

GRAMMAR = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
TOKEN = re.compile(r"\{([@\w]+)(\?\?|[?*+^]?)\}|([{}|%])")
HEADING = re.compile(r"«([12TNGFPL]):([^»]*)»")
SYMBOLS = str.maketrans({"¶": "\n", "→": "\t", "¦": "|", "‰": "%"})
REPEATS = {"*": (1, 4), "+": (3, 7), "?": (0, 1), "??": (-3, 1)}
SMALL_WORDS = re.compile(r"(?<= )(?:And|At|By|For|In|Of|On|Or|The|To|With)\b")


def parse(text):
    """A list of choices. Each is a list of text, digits (None), (rule, suffix) and such lists."""
    stack = [[[]]]
    pieces = TOKEN.split(text.replace("\n", ""))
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


def title_case(words):
    if words.isupper() and len(words) <= 6:
        return words
    capitalised = re.sub(r"(?<![\w'(])[a-z]", lambda letter: letter[0].upper(), words)
    return SMALL_WORDS.sub(lambda word: word[0].lower(), capitalised)


def sentence_case(words):
    return re.sub(r"(?<= )[A-Z](?=[a-z]+\b)", lambda letter: letter[0].lower(), words)


CASES = [str.upper] * 7 + [title_case] * 8 + [sentence_case] * 3 + [str] * 2


class Writer:
    """`borrowed` adds rules whose choices are plain text, such as sentences of real notes."""

    def __init__(self, borrowed):
        self.rules = {name: parse(text) for name, text in GRAMMAR["rules"].items()}
        shipped = read_shipped()
        lists = dict(borrowed)
        for category, titles in shipped["titles"].items():
            names = [*titles, *shipped["synonyms"].get(category, ())]
            lists[f"@{category}"] = [
                name.upper() if len(name) < 4 else title_case(name) for name in names if name[1:]
            ]
        self.rules |= {name: [[each] for each in texts] for name, texts in lists.items()}

    def __call__(self, rng, rule="note"):
        """One note, with its headings marked as `augment.mark` does."""
        out = []
        self._expand(rng.choice(self.rules[rule]), rng, out)
        return _set("".join(out).translate(SYMBOLS), rng)

    def _expand(self, items, rng, out):
        for item in items:
            if isinstance(item, str):
                out.append(item)
            elif item is None:
                out.append(str(rng.randrange(10)))
            elif isinstance(item, list):
                self._expand(rng.choice(item), rng, out)
            else:
                choices, start = self.rules[item[0]], len(out)
                count = max(0, rng.randint(*REPEATS[item[1]])) if item[1] in REPEATS else 1
                draw = rng.sample if len(choices) > 8 else rng.choices
                for choice in draw(choices, k=count):
                    self._expand(choice, rng, out)
                if item[1] == "^":
                    out[start:] = ["".join(out[start:]).upper()]


def _form(role, rng):
    forms = GRAMMAR["forms"][role]
    return rng.choices(list(forms), list(forms.values()))[0].translate(SYMBOLS)


def _styles(rng):
    """For each role of heading: its level, its form and its case."""
    above = rng.choice(["\n\n"] * 13 + ["\n"] * 5 + ["\n\n\n", "\n \n"])
    form, case = _form("title", rng), rng.choice(CASES)
    styles = {
        "T": (1, above + form, case),
        "G": (2, rng.choice(["\n\n", "\n\n", "\n"]) + _form("group", rng), rng.choice(CASES)),
        "F": (2, _form("field", rng), rng.choice([str, str, str, str.upper, title_case])),
        "P": (2, _form("problem", rng), rng.choice([str] * 5 + [str.upper, title_case])),
        "L": (2, _form("list", rng), rng.choice([str] * 5 + [str.upper, title_case])),
    }
    # A section's own name is a subtitle only where it is less prominent than the titles.
    lesser = [("\n\n" + rng.choice(["X:\n", "X: "]), title_case)] * (form[0] not in "XN")
    lesser += (
        [(rng.choice(["\n\n", "\n"]) + rng.choice(["X:\n", "X: "]), title_case)]
        * 3
        * (case is str.upper)
    )
    lesser += [("\nX: ", title_case)] * (above != "\n") + [("\n  X: ", title_case)]
    styles["N"] = (2, *rng.choice(lesser)) if rng.random() < 0.5 else styles["T"]
    if form.startswith("#"):
        deeper = "\n\n#" + form
        styles |= {"G": (2, deeper, case), "N": rng.choice([(2, deeper, case), styles["T"]])}
        styles["P"] = styles["L"] = (2, rng.choice([deeper, "\n\n**X**\n", "\nM. **X**\n"]), str)
    return styles


def _set(note, rng):
    styles, careless = _styles(rng), rng.choice([0, 0, 0, 0, 0.1, 0.3])
    text, *pieces = HEADING.split(note)
    counts = {1: 0, 2: 0}
    for role, words, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if role.isdigit():
            text += OPEN[int(role) - 1] + words + END + body
            continue
        level, form, case = styles[role]
        if rng.random() < careless and role != "N" and "#" not in styles["T"][1]:
            loose = {"T": "loose", "G": "group", "F": "field", "P": "problem", "L": "list"}[role]
            form = rng.choice(["\n", "\n\n"]) * (role in "TG") + _form(loose, rng)
            case = rng.choice([case, *CASES[::5]])
        counts = {1: counts[1] + 1, 2: 0} if level == 1 else {1: counts[1], 2: counts[2] + 1}
        before, after = form.replace("N", str(counts[1])).replace("M", str(counts[2])).split("X")
        after = after.replace("~", after[-2:-1] * len(words)) if "~" in after else after
        if body.startswith("\n") or not body:
            after = after.rstrip(" -") if ":" not in after and "\n" not in after else after
            body = body[1:] if after.endswith("\n") else body
        text = text.rstrip() + before + OPEN[level - 1] + case(words) + END + after + body
    return "".join(map(_numbered, re.split(f"(?={END})", text))).lstrip("\n")


def _numbered(section):
    first, *items = section.split("№")
    return first + "".join(f"{number}{item}" for number, item in enumerate(items, start=1))
