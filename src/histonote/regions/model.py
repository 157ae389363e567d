"""The classifier of tiles: linear discriminant analysis, with a test for unfamiliar tissue.

It has a closed form, so it is learned again after every click. The covariance is shrunk towards
the identity, the more so the fewer examples there are.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydantic
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.io.bags import Origin
from histonote.io.storage import atomic_path, atomic_text, check_version, read_bytes, together
from histonote.regions.marks import MAX_CLASSES, UNKNOWN, evenly
from histonote.regions.tiles import Floats, SlideTiles

FORMAT_VERSION = 1
SETTINGS_FILE, WEIGHTS_FILE = "regions.json", "regions.safetensors"
_MAX_EXAMPLES, _MAX_REFERENCES = 2000, 60
"""Of each class: to learn from, and to measure a tile's distance from."""
_TYPICAL_MARGIN = 6.0
"""The logit by which a class's mean beats the nearest other class."""
# A tile is unknown if it is this many times as far from every example as nine examples in ten are
# from their own nearest.
_UNKNOWN_RATIO = 1.2
# The tiles of one drawn outline are more alike than that tissue is on the next slide. So the limit
# is at least a share of the features' length, kept between two multiples of the examples' spread.
_FLOOR_SHARE, _FLOOR_RANGE = 0.215, (1.15, 1.5)
_FARTHEST_WITH_GLASS = 2.5  # times that limit
_BLOCK_ROWS = 256
_MAX_FOLDS = 5
_ARRAYS = ("mean", "scale", "slopes", "bias", "references")

Examples = Mapping[str, Floats]
"""The features of one slide's marked tiles, by class."""


class TileClasses(NamedTuple):
    """A model's answer for each tile of a slide."""

    classes: NDArray[np.intp]
    """Positions in the model's `names`."""
    probabilities: Floats
    """(tiles, classes). They rank the tiles, and are not calibrated."""
    distances: Floats
    """From the nearest example. A tile is unknown beyond 1."""


@dataclass(frozen=True, eq=False)
class RegionModel:
    """Tells the taught classes of tissue apart, and calls other tissue unknown."""

    classes: tuple[str, ...]
    origin: Origin
    mean: Floats
    scale: Floats
    slopes: Floats
    bias: Floats
    references: Floats
    """Some of the examples, standardised."""
    limit: float

    def __repr__(self) -> str:
        return f"<RegionModel: {', '.join(self.classes)}>"

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.classes, UNKNOWN)

    def classify(self, tiles: SlideTiles) -> TileClasses:
        """Each tile's class, given its own features and those of its neighbours."""
        scores = self._scores(tiles.features)[tiles.rows]
        # Glass makes an edge tile unlike the examples, so the tissue beside it answers for it.
        is_odd = tiles.touches_glass & (scores[:, -1] > 1) & (scores[:, -1] < _FARTHEST_WITH_GLASS)
        scores[is_odd] = tiles.around(scores, ~is_odd)[is_odd]
        return self._decide(tiles.smoothed(scores))

    def classify_alone(self, features: Floats) -> TileClasses:
        """The same for tiles whose neighbours are not at hand."""
        return self._decide(self._scores(features))

    def _decide(self, scores: Floats) -> TileClasses:
        probabilities, distances = scores[:, :-1], scores[:, -1]
        classes = np.where(distances > 1, len(self.classes), probabilities.argmax(axis=1))
        return TileClasses(classes, probabilities, distances)

    def _scores(self, features: Floats) -> Floats:
        """A column for each class's probability, and a last one for the distance."""
        scores = np.empty((len(features), len(self.classes) + 1), np.float32)
        for start in range(0, len(features), _BLOCK_ROWS):  # blocks stay in the processor's cache
            rows = slice(start, start + _BLOCK_ROWS)
            block = (features[rows] - self.mean) * self.scale
            scores[rows, :-1] = block @ self.slopes + self.bias
            scores[rows, -1] = _squared_distances(block, self.references).min(axis=1)
        odds = np.exp(scores[:, :-1] - scores[:, :-1].max(axis=1, keepdims=True))
        scores[:, :-1] = odds / odds.sum(axis=1, keepdims=True)
        scores[:, -1] = np.sqrt(scores[:, -1].clip(0)) / self.limit
        return scores


def _squared_distances(rows: Floats, others: Floats) -> Floats:
    lengths, other_lengths = (np.einsum("ij,ij->i", each, each) for each in (rows, others))
    distances: Floats = lengths[:, None] + other_lengths - 2 * (rows @ others.T)
    return distances


def classes_in(examples: Sequence[Examples]) -> list[str]:
    return sorted({name for slide in examples for name in slide})


def fit(examples: Sequence[Examples], origin: Origin) -> RegionModel:
    """Learn from the examples of each slide, with equal weight for each class."""
    classes = classes_in(examples)
    if not 2 <= len(classes) <= MAX_CLASSES:
        cause = f"the marks cover tissue of {len(classes)} class{'es' * (len(classes) != 1)}"
        raise InputError("regions", cause, f"mark examples of 2 to {MAX_CLASSES} classes")
    groups = [
        evenly(np.vstack([slide[name] for slide in examples if name in slide]), _MAX_EXAMPLES)
        for name in classes
    ]
    mean = np.mean([group.mean(axis=0) for group in groups], axis=0)
    variance = np.mean([np.square(group - mean).mean(axis=0) for group in groups], axis=0)
    # The floor keeps a feature that hardly varies among the examples from deciding alone.
    scale = ((variance + 0.05 * variance.mean() + 1e-12) * len(mean)) ** -0.5
    groups = [(group - mean) * scale for group in groups]
    references = np.vstack([evenly(group, _MAX_REFERENCES) for group in groups])
    apart = _squared_distances(references, references) + np.diag(np.full(len(references), np.inf))
    usual = np.quantile(np.sqrt(apart.min(axis=1).clip(0)), 0.9)
    floor = np.clip(_FLOOR_SHARE * np.linalg.norm(mean * scale), *_FLOOR_RANGE)
    limit = float(max(_UNKNOWN_RATIO * usual, floor))
    return RegionModel(
        tuple(classes), origin, mean, scale, *_discriminant(groups), references, limit
    )


