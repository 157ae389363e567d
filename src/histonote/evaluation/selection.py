"""The labels that a job is about: those of its scheme and its table, narrowed by `labels`."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import pydantic

from histonote.cohort import Cohort, read_cohort
from histonote.errors import Failures, InputError
from histonote.scheme import LabelDefinition, Scheme, split_names

log = logging.getLogger(__name__)


def read_selected(
    path: Path, scheme: Scheme, labels: str | Sequence[str] | None, failures: Failures
) -> tuple[Cohort, Scheme]:
    """The cohort with only the chosen columns as its `labels`, and the scheme that has them all.

    A name that `scheme` does not know is a column to take as a label without parent or rivals.
    """
    extended = _extended(scheme, labels)
    wanted = extended.choose(labels)
    cohort = read_cohort(path, extended, failures)
    absent = [name for name in wanted if name not in cohort.labels]
    unknown = [name for name in absent if name not in scheme.labels]
    if unknown or len(absent) == len(wanted):
        cause = f"has no column for {' or '.join(unknown or wanted)}"
        raise InputError(path, cause, f"choose labels among {', '.join(cohort.labels)}")
    if labels and absent:
        log.warning("%s: no column for %s, so that is left out.", path, ", ".join(absent))
    names = tuple(name for name in cohort.labels if name in wanted)
    return dataclasses.replace(cohort, labels=names), extended


def _extended(scheme: Scheme, labels: str | Sequence[str] | None) -> Scheme:
    names = split_names(labels)
    if new := [name for name in names if name not in scheme.labels and name not in scheme.tasks]:
        with contextlib.suppress(pydantic.ValidationError):  # `choose` then explains the name
            definitions = scheme.labels | dict.fromkeys(new, LabelDefinition())
            return Scheme.model_validate(dict(scheme) | {"labels": definitions})
    return scheme
