"""How long jobs report their progress without printing."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with what is being counted, how many are done, and the total where it is known.

Tasks nest. One that is given up, such as a damaged slide's, ends when an outer one moves on.
"""


def silent(task: str, done: int, total: int | None) -> None:
    """The default `Progress`."""
