"""A finding as one report names it, and the ranks of the sections that it can stand in."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from histonote.scheme import Finding

STATED, NEGATED, HEDGED = "stated", "negated", "hedged"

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

# Stand-ins for what has no term of its own: "colorectal primary", "other patterns", "pT2".
ORIGIN = Finding(role="untyped", words=("origin",))
OTHER_PATTERNS = Finding(role="pattern", words=("other patterns",))
STAGE = Finding(role="doubt", words=("stage",))


class Share(NamedTuple):
    """A pattern's percentage."""

    percent: float
    exact: bool
    start: int
    end: int


@dataclass(slots=True, eq=False)
class Mention:
    finding: Finding
    start: int
    end: int
    section: str
    revision: int
    """How many addenda and amendments have begun before it."""
    specimen: int
    """Equal for the mentions of one specimen."""
    rule: str = STATED
    cue: tuple[int, int] = (0, 0)
    """The offsets of the words that gave the rule."""
    outpost: bool = False
    """It is said only of a margin, a node or another organ."""
    in_passing: bool = False
    """It is no plain statement, so it yields to one that is."""

    # Of a tumour:
    origin: Literal["", "own", "foreign", "unstated", "spread"] = ""
    """It arose here or in another organ; or it is a metastasis, of no tumour named or of ours."""
    explains: bool = False
    """It is given as the source of what was found."""

    # Of a pattern:
    host: "Mention | None" = None
    """The tumour that it describes."""
    share: Share | None = None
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
        """Whether it says, or wonders, which tumour this is. A metastasis needs its origin."""
        if self.is_foreign:
            return self.rule == STATED
        unplaced = self.origin == "unstated" and bool(self.finding.present)
        return self.rule in (STATED, HEDGED) and self.finding.role in TYPED and not unplaced
