"""Which labels exist and how they nest. Knowledge of an organ lives in a TOML file, not in code."""

import functools
import itertools
import tomllib
from collections.abc import Collection, Iterable, Mapping
from importlib import resources
from pathlib import Path

import pydantic
from pydantic import BaseModel

from histonote.decoding import decode
from histonote.errors import InputError, check_choice, first_problem
from histonote.files import PathLike, read_bytes
from histonote.labels import Label


class LabelDefinition(BaseModel, frozen=True, extra="forbid"):
    parent: str | None = None


class Scheme(BaseModel, frozen=True, extra="forbid"):
    name: str
    labels: dict[str, LabelDefinition]
    exclusive: tuple[tuple[str, ...], ...] = ()
    """Groups of labels of which a slide has at most one."""
    tasks: dict[str, tuple[str, ...]] = {}
    """Named sets of labels."""

    def parents(self, among: Collection[str]) -> dict[str, str]:
        """Child to parent, for the pairs of which both are in `among`."""
        pairs = ((name, self.labels[name].parent) for name in among)
        return {name: parent for name, parent in pairs if parent is not None and parent in among}

    def children(self, parent: str) -> tuple[str, ...]:
        return tuple(name for name, label in self.labels.items() if label.parent == parent)

    def rivals(self, name: str) -> tuple[str, ...]:
        """The labels that `name` excludes."""
        groups = (group for group in self.exclusive if name in group)
        return tuple(other for other in dict.fromkeys(itertools.chain(*groups)) if other != name)

    def choose(self, names: str | Iterable[str] | None) -> tuple[str, ...]:
        """The labels that `names` stands for, in the scheme's order; all of them for None.

        Each name is a label, a task, or several of those with commas between.
        """
        chosen: set[str] = set()
        for item in [names] if isinstance(names, str) else names or ():
            for name in item.lower().replace(",", " ").split():
                check_choice("labels", name, [*self.labels, *self.tasks])
                chosen.update(self.tasks.get(name, (name,)))
        return tuple(name for name in self.labels if name in chosen or not chosen)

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


def load_scheme(source: PathLike | None = None) -> Scheme:
    """The scheme in a TOML file; the lung scheme for None."""
    if source is None:
        return lung_scheme()
    path = Path(source)
    remedy = "correct the scheme"
    try:
        return Scheme.model_validate(tomllib.loads(decode(read_bytes(path), path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(path, f"is not valid TOML ({error})", remedy) from error
    except pydantic.ValidationError as error:
        raise InputError(path, first_problem(error), remedy) from error


@functools.cache
def lung_scheme() -> Scheme:
    text = resources.files("histonote").joinpath("schemes/lung.toml").read_text("utf-8")
    return Scheme.model_validate(tomllib.loads(text))
