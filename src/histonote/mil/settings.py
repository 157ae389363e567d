"""All that prediction needs beside the weights. This module needs no torch."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

from histonote.bag import Extraction, Origin
from histonote.mil.recipes import Recipe
from histonote.scheme import Scheme


class Calibration(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The logit of a probability is `slope` times the model's score, plus `intercept`."""

    slope: float = Field(ge=0)
    intercept: float


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    scheme: Scheme
    labels: tuple[str, ...] = Field(min_length=1)
    thresholds: dict[str, float]
    """What a probability must reach for a call; in the default model, that given the parent."""
    ranks_only: tuple[str, ...]
    """The labels whose scores are not calibrated."""
    calibration: tuple[Calibration, ...] = ()
    """For each output of the default model."""
    origin: Origin
    recipe: Recipe = Field(discriminator="kind")

    @property
    def width(self) -> int:
        return self.origin.width

    @property
    def extraction(self) -> Extraction | None:
        """None for another tool's features."""
        return self.origin.extraction

    @model_validator(mode="after")
    def _labels_agree(self) -> Self:
        labels = set(self.labels)
        if len(labels) < len(self.labels):
            raise ValueError("a label is listed twice")
        if not set(self.ranks_only) <= labels == self.thresholds.keys() <= set(self.scheme.labels):
            raise ValueError("the labels, their thresholds and the scheme disagree")
        return self
