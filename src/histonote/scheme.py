"""Which labels exist and how they nest. Knowledge of an organ lives in a TOML file, not in code."""

import functools
import tomllib
from collections.abc import Collection
from importlib import resources

from pydantic import BaseModel


class LabelDefinition(BaseModel, frozen=True, extra="forbid"):
    parent: str | None = None


class Scheme(BaseModel, frozen=True, extra="forbid"):
    name: str
    labels: dict[str, LabelDefinition]

    def parents(self, among: Collection[str]) -> dict[str, str]:
        """Child to parent, for the pairs of which both are in `among`."""
        pairs = ((name, self.labels[name].parent) for name in among)
        return {name: parent for name, parent in pairs if parent is not None and parent in among}


@functools.cache
def lung_scheme() -> Scheme:
    text = resources.files("histonote").joinpath("schemes/lung.toml").read_text("utf-8")
    return Scheme.model_validate(tomllib.loads(text))
