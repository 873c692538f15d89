"""Keeps the store of a Strands session manager in step with the journal.

A store cannot take a message back. So a manager's writes are held until the workflow has the same
messages, and a reply that asks for tools is held until its results are there too. An attempt
begins by finding what the journal has and the store lacks.

After a stop, the store gets the results and the reply that close the conversation. Their ids say
that they stand in for others, and a resume writes the real ones over them. A repository that cannot
delete gets a reply to tools' results only from the next turn.

A fork holds every write for good. `session_owners.py` and `session_turns.py` do what must come
before a run's first model call.

A store that drops messages' `tracking_id` is compared with the journal by content. A resume that
ends with no reply, as structured output does, removes the reply that closed the stopped turn.
"""

import asyncio
import copy
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from strands import Agent
from temporalio import activity

from strands_belay.app.spec import ProgramSpec
from strands_belay.contract import stores
from strands_belay.contract.journal import messages, repairs
from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.state import ROOT, AgentRecord
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.attempt.attempt import Attempt, wait_until_cancelled
from strands_belay.engine.attempt.lifecycle import ExitReason
from strands_belay.engine.internals import session_internals as internals
from strands_belay.engine.state import session_owners, session_turns
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.state.session_stores import (
    STANDS_IN,
    digest,
    is_blank,
    is_made_up,
    remove_rows,
    store_of,
)

_AS_ADDED = f"{stores.PREFIX}as_added"
_CHECK_SECONDS = 0.25

current_sessions: ContextVar["Sessions | None"] = ContextVar("belay_sessions", default=None)


class Sessions:
    """The sessions of one attempt's recorded members."""

    def __init__(self, attempt: Attempt) -> None:
        self.by_member: dict[int, MemberSession] = {}
        self._attempt = attempt

    def open(self, member: Any, source: str | None) -> None:
        """Call it before the member is restored. A finished call has no source to store from."""
        internals.hold_writes(internals.manager_of(member), _hold)
        if id(member) not in self.by_member:
            kind = AgentSession if isinstance(member, Agent) else MemberSession
            self.by_member[id(member)] = kind(self._attempt, member)
        self.by_member[id(member)].source = source

    async def enter(self) -> None:
        """Call it once the members are restored, so that no model is called if one is refused."""
        for session in list(self.by_member.values()):
            await session.enter()

    async def close_conversations(self, drafts: dict[str, str]) -> None:
        """After a stop. `drafts` is the text that each source had streamed."""
        for session in list(self.by_member.values()):
            if isinstance(session, AgentSession) and session.is_holding and session.writes:
                await session.close_conversation(drafts.get(session.source or "", ""))


