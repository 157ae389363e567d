"""What to train, and the settings that a trained model stores. This module needs no torch."""

import math
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from histonote.errors import InputError, check_choice, checked_settings
from histonote.evaluation.provenance import Card
from histonote.io.bags import Extraction, Origin
from histonote.scheme import Scheme
from histonote.targets import AnyTarget, Labels

BATCH_UNITS = 32

PARTS = {
    "aggregator": ("abmil", "dsmil"),
    "communicator": ("identity", "bahdanau", "transformer"),
    "head": ("linear", "communicating", "depthwise"),
}
"""The keys of `AGGREGATORS`, `COMMUNICATORS` and `HEADS`."""


class PaperRecipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The defaults are those of Batchkala et al.'s section 4. A batch is always one bag."""

    kind: Literal["paper"] = "paper"
    aggregator: str
    learning_rate: float = Field(gt=0, le=1)
    communicator: str = "transformer"
    head: str = "depthwise"
    epochs: int = Field(default=10, ge=1)
    final_learning_rate: float = 5e-6
    betas: tuple[float, float] = (0.5, 0.9)
    weight_decay: float = 0.005
    validation_share: float = 0.2
    seed: int = Field(default=0, ge=0, lt=2**63)


class EnsembleRecipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The default model. Its values were chosen by cross-validation on TCGA."""

    kind: Literal["ensemble"] = "ensemble"
    folds: int = Field(default=5, ge=2)
    repeats: int | None = Field(default=None, ge=1, le=100)
    """Of the cross-validation. None leaves it to the target and the size of the cohort."""
    hidden: int = Field(default=64, ge=1)
    epochs: int | None = Field(default=None, ge=1)
    """None leaves it to the size of the cohort."""
    learning_rate: float = Field(default=4e-3, gt=0, le=1)
    weight_decay: float = 0.5
    feature_dropout: float = 0.25
    shift: float = 0.9
    """How far each training bag is moved along another's mean, in standard deviations."""
    ridge: float = 3.0
    """The linear stream's penalty, for bag means whose mean squared length is 1."""
    site_penalty: float = 300.0
    """How much more it penalises directions in which sites differ, for each unit of variance."""
    borrowing: float = 5.0
    """How far siblings' scores are drawn towards the directions in which they vary together."""
    seed: int = Field(default=0, ge=0, lt=2**63)

    def epochs_for(self, units: int, usual: int = 50, fewest_steps: int = 150) -> int:
        """The epochs that were asked for; or else `usual`, and more for a small cohort."""
        return self.epochs or max(usual, math.ceil(fewest_steps / math.ceil(units / BATCH_UNITS)))


Recipe = EnsembleRecipe | PaperRecipe

PRESETS: dict[str, Recipe] = {
    "default": EnsembleRecipe(),
    "paper-abmil": PaperRecipe(aggregator="abmil", learning_rate=1e-4),
    "paper-dsmil": PaperRecipe(aggregator="dsmil", learning_rate=2e-4),
}


def make_recipe(preset: str, **changes: str | float | None) -> Recipe:
    """The preset, with each change that is not None.

    Only the paper's networks have `PARTS`, so naming one makes "default" mean "paper-dsmil".
    """
    check_choice("preset", preset, PRESETS)
    given = {name: value for name, value in changes.items() if value is not None}
    parts = [part for part in PARTS if part in given]
    for part in parts:
        check_choice(part, str(given[part]), PARTS[part])
    base = PRESETS["paper-dsmil" if parts and preset == "default" else preset]
    if isinstance(base, PaperRecipe) and given.pop("repeats", 1) != 1:
        cause = "Batchkala et al.'s networks have no cross-validation to repeat"
        raise InputError("--repeats", cause, "leave it out, or use --preset default")
    return checked_settings(type(base), base.model_dump() | given, "train")


class TrainOptions(BaseModel, frozen=True, extra="forbid"):
    """What to learn from a cohort, and how."""

    recipe: Recipe = Field(default=EnsembleRecipe(), discriminator="kind")
    group_by: str | None = None
    """A column, such as "site", whose groups each stay in one fold."""
    target: str | None = None
    survival: str | None = None
    """Like `target`, as the user wrote it. With neither, the scheme's labels are learned."""


class Calibration(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A logit, a number or a risk is `slope` times the model's score, plus `intercept`."""

    slope: float = Field(ge=0)
    intercept: float


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """What `model.json` holds."""

    target: AnyTarget
    scheme: Scheme | None
    """None unless the target is the scheme's labels."""
    labels: tuple[str, ...] = Field(min_length=1)
    """The target's outputs."""
    thresholds: dict[str, float]
    """What a label's probability must reach for a call; in the default model, that given the
    parent. Any other target holds its own threshold."""
    ranks_only: tuple[str, ...]
    """The outputs whose scores are not calibrated."""
    calibration: tuple[Calibration, ...] = ()
    """For each output of the default model."""
    linear_calibration: tuple[Calibration, ...] = ()
    """The same for its plain linear stream, which format 1 does not have."""
    predominant_parents: tuple[str, ...] | None = None
    """The parents for which a predominant child is named. Format 1 names one for all."""
    he_only: bool = False
    """Slides of other stains were left out of training."""
    card: Card | None = None
    origin: Origin
    recipe: Recipe = Field(discriminator="kind")

    @property
    def width(self) -> int:
        return self.origin.width

    @property
    def extraction(self) -> Extraction | None:
        """None for another tool's features."""
        return self.origin.extraction

    @model_validator(mode="before")
    @classmethod
    def _with_target(cls, fields: Any) -> Any:
        """Format 1 has no `target`, as it knows only the scheme's labels."""
        return {"target": {"kind": "labels", "columns": fields.get("labels")}} | dict(fields)

    @model_validator(mode="after")
    def _labels_agree(self) -> Self:
        labels = set(self.labels)
        if len(labels) < len(self.labels) or self.labels != self.target.outputs:
            raise ValueError("the labels are not the target's outputs")
        in_scheme = set(self.scheme.labels if self.scheme else ())
        if isinstance(self.target, Labels) and not labels == self.thresholds.keys() <= in_scheme:
            raise ValueError("the labels, their thresholds and the scheme disagree")
        return self
