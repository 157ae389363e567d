"""`sections`: notes in, their titles and subtitles out."""

from collections.abc import Callable, Iterator

from histonote.errors import Failures, InputError, check_choice
from histonote.files import Paths
from histonote.progress import Progress, silent
from histonote.text import rules
from histonote.text.headings import Heading, SectionedNote
from histonote.text.notes import read_notes

DETECTORS: dict[str, Callable[[str], list[Heading]]] = {"rules": rules.detect}
DEFAULT_DETECTOR = "rules"


def find_headings(text: str, *, detector: str = DEFAULT_DETECTOR) -> list[Heading]:
    """One note's titles and subtitles, in reading order."""
    check_choice("detector", detector, DETECTORS)
    return DETECTORS[detector](text)


class Sections(Iterator[SectionedNote]):
    """A stream of sectioned notes. `failures` grows as it is read."""

    def __init__(self, notes: Iterator[SectionedNote], failures: Failures) -> None:
        self._notes = notes
        self._failures = failures

    def __next__(self) -> SectionedNote:
        return next(self._notes)

    @property
    def failures(self) -> tuple[InputError, ...]:
        return tuple(self._failures)


def sections(
    inputs: Paths,
    *,
    detector: str = DEFAULT_DETECTOR,
    id_column: str = "id",
    text_column: str = "text",
    progress: Progress = silent,
) -> Sections:
    """Stream the notes of `inputs` with their headings, in order, past any bad file or line.

    Args:
        inputs: `.txt` files of one note each, JSON Lines files, or folders of either.
        detector: "rules" is TocRegex.
        id_column: The field of a JSON line that names the note.
        text_column: The field that holds its text.
    """
    check_choice("detector", detector, DETECTORS)
    failures = Failures()

    def stream() -> Iterator[SectionedNote]:
        done = 0
        for done, note in enumerate(read_notes(inputs, id_column, text_column, failures), start=1):
            yield SectionedNote(note.id, note.text, tuple(DETECTORS[detector](note.text)))
            progress("notes", done, None)
        if done:
            progress("notes", done, done)

    return Sections(stream(), failures)
