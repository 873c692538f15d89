"""Makes a session's store follow the edits and the delete of a conversation.

A note in the store lists where each turn's writes begin. So exactly those of a turn that was
replaced or deleted can be taken out, even where other conversations share the session.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from itertools import zip_longest

from temporalio.client import Client

from strands_belay.contract.journal.state import State
from strands_belay.engine.internals import session_internals as internals
from strands_belay.engine.state.session_stores import RunStart, SessionStore, digest
from strands_belay.history import log
from strands_belay.history.conversations import memo_of, source_of
from strands_belay.history.pages import Pages


async def begin_turn(
    store: SessionStore, client: Client, task_queue: str, state: State, *, is_from_the_store: bool
) -> None:
    """Take out the turns that this one replaces, and note where this one begins."""
    starts = await asyncio.to_thread(_read, store)
    new = RunStart(run=digest(state.id), conversation=digest(state.conversation or ""))
    replaced: list[RunStart] = []
    if not state.conversation:
        if not starts or not starts[-1].conversation:
            return
        new = RunStart(run=new.run)
    else:
        pages = Pages(client, task_queue, state.conversation)
        own = [it for it in starts if it.conversation == new.conversation]
        if own and own[-1].run == new.run:
            return  # An earlier attempt has done this.
        if own and own[-1].run == digest((await log.read_context(pages, state.base)).origin):
            created_at = own[-1].created_at
        else:
            created_at = await _created_at(pages)
            replaced = await _replaced(
                [it for it in own if it.created_at == created_at], pages, state
            )
        new = new.model_copy(update={"created_at": created_at})

    def write() -> None:
        kept = _take_out(store, starts, replaced.__contains__, reread=is_from_the_store)
        place = store.position(resumes=state.resumes)
        follows_its_own = bool(kept) and _conversation(kept[-1]) == _conversation(new)
        if new.conversation and (is_from_the_store or not follows_its_own):
            place["before"] = store.keep(state.id, is_from_the_store=is_from_the_store)
        start = new.model_copy(update=place)
        # The store's end moves back when rows are removed, and no start may lie beyond it.
        kept = [it.model_copy(update={"row": min(it.row, start.row)}) for it in kept]
        _write(store, [*kept, start])
        if replaced:
            store.forget_all_but([*kept, start])

    await asyncio.to_thread(write)


def remove_conversation(store: SessionStore, conversation: str, created_at: float) -> None:
    starts, gone = _read(store), (digest(conversation), created_at)
    kept = _take_out(store, starts, lambda it: _conversation(it) == gone, reread=True)
    if kept != starts:
        _write(store, kept)
    store.forget_all_but(kept)


def _take_out(
    store: SessionStore, starts: list[RunStart], goes: Callable[[RunStart], bool], *, reread: bool
) -> list[RunStart]:
    """Return the starts that are left. With `reread`, the member has what the store had."""
    spans = [(it, next) for it, next in zip_longest(starts, starts[1:]) if goes(it)]
    if not spans:
        return starts
    store.remove(spans)
    kept: list[RunStart] = []
    first: RunStart | None = None
    """The first of those that go, since the last one that stays."""
    for start in starts:
        if goes(start):
            first = first or start
            continue
        if first and first.before and start.before:
            # To take this one out later must not bring back what goes now.
            start = start.model_copy(update={"before": first.before})
        kept, first = [*kept, start], None
    if first and first.before:
        store.put_back(first.before, in_the_member_too=reread)
    elif first and store.is_of_an_agent:
        internals.save(store.member)  # The journal has restored it to before that turn.
    return kept


async def _replaced(own: list[RunStart], pages: Pages, state: State) -> list[RunStart]:
    """Those that come after the last one which is still among the turns before this."""
    places = {it.run: place for place, it in enumerate(own)}
    async with aclosing(pages.lineage(state.base if own else None)) as records:
        async for _, record, _ in records:
            if record.turn and (place := places.get(digest(record.turn.run))) is not None:
                return own[place + 1 :]
    return own


async def _created_at(pages: Pages) -> float:
    source = await source_of(pages.client, pages.task_queue, pages.conversation)
    description = await source.describe()
    return (await memo_of(description)).created_at if description else 0


def _conversation(start: RunStart) -> tuple[str, float]:
    return start.conversation, start.created_at


def _read(store: SessionStore) -> list[RunStart]:
    note = store.read_note(f"turns-{store.name}")
    return [RunStart.model_validate(it) for it in note.get("starts", ())]


def _write(store: SessionStore, starts: list[RunStart]) -> None:
    store.write_note(f"turns-{store.name}", {"starts": [it.wire() for it in starts]})
