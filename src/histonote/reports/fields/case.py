"""What the readers of fields share: the report, its diagnosis, and how one value is chosen."""

import functools
import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import Any, NamedTuple

from histonote.reports.diagnosis import Claim
from histonote.reports.kinds import Rule
from histonote.reports.mention import ADDENDUM, DISCUSSION, FROZEN, GROSS, Level, Mention
from histonote.reports.report import Report
from histonote.reports.search import Hit, any_of

_WORDS: dict[str, list[str]] = tomllib.loads(
    resources.files("histonote.reports.fields").joinpath("english.toml").read_text("utf-8")
)
PHRASES = {name: any_of(terms) for name, terms in _WORDS.items()}
"""Each list of `english.toml` as a regular expression."""

ASIDE = re.compile(r"\( [^()]*\) ")
REPLACED = re.compile(rf" {PHRASES['replaced']}(?:the |an? |stage )?$")
_GENERAL = re.compile(f" {PHRASES['general']}")
_ANOTHER_TUMOUR = re.compile(
    rf" {PHRASES['another_tumour']}(?:: )?"
    rf"(?:, which |(?!{PHRASES['this_tumour']})[^ :(]+ ){{0,14}}(?:\( [^()]*)?$"
    r"|(?:carcinoma|tumou?r|cancer) \( (?:case |see )?[a-z]{1,3} ?\d\d \d{3,6} [;,:] [^()]*$"
)


class Candidate(NamedTuple):
    """A value, and the positions of the words that give it."""

    value: str | float
    start: int
    end: int
    strength: int = 0
    """Decides between the candidates of one level: a named field is stronger than prose."""


class Case:
    def __init__(self, report: Report, claims: Sequence[Claim]) -> None:
        self.report, self.text, self.claims = report, report.search, claims
        mentions = list(dict.fromkeys(claim.mention for claim in claims))
        stated = [
            each for each in mentions if each.rule == Rule.STATED and each.finding.role != "pattern"
        ]
        self.tumours = [each for each in stated if each.is_malignant]
        """The mentions of a tumour on which the labels rest."""
        self.diagnoses: list[Mention] = self.tumours or stated
        self.is_foreign = bool(self.tumours) and all(each.is_foreign for each in self.tumours)
        self.is_foreign |= report.other_organ
        self.is_metastasis = (
            not report.other_organ
            and bool(self.tumours)
            and all(each.origin in ("foreign", "unstated") for each in self.tumours)
        )
        """The tumour did not arise where it was sampled, or is not known to have."""
        self.cache: dict[str, Any] = {}
        """For the readers that give several fields from one search."""

    @functools.cached_property
    def tumour_specimens(self) -> frozenset[str]:
        own = [each for each in self.tumours if not each.secondary_site] or self.tumours
        findings = {each.finding for each in own}
        alike = (
            (
                each
                for each in self.report.mentions
                if each.rule == Rule.STATED
                and each.is_malignant
                and not each.secondary_site
                and each.section in ("diagnosis", "body")
                and each.is_foreign == own[0].is_foreign
                and (each.finding in findings or each.finding.role == "untyped")
            )
            if own
            else ()
        )
        return frozenset(name for each in (*own, *alike) for name in each.specimen_ids)

    @functools.cached_property
    def names(self) -> dict[int, Hit]:
        """The names of the fields that take an answer, by their positions."""
        fields = self.report.scheme.fields.items()
        asked = (name for name, field in fields if field.kind in ("presence", "marker", "percent"))
        return {hit.start: hit for name in asked for hit in self.report.hits[name]}

    def hits(self, name: str, lowest: int = DISCUSSION) -> list[Hit]:
        """Where a field's phrases are, in the sections of at least this rank."""
        level_at = self.report.level_at
        return [hit for hit in self.report.hits[name] if level_at(hit.start)[0] >= lowest]

    def in_other_specimen(self, position: int) -> bool:
        """Whether a position is within a specimen that does not hold the tumour."""
        part = self.report.part_at(position)
        return bool(part and self.tumour_specimens and self.tumour_specimens.isdisjoint(part.ids))

    def is_current(self, candidate: Candidate) -> bool:
        """False for what is said of another or an earlier tumour, or of tumours in general."""
        before = self.text.before(candidate.start)
        if self.text.follows_cue(candidate.start, (Rule.HISTORY, Rule.SUPERSEDED)):
            return False
        if _ANOTHER_TUMOUR.search(ASIDE.sub("", before)):
            return False
        return not _GENERAL.search(before + ASIDE.sub("", self.text.after(candidate.start - 1)))

    def best(
        self,
        candidates: Iterable[Candidate | None],
        lowest: int = DISCUSSION,
        tie: Callable[[Candidate], Any] = lambda each: 0,
        revisable: bool = True,
    ) -> Candidate | None:
        """The strongest candidate of the highest section; among equals, `tie` or the first.

        Args:
            lowest: The rank of the lowest section that counts.
            revisable: False if an addendum is more likely to repeat the value than to change it.
        """

        def key(each: Candidate) -> tuple[Level, int, Any]:
            level = self.report.level_at(each.start)
            if level[0] == ADDENDUM and not revisable and not self._revises(each):
                level = (DISCUSSION, 0)
            level = (GROSS, -1) if level[0] == FROZEN else level
            return level, each.strength, tie(each)

        counted = [
            each for each in candidates if each and self.report.level_at(each.start)[0] >= lowest
        ]
        if not counted:
            return None
        return next(filter(self.is_current, sorted(counted, key=key, reverse=True)), None)

    def _revises(self, candidate: Candidate) -> bool:
        return bool(
            re.search(
                r" (?:revis|correct|amend|chang|updat|should)", self.text.before(candidate.start)
            )
        )


def as_number(given: str | float) -> float:
    """A whole number comes back as an int, so that a table shows 24 and not 24.0."""
    number = round(float(str(given).replace(",", ".")), 3)
    return int(number) if number.is_integer() else number
