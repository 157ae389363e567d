"""What `run.json` says beside the ledger's steps, as far as a reader of the results needs it."""

import json
from pathlib import Path

import pydantic

from histonote.errors import InputError, first_problem
from histonote.files import read_bytes
from histonote.results.folder import RunFolder
from histonote.results.ledger import check_version
from histonote.scheme import Scheme


class _Settings(pydantic.BaseModel, frozen=True):
    tables: tuple[str, ...] = ()


class RunRecord(pydantic.BaseModel, frozen=True):
    scheme: Scheme
    settings: _Settings = _Settings()
    folder: Path | None = None
    """Where the results lay when they were written."""
    finished: bool = True
    ranks_only: tuple[str, ...] = ()
    thresholds: dict[str, float] = {}


def read_run_record(folder: RunFolder) -> RunRecord:
    path, remedy = folder.record, "run `histonote run` again"
    if not path.exists():
        cause = f"holds no {path.name}" if folder.root.is_dir() else "no such folder"
        remedy = "name the folder that `run` or `demo` wrote, or open notes alone with --notes"
        raise InputError(folder.root, cause, remedy)
    check_version(path)
    try:
        return RunRecord.model_validate(json.loads(read_bytes(path)))
    except pydantic.ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", remedy) from error
    except (ValueError, RecursionError) as error:
        raise InputError(path, "is damaged", remedy) from error
