"""A run's options and versions, as `run.json` records them."""

import json
import logging
from collections.abc import Mapping
from importlib import metadata
from platform import python_version

from histonote.results.folder import RunFolder
from histonote.results.ledger import Ledger
from histonote.scheme import Scheme

log = logging.getLogger(__name__)

_PACKAGES = ("histonote", "numpy", "onnxruntime", "openslide-bin", "tifffile", "torch")
_MAY_MOVE = {"reports", "slides", "features"}
_OPTIONS = {"tables": "table", "columns": "column"}


def record_settings(
    ledger: Ledger, folder: RunFolder, settings: Mapping[str, object], scheme: Scheme
) -> None:
    now = json.loads(json.dumps(settings, default=str))
    if folder.bags.exists() or folder.model.exists():
        _warn_of_changes(ledger.facts.get("settings", {}), now)
    ledger.facts |= {
        "versions": {"python": python_version(), **{name: _version(name) for name in _PACKAGES}},
        "folder": str(folder.root.resolve()),
        "settings": now,
        "scheme": scheme.model_dump(),
    }
    ledger.save()


def _warn_of_changes(before: Mapping[str, object], now: Mapping[str, object]) -> None:
    """Options are not remembered, and a forgotten one can cost a night's extraction."""
    for name in sorted(before.keys() & now.keys() - _MAY_MOVE):
        if before[name] != now[name]:
            option = _OPTIONS.get(name, name).replace("_", "-")
            message = "--%s is %s, and was %s in the last run. If that is a mistake, press Ctrl-C."
            log.warning(message, option, _shown(now[name]), _shown(before[name]))


def _shown(setting: object) -> str:
    text = ", ".join(setting) if isinstance(setting, list) else setting
    return "not given" if text in (None, "") else str(text)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # installed under another name, as onnxruntime-gpu is
        return None
