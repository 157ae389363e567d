"""What `run` and `demo` return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import InputError
from histonote.evaluation.auditing import AuditResult
from histonote.evaluation.results import EvaluateResult


@dataclass(frozen=True)
class Disagreement:
    """A slide whose report and model say different things. Either may be wrong."""

    slide_id: str
    report: tuple[str, ...]
    """Of the disputed labels, those that the report has."""
    model: Mapping[str, float]
    """Those that the model calls instead, with their probabilities."""


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """How a run ended. With `check`, all from `predicted` on is empty."""

    folder: Path
    audit: AuditResult
    without_report: tuple[str, ...]
    """Slide ids, as are the next two."""
    ambiguous: tuple[str, ...]
    """They match several reports, or several rows of a table, so none of those is used."""
    uninformative: tuple[str, ...]
    """They have a report, which settles no label."""
    without_slide: tuple[str, ...]
    """The ids of the reports that no slide has taken."""
    failures: tuple[InputError, ...]
    predicted: int = 0
    """How many slides, as is the next."""
    corrected: int = 0
    evaluation: EvaluateResult | None = None
    """Agreement with the labels, which is not accuracy."""
    blind_evaluation: EvaluateResult | None = None
    """Against the corrections that were made without seeing the model's answer."""
    disagreements: tuple[Disagreement, ...] = ()
    """The model's surest first, as in the worklist of `review`."""
    redone: tuple[str, ...] = ()
    """The steps that this call did not find already done, such as "extract" and "train"."""
