"""A phrase of a sentence, with what the lexicon knows of it.

A token's `kinds` name the lists that its phrase is in. They are

- the keys of `[words]` in `english.toml`, such as "comma", "copula" and "outpost";
- "cue", for a phrase of `[before]` or `[after]` there;
- for a finding, its role, "term" or "qualifier", and "malignant" where it is;
- "organ", "spread", "other_organ", "procedure" and "plain", for a scheme's other lists;
- "dash", "open", "close" and "box", for those marks.
"""

from dataclasses import dataclass

from histonote.terms import Finding

PAUSES = frozenset(("comma", "colon", "dash", "open", "close", "stop", "and", "or", "box"))


@dataclass(slots=True)
class Token:
    word: str
    """Its first word."""
    start: int
    end: int
    kinds: frozenset[str]
    """Empty for a word that is in no list."""
    before: str
    """The rule that it gives to a mention that it stands before, such as "negated"; or empty."""
    after: str
    """The same, for a mention that it stands after."""
    finding: Finding | None

    @property
    def is_pattern(self) -> bool:
        return "pattern" in self.kinds

    @property
    def names_pattern(self) -> bool:
        """It is a pattern, or a tumour named for one, as bronchioloalveolar carcinoma is."""
        return self.is_pattern or (self.finding is not None and len(self.finding.present) > 1)

    @property
    def is_tumour(self) -> bool:
        return "malignant" in self.kinds


def alike(first: Token, second: Token) -> bool:
    """Whether the two could be items of one list."""
    return (first.is_pattern and second.is_pattern) or (first.is_tumour and second.is_tumour)
