"""The text of a reply in flight, in the pieces that its model gave."""

from typing import NamedTuple

_UNIT = 2


class Piece(NamedTuple):
    start: int
    """The `length` of all that came before it in the reply, text and reasoning alike."""
    text: str
    is_reasoning: bool

    @property
    def end(self) -> int:
        return self.start + length(self.text)

    def after(self, place: int) -> str:
        """What it has beyond that place in the reply."""
        if place <= self.start:
            return self.text
        return _units(self.text)[(place - self.start) * _UNIT :].decode(
            "utf-16-le", "surrogatepass"
        )


def length(text: str) -> int:
    """In UTF-16 units. JSON joins the halves of a surrogate pair, so characters would not agree."""
    return len(_units(text)) // _UNIT


def _units(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")
