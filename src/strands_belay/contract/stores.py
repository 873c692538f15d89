"""What is recorded of an agent's archive and session, and the inputs of the workflows for them."""

from typing import Any, Final

from strands_belay.contract.journal.state import UNSTORED, Checkpoint
from strands_belay.contract.wire import Wire

PAGES_MEMO: Final = "belay_pages"
"""The key under which an archive's workflow shows the number of its last page."""
PREFIX: Final = "stores."
"""What the keys of `AgentRecord.values` start with that `engine/state/stores.py` writes."""
SOURCE: Final = "/stores"
"""The source of the record that holds what a run knows of its stores, and no one agent does."""
SESSION_USER: Final = "session_user."
"""What the keys in that record start with whose values are `SessionUser`s."""


def has_unflushed_memory(checkpoint: Checkpoint) -> bool:
    return SOURCE in checkpoint.agents and UNSTORED in checkpoint.agents[SOURCE].values


class Part(Wire):
    """Where one piece of a bundle is."""

    page: int
    run_id: str


class Bundle(Wire):
    """Values that were written to an archive together, as one compressed string of bytes."""

    archive: str
    """The id of the archive's workflow."""
    digest: str
    parts: list[Part]


class Holders(Wire):
    """The state of an archive's workflow, and a signal that adds to it."""

    ids: list[str] = []
    """The workflows of the conversations and runs whose records refer to the archive."""
    pages: int = 0


class SessionUser(Wire):
    """What it takes to call a turn's factory again, and so to reach its session."""

    run: str
    agent: str
    context: Any = None


class SessionRemoval(Wire):
    """Asks a worker to take a deleted conversation's turns out of its agents' sessions."""

    conversation: str
    created_at: float
    owner: str | None = None
    users: list[SessionUser] = []
