"""The errors that histonote raises, and how a batch keeps those that it survives."""

import logging
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:  # it is slow to load, and much work on text does without it
    import pydantic

log = logging.getLogger(__name__)

_Settings = TypeVar("_Settings", bound="pydantic.BaseModel")


class HistonoteError(Exception):
    """Base of every error that histonote raises on purpose."""


class InputError(HistonoteError):
    """A file or setting cannot be used. It reads as one line: where, why, and what to do."""

    source: str
    cause: str
    remedy: str

    def __init__(self, source: Path | str, cause: str, remedy: str) -> None:
        super().__init__(source, cause, remedy)
        self.source = str(source)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return printable(f"{self.source}: {self.cause}; {self.remedy}.")


class AccessError(InputError):
    """The system refused to read or write a file. That may pass, though the file stays the same."""


class NewerFormatError(InputError):
    """A later release wrote the file. It is never replaced."""


class Failures(list[InputError]):
    """The inputs that a batch had to leave out."""

    def add(self, error: InputError) -> None:
        """Log the error now, and keep it without the traceback that would keep its data alive."""
        log.error("%s", error)
        error.__cause__ = error.__context__ = None
        self.append(error.with_traceback(None))

    def distinct(self) -> tuple[InputError, ...]:
        """Each once, as several steps of a job may meet the same damaged file."""
        return tuple({str(error): error for error in self}.values())


def printable(text: str) -> str:
    """Escape line breaks and terminal control codes, which file names and cells can hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    """For a message: "1 slide", or "1,200 slides"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Iterable[str], shown: int = 3) -> str:
    """For a message: "a, b, c and 4 more"."""
    found = list(items)
    more = f" and {len(found) - shown:,} more" if len(found) > shown else ""
    return ", ".join(found[:shown]) + more


def unreadable(path: Path, error: OSError) -> InputError:
    """Explain why the system would not open `path`."""
    if isinstance(error, FileNotFoundError):
        return AccessError(path, "no such file or folder", "check the path")
    cause = f"cannot be read ({error.strerror or error})"
    return AccessError(path, cause, "check the path and its permissions")


def check_choice(setting: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(setting, f"{value!r} is unknown", f"choose one of {', '.join(choices)}")


def first_problem(error: "pydantic.ValidationError") -> str:
    """Pydantic's first complaint, on one line."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def checked_settings(kind: type[_Settings], values: Mapping[str, object], job: str) -> _Settings:
    """The `values` that a user gave to `job`, as a `kind`."""
    import pydantic

    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as error:
        raise InputError(job, first_problem(error), "correct that setting") from error


def missing_extra(needed_by: Path | str, extra: str) -> InputError:
    """The command names this Python, whose pip finds histonote installed and seeks it nowhere."""
    command = shlex.join([sys.executable, "-m", "pip", "install", f"histonote[{extra}]"])
    return InputError(needed_by, f"needs the {extra} extra", f"run `{command}`")
