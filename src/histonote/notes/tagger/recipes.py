"""How a TocBERT is built and trained. This imports no torch, so the command line may read it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

DEFAULT_ENCODER = "emilyalsentzer/Bio_ClinicalBERT"
SUBTITLE_SOURCES = ("rules", "mask", "none")

TAG_SETS = {
    "io": ("O", "I-title", "I-subtitle"),
    "bio": ("O", "I-title", "I-subtitle", "B-title", "B-subtitle"),
}
"""An I tag's number is its level, and a B tag's is 2 more."""


class TaggerRecipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    encoder: str = Field(default=DEFAULT_ENCODER, min_length=1)
    layers: int | None = Field(default=None, ge=1)
    """Use at most this many of the encoder's layers, from the bottom. None uses all."""
    frozen_layers: int | None = Field(default=None, ge=0)
    """Leave the embeddings and this many layers as pretrained. None trains everything."""
    dropout: bool = True
    lowercase: bool | None = None
    tags: Literal["io", "bio"] = "bio"
    layout: bool = True
    relay: bool = True
    made_up: float = Field(default=0, ge=0)
    """With `relay`: how much made-up text is added for each character of the real notes."""
    subtitles: Literal["rules", "mask", "none"] = "rules"
    window_tokens: int = Field(default=256, ge=16)
    window_words: int | None = Field(default=None, ge=8)
    batch_size: int = Field(default=8, ge=1)
    epochs: int = Field(default=3, ge=1)
    max_steps: int | None = Field(default=None, ge=1)
    max_notes: int = Field(default=100_000, ge=1)
    learning_rate: float = Field(default=5e-5, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)


PRESETS = {
    "default": TaggerRecipe(
        layers=4, frozen_layers=1, dropout=False, made_up=1, learning_rate=2e-4
    ),
    # Sections IV and V-A. The paper gives no learning rate.
    "paper": TaggerRecipe(
        tags="io",
        layout=False,
        relay=False,
        window_tokens=512,
        window_words=384,
        batch_size=16,
        epochs=20,
    ),
}
