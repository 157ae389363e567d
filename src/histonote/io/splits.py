"""Which rows are held out, in the words and columns that people use to say so."""

import re
from collections.abc import Mapping, Sequence

from histonote.io.tables import keyword, loose_name

_SPLITS = {
    "train": r"train(?:ing)?(?: ?val(?:id|idation)?)?|development|discovery|derivation",
    "val": r"(?:internal )?val(?:id|idation)?|dev|tune|tuning",
    "test": r".*\b(?:test(?:ing)?|h[eo]ld ?out|ext(?:ernal)?|independent)\b.*|eval(?:uation)?",
    "unused": r"unused|exclude|excluded|ignore|skip",
    "": r"|n a|na|nan|null|none",
}
_MAY_BE_SPLIT = re.compile(
    r"(?:data|ml|model|study|analysis)?"
    r"(?:(?:sub)?set|group|cohort|fold|partition|usage|use|role|phase|assignment)(?:name|type)?"
    r"|\w*split\w*"
)
_FLAG = re.compile(
    r"(?:is|in|for|usefor)?(?:(?P<test>test(?:ing)?|h[eo]ldout|external(?:test|validation)?)"
    r"|(?P<train>train(?:ing)?)|(?P<val>val|validation))(?:set|flag)?"
)
_YES, _NO = ("1", "1.0", "true", "yes", "y", "x"), ("", "0", "0.0", "false", "no", "n")
_MAX_WORDS = 20


def split_name(cell: str) -> str | None:
    """The split that a cell names: "train", "val", "test", "unused", or "" if it is empty.

    "Test set", "holdout" and "external" are all "test". A word that is not known gives None.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?=set$)", " ", cell)
    words = re.findall(r"[^\W\d_]+", spaced.casefold())
    text = " ".join(word for word in words if word not in ("set", "split", "cohort", "data"))
    if not text and any(map(str.isalnum, cell)):
        return None
    if "test" in words and {"train", "not", "non", "no"} & set(words):
        return None
    return next((name for name, words in _SPLITS.items() if re.fullmatch(words, text)), None)


def may_hold_split(column: str) -> bool:
    """Whether a column's name, such as `set`, `cohort` or `is_test`, could be that of a split."""
    name = loose_name(column)
    return bool(_MAY_BE_SPLIT.fullmatch(name) or _FLAG.fullmatch(name))


def split_of_row(cells: Mapping[str, str]) -> str:
    """The split that one row states in the columns that `may_hold_split`; "" if it states none."""
    words = [
        cell
        for name, cell in cells.items()
        if _MAY_BE_SPLIT.fullmatch(loose_name(name)) and len(cell.split()) < 4 and split_name(cell)
    ]
    flagged = splits_in_flags({name: [cell] for name, cell in cells.items() if cell})
    return min([*words, *flagged], key=lambda word: split_name(word) != "test", default="")


def splits_in_flags(columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Each row's split, from yes/no columns such as `is_test`. Empty if there are none."""
    flags = {
        found.lastgroup: [keyword(cell) in _YES for cell in cells]
        for name, cells in columns.items()
        if (found := _FLAG.fullmatch(loose_name(name)))
        and all(keyword(cell) in _YES + _NO for cell in cells)
    }
    if not flags.keys() & {"train", "test"}:
        return []
    rest = "train" if "train" not in flags else "unused" if "test" in flags else "test"
    order = [split for split in ("test", "val", "train") if split in flags]
    rows = zip(*map(flags.__getitem__, order), strict=True)
    return [order[row.index(True)] if any(row) else rest for row in rows]


def splits_in_words(column: str, cells: Sequence[str]) -> list[str]:
    """The cells of a column that is not called `split`, if it is one. Otherwise no cells."""
    if len(words := set(cells)) > _MAX_WORDS:
        return []
    splits = {word: split_name(word) for word in words}
    found = set(splits.values())
    is_plain = any(re.fullmatch(r"(?:test|h[eo]ld.?out)(?:ing|.set)?", keyword(w)) for w in words)
    if {"train", "test"} <= found or (is_plain and None not in found):
        return list(cells)
    if len(found) < 2 or not _MAY_BE_SPLIT.fullmatch(loose_name(column)):
        return []
    if "test" in found:  # as beside the numbers of folds, or the name of the user's own hospital
        return [cell if splits[cell] else "" for cell in cells]
    return list(cells) if "train" in found else []


def with_clinical_words(cells: Sequence[str]) -> Sequence[str]:
    """Beside a discovery or derivation cohort, the validation cohort is the test set."""
    splits = {word: split_name(word) for word in set(cells)}
    is_clinical = any(re.match("discovery|derivation|development", keyword(w)) for w in splits)
    if not is_clinical or "test" in splits.values():
        return cells
    return ["test" if keyword(cell).startswith("validation") else cell for cell in cells]
