"""Which labels exist, how they nest, and the terms that name them. Each organ has a TOML scheme.

A term is a plain phrase in which `(a|b)` is a choice and `[a]` may be left out. It is not a regular
expression: it is spelt out on loading, so that matching takes linear time whatever a scheme says.
"""

import enum
import functools
import itertools
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from histonote.errors import InputError, check_choice, first_problem
from histonote.io.storage import PathLike
from histonote.io.text import read_toml


class Label(enum.IntEnum):
    """The values are those of a table's cells, and of Batchkala et al.'s files."""

    UNKNOWN = -1
    ABSENT = 0
    PRESENT = 1
    PREDOMINANT = 2

    @property
    def target(self) -> int:
        """What a model learns and is scored on: 1, 0, or -1 for unknown."""
        return min(self.value, 1)


_SPELLINGS = {
    Label.UNKNOWN: ("", "-1", "\N{MINUS SIGN}1", "unknown", "na", "n/a", "#n/a", "nan", "null"),
    Label.ABSENT: ("0", "absent", "no", "n", "false"),
    Label.PRESENT: ("1", "present", "yes", "y", "true"),
    Label.PREDOMINANT: ("2", "predominant"),
}
_BY_SPELLING = {word: label for label, words in _SPELLINGS.items() for word in words}


@functools.lru_cache(maxsize=256)
def parse_label(cell: str) -> Label | None:
    """The label that a cell spells, or None if it spells none. `1.0`, `1,0` and `1E+00` are 1."""
    cell = unicodedata.normalize("NFKC", cell).lower()
    return _BY_SPELLING.get(re.sub(r"(?<=\d)(?:[.,]0+)?(?:e[+-]?0+)?$", "", cell))


def as_cells(known: Mapping[str, Label], names: Iterable[str]) -> list[int | None]:
    """A table's cell for each of `names`. It is empty for a label that is not among the `known`."""
    return [int(known[name]) if name in known else None for name in names]


MAX_SPELLINGS = 2000
_REGEX_SYNTAX = re.compile(r"[\\*{}^$_]")

Role = Literal["mixed", "tumour", "untyped", "benign", "doubt", "pattern"]


def spell_out(term: str) -> list[str]:
    """Every phrase that `term` stands for."""
    shown = repr(term[:60])
    if _REGEX_SYNTAX.search(term):
        raise ValueError(f"{shown} is not a valid term: write words, (a|b) and [optional]")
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
    """Adjectives that name it only in some contexts, as "squamous" and "solid" do."""
    in_situ: bool = False
    """Its patterns are not those of an invasive tumour beside it."""
    foreign: bool = False
    """The tumour arises only in other organs, so here it is a metastasis."""

    def __hash__(self) -> int:
        """A finding is a key many times for each report, so its long lists are left out."""
        return hash(self.words[:1])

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


FieldKind = Literal[
    "organ", "location", "morphology", "size", "grade", "pattern_percent", "iaslc_grade",
    "pt", "pn", "pm", "stage_prefix", "stage", "margins", "presence", "marker", "percent",
]  # fmt: skip


def _as_pairs(values: object) -> object:
    return tuple(values.items()) if isinstance(values, dict) else values


class FieldDefinition(BaseModel, frozen=True, extra="forbid"):
    """A column of `labels.fields.csv`. docs/schemes.md says what each kind takes."""

    kind: FieldKind
    title: str = ""
    any_organ: bool = False
    """It is read for a tumour from another organ too."""
    words: Phrases = ()
    subjects: Phrases = ()
    """Names that give a value only with an answer, as "pleura" does in "pleura: not involved"."""
    ignore: Phrases = ()
    values: Annotated[tuple[tuple[str, Phrases], ...], BeforeValidator(_as_pairs)] = ()
    """Values, each with the phrases that give it."""


FORMAT_VERSION = 1
SHIPPED = ("lung", "breast", "kidney")
# A label is a column, and the table reader gives columns in this form.
_LABEL_NAME = re.compile(r"[a-z][a-z0-9]*(?:_[a-z0-9]+)*")
_TASK_NAME = re.compile(r"[a-z0-9_-]+")
# The other columns of the tables that have a column for each label.
_RESERVED = re.compile(
    r"(?:slide|patient|case|report)_id|id|site|source|split|fold|status|x|y|row"
    r"|.+_call|.+_given_.+|other_organ|specimen|flags|ranks_only|out_of_fold|format_version"
)


class LabelDefinition(BaseModel, frozen=True, extra="forbid"):
    parent: str | None = None
    title: str = Field(default="", exclude=True)
    """What pages call it. A model's copy of its scheme has no titles."""


