"""What people have corrected: the database, the history of a slide's labels, and who wins."""

from histonote.corrections.database import CORRECTIONS_FILE, check_database
from histonote.corrections.history import Corrections, correct, read_corrections
from histonote.corrections.precedence import corrected

__all__ = [
    "CORRECTIONS_FILE",
    "Corrections",
    "check_database",
    "correct",
    "corrected",
    "read_corrections",
]
