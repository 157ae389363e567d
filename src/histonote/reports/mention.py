"""A mention of a finding in a report, and how the report's sections rank against each other."""

import enum
from dataclasses import dataclass
from typing import Literal, NamedTuple

from histonote.reports.kinds import Rule
from histonote.scheme import Finding

# A section overrules those of lower rank. One that has no rank never counts.
GROSS, FROZEN, DISCUSSION, FINAL, ADDENDUM, AMENDMENT = range(6)
RANKS = {
    "amendment": AMENDMENT,
    "addendum": ADDENDUM,
    **dict.fromkeys(("diagnosis", "synoptic", "body"), FINAL),
    **dict.fromkeys(("comment", "microscopic", "other"), DISCUSSION),
    "frozen": FROZEN,
    "gross": GROSS,
}
Level = tuple[int, int]
"""A section's rank, and then its revision: a later addendum overrules an earlier one."""

TYPED = ("mixed", "tumour")
"""The roles of the findings that say which tumour it is."""

# Findings that no scheme lists: "colorectal primary", "other patterns", "pT2", "ypT0".
ORIGIN = Finding(role="untyped", words=("origin",))
OTHER_PATTERNS = Finding(role="pattern", words=("other patterns",))
STAGE = Finding(role="doubt", words=("stage",))
TUMOUR_BED = Finding(role="doubt", words=("tumour bed",))


class Firmness(enum.IntEnum):
    """How directly a sentence names a tumour, apart from any cue."""

    TALKED_ABOUT = 0  # "I cannot commit to carcinoma"
    ATTACHED = 1  # "cells with features of carcinoma"
    ASSERTED = 2  # "Carcinoma", "sections show carcinoma"


class Percentage(NamedTuple):
    """A pattern's percentage."""

    percent: float
    exact: bool
    start: int
    end: int


@dataclass(slots=True, eq=False)
class Mention:
    """One place where a report names a finding."""

    finding: Finding
    start: int
    end: int
    section: str
    revision: int
    """How many addenda and amendments have begun before it."""
    specimen: int
    """Equal for the mentions of one specimen."""
    specimen_ids: tuple[str, ...]
    """The letters or numbers of the specimens that it is said of, where the report has them."""
    rule: Rule = Rule.STATED
    cue: tuple[int, int] = (0, 0)
    """The offsets of the words that gave the rule."""
    secondary_site: bool = False
    """It is said only of a margin, a node or another organ."""
    incidental: bool = False
    """It only refers to a diagnosis ("the carcinoma invades"), so a statement overrules it."""

    # Of a tumour:
    firmness: Firmness = Firmness.ASSERTED
    origin: Literal["", "own", "foreign", "unstated", "spread"] = ""
    """Primary here; from another organ; a metastasis of unknown origin; one from this organ."""
    names_origin: bool = False
    """It is given as the origin of the tumour, as in "consistent with colonic carcinoma"."""
    names_organ: bool = False
    """It names the scheme's organ as its origin, as in "pulmonary adenocarcinoma"."""

    # Of a pattern:
    parent_tumour: "Mention | None" = None
    """The tumour that it describes."""
    percentage: Percentage | None = None
    predominant: bool = False
    names_type: bool = False
    """As in "acinar adenocarcinoma"."""

    @property
    def level(self) -> Level:
        rank = RANKS[self.section]
        return rank, self.revision if rank >= ADDENDUM else 0

    @property
    def is_malignant(self) -> bool:
        return self.finding.role in ("mixed", "tumour", "untyped")

    @property
    def is_foreign(self) -> bool:
        return self.origin == "foreign"

    @property
    def is_typed(self) -> bool:
        """Whether it states or suspects a tumour type. A metastasis counts only with its origin."""
        if self.is_foreign:
            return self.rule == Rule.STATED
        unknown_origin = self.origin == "unstated" and bool(self.finding.present)
        return (
            self.rule in (Rule.STATED, Rule.HEDGED)
            and self.finding.role in TYPED
            and not unknown_origin
        )