def _discriminant(groups: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The slopes and the bias of each class's logit."""
    means = np.array([group.mean(axis=0) for group in groups])
    residuals = np.vstack(
        [(group - mean) / len(group) ** 0.5 for group, mean in zip(groups, means, strict=True)]
    )
    count, width = residuals.shape
    ridge = max(np.square(residuals).sum(), 1e-6) * (1 / count + 0.1 / width)
    if count < width:  # Woodbury's identity gives the same slopes from a smaller matrix
        kernel = residuals @ residuals.T + ridge * np.eye(count)
        slopes = means.T - residuals.T @ np.linalg.solve(kernel, residuals @ means.T)
    else:
        slopes = np.linalg.solve(residuals.T @ residuals + ridge * np.eye(width), means.T)
    bias = -0.5 * np.einsum("kw,wk->k", means, slopes)
    ranked = np.sort(means @ slopes + bias, axis=1)
    gain = _TYPICAL_MARGIN / (np.mean(ranked[:, -1] - ranked[:, -2]) or 1)
    return (slopes * gain).astype(np.float32), (bias * gain).astype(np.float32)


class Accuracy(pydantic.BaseModel, frozen=True):
    """How many marked tiles got their class from a model that saw none of their patient's."""

    right: dict[str, int] = {}
    tested: dict[str, int] = {}
    """By class. One that is marked for only one patient cannot be tested."""
    unknown: int = 0
    """How many of the tested tiles were called unknown, which counts as wrong."""

    @property
    def balanced(self) -> float | None:
        """The mean over the tested classes; None if there are none."""
        shares = [self.right[name] / count for name, count in self.tested.items()]
        return float(np.mean(shares)) if shares else None

    def __str__(self) -> str:
        if self.balanced is None:
            return (
                "The accuracy cannot be told, as no class was marked on a slide that could be left "
                "out. Mark the same classes on another patient's slide."
            )
        classes = (f"{name} {self.right[name]} of {count}" for name, count in self.tested.items())
        return (
            f"On slides that were left out, {self.balanced:.0%} of the marked tiles were right, as "
            f"a mean over the classes ({', '.join(classes)})."
        )


def held_out_accuracy(
    examples: Sequence[Examples], patients: Sequence[str], origin: Origin
) -> Accuracy:
    """Cross-validate in up to five folds of whole patients. `patients` has each slide's."""
    folds = np.unique(patients, return_inverse=True)[1] % _MAX_FOLDS
    right, tested, unknown = dict[str, int](), dict[str, int](), 0
    for fold in np.unique(folds):
        others = [examples[at] for at in np.flatnonzero(folds != fold).tolist()]
        if len(classes_in(others)) < 2:
            continue
        model = fit(others, origin)
        for name, features in (
            pair for at in np.flatnonzero(folds == fold).tolist() for pair in examples[at].items()
        ):
            if name in model.classes:
                called = model.classify_alone(features).classes
                right[name] = right.get(name, 0) + int((called == model.classes.index(name)).sum())
                tested[name] = tested.get(name, 0) + len(called)
                unknown += int((called == len(model.classes)).sum())
    return Accuracy(right=right, tested=dict(sorted(tested.items())), unknown=unknown)


class _Settings(pydantic.BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    classes: tuple[str, ...]
    origin: Origin
    limit: pydantic.PositiveFloat
    accuracy: Accuracy


def save_region_model(folder: Path, model: RegionModel, accuracy: Accuracy) -> None:
    """Write the model's two files, which name no slide or patient."""
    settings = _Settings(
        classes=model.classes, origin=model.origin, limit=model.limit, accuracy=accuracy
    )
    arrays = {name: np.ascontiguousarray(getattr(model, name)) for name in _ARRAYS}
    with together():
        with atomic_path(folder / WEIGHTS_FILE) as temporary:
            temporary.write_bytes(safetensors.numpy.save(arrays))
        with atomic_text(folder / SETTINGS_FILE) as file:
            file.write(settings.model_dump_json(indent=2) + "\n")


def load_region_model(folder: Path) -> RegionModel:
    path = folder / SETTINGS_FILE
    if not path.is_file():
        cause = f"holds no {SETTINGS_FILE}" if folder.is_dir() else "is no folder"
        raise InputError(folder, cause, "name the folder that `regions train` wrote")
    try:
        content = json.loads(read_bytes(path))
        check_version(path, content["format_version"], FORMAT_VERSION)
        settings = _Settings.model_validate(content)
        stored = safetensors.numpy.load(read_bytes(folder / WEIGHTS_FILE))
        arrays = {name: stored[name] for name in _ARRAYS}
        model = RegionModel(settings.classes, settings.origin, **arrays, limit=settings.limit)
        model.classify_alone(np.zeros((1, settings.origin.width), np.float32))  # the shapes fit
    except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(folder, "is a damaged model", "run `regions train` again") from error
    return model
