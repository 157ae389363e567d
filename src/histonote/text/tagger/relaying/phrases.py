"""Made-up text to mix into training notes, from `phrases.toml`."""

import functools
import random
import re
import tomllib
from importlib import resources

_SLOT = re.compile(r"\{(\w+)\}|%")


@functools.cache
def _phrases() -> dict[str, list[str]]:
    text = resources.files(__package__).joinpath("phrases.toml").read_text("utf-8")
    return {kind: re.split(r"\s*\|\s*", each.strip()) for kind, each in tomllib.loads(text).items()}


def phrase(kind: str, rng: random.Random) -> str:
    """One of that kind, with its slots filled."""

    def fill(slot: re.Match[str]) -> str:
        return phrase(slot[1], rng) if slot[1] else str(rng.randrange(10))

    return _SLOT.sub(fill, rng.choice(_phrases()[kind]))
