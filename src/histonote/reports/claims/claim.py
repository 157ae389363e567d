"""What a mention says about one label, and how the claims of one report are settled."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from histonote.labels import Label
from histonote.reports.mentions.mention import Mention
from histonote.scheme import Scheme

_IMPLIED = "implied"


class Claim(NamedTuple):
    mention: Mention
    label: str
    value: Label
    rule: str


class Settled(NamedTuple):
    labels: dict[str, Label]
    """Those on which the claims agree."""
    contradictions: tuple[str, ...]


def with_implied(claims: list[Claim], scheme: Scheme) -> list[Claim]:
    """What follows from each label is credited to the first words that gave that label."""
    firsts: dict[tuple[str, int], Claim] = {}
    for claim in claims:
        firsts.setdefault((claim.label, claim.value.target), claim)
    implied = []
    for claim in [each for each in firsts.values() if each.rule != _IMPLIED]:
        for name, value in scheme.implied({claim.label: claim.value}).items():
            if (key := (name, value.target)) not in firsts:
                firsts[key] = Claim(claim.mention, name, value, _IMPLIED)
                implied.append(firsts[key])
    return claims + implied


def settle(claims: Sequence[Claim], scheme: Scheme) -> Settled:
    """A label that is both stated and denied is unknown, and so are its children."""
    labels: dict[str, Label] = {}
    for claim in claims:
        if claim.value is not Label.UNKNOWN:
            labels[claim.label] = max(claim.value, labels.get(claim.label, Label.ABSENT))
    denied = {claim.label for claim in claims if claim.value is Label.ABSENT}
    disputed = [name for name in scheme.labels if name in denied and labels[name]]
    unknown = list(disputed)
    for name in unknown:
        unknown += scheme.children(name)
    known = (name for name in scheme.labels if name in labels and name not in unknown)
    return Settled({name: labels[name] for name in known}, _sentences(disputed, scheme))


def _sentences(disputed: Sequence[str], scheme: Scheme) -> tuple[str, ...]:
    rivals = tuple(
        f"both {first} and {second} are stated"
        for first, second in itertools.combinations(disputed, 2)
        if second in scheme.rivals(first)
    )
    return rivals or tuple(f"{name} is both stated and denied" for name in disputed)
