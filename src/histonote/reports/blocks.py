"""A report's block key: which paraffin blocks hold tumour, as in "C1-C2 tumour, C3 normal lung"."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from histonote.reports.evidence import Block

_BLOCK = r"(?:[A-Z]-?\d{1,2}|\d{1,2}[A-Z])"
_TO = r" ?(?:-|\N{EN DASH}|to|through|thru) ?"
_MORE = (
    rf"(?:{_TO}(?:{_BLOCK}|\d{{1,2}}|[A-Z])|(?:, ?|,? (?:and|&) |[/+&]){_BLOCK})"
    r"(?![\w%]|\.\d| ?[cm]m)"
)
_LIST = re.compile(rf"(?<![\w-]){_BLOCK}\b(?:{_MORE}){{0,20}}")
_ITEM = re.compile(rf"({_TO})?\b({_BLOCK}|\d+|[A-Z])\b")
# The key of a single specimen may have only letters or numbers: "A margin; B-D tumour".
_BARE = r"(?:[A-Z]|\d{1,2})\b"
_BARE_LIST = re.compile(
    rf"(?:(?<=[:;\n])|(?<=[:;.,\n] )){_BARE}(?:(?:{_TO}|, ?| (?:and|&) ){_BARE}){{0,20}}"
    r"(?=[ \t]*[-:=)\N{EN DASH}]|[ \t]+(?![cm]m\b|x )[A-Za-z])"
)
KEY_HEADING = re.compile(
    r"(?i)\b(?:block|cassette|slide|section)s? (?:key|summary|code|list|index|legend"
    r"|designations?)|\b(?:summary|code|key) (?:of|to) (?:sections|blocks|cassettes)|\b"
    r"(?:blocks|cassettes) ?:"
)
_ENTRY_END = re.compile(r"[;\n]|\.(?: |$)")
_PRECEDED = re.compile(r"(?i)(?:\(|\b(?:in|as) |= ?)(?:(?:block|cassette)s? )?$")
_CLOSES = re.compile(r"\)? ?(?:[.,;\n]|and |$)")
_LESION = r"(?:tumou?r|mass|nodule|lesion|neoplasm|\w*carcinoma|cancer)(?:s|es|al)?"
_NOT_LESION = re.compile(
    rf"(?i)\b(?:non|no|without|(?:away|distant|remote|distal|proximal|far) (?:from|to)|free of"
    r"|(?:uninvolved|unaffected) by|negative for)[- ]?(?:the |gross |main )?"
    rf"(?:{_LESION}|neoplastic)"
)
_NEAR_LESION = re.compile(
    rf"(?i)\b(?:adjacent to|near|next to|around|between|closest to) (?:the )?{_LESION}"
)
_HAS_LESION = re.compile(rf"(?i)\b{_LESION}\b")
_NORMAL = re.compile(
    r"(?i)\b(?:un(?:involved|remarkable|affected)|normal|background|random|benign)\b"
)
_MARGIN = re.compile(r"(?i)\b(?:margins?|[abpv]rms?|staple line)\b")  # BRM is the bronchial one
_NODE = re.compile(r"(?i)\b(?:(?:lymph)?nodes?|lns?)\b")
# Without the word "block", G2 is a grade, T1 a stage and D2-40 a stain.
_CITES = re.compile(
    r"(?i)(?:\b(?:block|cassette|slide|section)s?[ :#(]*$"
    r"|(?:^\W*|\(|\b(?:on|in|of|from|and|but|while) )$(?P<bare>))"
)
_NO_BLOCK = re.compile(r"[GMNRT]\d|D2-40")
_COMPARES = re.compile(
    r"(?i)\b(?:unlike|like|than|as in|compar\w+|(?:similar|identical) to"
    r"|(?:distinct|differ\w+) from)\b[^,;]*$"
)
_NOUNS = ("tumou?r", "mass", "nodule", "lesion", "neoplasm", "carcinoma", "focus")
_NOUN = f"(?:{'|'.join(_NOUNS)})"
_ORDINALS = {"first": "1", "second": "2", "third": "3", "1st": "1", "2nd": "2", "3rd": "3"}
_ADJECTIVES = (*_ORDINALS, "larger", "smaller", "separate", "additional")
_NUMERALS = {"one": "1", "two": "2", "three": "3", "i": "1", "ii": "2", "iii": "3"}
_MARK = r"(?:\d|(?-i:[A-F]|I{1,3})|one|two|three)(?![\w%/]|[.,]\d|[ -]?(?:[cm]m|x|block|cass|sect))"
_NAME = (
    rf"\b(?={'|'.join(word[:3] for word in (*_NOUNS, *_ADJECTIVES))})"  # only for speed
    rf"(?:(?P<noun>{_NOUN})(?:s|es)? ?(?:#|no\.?|number)? ?"
    rf"(?P<marks>{_MARK}(?:(?: and | ?[&+/] ?)#?{_MARK})*)"
    rf"|(?P<word>{'|'.join(_ADJECTIVES)})"
    rf" (?:tumou?r )?(?P<after>{_NOUN})\b)"
)
_LESION_NAME = re.compile(_NAME, re.I)
_BESIDE_NAME = re.compile(rf"\b(?:from|to|near|between|around|beside|not) (?:the )?{_NAME}", re.I)
_NAME_BEFORE = re.compile(
    rf"{_NAME}(?:(?: [a-z]+){{0,4}} (?:in|as))?[ ,:=(\N{{EN DASH}}-]*(?:(?:block|cassette)s? )?$",
    re.I,
)
_MAX_ENTRY_CHARS, _MAX_RANGE = 150, 40


def read_blocks(
    text: str, start: int, end: int, specimens: Collection[str], clear: Collection[str]
) -> Iterator[Block]:
    """The blocks that are described between two offsets.

    Args:
        specimens: The report's specimens. If it names none, the blocks must be of A or 1.
        clear: Holds "margins" and "nodes" if the report finds no tumour in any of them.
    """
    known = specimens or ("A", "1")
    lists = [
        (match, blocks)
        for match in _LIST.finditer(text, start, end)
        if (blocks := [each for each in _spelled_out(match[0]) if _specimen(each) in known])
    ]
    if not lists and not specimens:
        lists = _bare_lists(text, start, end)
    edges = [start, *(at for match, _ in lists for at in match.span()), end]
    span = start, start
    for number, (match, blocks) in enumerate(lists):
        before = text[max(edges[2 * number], match.start() - _MAX_ENTRY_CHARS) : match.start()]
        after = text[match.end() : min(edges[2 * number + 3], match.end() + _MAX_ENTRY_CHARS)]
        entry = _ENTRY_END.split(after.lstrip(" \t.:)=-"), maxsplit=1)[0]
        unclaimed = max(span[1], match.start() - len(before))
        is_named = _NAME_BEFORE.search(text, unclaimed, match.start())  # "Tumor 1: A1, tumor 2: A2"
        if is_named:
            entry, span = is_named[0], (is_named.start(), match.end())
        elif _PRECEDED.search(before) and _CLOSES.match(after):
            entry = re.split(r"[;:\n]|\. ", before)[-1]
            span = match.start() - len(entry.lstrip(" ,)")), match.end()
        else:
            span = match.start(), match.end() + after.find(entry) + len(entry.rstrip(" ,"))
        tumour = _holds_tumour(entry, clear)
        yield from (Block(_specimen(each), each, tumour, *span) for each in blocks)


def _bare_lists(text: str, start: int, end: int) -> list[tuple[re.Match[str], list[str]]]:
    """Block B is called 1B, and block 2 is A2. The key must count up from its first block."""
    lists: list[tuple[re.Match[str], list[str]]] = []
    key = KEY_HEADING.search(text, max(0, start - 20), end)
    expected = {"A1", "1A"}
    for match in _BARE_LIST.finditer(text, key.end(), end) if key else ():
        named = re.sub(_BARE, lambda e: f"A{e[0]}" if e[0].isdigit() else f"1{e[0]}", match[0])
        if (blocks := list(_spelled_out(named)))[0] in expected:
            lists.append((match, blocks))
            last = blocks[-1]
            expected = {f"A{int(last[1:]) + 1}" if last[0] == "A" else f"1{chr(ord(last[1]) + 1)}"}
    return lists if len(lists) > 1 else []


class LesionName(NamedTuple):
    """What tells a lesion from the others of its specimen. The second mass is mass 2."""

    noun: str
    mark: str


class Naming(NamedTuple):
    names: tuple[LesionName, ...]
    start: int
    end: int


def lesion_names(text: str, start: int, end: int) -> Iterator[Naming]:
    """Such as "tumor #1", "the smaller nodule" and "lesions 1 and 2"."""
    for found in _LESION_NAME.finditer(text, start, end):
        noun = (found["noun"] or found["after"]).lower().replace("tumour", "tumor")
        marks = re.findall(r"\b(?!and)\w+", (found["marks"] or found["word"]).lower())
        names = (LesionName(noun, (_ORDINALS | _NUMERALS).get(mark, mark)) for mark in marks)
        yield Naming(tuple(names), *found.span())


class Citation(NamedTuple):
    specimens: tuple[str, ...]
    start: int
    end: int


def cited_blocks(text: str, start: int, end: int, specimens: Collection[str]) -> Iterator[Citation]:
    """The lists of blocks that a sentence is about, and not those that it compares them with."""
    for match in _LIST.finditer(text, start, end):
        before = text[max(start, match.start() - _MAX_ENTRY_CHARS) : match.start()]
        cites = _CITES.search(before)
        if not cites or _COMPARES.search(before):
            continue
        if cites["bare"] is None or not _NO_BLOCK.match(match[0]):
            named = dict.fromkeys(map(_specimen, _spelled_out(match[0])))
            if known := tuple(name for name in named if name in specimens):
                yield Citation(known, *match.span())


def names_in_key(text: str, blocks: Sequence[Block]) -> list[list[LesionName] | None]:
    """The lesions that each block's entry names; None where it does not say so plainly."""
    spans = {(each.start, each.end) for each in blocks}
    # A name that no entry has taken may head its blocks, and then each has its neighbour's name.
    for start, end in spans:
        for name in lesion_names(text, max(0, start - _MAX_ENTRY_CHARS), end + _MAX_ENTRY_CHARS):
            gap = text[name.end : start] + text[end : name.start]
            is_near = not _ENTRY_END.search(gap) or (
                name.end <= start and not any(map(str.isalnum, gap))
            )
            if is_near and not any(first <= name.start < last for first, last in spans):
                return [None] * len(blocks)
    return [
        None
        if _BESIDE_NAME.search(text, block.start, block.end)
        else [name for each in lesion_names(text, block.start, block.end) for name in each.names]
        for block in blocks
    ]


