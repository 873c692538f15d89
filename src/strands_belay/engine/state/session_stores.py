"""One member's part of a session's store, and Belay's notes there, for each kind of manager.

A store may be slow, so call everything here in a thread.
"""

import asyncio
import hashlib
import json
from typing import Any

from strands import Agent
from strands.session import RepositorySessionManager, SnapshotSessionManager
from strands.storage import InMemoryStorage
from strands.types.session import SessionAgent, SessionMessage

from strands_belay.contract.journal import messages
from strands_belay.contract.wire import Json, Wire
from strands_belay.engine.internals import session_internals as internals
from strands_belay.engine.internals import store_internals

STANDS_IN = "+"
"""A message that Belay made up has the id of the one before it, with this added."""
_BLANK_ID = "belay-removed"


class RunStart(Wire):
    """Where one run's writes to the store begin. They end where the next run's begin."""

    run: str
    conversation: str = ""
    """Empty for a run outside a conversation, and then it stands for all such runs in a row."""
    created_at: float = 0
    """Of the conversation, since a later one can have its name."""
    row: int = 0
    snapshot: str = ""
    """The id of the last immutable snapshot before it."""
    before: Json | None = None
    """What puts the rest back as it was. It is left out where the journal can do that."""


Span = tuple[RunStart, RunStart | None]


class SessionStore:
    def __init__(self, member: Any) -> None:
        self.member, self.manager = member, internals.manager_of(member)
        self.is_of_an_agent = isinstance(member, Agent)
        id = f"agent {member.agent_id}" if self.is_of_an_agent else f"group {member.id}"
        self.name = digest(id)

    def read_note(self, name: str) -> Json:
        raise NotImplementedError

    def write_note(self, name: str, note: Json) -> None:
        raise NotImplementedError

    def position(self, *, resumes: bool) -> Json:
        """The fields of `RunStart` that say where the store's end is now."""
        raise NotImplementedError

    def keep(self, run: str, *, is_from_the_store: bool) -> Json:
        """Return `RunStart.before`."""
        raise NotImplementedError

    def remove(self, spans: list[Span]) -> None:
        """Remove what was added there. To do so twice does no harm."""
        raise NotImplementedError

    def put_back(self, before: Json, *, in_the_member_too: bool) -> None:
        raise NotImplementedError

    def forget_all_but(self, starts: list[RunStart]) -> None:
        """Remove whatever `keep` wrote for any other."""


def store_of(member: Any) -> SessionStore | None:
    """None for a manager of the app's own, whose interface has no place for a note."""
    manager = internals.manager_of(member)
    if isinstance(manager, SnapshotSessionManager):
        return _SnapshotStore(member)
    return _RepositoryStore(member) if isinstance(manager, RepositorySessionManager) else None


class _SnapshotStore(SessionStore):
    def __init__(self, member: Any) -> None:
        super().__init__(member)
        self._storage = internals.storage_of(self.manager)
        self._folder = f"{self.manager.session_id}/belay"
        self._copies = f"{self._folder}/before/{self.name}/"

    def read_note(self, name: str) -> Json:
        return dict(json.loads(self._read(f"{self._folder}/{name}.json") or "{}"))

    def write_note(self, name: str, note: Json) -> None:
        self._write(f"{self._folder}/{name}.json", json.dumps(note).encode())

    def position(self, *, resumes: bool) -> Json:
        return {"snapshot": max(self._immutable_ids(), default="")}

    def keep(self, run: str, *, is_from_the_store: bool) -> Json:
        key, latest = f"{self._copies}{digest(run)}.json", self._read(self._latest)
        if latest is not None:
            self._write(key, latest)
        elif is_from_the_store and self.is_of_an_agent:
            # An edit of this turn needs the agent as its factory built it.
            scratch = SnapshotSessionManager(self.manager.session_id, storage=InMemoryStorage())
            asyncio.run(scratch.save_snapshot(self.member, is_latest=True))
            self._write(key, asyncio.run(internals.storage_of(scratch).read(self._latest)))
        return {"copy": key, "existed": latest is not None}

    def remove(self, spans: list[Span]) -> None:
        for id in self._immutable_ids():
            if any(a.snapshot < id and (b is None or id <= b.snapshot) for a, b in spans):
                asyncio.run(self._storage.delete(internals.immutable_key(self.member, id)))

    def put_back(self, before: Json, *, in_the_member_too: bool) -> None:
        if (copy := self._read(before["copy"])) is not None:
            self._write(self._latest, copy)
        if in_the_member_too and self.is_of_an_agent:
            archive = store_internals.archive_of(self.member)
            if archive and not (
                archive.is_durable or store_internals.is_scoped_by_the_app(archive)
            ):
                asyncio.run(archive.clear())
            asyncio.run(self.manager.restore_snapshot(self.member))
        if not before["existed"]:
            asyncio.run(self._storage.delete(self._latest))

    def forget_all_but(self, starts: list[RunStart]) -> None:
        kept = {it.before["copy"] for it in starts if it.before}
        for key in set(asyncio.run(self._storage.list(self._copies))) - kept:
            asyncio.run(self._storage.delete(key))

    @property
    def _latest(self) -> str:
        return internals.latest_key(self.member)

    def _immutable_ids(self) -> list[str]:
        return (
            asyncio.run(self.manager.list_snapshot_ids(self.member)) if self.is_of_an_agent else []
        )

    def _read(self, key: str) -> bytes | None:
        data: bytes | None = asyncio.run(self._storage.read(key))
        return data

    def _write(self, key: str, data: bytes) -> None:
        asyncio.run(self._storage.write(key, data))


