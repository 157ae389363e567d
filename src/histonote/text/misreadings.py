"""Words in which OCR misread one letter."""

from collections.abc import Collection

_MIN_LETTERS = 6  # in a shorter word, one changed letter too often makes another word
_REMEMBERED = 1 << 14


class Misreadings:
    """Gives the known word that differs in one letter, or else the word itself."""

    def __init__(self, known: Collection[str]) -> None:
        self._by_gap = {gap: word for word in sorted(known) for gap in _gapped(word)}
        self._by_gap |= {word: word for word in known}
        self._seen: dict[str, str] = {}

    def __call__(self, word: str) -> str:
        if len(word) < _MIN_LETTERS:
            return word
        if (right := self._seen.get(word)) is None:
            if len(self._seen) >= _REMEMBERED:
                self._seen.clear()
            near = map(self._by_gap.get, (word, *_gapped(word)))
            right = self._seen[word] = next(filter(None, near), word)
        return right


def _gapped(word: str) -> list[str]:
    return [f"{word[:index]}?{word[index + 1 :]}" for index in range(len(word))]