def _holds_tumour(entry: str, clear: Collection[str]) -> bool | None:
    rest, denials = _NOT_LESION.subn("", entry)
    rest, nearby = _NEAR_LESION.subn("", rest)
    if _HAS_LESION.search(rest):
        return None if _NODE.search(rest) and "nodes" in clear and "with" not in rest else True
    if _NODE.search(rest) and "nodes" not in clear:
        return None
    if _MARGIN.search(rest) and (nearby or "margins" not in clear):
        return None
    is_normal = denials or _NORMAL.search(rest) or _NODE.search(rest) or _MARGIN.search(rest)
    return False if is_normal else None


def _spelled_out(listed: str) -> Iterator[str]:
    """ "C1-3, C5" gives C1, C2, C3 and C5."""
    last = ""
    for to, item in _ITEM.findall(re.sub(r"(?<=\b[A-Z])-(?=\d)", "", listed)):
        if not to:
            yield (last := item)
        elif last[0].isalpha() and item.lstrip(last[0]).isdigit():
            numbers = range(int(last[1:]) + 1, int(item.lstrip(last[0])) + 1)[:_MAX_RANGE]
            yield from (f"{last[0]}{each}" for each in numbers)
        elif last[0].isdigit() and item[-1].isalpha():
            yield from (
                last[:-1] + chr(each) for each in range(ord(last[-1]) + 1, ord(item[-1]) + 1)
            )


def _specimen(block: str) -> str:
    """The specimen of block C3 is C, and that of 2A is 2. A node's station, such as 4R, is none."""
    return block[0] if block[0].isalpha() else "" if block[-1] in "RL" else block[:-1]
