"""Holds back a session manager's writes, and reads and rewrites what a repository has stored."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from strands import Agent
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph
from strands.session import (
    FileSessionManager,
    RepositorySessionManager,
    S3SessionManager,
    SnapshotSessionManager,
)
from strands.types.session import SessionMessage

from strands_belay.engine.internals import manifest

STORES = ("session_repository", "_storage", "_raw_storage")
"""The fields in which a manager holds its store."""
APPEND = "append_message"
REDACT = "redact_latest_message"
_WRITES = (
    APPEND,
    REDACT,
    "sync_agent",
    "sync_multi_agent",
    "_on_message_added",
    "_save_latest",
    "_save_on_completion",
    "_save_multi_agent_latest",
)
_HELD = "_belay_holds_writes"

Hold = Callable[[str, "functools.partial[Any]"], bool]


def manager_of(member: Any) -> Any:
    if isinstance(member, Agent):
        return member._session_manager
    return member.session_manager if isinstance(member, Graph | Swarm) else None


def hold_writes(manager: Any, hold: Hold) -> None:
    """Offer each write to `hold`, by name and ready to call. If that is False, the write runs."""
    manifest.require("sessions")

    def wrap(name: str, write: Any) -> Any:
        def held(*args: Any, **kwargs: Any) -> Any:
            ready = functools.partial(write, *args, **kwargs)
            return None if hold(name, ready) else ready()

        async def held_async(*args: Any, **kwargs: Any) -> Any:
            writing = held(*args, **kwargs)
            return writing and await writing

        return held_async if inspect.iscoroutinefunction(write) else held

    if not vars(manager).get(_HELD):
        vars(manager)[_HELD] = True
        for name in _WRITES:
            if hasattr(manager, name):
                setattr(manager, name, wrap(name, getattr(manager, name)))


def restore_again(member: Any) -> None:
    """Make a copy read its session as it is now. The original read it when it was built."""
    if (manager := manager_of(member)) is None:
        return
    manifest.require("sessions")
    for name in (_HELD, *_WRITES):
        vars(manager).pop(name, None)
    read_again(member)


def read_again(member: Any) -> None:
    manager = manager_of(member)
    if isinstance(member, Agent):
        getattr(manager, "_latest_agent_message", {}).pop(member.agent_id, None)
        manager.initialize(member)
    elif not isinstance(manager, SnapshotSessionManager):
        manager.initialize_multi_agent(member)


def saves_snapshots(manager: Any) -> bool:
    return isinstance(manager, SnapshotSessionManager)


def can_rewrite(manager: Any) -> bool:
    """Whether it stores messages as Strands' file and S3 managers do, each under its index."""
    return type(manager).append_message is RepositorySessionManager.append_message


def stored_messages(agent: Agent) -> list[SessionMessage]:
    """All that the repository holds. The manager's next message will follow the last of them."""
    manager = manager_of(agent)
    stored = list(manager.session_repository.list_messages(manager.session_id, agent.agent_id))
    # Strands numbers from 0 again if the conversation manager had removed every message.
    manager._latest_agent_message[agent.agent_id] = stored[-1] if stored else None
    return stored


def rewrite(agent: Agent, index: int, message: Any) -> None:
    manager, stored = manager_of(agent), SessionMessage.from_message(message, index)
    manager.session_repository.update_message(manager.session_id, agent.agent_id, stored)
    manager._held_records.setdefault(agent.agent_id, []).append(stored)


def can_delete(manager: Any) -> bool:
    """Only from one of Strands' own repositories. Their interface has no way to delete."""
    return isinstance(manager.session_repository, FileSessionManager | S3SessionManager)


def delete_message(agent: Agent, index: int) -> None:
    repository, id = manager_of(agent).session_repository, manager_of(agent).session_id
    if isinstance(repository, FileSessionManager):
        Path(repository._get_message_path(id, agent.agent_id, index)).unlink(missing_ok=True)
    else:
        key = repository._get_message_path(id, agent.agent_id, index)
        repository.client.delete_object(Bucket=repository.bucket, Key=key)


def storage_of(manager: SnapshotSessionManager) -> Any:
    return manager._storage


def latest_key(member: Any) -> str:
    """Where a snapshot manager has the member's latest snapshot."""
    from strands.session import snapshot_session_manager as keys

    id = manager_of(member).session_id
    if isinstance(member, Agent):
        return keys._snapshot_key(id, member.agent_id, snapshot_id=None)
    return keys._multi_agent_latest_key(id, member.id)


def immutable_key(agent: Agent, snapshot_id: str) -> str:
    from strands.session import snapshot_session_manager as keys

    id = manager_of(agent).session_id
    return keys._snapshot_key(id, agent.agent_id, snapshot_id=snapshot_id)


def save(member: Any) -> Any:
    """Store all but the messages, or the whole snapshot. The result may be an awaitable."""
    manager = manager_of(member)
    if isinstance(member, Agent):
        member._interrupt_state.deactivate()  # Questions are kept in the journal.
        return manager.sync_agent(member)
    if saves_snapshots(manager):
        return manager._save_multi_agent_latest(member)
    return manager.sync_multi_agent(member)
