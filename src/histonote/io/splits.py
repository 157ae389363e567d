"""Which rows are held out, in the words and columns that people use to say so."""

import functools
import re
from collections.abc import Mapping, Sequence

from histonote.io.tables import is_missing, keyword, loose_name

_SPLITS = {
    "train": r"train(?:ing)?(?: ?val(?:id|idation)?)?|development|discovery|derivation",
    "val": r"(?:internal )?val(?:id|idation)?|dev|tune|tuning",
    "test": r".*\b(?:test(?:ing)?|h[eo]ld ?out|ext(?:ernal)?|independent)\b.*|eval(?:uation)?"
    r"|replication|(?:temporal|prospective|geographic(?:al)?) val(?:idation)?",
    "unused": r"unused|exclude|excluded|ignore|skip",
    "": r"|n a|na|nan|null|none",
}
_MAY_BE_SPLIT = re.compile(
    r"(?:data|ml|model|study|analysis)?"
    r"(?:(?:sub)?set|group|cohort|fold|partition|usage|use|role|phase|assignment)(?:name|type)?"
    r"|\w*split\w*"
)
_FLAG = re.compile(
    r"(?:is|in|for|used?for)?(?:"
    r"(?P<test>(?:internal)?test(?:ing)?|external|(?:h[eo]ldout|ext(?:ernal)?|independent|temporal)"
    r"(?:test(?:ing)?|val(?:idation)?)|h[eo]ldout|independent(?=set|cohort))"
    r"|(?P<train>train(?:ing)?)|(?P<discovery>discovery|derivation|development)(?=set|cohort)"
    r"|(?P<val>(?:internal)?val(?:idation)?)"
    r")(?:(?P<set>(?:data|sub)?set|cohort|split)|group|data)?(?:flag)?"
)
_PARTITION = re.compile(r"(?:data|ml|model)?(?:partition|split)(?:name|type)?")
_SHORT = {"tr": "train", "trn": "train", "va": "val", "vl": "val", "te": "test", "tst": "test"}
_REMARK = re.compile(r"(?<=\S)[\s_]*[(\[][^()\[\]]*[)\]]$")
_YES, _NO = ("1", "1.0", "true", "yes", "y", "x"), ("", "0", "0.0", "false", "no", "n")
_MAX_WORDS = 20


@functools.lru_cache(maxsize=256)  # a column repeats a few words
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


def without_remark(column: str) -> str:
    """A column's name without a remark in brackets at its end, as `loose_name` gives it."""
    return loose_name(_REMARK.sub("", column))


def may_hold_split(column: str) -> bool:
    """Whether a column's name, such as `set`, `cohort` or `is_test`, could be that of a split."""
    name = without_remark(column)
    return bool(_MAY_BE_SPLIT.fullmatch(name) or _FLAG.fullmatch(name))


def split_of_row(cells: Mapping[str, str]) -> str:
    """The split that one row states in the columns that `may_hold_split`; "" if it states none."""
    words = [
        # The word will stand in a column `split`, and `with_clinical_words` needs to know.
        f"{cell} cohort" if "cohort" in name.lower() and keyword(cell) == "validation" else cell
        for name, cell in cells.items()
        if _MAY_BE_SPLIT.fullmatch(without_remark(name))
        and len(cell.split()) < 4
        and split_name(cell)
    ]
    words += [
        _SHORT[keyword(cell)]
        for name, cell in cells.items()
        if keyword(cell) in _SHORT and _PARTITION.fullmatch(without_remark(name))
    ]
    flags = {name: [cell] for name, cell in cells.items()}
    is_flagged = splits_in_flags({name: cell for name, cell in flags.items() if cell != [""]})
    flagged = splits_in_flags(flags) if is_flagged else []
    return min([*words, *flagged], key=lambda word: split_name(word) != "test", default="")


def splits_in_flags(columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Each row's split, from yes/no columns such as `is_test`. Empty if there are none."""
    flags: dict[str, list[bool]] = {}
    for name, cells in columns.items():
        if (found := _FLAG.fullmatch(without_remark(name))) and _are_answers(cells):
            kind = next(kind for kind in ("test", "train", "discovery", "val") if found[kind])
            pairs = zip(flags.get(kind, [False] * len(cells)), cells, strict=True)
            flags[kind] = [earlier or keyword(cell) in _YES for earlier, cell in pairs]
    if "val" in flags and not flags.keys() & {"train", "test"}:  # nothing else is held out
        flags["test"] = flags.pop("val")
    if "discovery" in flags:
        flags.setdefault("train", flags.pop("discovery"))
    if not flags:
        return []
    rest = "train" if "train" not in flags else "unused" if "test" in flags else "test"
    order = [split for split in ("test", "val", "train") if split in flags]
    rows = zip(*map(flags.__getitem__, order), strict=True)
    return [order[row.index(True)] if any(row) else rest for row in rows]


def _are_answers(cells: Sequence[str]) -> bool:
    return all(keyword(cell) in _YES + _NO or is_missing(cell) for cell in set(cells))


def is_split_in_code(column: str, cells: Sequence[str]) -> bool:
    """Whether a column is named as a split, and has two or three codes such as A and B."""
    codes, name = {cell for cell in cells if not is_missing(cell)}, without_remark(column)
    flag = _FLAG.fullmatch(name)
    is_named = _PARTITION.fullmatch(name) or (flag and flag["set"] and not _are_answers(cells))
    return bool(is_named) and 1 < len(codes) <= 3 and max(map(len, codes)) <= 4


def spelt_out(column: str, cells: Sequence[str]) -> Sequence[str]:
    """Tr and Te are train and test, but only in a column whose name could be that of a split."""
    if not _MAY_BE_SPLIT.fullmatch(without_remark(column)):
        return cells
    whole = [_SHORT.get(keyword(cell), cell) for cell in cells]
    splits = set(map(split_name, set(whole)))
    return whole if None not in splits and len(splits - {""}) > 1 else cells


def splits_in_words(column: str, cells: Sequence[str]) -> list[str]:
    """The cells of a column that is not called `split`, if it is one. Otherwise no cells."""
    if len(words := set(cells)) > _MAX_WORDS:
        return []
    splits = {word: split_name(word) for word in words}
    found = set(splits.values())
    is_plain = any(re.fullmatch(r"(?:test|h[eo]ld.?out)(?:ing|.set)?", keyword(w)) for w in words)
    if {"train", "test"} <= found or (is_plain and None not in found):
        return list(cells)
    if len(found) < 2 or not _MAY_BE_SPLIT.fullmatch(without_remark(column)):
        return []
    if "test" in found:  # as beside the numbers of folds, or the name of the user's own hospital
        return [cell if splits[cell] else "" for cell in cells]
    return list(cells) if "train" in found else []


def with_clinical_words(column: str, cells: Sequence[str]) -> Sequence[str]:
    """A clinical study's validation cohort is its test set, unless it has another."""
    words = set(cells)
    text = " ".join([column, *words]).lower() if len(words) <= _MAX_WORDS else ""
    is_clinical = re.search("discovery|derivation|development|cohort", text)
    if not is_clinical or "test" in map(split_name, words):
        return cells
    held_out = {w for w in words if split_name(w) == "val" and "validation" in keyword(w)}
    return ["test" if cell in held_out else cell for cell in cells]
