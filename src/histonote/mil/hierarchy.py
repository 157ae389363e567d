"""The scheme as one model sees it, with some of its labels left out, and calls that obey it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from histonote.labels import Label
from histonote.prediction import scheme_families
from histonote.scheme import Scheme


@dataclass(frozen=True)
class Hierarchy:
    scheme: Scheme
    labels: tuple[str, ...]

    @cached_property
    def ancestors(self) -> dict[str, tuple[str, ...]]:
        """For each label, those of `labels` above it, the nearest first."""
        return {name: self._above(name) for name in self.labels}

    @cached_property
    def families(self) -> dict[str, tuple[str, ...]]:
        """The siblings of which one can be predominant, by their parent in the scheme."""
        return scheme_families(self.scheme, self.labels)

    @cached_property
    def contenders(self) -> tuple[str, ...]:
        return tuple(child for children in self.families.values() for child in children)

    def joint(self, conditional: Mapping[str, float]) -> dict[str, float]:
        """Multiply each label's probability given its parent by those of all above it."""
        joint: dict[str, float] = {}
        for name in self._from_the_top:
            above = self.ancestors[name]
            joint[name] = conditional[name] * (joint[above[0]] if above else 1.0)
        return {name: joint[name] for name in self.labels}

    def decide(
        self,
        joint: Mapping[str, float],
        passed: Collection[str],
        dominance: Mapping[str, float],
        undeniable: Collection[str],
    ) -> tuple[set[str], dict[str, str]]:
        """The labels to call, and the predominant child of each parent that is present.

        Args:
            joint: Of two labels that exclude each other, the more probable is called.
            passed: The labels that have reached their thresholds.
            dominance: How likely each contender is to be predominant.
            undeniable: Children that may be predominant, and so called, where no sibling passed.
        """
        called: set[str] = set()
        predominant: dict[str, str] = {}
        # The sort is stable, so a parent comes before a child that is just as probable.
        for name in sorted(self._from_the_top, key=joint.__getitem__, reverse=True):
            if name in passed and self._fits(name, called):
                called.add(name)
        for parent in sorted(self.families, key=lambda name: len(self._above(name))):
            children = self.families[parent]
            if parent in called or called.intersection(children):
                possible = [name for name in children if name in called or name in undeniable]
                if possible := [name for name in possible if self._fits(name, called)]:
                    ranks = {name: (name in called, dominance[name]) for name in possible}
                    predominant[parent] = max(ranks, key=ranks.__getitem__)
                    called.add(predominant[parent])
        return called, predominant

    def _fits(self, name: str, called: set[str]) -> bool:
        return called.issuperset(self.ancestors[name]) and called.isdisjoint(self._excluded[name])

    def _above(self, name: str) -> tuple[str, ...]:
        parent = self.scheme.labels[name].parent
        if parent is None:
            return ()
        return (parent,) * (parent in self.labels) + self._above(parent)

    @cached_property
    def _from_the_top(self) -> list[str]:
        return sorted(self.labels, key=lambda name: len(self.ancestors[name]))

    @cached_property
    def _excluded(self) -> dict[str, set[str]]:
        follows = {name: self.scheme.implied({name: Label.PRESENT}) for name in self.labels}
        return {
            name: {other for other, label in labels.items() if label is Label.ABSENT}
            for name, labels in follows.items()
        }
