"""`--pattern`: what a user's regular expression reads from slide ids."""

from collections.abc import Collection

from histonote.errors import InputError
from histonote.label_tables import FACTS
from histonote.tables import shown

MAX_MATCH_SECONDS = 1.0
"""For one id. `re` has no such limit, and a pattern such as (a|aa)+$ can take years."""


def facts_in_names(pattern: str, slides: Collection[str]) -> dict[str, dict[str, str]]:
    """For each slide id that the pattern matches, its filled groups."""
    import regex

    remedy = r"write it like (?P<patient_id>P\d+)_(?P<report_id>[^_]+)"
    try:
        compiled = regex.compile(pattern)
        if not compiled.groupindex or not compiled.groupindex.keys() <= set(FACTS):
            cause = f"its groups must be named among {', '.join(FACTS)}"
            raise InputError("pattern", cause, remedy)
        matches = ((slide, compiled.search(slide, timeout=MAX_MATCH_SECONDS)) for slide in slides)
        facts = {
            slide: {name: cell for name, cell in found.groupdict().items() if cell}
            for slide, found in matches
            if found
        }
    except (regex.error, ValueError, RecursionError, OverflowError) as error:
        raise InputError("pattern", f"is no regular expression ({error})", remedy) from error
    except TimeoutError as error:
        cause = f"takes more than {MAX_MATCH_SECONDS:g} s on one slide id"
        raise InputError("pattern", cause, "write it without repeats inside repeats") from error
    if not facts:
        raise InputError("pattern", f"matches no slide id, such as {shown(min(slides))}", remedy)
    return facts
