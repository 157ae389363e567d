"""What is to be done for one slide, and what came of it."""

from dataclasses import dataclass, field
from pathlib import Path

from histonote.bag import Extraction
from histonote.errors import InputError
from histonote.slides.discovery import PREVIEW_SUFFIX
from histonote.slides.encoders import EncoderFiles
from histonote.slides.status import SlideError, SlideResult, SlideStatus

PREVIEWS_FOLDER = "previews"


@dataclass(frozen=True)
class ExtractRun:
    """What all the slides of one call share."""

    folder: Path
    settings: Extraction
    """With the precision that was asked for."""
    encoder: EncoderFiles
    previews: bool
    overwrite: bool
    threads: int | None


@dataclass(frozen=True)
class SlideJob:
    run: ExtractRun
    number: int
    """Its place among the inputs."""
    slide_id: str
    path: Path
    slide_mpp: float | None
    overrule_mpp: bool
    mask: Path | None

    @property
    def bag(self) -> Path:
        return self.run.folder / f"{self.slide_id}.h5"

    @property
    def preview(self) -> Path:
        return self.run.folder / PREVIEWS_FOLDER / f"{self.slide_id}{PREVIEW_SUFFIX}"

    def done(self, status: SlideStatus, tiles: int, remarks: str, reused: bool) -> SlideResult:
        message = f"{self.path}: {remarks}." if remarks else ""
        return SlideResult(self.slide_id, status, tiles, message, self.bag, reused)

    def failed(self, error: InputError) -> "SlideOutcome":
        status = error.status if isinstance(error, SlideError) else SlideStatus.ERROR
        plain = InputError(error.source, error.cause, error.remedy)  # travels between processes
        return SlideOutcome(
            self.number, SlideResult(self.slide_id, status, 0, str(error), None), plain
        )


@dataclass(frozen=True)
class SlideOutcome:
    number: int
    result: SlideResult
    failure: InputError | None = None
    warnings: tuple[str, ...] = ()
    """For the process that the user is watching to log."""
    seconds: dict[str, float] = field(default_factory=dict)
