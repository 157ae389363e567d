"""Turn HTML, CDA's narrative, RTF and the escapes in exported cells into what a person sees."""

import html
import itertools
import re
from collections.abc import Iterator
from typing import Any

from histonote.errors import InputError
from histonote.notes.formats.pieces import is_section_title

_BLOCKS = (
    "address|article|blockquote|body|caption|center|dd|div|dl|dt|footer|h[1-6]|header|hr|html|li|ol"
    "|p|pre|section|table|tr|ul"
)
_BLOCK_TAGS = re.compile(f"{_BLOCKS}|item|list|paragraph|title")  # the last four are CDA's
_UNSEEN_TAGS = {"head", "script", "style", "template", "s", "strike", "del"}
_UNSEEN_STYLE = re.compile(
    r"line-through|display\s*:\s*none|visibility\s*:\s*hidden|^delete$", re.I
)
_HTML_TAG = re.compile(
    rf"</(?:{_BLOCKS}|b|del|em|font|i|s|span|strike|strong|u)>"
    r"|<(?:br|div|hr|html|li|p|tr)(?:\s+[\w-]+=[^<>]*)?\s*/?>",
    re.I,
)
_BREAK = "\uffff"  # where a block starts or ends; several in a row are one line break
_MAX_CELL_LINES = 100


def html_text(markup: str, keep_lines: bool = False) -> str:
    """Return the visible text, without what is struck out. A page's own line ends are spaces."""
    import lxml.html

    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    data = markup.replace("\r\n", "\n").encode(errors="replace")
    root = lxml.html.document_fromstring(b"<html>" + data, parser)
    rules = re.findall(r"\.([\w-]+)\s*\{([^{}]*)\}", " ".join(root.xpath("//style/text()")))
    for name, style in {each for each in rules if re.search("display|visib|line-thr", each[1])}:
        for element in root.find_class(name):
            element.set("style", f"{style};{element.get('style', '')}")
    return element_text(root, keep_lines)


def element_text(element: Any, keep_lines: bool = False) -> str:
    """Return the visible text of an lxml element of HTML or of CDA's narrative."""
    text = "".join(_visible(element, keep_lines)).replace("\xa0", " ")
    text = re.sub(f"{_BREAK}[ \t{_BREAK}]*", _BREAK, text).replace(f"\n{_BREAK}", _BREAK)
    text = re.sub(f"{_BREAK}\n?" if keep_lines else _BREAK, "\n", text)
    return stack_sections("\n".join(line.strip(" \t") for line in text.split("\n")).strip())


def stack_sections(text: str) -> str:
    """Where a table has sections side by side, put each cell of a row below its own title.

    A tab ends a cell. The cells of the first row may have several lines.
    """
    if "\t" not in text:
        return text
    lines, stacked = text.split("\n")[::-1], []
    while lines:
        titles = (line := lines.pop()).strip("\t").split("\t")
        if len(titles) < 2 or sum(map(is_section_title, titles)) < max(2, len(titles) - 1):
            stacked.append(line)
            continue
        tabs = itertools.accumulate(each.count("\t") for each in lines[:-_MAX_CELL_LINES:-1])
        count = next((n for n, total in enumerate(tabs, 1) if total >= len(titles) - 1), 0)
        stacked += [] if count else [line]
        while count:
            cells = "\n".join(lines.pop() for _ in range(count)).split("\t", len(titles) - 1)
            stacked += (f"{a.strip(' :')}:\n{b}" for a, b in zip(titles, cells, strict=True))
            count = bool(lines) and lines[-1].rstrip("\t").count("\t") == len(titles) - 1
    return "\n".join(stacked)


def _visible(element: Any, keep_lines: bool) -> Iterator[str]:
    tag = element.tag.rpartition("}")[2].lower() if isinstance(element.tag, str) else "del"
    style = "" if tag == "del" else element.get("style") or element.get("revised") or ""
    if tag in _UNSEEN_TAGS or _UNSEEN_STYLE.search(style) or element.get("hidden") is not None:
        return
    keep_lines = keep_lines or tag in ("pre", "textarea") or bool(re.search(r"space:\s*pre", style))
    edge = _BREAK if _BLOCK_TAGS.fullmatch(tag) or re.search(r"display:\s*block", style) else ""
    yield edge + _own_text(element, tag)
    inner = _children(element, keep_lines)
    yield from ["".join(inner).strip(_BREAK + " \t")] if tag in ("td", "th") else inner
    yield {"br": "\n", "td": "\t", "th": "\t"}.get(tag, edge)


def _children(element: Any, keep_lines: bool) -> Iterator[str]:
    def spaced(text: str | None) -> str:
        return (text or "") if keep_lines else re.sub(r"[ \t\r\n]+", " ", text or "")

    yield spaced(element.text)
    for child in element:
        yield from _visible(child, keep_lines)
        yield spaced(child.tail).removeprefix("\n" if child.tag == "br" else "")


