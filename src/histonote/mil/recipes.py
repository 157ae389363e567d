"""What to train and how. This module needs no torch, so the command line can read it at once."""

from pydantic import BaseModel, Field

from histonote.errors import check_choice, checked_settings

PARTS = {
    "aggregator": ("abmil", "dsmil"),
    "communicator": ("identity", "bahdanau", "transformer"),
    "head": ("linear", "communicating", "depthwise"),
}
"""The keys of `AGGREGATORS`, `COMMUNICATORS` and `HEADS`."""


class Recipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The defaults are those of the paper's section 4. A batch is always one bag."""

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


_PAPER_DSMIL = Recipe(aggregator="dsmil", learning_rate=2e-4)

PRESETS = {
    "default": _PAPER_DSMIL,
    "paper-abmil": Recipe(aggregator="abmil", learning_rate=1e-4),
    "paper-dsmil": _PAPER_DSMIL,
}


def make_recipe(preset: str, **changes: str | float | None) -> Recipe:
    """The preset, with each change that is not None."""
    check_choice("preset", preset, PRESETS)
    given = {name: value for name, value in changes.items() if value is not None}
    recipe = checked_settings(Recipe, PRESETS[preset].model_dump() | given, "train")
    for part, choices in PARTS.items():
        check_choice(part, getattr(recipe, part), choices)
    return recipe
