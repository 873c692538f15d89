"""Tells by its name whether a value is a credential.

Held data that is left out is lost at a move, so only a name that says so counts there. Where
credentials are usual, or leaving a value out costs little, a hint in the name is enough.
"""

import functools
import re

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SAYS_SO = re.compile(
    r"""(?x)(?:^|\ )(?:
        password | passwd | passphrase | secret | credentials? | auth | authorization | bearer
        | cookie | jwt | token | (?:api|access|private|secret|signing|subscription)\ ?key
    )$"""
)
_MARKS_A_PLACE = re.compile(r"\b(?:page|pagination|next|continuation|sync|idempotency) token$")
_HINTS = re.compile(
    r"keys?\b|\bkey|token\b|secret|passw|credential|auth|cookie|header|signature|client args"
)


def is_credential(name: object) -> bool:
    """Whether the name says so, as `api_key` does and `sort_key` and `page_token` do not."""
    if type(name) is not str:
        return False
    words = _words(name[-100:])
    return _SAYS_SO.search(words) is not None and not _MARKS_A_PLACE.search(words)


def may_be_credential(name: object) -> bool:
    """For a model's configuration, a request's headers, and an argument that people are shown."""
    return type(name) is str and (is_credential(name) or bool(_HINTS.search(_words(name[-100:]))))


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return " ".join(_WORDS.findall(name)).lower()