def _own_text(element: Any, tag: str) -> str:
    """What a browser draws for the element itself: a specimen's letter, or a field of a form."""
    if tag == "li" and (kind := element.getparent().get("type", "1")) in "1Aa":
        parent = element.getparent()
        start = int(parent.get("start")) if parent.get("start", "").isdecimal() else 1
        number = start + parent.index(element)
        return list_label(number, kind != "1") + ". " if parent.tag == "ol" else ""
    if tag == "input" and element.get("type") in ("checkbox", "radio"):
        return check_box(element.get("checked") is not None) + " "
    return element.get("value", "") if tag == "input" and element.get("type") != "hidden" else ""


def list_label(number: int, lettered: bool) -> str:
    return chr(ord("A") + (number - 1) % 26) if lettered else str(number)


def check_box(ticked: bool) -> str:
    return "[x]" if ticked else "[ ]"


_RTF_TOKEN = re.compile(r"\\([a-z]+)(-?\d+)? ?|\\'..|\\.|[{}]|[^\\{}]+", re.S)
_RTF_UNSEEN = ("strike", "striked", "deleted", "v")
_RTF_AS = {"cell": "\\tab ", "pntext": "\\b ", "listtext": "\\b "}


def rtf_text(markup: str, source: str) -> str:
    """Return the visible text, without what is struck out, deleted or hidden."""
    from striprtf.striprtf import rtf_to_text

    kept: list[str] = []
    groups = [frozenset[str]()]  # for each open group, the styles that hide text
    for token in _RTF_TOKEN.finditer(markup):
        word = token[1]
        if token[0] == "{":
            groups.append(groups[-1])
        elif token[0] == "}":
            groups = groups[:-1] or groups
        elif word in _RTF_UNSEEN:
            groups[-1] = groups[-1] - {word} if token[2] == "0" else groups[-1] | {word}
        elif word == "plain":
            groups[-1] = frozenset()
        elif groups[-1] and word in (None, "u"):
            continue
        # striprtf draws a bar after a cell, and drops the letter of an item in a list.
        kept.append(_RTF_AS.get(word) or token[0] + " " * bool(word and token[0][-1] != " "))
    if len(groups) > 1:
        raise InputError(source, "its RTF ends before the document does", "export it again")
    try:
        text: str = rtf_to_text("".join(kept), errors="replace")  # type: ignore[no-untyped-call]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(source, "its RTF is damaged", "export it again") from error
    return stack_sections(text.replace("\xa0", " "))


_ESCAPED_BREAK = re.compile(
    r"\\\.(?:br|sp ?\d*)\\|\\X0D\\(?:\\X0A\\)?|\\X(?:0D)?0A\\|_x000D_(?:_x000A_|\r?\n)?|_x000A_"
)
_LITERAL_BREAK = re.compile(r"\\{1,2}r(?:\\{1,2}n)?|\\{1,2}n|(?:\\u000[dD])?\\u000[aA]")
# A tilde is HL7's mark between lines, and a person's for "about". OCR makes stray ones.
_TILDE_AS_BREAK = re.compile(
    r"(?:[A-Za-z]{3}|[A-Za-z\d)][.:]) ?~+ ?(?:[A-Z][A-Za-z]|[A-Z][ .]|[a-z]{4})"
)
_ENTITY = re.compile(r"&(?:[a-zA-Z]{2,8}|#\d+|#x[\da-fA-F]+);")


def plain_text(text: str, source: str) -> str:
    """Undo what an export did to a text. One without markup or escapes comes back unchanged."""
    if "\\" in text or "_x000" in text:
        if re.match(r"\s*\{\\rtf", text):
            return rtf_text(text, source)
        text = _ESCAPED_BREAK.sub("\n", text)
        if len(_LITERAL_BREAK.findall(text)) >= max(1, text.strip().count("\n")):
            text = _LITERAL_BREAK.sub("\n", text).replace("\\t", "\t")
    if "&lt;" in text and not _HTML_TAG.search(text) and _HTML_TAG.search(html.unescape(text)):
        text = html.unescape(text)  # markup that was escaped once more
    if "<" in text and _HTML_TAG.search(text):
        return html_text(text, keep_lines=not re.search("<(?:html|body)", text, re.I))
    while "&" in text and text != (plain := _ENTITY.sub(lambda m: html.unescape(m[0]), text)):
        text = plain.replace("\xa0", " ")
    if ("~" in text or "¶" in text) and "\n" not in text.strip():
        text = text.replace("¶", "\n")
        if 3 * len(_TILDE_AS_BREAK.findall(text)) >= len(re.findall(r"~+(?! ?\d)", text)) > 0:
            text = re.sub(r"~(?! ?\d)|(?<=[.:~])~", "\n", text)
    return text