class MemberSession:
    """That of a graph or a swarm. It is stored once, at the end, since Belay can resume it."""

    def __init__(self, attempt: Attempt, member: Any) -> None:
        self.source: str | None = None
        self.is_holding = False
        """The member is in a recorded invocation, or was when the attempt was interrupted."""
        self._attempt, self._member = attempt, member
        self._held: dict[str, Callable[[], Any]] = {}
        self._manager, self._store = internals.manager_of(member), store_of(member)
        self._client, self._has_entered = activity.client(), False

    @property
    def writes(self) -> bool:
        return self._has_entered and not self._attempt.state.is_fork

    async def enter(self) -> None:
        """Check whose session it is, and take the turns that were replaced out of its store."""
        if self._has_entered or self._attempt.replay:  # A replay holds every write for good.
            return
        attempt, client, state = self._attempt, self._client, self._attempt.state
        token = current_sessions.set(None)
        try:
            queue = attempt.task_queue
            await session_owners.claim(self._manager, self._store, client, queue, state.owner)
            if self._store and not state.is_fork:
                self._note_for_a_delete()
                await session_turns.begin_turn(
                    self._store, client, queue, state, is_from_the_store=self._is_from_the_store
                )
        except Exception as error:
            # Raised inside a tool, it would be a result, and what the store gave would be recorded.
            if isinstance(self._member, Agent):
                self._member.messages = []
            attempt.fail(error)
            await wait_until_cancelled()
        finally:
            current_sessions.reset(token)
        self._has_entered = True

    async def begin(self) -> None:
        await self.enter()
        self.is_holding = True

    def hold(self, name: str, write: Any) -> None:
        self._held[name] = write

    async def store(self, *, at_the_end: bool) -> bool:
        """False if the worker is shutting down, and the next attempt has to do it."""
        if not self.writes:
            return True
        if not await self._is_confirmed():
            return False
        await _unheld(lambda: self._write(at_the_end))
        self.is_holding = not at_the_end
        return True

    def _write(self, at_the_end: bool) -> None:
        held, self._held = self._held, {}
        for write in held.values() or ([lambda: internals.save(self._member)] * at_the_end):
            if inspect.iscoroutine(writing := write()):
                asyncio.run(writing)

    @property
    def _record(self) -> AgentRecord:
        return self._attempt.state.checkpoint.record_of(self.source or "")

    @property
    def _is_from_the_store(self) -> bool:
        return not Values(self._record.values).is_of_an_agent_that_ran

    def _note_for_a_delete(self) -> None:
        """A delete can reach the store only by calling the factory as this turn did."""
        attempt, state = self._attempt, self._attempt.state
        if not state.conversation or isinstance(attempt.spec, ProgramSpec):
            return
        key = stores.SESSION_USER + digest(f"{state.agent}\n{self._manager.session_id}")
        user = stores.SessionUser(run=state.id, agent=state.agent, context=state.context)
        with attempt.lock:
            if key not in Values.of(state.checkpoint, stores.SOURCE).stored:
                attempt.journal.add(Edit(source=stores.SOURCE, put={key: user.wire()}))

    async def _is_confirmed(self) -> bool:
        written = asyncio.wrap_future(self._attempt.journal.write_now())
        while not (await asyncio.wait([written], timeout=_CHECK_SECONDS))[0]:
            # A draining worker runs no workflow tasks, so the write might never be answered.
            if ExitReason.SHUTDOWN in self._attempt.lifecycle.exits:
                return False
        return True


