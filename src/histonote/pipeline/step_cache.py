"""Which steps of a long job are done, and from what, so that only changed ones are redone."""

import hashlib
import json
import logging
import secrets
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pydantic

from histonote import __version__
from histonote.errors import AccessError, Failures, InputError
from histonote.io.storage import atomic_text, check_version, keep_copy, read_bytes, stamp
from histonote.review.run_folder import FORMAT_VERSION

log = logging.getLogger(__name__)


def stamps(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Name, size and time of change, for files too large to read each time.

    The inode is left out, so that a folder can move to another disk.
    """
    return [(path.name, *(stamp(path) or (0, 0, 0))[1:]) for path in paths]


def digest(path: Path) -> str:
    """Stands for a file's content; empty where there is none to read."""
    if path.is_fifo():  # reading would use it up
        return secrets.token_hex()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # the step that reads it will say why
        return ""


def fingerprint(inputs: object) -> str:
    """Stands for a step's inputs and settings, and for the release that worked on them."""
    text = json.dumps([__version__, inputs], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class _Step(pydantic.BaseModel):
    inputs: str
    outputs: dict[str, str]
    """A fingerprint of each, by file name."""
    failures: list[tuple[str, str, str]]


class _Stored(pydantic.BaseModel, extra="allow"):
    format_version: int
    finished: bool = False
    steps: dict[str, _Step]


class StepCache:
    """A JSON file of `facts` about the job, and of its finished steps."""

    def __init__(self, path: Path, failures: Failures) -> None:
        stored = _read(path)
        self.path = path
        self.facts: dict[str, Any] = dict(stored.model_extra or {})
        self.redone: list[str] = []
        self._failures = failures
        self._steps = stored.steps
        self._finished = stored.finished

    def step(
        self,
        name: str,
        inputs: object,
        outputs: Sequence[Path],
        work: Callable[[], Iterable[InputError]],
    ) -> None:
        """Do `work`, unless `outputs` are what it has made from the same `inputs`.

        `work` returns its failures. They are kept, so that a second run ends as the first did.
        Only a step that met a full disk, or a file that it could not open, is tried again.
        """
        key, earlier = fingerprint(inputs), self._steps.get(name)
        made = earlier.outputs if earlier else {}
        edited = [path for path in outputs if path.name in made and made[path.name] != _state(path)]
        if earlier and earlier.inputs == key and not edited and all(map(Path.exists, outputs)):
            for parts in earlier.failures:
                self._failures.add(InputError(*parts))
            return
        for path in filter(Path.is_file, edited):
            keep_copy(path, self.path.parent)
        self._steps.pop(name, None)  # its outputs are about to change
        self._finished = False
        self.save()
        failures = list(work())
        self._failures.extend(failures)
        if not any(isinstance(each, AccessError) for each in failures):
            self._steps[name] = _Step(
                inputs=key,
                outputs={path.name: _state(path) for path in outputs},
                failures=[(each.source, each.cause, each.remedy) for each in failures],
            )
        self.redone.append(name)
        self.save()

    def finish(self) -> None:
        """Record that the job has reached its end, so that its files belong together."""
        self._finished = True
        self.save()

    def save(self) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "finished": self._finished,
            **self.facts,
            "steps": {name: step.model_dump() for name, step in self._steps.items()},
        }
        with atomic_text(self.path) as file:
            file.write(json.dumps(content, indent=2, default=str) + "\n")


def _state(path: Path) -> str:
    """Of a folder's files, the names and sizes count, so that a truncated one is noticed."""
    if path.is_dir():
        return fingerprint([each[:2] for each in stamps(sorted(path.glob("[!.]*")))])
    return digest(path)


def read_facts(path: Path) -> dict[str, Any]:
    """What a run's record says, or nothing if the file is absent, damaged or another program's."""
    check_run_version(path)
    return _fields(path) if is_run_record(path) else {}


def is_run_record(path: Path) -> bool:
    """Another program may have a file of the same name."""
    return {"format_version", "steps"} <= _fields(path).keys()


def check_run_version(path: Path) -> None:
    """Refuse the record of a newer release, whatever else that has changed in it."""
    version = _fields(path).get("format_version")
    if isinstance(version, int):
        check_version(path, version, FORMAT_VERSION)


def _fields(path: Path) -> dict[str, object]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, RecursionError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _read(path: Path) -> _Stored:
    check_run_version(path)
    if path.exists():
        try:
            return _Stored.model_validate(json.loads(read_bytes(path)))
        except (RecursionError, ValueError):
            log.warning(
                "%s: is damaged, so its options are lost and every step is done again.", path
            )
    return _Stored(format_version=FORMAT_VERSION, steps={})