class _RepositoryStore(SessionStore):
    """A repository holds only agents and messages, so a note is the state of a made-up agent."""

    def __init__(self, member: Any) -> None:
        super().__init__(member)
        self._repository, self._id = self.manager.session_repository, self.manager.session_id
        self._has_rows = self.is_of_an_agent and internals.can_rewrite(self.manager)

    def read_note(self, name: str) -> Json:
        found = self._repository.read_agent(self._id, f"belay-{name}")
        return dict(found.state) if found else {}

    def write_note(self, name: str, note: Json) -> None:
        agent = SessionAgent(f"belay-{name}", state=note, conversation_manager_state={})
        if self._repository.read_agent(self._id, agent.agent_id):
            self._repository.update_agent(self._id, agent)
        else:
            self._repository.create_agent(self._id, agent)

    def position(self, *, resumes: bool) -> Json:
        rows = self._rows()
        # The run will write over these.
        while rows and (is_blank(rows[-1]) or (resumes and is_made_up(rows[-1].to_message()))):
            rows.pop()
        return {"row": rows[-1].message_id + 1 if rows else 0}

    def keep(self, run: str, *, is_from_the_store: bool) -> Json:
        if not self.is_of_an_agent:
            return {"group": self._repository.read_multi_agent(self._id, self.member.id)}
        found = self._repository.read_agent(self._id, self.member.agent_id)
        return {"agent": (found or SessionAgent.from_agent(self.member)).to_dict()}

    def remove(self, spans: list[Span]) -> None:
        rows = self._rows()
        places = [
            place
            for place, it in enumerate(rows)
            if any(
                a.row <= it.message_id and (b is None or it.message_id < b.row) for a, b in spans
            )
        ]
        if not places or not remove_rows(self.member, [rows[it].message_id for it in places]):
            return
        # A manager restores the messages after this many, so it must not count those that went.
        agent = self._repository.read_agent(self._id, self.member.agent_id)
        state = agent.conversation_manager_state
        if skipped := state.get("removed_message_count"):
            state["removed_message_count"] -= sum(place < skipped for place in places)
            self._repository.update_agent(self._id, agent)

    def put_back(self, before: Json, *, in_the_member_too: bool) -> None:
        if self.is_of_an_agent:
            self._repository.update_agent(self._id, SessionAgent.from_dict(before["agent"]))
            if in_the_member_too:
                internals.read_again(self.member)
        elif before["group"]:
            self.member.deserialize_state(before["group"])
            self._repository.update_multi_agent(self._id, self.member)

    def _rows(self) -> list[SessionMessage]:
        return internals.stored_messages(self.member) if self._has_rows else []


def remove_rows(agent: Agent, indexes: list[int]) -> bool:
    """False if they could only be blanked.

    A blank row holds a result of no tool use, which Strands leaves out when it restores an agent.
    """
    can_delete = internals.can_delete(internals.manager_of(agent))
    for index in reversed(indexes):
        if can_delete:
            internals.delete_message(agent, index)
        else:
            result = messages.error_result(_BLANK_ID, "This message was removed.")
            blank = {"role": "user", "content": [{"toolResult": result}], "tracking_id": _BLANK_ID}
            internals.rewrite(agent, index, blank)
    return can_delete


def is_blank(row: SessionMessage) -> bool:
    return row.to_message().get("tracking_id") == _BLANK_ID


def is_made_up(message: Any) -> bool:
    return str(message.get("tracking_id")).endswith(STANDS_IN)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]
