"""The words by which reports name an organ's diagnoses: the `[terms]` of a scheme.

A term is a plain phrase in which `(a|b)` is a choice and `[a]` may be left out. It is no regular
expression: it is spelt out on loading, so that matching takes linear time whatever a scheme says.
"""

import itertools
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, model_validator

MAX_TERM_CHARS, MAX_SPELLINGS = 500, 2000
_FOREIGN = re.compile(r"[\\*{}^$_]")

Role = Literal["mixed", "tumour", "untyped", "benign", "doubt", "pattern"]


def spell_out(term: str) -> list[str]:
    """Every phrase that `term` stands for."""
    shown = repr(term[:60])
    if len(term) > MAX_TERM_CHARS:
        raise ValueError(f"{shown} has over {MAX_TERM_CHARS} characters: split it up")
    if _FOREIGN.search(term):
        raise ValueError(f"{shown} is no term: write words, (a|b) and [optional]")
    # For each open bracket: the bracket, and the phrases of each of its choices so far.
    groups: list[tuple[str, list[list[str]]]] = [("", [[""]])]
    for part in re.findall(r"[()\[\]|]|[^()\[\]|]+", term):
        if part in "([":
            groups.append((part, [[""]]))
        elif part == "|" and len(groups) > 1:
            groups[-1][1].append([""])
        elif part in ")]|" and groups[-1][0] + part not in ("()", "[]"):
            raise ValueError(f"{shown} has a stray {part}")
        else:
            endings = list(itertools.chain(*groups.pop()[1])) if part in ")]" else [part]
            endings += [""] * (part == "]")
            choices = groups[-1][1]
            if len(choices[-1]) * len(endings) > MAX_SPELLINGS:
                raise ValueError(f"{shown} has over {MAX_SPELLINGS} spellings: split it up")
            choices[-1] = [start + ending for start in choices[-1] for ending in endings]
    if len(groups) > 1:
        raise ValueError(f"{shown} has a {groups[-1][0]} that is never closed")
    if not all(phrase.strip(" -") for phrase in groups[0][1][0]):
        raise ValueError(f"{shown} can be empty")
    return groups[0][1][0]


def _checked(term: str) -> str:
    spell_out(term)
    return term


Phrases = tuple[Annotated[str, AfterValidator(_checked)], ...]


class Finding(BaseModel, frozen=True, extra="forbid"):
    """Something that a report can state, and what that says about the labels."""

    role: Role
    present: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    words: Phrases = ()
    qualifiers: Phrases = ()
    """Adjectives that name it only in the right company, as "squamous" and "solid" do."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.words and not self.qualifiers:
            raise ValueError("a finding needs words")
        if self.role == "pattern" and (self.absent or len(self.present) > 1):
            raise ValueError("a pattern has at most one present label, and no absent one")
        if self.role == "doubt" and (self.present or self.absent):
            raise ValueError("a doubt makes no label present or absent")
        return self


class Terms(BaseModel, frozen=True, extra="forbid"):
    organ: Phrases = ()
    """Names of the organ and its parts, which show that a tumour arose there."""
    spread: Phrases = ()
    """Where its tumours spread to. A tumour there is of unknown origin unless that is stated."""
    other_organs: Phrases = ()
    procedures: Phrases = ()
    """The organ's own operations, beyond "biopsy" and "resection"."""
    ignore: Phrases = ()
    """Phrases that hold or resemble a term and mean something else: "solid mass"."""
    findings: tuple[Finding, ...] = ()