class Scheme(BaseModel, frozen=True, extra="forbid"):
    """An organ's labels, how they nest and exclude each other, and the terms that name them."""

    name: str
    labels: dict[str, LabelDefinition]
    exclusive: tuple[tuple[str, ...], ...] = ()
    """Groups of labels of which a slide has at most one."""
    tasks: dict[str, tuple[str, ...]] = {}
    """Named sets of labels."""
    terms: Terms = Field(default=Terms(), exclude=True, repr=False)
    """Only `label` needs these, so a model's copy of its scheme has none."""
    fields: dict[str, FieldDefinition] = Field(default={}, exclude=True, repr=False)
    """The columns of `labels.fields.csv`. A model's copy has none of these either."""

    def __eq__(self, other: object) -> bool:
        """Schemes with the same labels are equal, whatever their terms."""
        return isinstance(other, Scheme) and self.model_dump() == other.model_dump()

    @model_validator(mode="after")
    def _check(self) -> Self:
        checks = (_name_problems, _reference_problems, _logic_problems, _term_problems)
        for problem in itertools.chain.from_iterable(check(self) for check in checks):
            raise ValueError(problem)
        return self

    def parents(self, among: Collection[str]) -> dict[str, str]:
        """Child to parent, for the pairs of which both are in `among`."""
        pairs = ((name, self.labels[name].parent) for name in among)
        return {name: parent for name, parent in pairs if parent is not None and parent in among}

    def children(self, parent: str) -> tuple[str, ...]:
        return tuple(name for name, label in self.labels.items() if label.parent == parent)

    def title(self, name: str) -> str:
        """What pages call a label or a field: "Adenocarcinoma" for `luad`."""
        schemes = [self, *([_shipped(self.name)] if self.name in SHIPPED else [])]
        tables = (table for each in schemes for table in (each.labels, each.fields))
        titles = (table[name].title for table in tables if name in table)
        return next(filter(None, titles), name.replace("_", " ").capitalize())

    def benign_labels(self) -> list[str]:
        """The labels that a benign finding makes present."""
        benign = (each for each in self.terms.findings if each.role == "benign")
        return list(dict.fromkeys(name for finding in benign for name in finding.present))

    def can_be_predominant(self, name: str) -> bool:
        """Whether the label has siblings under a parent, as a growth pattern does."""
        parent = self.labels[name].parent
        return parent is not None and len(self.children(parent)) > 1

    def rivals(self, name: str) -> tuple[str, ...]:
        """The labels that `name` excludes."""
        groups = (group for group in self.exclusive if name in group)
        return tuple(other for other in dict.fromkeys(itertools.chain(*groups)) if other != name)

    def choose(self, names: str | Iterable[str] | None) -> tuple[str, ...]:
        """The labels that `names` stands for, in the scheme's order; all of them for None.

        Each name is a label, a task, or several of those with commas between.
        """
        chosen: set[str] = set()
        for name in split_names(names):
            check_choice("labels", name, [*self.labels, *self.tasks])
            chosen.update(self.tasks.get(name, (name,)))
        return tuple(name for name in self.labels if name in chosen or not chosen)

    def phrases(self) -> dict[str, dict[str, Label]]:
        """What each label's name and each term says if it stands alone, with `_` between words."""
        said = {
            _plain(phrase).replace(" ", "_"): dict.fromkeys(finding.absent, Label.ABSENT)
            | dict.fromkeys(finding.present, Label.PRESENT)
            for finding in self.terms.findings
            for term in finding.words + finding.qualifiers
            for phrase in spell_out(term)
        }
        return said | {name: {name: Label.PRESENT} for name in self.labels}

    def implied(self, known: Mapping[str, Label]) -> dict[str, Label]:
        """`known`, with the unknown labels filled in that follow from it. No known one changes."""
        labels = {name: label for name, label in known.items() if label >= Label.ABSENT}
        pending = list(labels)
        for name in pending:
            for other, label in self._consequences(name, labels[name]):
                if other not in labels:
                    labels[other] = label
                    pending.append(other)
        return {name: labels[name] for name in self.labels if name in labels}

    def contradictions(self, known: Mapping[str, Label]) -> list[tuple[str, str]]:
        """The pairs of known labels that cannot both be right."""
        names = [name for name in self.labels if known.get(name, Label.UNKNOWN) >= Label.ABSENT]
        follows = {name: self.implied({name: known[name]}) for name in names}
        return [
            (first, second)
            for first, second in itertools.combinations(names, 2)
            if follows[first].get(second, known[second]).target != known[second].target
        ]

    def _consequences(self, name: str, label: Label) -> list[tuple[str, Label]]:
        if label is Label.ABSENT:
            return [(child, Label.ABSENT) for child in self.children(name)]
        parent = self.labels[name].parent
        above = [(parent, Label.PRESENT)] if parent else []
        return above + [(rival, Label.ABSENT) for rival in self.rivals(name)]