class AgentSession(MemberSession):
    def __init__(self, attempt: Attempt, agent: Agent) -> None:
        super().__init__(attempt, agent)
        self._stored: list[Any] = [{**message} for message in agent.messages]
        """What the store has, as far as this attempt knows."""
        self._rows: list[Any] | None = None
        """What a repository had when the attempt first read it, with each message's index."""
        self._known: set[Any] = set()
        """The ids of the messages that are stored, or in `_unstored`."""
        self._unstored: list[Any] = []
        """Copies, since Strands stores a message as it is added, and later hooks may change it."""
        self._stand_ins: list[int] = []
        """The indexes of stored messages that the next real ones are to replace."""
        self._blanks: list[int] = []
        """Those of the rows after them, at the repository's end, whose messages were removed."""

    async def begin(self) -> None:
        """Call it once the agent has the journal's messages, if the journal has any."""
        await super().begin()
        said, is_from_the_store = self._member.messages, self._is_from_the_store
        if is_from_the_store and said and await self._awaits_a_reply(said):
            # The run that stored this ended with no worker there to close the conversation.
            said.append(messages.text_message("assistant", repairs.NO_REPLY))
        _name_new_messages(said)
        if self._rows is None and internals.can_rewrite(self._manager):
            await _unheld(self._read_rows)
        count = _count_stored(said, self._stored)
        if self._rows and count and not self._stand_ins:
            self._stand_ins = _stand_ins_after(said[:count], self._rows)
        if is_from_the_store:
            count = len(said) - (said[-1:] != [] and is_made_up(said[-1]) and count < len(said))
        self._known = {message["tracking_id"] for message in said}
        as_added = self._recorded_as_added()
        unstored = {
            it["tracking_id"]: as_added.get(it["tracking_id"]) or copy.deepcopy(it)
            for it in said[count:]
        }
        if removed := {id for id, it in as_added.items() if self._was_removed_unstored(it)}:
            in_order = {id: it for id, it in as_added.items() if id in removed or id in unstored}
            unstored = in_order | unstored
            self._known |= removed
        self._unstored = list(unstored.values())

    def as_added(self) -> Json:
        """Values for its record: the unstored messages that have changed since they were added.

        If the agent has dropped one, as `GoalLoop` can, they are all there to give their order.
        """
        if internals.saves_snapshots(self._manager) or not (self._unstored and self.writes):
            return {}
        live = {it.get("tracking_id"): it for it in self._member.messages}
        changed = list(self._unstored)
        if all(it["tracking_id"] in live for it in changed):
            changed = [it for it in changed if live[it["tracking_id"]] != it]
        return {_AS_ADDED: encode(changed, exact=True)} if changed else {}

    def _recorded_as_added(self) -> Json:
        return {it["tracking_id"]: it for it in decode(self._record.values.get(_AS_ADDED, []))}

    def _was_removed_unstored(self, message: Any) -> bool:
        """The agent has dropped it, and the store lacks it."""
        # A record outlasts the write that followed it, and only a repository shows all that it has.
        if self._rows is None and not Values(self._record.values).is_in_an_invocation:
            return False
        return message["tracking_id"] not in self._known and not _count_stored(
            [message], self._stored
        )

    def hold(self, name: str, write: Any) -> None:
        ids = [it["tracking_id"] for it in self._unstored]
        if name == internals.APPEND:
            self._add(write.args[0])
        elif name == internals.REDACT and (id := write.args[0].get("tracking_id")) in ids:
            self._unstored[ids.index(id)] = copy.deepcopy(write.args[0])
        else:
            super().hold(name, write)

    async def store(self, *, at_the_end: bool) -> bool:
        self._add_last_messages()
        has_writes = self._held or (self._unstored and not internals.saves_snapshots(self._manager))
        return await super().store(at_the_end=at_the_end) if has_writes or at_the_end else True

    async def close_conversation(self, draft: str) -> None:
        checkpoint, agent = self._attempt.state.checkpoint, self._member
        with self._attempt.lock:
            recorded = len(self._record.messages)
            said = decode(repairs.closed_messages(checkpoint, self.source or "", draft))
        can_replace = internals.can_rewrite(self._manager) or internals.saves_snapshots(
            self._manager
        )
        if not recorded or not await self._is_confirmed():
            return
        _name_new_messages(said)
        ids = {message["tracking_id"] for message in said[:recorded]} | {*self._recorded_as_added()}
        self._unstored = [it for it in self._unstored if it["tracking_id"] in ids]
        agent.messages = said if can_replace else said[:recorded]
        self._add_last_messages()
        if len(said) > recorded and not draft.strip() and self._cannot_take_back_the_reply(said):
            self._unstored.pop()
        self._held = {}
        await _unheld(lambda: self._write(at_the_end=True))

    def _cannot_take_back_the_reply(self, said: list[Any]) -> bool:
        """Whether the reply that closes `said` would be a new row which nothing can take back.

        A resume may end with the tools' results, and then has no message to put in that row.
        """
        return (
            internals.can_rewrite(self._manager)
            and not internals.can_delete(self._manager)
            and len(self._unstored) > len(self._stand_ins)
            and said[-1]["role"] == "assistant"
            and bool(messages.open_tool_uses(said[:-2]))
        )

    def _write(self, at_the_end: bool) -> None:
        ready = len(self._unstored) - bool(messages.open_tool_uses(self._unstored))
        for _ in range(ready):
            if free := self._stand_ins or self._blanks:
                internals.rewrite(self._member, free[0], self._unstored[0])
                index = free.pop(0)
                self._rows = [row for row in self._rows or () if row.message_id != index]
            else:
                self._manager.append_message(self._unstored[0], self._member)
            self._stored.append(self._unstored.pop(0))
        if at_the_end and self._stand_ins:  # The resumed turn was shorter than the stop's ending.
            remove_rows(self._member, self._stand_ins)
            self._stand_ins = []
            self._read_rows()
        last = self._member.messages[-1:]
        if at_the_end and self._store and last and last[0]["role"] == "user" and self._has_finished:
            self._store.write_note(self._ending, {"with": last[0].get("tracking_id")})
        super()._write(at_the_end)

    def _read_rows(self) -> None:
        rows = internals.stored_messages(self._member)
        self._rows = [row for row in rows if not is_blank(row)]
        self._stored = [row.to_message() for row in self._rows]
        last = self._rows[-1].message_id if self._rows else -1
        self._blanks = [row.message_id for row in rows if row.message_id > last]

    @property
    def _has_finished(self) -> bool:
        if self.source == ROOT:
            return self._attempt.state.checkpoint.answer is not None
        return not Values(self._record.values).is_in_an_invocation

    @property
    def _ending(self) -> str:
        """The name of the note which says that a turn was meant to end with a tool's results."""
        return f"ending-{self._store.name}" if self._store else ""

    def _add(self, message: Any) -> None:
        if message["tracking_id"] not in self._known:
            self._known.add(message["tracking_id"])
            self._unstored.append(copy.deepcopy(message))

    def _add_last_messages(self) -> None:
        """Belay adds some messages itself, such as a steer, and the manager is not told of them."""
        said = self._member.messages
        start = len(said)
        while start and said[start - 1].get("tracking_id") not in self._known:
            start -= 1
        _name_new_messages(said)
        for message in said[start:]:
            self._add(message)

    async def _awaits_a_reply(self, said: list[Any]) -> bool:
        """A turn that a tool or structured output ends has a result last, and awaits nothing."""
        names = [use["name"] for use in messages.open_tool_uses(said[:-1]).values()]
        results = [it["toolResult"] for it in messages.blocks_of(said[-1]) if "toolResult" in it]
        has_succeeded = any(it.get("status") != "error" for it in results)
        is_output = bool(names) and has_succeeded and not set(names) & set(self._member.tool_names)
        if said[-1]["role"] != "user" or is_output:
            return False
        note = await asyncio.to_thread(self._store.read_note, self._ending) if self._store else {}
        return bool(note.get("with", "") != said[-1].get("tracking_id"))


