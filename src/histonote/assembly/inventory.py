"""Which slides a cohort has."""

from collections import Counter
from collections.abc import Sequence

from histonote.assembly.matching import Index
from histonote.assembly.statements import KeyedTable
from histonote.bag import BAG_SUFFIXES, bag_id, find_bags
from histonote.errors import Failures, InputError
from histonote.file_names import SLIDE_SUFFIXES, bare
from histonote.files import Paths, check_file
from histonote.slides.discovery import find_slides, slide_id
from histonote.tables import id_key


def slides_in_files(slides: Paths, features: Paths, failures: Failures) -> Counter[str]:
    """How many files have each slide id. A slide and its bag count as one."""
    kinds = (
        ("slides", find_slides(slides), SLIDE_SUFFIXES, slide_id),
        ("bags", find_bags(features), BAG_SUFFIXES, bag_id),
    )
    found = Counter[str]()
    for kind, paths, suffixes, name in kinds:
        ids = Counter[str]()
        for path in paths:
            try:
                if not path.is_file():  # a damaged slide has a row too, and fails when it is read
                    check_file(path, kind, suffixes)
                ids[id_key(name(path))] += 1
            except InputError as error:
                if len(paths) == 1:
                    raise
                failures.add(error)
        found |= ids
    return found


def slides_in_tables(tables: Sequence[KeyedTable]) -> set[str]:
    """The slides of the tables about slides. Each counts once, however the tables spell it."""
    known: set[str] = set()
    for table in tables:
        if table.key == "slide_id":
            index = Index(table, known)
            matched = {row.id for slide in known for row in index.find(slide, {})}
            known |= {
                bare(statement.id) for statement in table.statements if statement.id not in matched
            }
    if not known:
        remedy = "add --slides or --features, or a table with a slide_id column"
        raise InputError("cohort", "no slide is named", remedy)
    return known