def split_names(names: str | Iterable[str] | None) -> list[str]:
    """Labels and tasks as users type them: in any letter case, with commas or spaces between."""
    text = names if isinstance(names, str) else " ".join(names or ())
    return text.lower().replace(",", " ").split()


def _name_problems(scheme: Scheme) -> Iterator[str]:
    if not scheme.labels:
        yield "[labels] is empty"
    for name in scheme.labels:
        if len(name) > 64 or not _LABEL_NAME.fullmatch(name):
            yield f"label {name[:64]!r} must be small letters, digits and single underscores"
        if _RESERVED.fullmatch(name):
            yield f"label {name!r} has a name that tables use for something else"
    for name in scheme.fields:
        if not _LABEL_NAME.fullmatch(name) or _RESERVED.fullmatch(name):
            yield f"field {name[:64]!r} needs a name that a label could have"
    for name, labels in scheme.tasks.items():
        if name in scheme.labels or not _TASK_NAME.fullmatch(name) or not labels:
            yield f"task {name!r} needs labels, and a name of its own in small letters"


def _reference_problems(scheme: Scheme) -> Iterator[str]:
    parents = {name: label.parent for name, label in scheme.labels.items()}
    uses: list[tuple[str, Iterable[str]]] = [
        *((f"the parent of {name}", [up]) for name, up in parents.items() if up is not None),
        *(("exclusive", group) for group in scheme.exclusive),
        *((f"task {name}", labels) for name, labels in scheme.tasks.items()),
        *(("a finding", each.present + each.absent) for each in scheme.terms.findings),
    ]
    for place, names in uses:
        for name in names:
            if name not in parents:
                yield f"{place} names {name!r}, which is none of the labels {', '.join(parents)}"
    for name in parents:
        line = [name]
        while (parent := parents[line[-1]]) and parent not in line:
            line.append(parent)
        if parent == name:
            yield f"the parents form a cycle: {' > '.join([*line, name])}"


def _logic_problems(scheme: Scheme) -> Iterator[str]:
    for name in scheme.labels:
        line = [name]
        while parent := scheme.labels[line[-1]].parent:
            line.append(parent)
        for rival in set(line).intersection(scheme.rivals(name)):
            yield f"{name} can never be present, as it excludes {rival}, which it belongs to"
    for finding in scheme.terms.findings:
        said = dict.fromkeys(finding.present, Label.PRESENT)
        said |= dict.fromkeys(finding.absent, Label.ABSENT)
        if set(finding.present) & set(finding.absent) or scheme.contradictions(said):
            yield f"the finding {(finding.words + finding.qualifiers)[0]!r} contradicts itself"


def _term_problems(scheme: Scheme) -> Iterator[str]:
    lists = [each.words + each.qualifiers for each in scheme.terms.findings]
    owners: dict[str, int] = {}
    phrases = (
        (number, _plain(phrase))
        for number, terms in enumerate([*lists, scheme.terms.ignore])
        for phrase in itertools.chain.from_iterable(map(spell_out, terms))
    )
    for number, words in phrases:
        if owners.setdefault(words, number) != number:
            yield f"the term {words!r} is listed with two meanings"


def _plain(phrase: str) -> str:
    return " ".join(phrase.lower().replace("-", " ").split())


def load_scheme(name_or_path: PathLike | None = None) -> Scheme:
    """Load a shipped scheme by its name, or any scheme from a TOML file.

    Returns:
        The scheme; the lung scheme if none is named.

    >>> load_scheme("lung").children("luad")
    ('acinar', 'lepidic', 'micropapillary', 'papillary', 'solid')
    """
    path = Path("lung" if name_or_path is None else name_or_path)
    if name_or_path is None or (str(path) in SHIPPED and not path.is_file()):
        return _shipped(str(path))
    if not path.suffix and not path.exists():
        raise InputError(
            path, "no such scheme", f"name a TOML file, or one of {', '.join(SHIPPED)}"
        )
    remedy = "correct the scheme"
    try:
        return _with_general_fields(read_toml(path, FORMAT_VERSION, remedy))
    except pydantic.ValidationError as error:
        raise InputError(path, first_problem(error).replace("Value error, ", ""), remedy) from error


@functools.cache
def _shipped(name: str) -> Scheme:
    return _with_general_fields(_packaged(name))


def _packaged(name: str) -> dict[str, Any]:
    file = resources.files("histonote").joinpath(f"schemes/{name}.toml")
    return tomllib.loads(file.read_text("utf-8"))


def _with_general_fields(settings: dict[str, Any]) -> Scheme:
    own = settings.get("fields", {})
    fields = _packaged("fields") | own if isinstance(own, dict) else own
    return Scheme.model_validate(settings | {"fields": fields})
