"""The kinds of token, and the rules by which a mention is counted or set aside."""

from enum import StrEnum, auto


class Kind(StrEnum):
    """A word list that a token's phrase is in. A phrase can be in several."""

    # The keys of `[words]` in `english.toml`, where each is explained.
    COMMA = auto()
    COLON = auto()
    AND = auto()
    OR = auto()
    CLAUSE_END = auto()
    COPULA = auto()
    VERB = auto()
    CURRENT = auto()
    PREPOSITION = auto()
    PREFIX = auto()
    DIFFERENTIAL = auto()
    BRIDGE = auto()
    VERSUS = auto()
    TEST_RESULT = auto()
    OF = auto()
    FROM = auto()
    DETERMINER = auto()
    AFFIRMATIVE = auto()
    FILLER = auto()
    PATTERN_NOUN = auto()
    MASS = auto()
    TYPE = auto()
    CUE_SUBJECT = auto()
    PREDOMINANT = auto()
    MINOR = auto()
    REMAINDER = auto()
    OTHER_PATTERNS = auto()
    STAINING = auto()
    PERCENT = auto()
    APPROXIMATE = auto()
    BOUND = auto()
    PRIMARY = auto()
    AROSE = auto()
    ORIGIN = auto()
    METASTATIC = auto()
    SECONDARY_SITE = auto()
    PROCEDURE = auto()
    LITERATURE = auto()
    ANCILLARY = auto()
    UNCHANGED = auto()
    ADDITIVE = auto()
    SURROUNDINGS = auto()
    HISTOLOGICAL = auto()
    STAGE = auto()
    MULTIFOCAL = auto()
    DEFINITION = auto()
    MEASURE = auto()
    CONCLUDES = auto()
    MODAL = auto()
    UNLIKELY = auto()
    INAPPLICABLE = auto()
    PROMPT = auto()
    COMBINED = auto()
    INDISTINCT = auto()
    AIR_SPACES = auto()
    IGNORED = auto()

    # A phrase of `[before]` or `[after]` in `english.toml`.
    CUE = auto()

    # A finding of the scheme: one of its `words` or `qualifiers`, and then its role.
    TERM = auto()
    QUALIFIER = auto()
    MIXED = auto()
    TUMOUR = auto()
    UNTYPED = auto()
    BENIGN = auto()
    DOUBT = auto()
    PATTERN = auto()
    MALIGNANT = auto()  # mixed, tumour or untyped

    # The scheme's lists `organ`, `spread` and `other_organs`.
    ORGAN = auto()
    METASTATIC_SITE = auto()
    OTHER_ORGAN = auto()

    # Punctuation, and a form's tick box.
    DASH = auto()
    OPEN = auto()
    CLOSE = auto()
    BOX = auto()


class Rule(StrEnum):
    """Why a mention counts as it does. The values are stored; docs/labels.md explains them."""

    STATED = "stated"
    NEGATED = "negated"
    HEDGED = "hedged"
    HISTORY = "history"
    GROSS = "gross"
    GENERAL = "general"
    FROZEN = "frozen"
    SUPERSEDED = "superseded"
    AMENDED = "amended"
    AFFIRMED = "affirmed"
    UNANSWERED = "unanswered"
    MENU = "menu"
    UNTICKED = "unticked"
    BOX = "box"
    NOT_A_PATTERN = "not a pattern"
    ANOTHER_ORGAN = "another organ"
    IMPLIED = "implied"
    UNTYPED = "untyped"
    DOUBT = "doubt"
    NO_MALIGNANCY = "no malignancy"
    TOTAL_100 = "total 100%"
    NO_OTHER_PATTERN = "no other pattern"
    PREDOMINANT = "predominant"
    LARGEST_SHARE = "largest share"
    NAMED_TYPE = "named type"
    SECTION = "section"
    ORIGIN_UNKNOWN = "origin unknown"
    MARGIN_OR_NODE = "margin or node"
    OVERRULED = "overruled"