def unstored_as_added(agent: Agent) -> Json:
    sessions = current_sessions.get()
    session = sessions.by_member.get(id(agent)) if sessions else None
    return session.as_added() if isinstance(session, AgentSession) else {}


def _hold(name: str, write: Any) -> bool:
    sessions = current_sessions.get()
    for argument in [*write.args, *write.keywords.values()] if sessions else ():
        assert sessions
        session = sessions.by_member.get(id(own(argument)))
        if session and session.is_holding:
            session.hold(name, write)
            return True
    return False


async def _unheld(function: Callable[[], Any]) -> Any:
    """Run it in a thread, since a store may be slow, and let the manager's writes through."""

    def run() -> Any:
        current_sessions.set(None)
        return function()

    return await asyncio.to_thread(run)


def _name_new_messages(said: list[Json]) -> None:
    for index, message in enumerate(said):
        if "tracking_id" not in message:
            before = said[index - 1]["tracking_id"] if index else ""
            message["tracking_id"] = before + STANDS_IN


def _count_stored(said: list[Any], stored: list[Any]) -> int:
    """How many of the first messages in `said` the store has. Without ids, contents must do."""
    ids = {message.get("tracking_id") for message in stored}
    count = max((n + 1 for n, it in enumerate(said) if it["tracking_id"] in ids), default=0)
    if all("tracking_id" in message for message in stored[-1:]):
        return count
    ours, theirs = ([(it["role"], it["content"]) for it in each] for each in (said, stored))
    if any(theirs[start : start + len(ours)] == ours for start in range(len(theirs))):
        return len(ours)  # The store also has what a program's later calls added.
    for count in range(len(ours), 0, -1):
        overlap = min(count, len(theirs))
        if ours[count - overlap : count] == theirs[-overlap:]:
            return count
    return 0


def _stand_ins_after(said: list[Json], stored: list[Any]) -> list[int]:
    """Where the store has messages that a stop made up, after the last of `said`.

    An earlier attempt may have replaced the first of them, so they can be named for the one before.
    """
    message, ids = said[-1], [str(it.to_message().get("tracking_id")) for it in stored]
    prefixes = tuple(it["tracking_id"] + STANDS_IN for it in said[-2:])
    start = ids.index(message["tracking_id"]) + 1 if message["tracking_id"] in ids else 0
    found = [
        it for it, id in zip(stored[start:], ids[start:], strict=True) if id.startswith(prefixes)
    ]
    if found and found[-1] is not stored[-1]:
        # Another run has used the session since, so only a tool's results can go in their place.
        found = found[:1] if messages.open_tool_uses([message]) else []
    return [it.message_id for it in found]
