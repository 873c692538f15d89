"""A handle on a conversation."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any

from strands_belay.client import deleting, listing
from strands_belay.client.run import Run
from strands_belay.client.starting import checked_name
from strands_belay.contract import names, owners, sizes
from strands_belay.contract.conversations import Close, TurnQueue
from strands_belay.contract.errors import ConflictError, InvalidRequestError, NotFoundError
from strands_belay.contract.journal import repairs
from strands_belay.contract.journal.state import (
    FORMAT,
    ROOT,
    SHARED,
    AgentRecord,
    Checkpoint,
    Position,
)
from strands_belay.contract.requests.request import Author
from strands_belay.contract.requests.validity import read_import
from strands_belay.contract.views import readings
from strands_belay.contract.views.models import Turn
from strands_belay.contract.wire import Json, decode, encode, size_of
from strands_belay.history import format1, log, turns
from strands_belay.history.conversations import (
    StoredConversation,
    read_conversation,
    source_of,
    start_conversation,
)
from strands_belay.history.pages import Pages
from strands_belay.history.runs import RunReader
from strands_belay.history.source import translate_rpc_errors

if TYPE_CHECKING:
    from strands_belay.client.belay import Belay

_PAGE_BYTES = 8 * sizes.MIB

_Place = tuple[Position | None, int]
"""Where a walk back through the turns goes on: a record, and how many turns to pass over."""


class Conversation:
    """The runs that were started with one `conversation=`. The first of them creates it.

    Nothing here needs a worker, except that a close takes effect when one sees it.
    """

    def __init__(self, belay: "Belay", name: str) -> None:
        self.name = checked_name(name, "conversation")
        self._belay, self._qualified = belay, owners.qualify(belay.owner, name)
        self._client, self._task_queue, self._owner = belay.client, belay.task_queue, belay.owner

    def __repr__(self) -> str:
        return f"Conversation({self.name!r})"

    async def create(self, messages: Sequence[Mapping[str, Any]] = ()) -> None:
        """Create it with these Strands messages as its past. It must not exist yet."""
        if owners.prefix_of(self._qualified) != owners.prefix(self._owner):
            raise InvalidRequestError("To create an owner's conversation, use as_owner.")
        said = await asyncio.to_thread(self._checked, messages)
        exists = ConflictError(
            f"The conversation {self.name!r} exists already. Delete it, or choose another name."
        )
        source = await source_of(self._client, self._task_queue, self._qualified)
        if await source.describe():
            raise exists
        context = log.Context()
        if said:
            # The log comes first, so that the conversation never exists without its past.
            imported = Checkpoint(agents={ROOT: AgentRecord(messages=said)}, format=FORMAT)
            pages = Pages(self._client, self._task_queue, self._qualified)
            record = turns.record_of_import(repairs.next_turn(imported))
            context = await log.append(pages, context, record)
        queue = TurnQueue(name=self._qualified, owner=self._owner, head=context.base())
        with translate_rpc_errors(source.what):
            if not await start_conversation(self._client, self._task_queue, queue):
                raise exists

    async def messages(self) -> list[Json]:
        """What the agent remembers of every turn so far, as Strands messages."""
        state = await self._read()
        if (running := state.memo.latest) and running in state.memo.open:
            with suppress(NotFoundError):
                run = await RunReader(self._client, running).state()
                if readings.is_worth_keeping(run):
                    return list(decode(repairs.valid_messages(run.checkpoint)))
        checkpoint = (await state.context()).checkpoint
        return list(decode(turns.without_filler(repairs.valid_messages(checkpoint))))

    async def turns(self) -> AsyncIterator[Turn]:
        """Every turn that has not been replaced, oldest first. Open ones are included."""
        for turn in reversed([turn async for turn, _ in self._newest_first((None, 0))]):
            yield turn

    async def turns_page(
        self, *, size: int = 50, token: str | None = None
    ) -> tuple[list[Turn], str | None]:
        """Up to `size` turns, newest first, and the token for older ones if there are any.

        A page of large turns is shorter. The first page also holds every open turn.
        """
        listing.check_page_size(size)
        found: list[Turn] = []
        held = 0
        async with aclosing(self._newest_first(_place_in(token))) as walk:
            async for turn, place in walk:
                if place and (len(found) >= size or held > _PAGE_BYTES):
                    return found, _token_for(place)
                found.append(turn)
                held += size_of(turn.wire())
        return found, None

    async def latest(self) -> Run | None:
        """The turn that is running, or else the last one."""
        id = (await self._read()).memo.latest
        return None if id is None else Run(self._belay, self._belay._known_as(id))

    async def shared_state(self) -> Json:
        """The agent's `state["shared"]`, as the turns that have ended left it."""
        root = (await (await self._read()).context()).checkpoint.record_of(ROOT)
        shared = decode(root.values.get(f"state.{SHARED}"))
        return shared if isinstance(shared, dict) else {}

    async def close(self, *, stop: bool = False) -> None:
        """Take no more turns. Once the last has ended, Temporal's retention applies.

        The running turn and the queued ones still run, and one that waits for an approval goes on
        waiting, unless `stop` is set.
        """
        source = (await self._read()).source
        close = Close(stop=stop, by=Author.of_client(self._owner, self._belay._operator).name)
        with suppress(NotFoundError):
            await source.signal(names.CLOSE, close.wire())

    async def delete(self, *, wait: bool = True) -> bool:
        """Stop its turns, then remove it, its runs and theirs. False if there was nothing.

        Call it again if it raises. With `wait=False` it returns once Temporal has accepted every
        removal, which that can take a minute to carry out.
        """
        return await deleting.delete(self._client, self._task_queue, self._qualified, wait=wait)

    async def _read(self) -> StoredConversation:
        return await read_conversation(self._client, self._task_queue, self._qualified)

    def _checked(self, messages: Any) -> list[Json]:
        said: list[Json] = encode(messages)
        read_import(said)
        if self._client.data_converter.external_storage is None:
            weights = [size_of(message) for message in said]
            for position, weight in enumerate(weights):
                sizes.check_message(weight, f"messages[{position}]")
            sizes.check_conversation(sum(weights))
        return said

    async def _newest_first(self, start: _Place) -> AsyncGenerator[tuple[Turn, _Place | None]]:
        """Each turn, with the place where a walk would begin with it. An open turn has none."""
        state = await self._read()
        if start == (None, 0):
            for turn in reversed(await self._open_turns(state)):
                yield owners.seen_by(self._owner, turn), None
        first, passed = start
        if first is None and (passed or not state.memo.has_log):
            # Format 1 has no positions, so its places count back from the last turn.
            records = [record async for record in format1.records(state.source)]
            older = [turn for record in records for turn in turns.turns_in(record)][::-1]
            # The count is offset by one, to tell the place of the last turn from the start.
            for number, turn in list(enumerate(older, 1))[max(passed - 1, 0) :]:
                yield turn, (None, number)
            return
        async with aclosing(state.pages.lineage(first or state.memo.head)) as lineage:
            async for position, record, _ in lineage:
                for number, turn in list(enumerate(turns.turns_in(record)[::-1]))[passed:]:
                    yield owners.seen_by(self._owner, turn), (position, number)
                passed = 0

    async def _open_turns(self, state: StoredConversation) -> list[Turn]:
        found = []
        for id in state.memo.open:
            with suppress(NotFoundError):
                story = await RunReader(self._client, id).story(whole=True)
                # A turn that waited when the memo was read may have begun since, on a later base.
                earlier = story.state.earlier
                parent = log.Context(checkpoint=earlier) if earlier else await state.context()
                found += turns.turns_in(turns.record_of_run(story, parent))
        return found


def _token_for(place: _Place) -> str:
    position, passed = place
    page, key = (position.page, position.key) if position else (0, "")
    return listing.token_of(f"{page}:{key}:{passed}".encode())


def _place_in(token: str | None) -> _Place:
    if not token:
        return None, 0
    with suppress(ValueError):
        page, key, passed = listing.position_in(token).decode().split(":")
        return Position(page=int(page), key=key) if key else None, abs(int(passed))
    raise InvalidRequestError("The page token is not one that a listing gave.")
