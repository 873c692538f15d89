"""How an owner's run ids and conversation names are kept apart from everyone else's.

Inside Temporal they are qualified: a prefix that only the owner's name gives comes first. An
owner's client adds the prefix to all that it is given, and takes it off all that it returns. So
nothing that an owner can say names another's work. The operator's client does neither.
"""

import hashlib
import re
from typing import Any, TypeVar

from pydantic import BaseModel

M = TypeVar("M", bound=BaseModel)

_PREFIX = re.compile(r"belay-owner:[0-9a-f]{24}:")
_NAMES = frozenset(
    {"id", "run_id", "source", "conversation", "name", "steered_into", "resumes", "parent"}
)
_SENTENCES = frozenset({"error", "reason"})
_NESTED = frozenset({"result", "stop", "child", "children"})


def prefix(owner: str | None) -> str:
    """It holds a digest, because an owner's name can be long, and is often an email address."""
    if owner is None:
        return ""
    return f"belay-owner:{hashlib.sha256(owner.encode()).hexdigest()[:24]}:"


def qualify(owner: str | None, name: str) -> str:
    return prefix(owner) + name


def prefix_of(name: str) -> str:
    """The owner's prefix on a qualified id or name, or nothing if it is the operator's."""
    match = _PREFIX.match(name)
    return match[0] if match else ""


def unqualified(name: str) -> str:
    return name.removeprefix(prefix_of(name))


def seen_by(owner: str | None, view: M) -> M:
    """A result, an event or a row, with its ids and names as `owner` knows them."""
    return view if owner is None else _without(prefix(owner), view)


def _without(prefix: str, view: M) -> M:
    changes: dict[str, Any] = {}
    for field, value in view:
        if field in _NAMES and isinstance(value, str):
            changes[field] = value.removeprefix(prefix)
        elif field in _SENTENCES and isinstance(value, str):
            changes[field] = value.replace(prefix, "")
        elif field in _NESTED and isinstance(value, list):
            changes[field] = [_without(prefix, each) for each in value]
        elif field in _NESTED and isinstance(value, BaseModel):
            changes[field] = _without(prefix, value)
    return view.model_copy(update=changes)
