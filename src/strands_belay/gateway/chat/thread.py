"""A conversation as a chat client drives it: by sending its own list of messages again and again.

The conversation is the truth. A client's list says which turn its last user messages follow, and
answers open questions. A turn's run id is derived from the id of its user message, so a request
that is sent twice finds the run that it started.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi.sse import format_sse_event

from strands_belay.client import Run, listing
from strands_belay.contract import owners
from strands_belay.contract.errors import ConflictError, InvalidRequestError, NotFoundError
from strands_belay.contract.requests.marked_answers import mark_denials, with_shared_state
from strands_belay.contract.requests.request import as_blocks, prompt_of
from strands_belay.contract.views.models import ENDINGS, Turn
from strands_belay.contract.wire import Json, decode, to_json
from strands_belay.gateway.chat import copies
from strands_belay.gateway.chat.copies import digest
from strands_belay.gateway.chat.inputs import (
    Earlier,
    Said,
    Submission,
    Whole,
    as_import,
    last_of_the_user,
)
from strands_belay.gateway.chat.view import PREFIX, Part, TurnView
from strands_belay.gateway.middleware.paths import gateway_address
from strands_belay.gateway.schemas import OnDisconnect, check_addressable
from strands_belay.gateway.service import Service
from strands_belay.gateway.sse import EventStream
from strands_belay.history.conversations import last_to_join

_OF_A_CHAT = "chat-"


@dataclass(frozen=True)
class Regenerate:
    run: str | None = None
    """The turn whose reply the client has, if it says."""
    key: str | None = None
    """It is the same when the request is retried."""
    is_implied: bool = False
    """The client only ran the same messages again, as it would to reconnect."""


class Thread:
    def __init__(
        self, service: Service, agent: str, name: str, on_disconnect: OnDisconnect = "continue"
    ) -> None:
        try:
            self.name = check_addressable(name)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"Invalid id of the chat: {error}.") from None
        self._service, self._agent = service, agent
        self._belay = service.client
        self._stops_on_disconnect = on_disconnect == "stop"
        self._gateway = gateway_address(service.connection)

    # Finding and starting turns.

    async def submit(
        self,
        sent: Submission,
        *,
        is_edit: bool = False,
        regenerate: Regenerate | None = None,
        **options: Any,
    ) -> Run:
        """The turn for the user messages that end the client's list, started if need be."""
        last, first_id = sent.said[-1], self._first_id(sent.said[-1].id)
        options["context"] |= copies.context_for(sent.copy)
        start = partial(self._start, options)
        asks_again = regenerate is not None and not regenerate.is_implied
        if not (is_edit or asks_again) and await self._only_adds(sent):
            with suppress(ConflictError):
                if (run := await start(first_id, last.blocks)).is_new:
                    return run
        turn, blocks = await self._turn_of(last.id), list(last.blocks)
        follows = sent.earlier
        for earlier in reversed(sent.said[:-1]):
            if await self._turn_of(earlier.id):
                follows = [*follows, Earlier(earlier.id, "user", "")]
                break
            blocks[:0] = earlier.blocks
        if turn is None:
            await self._import(follows)
            cut = await self._first_turn_cut_from(follows, sent.whole)
            # A client that says that its list is whole means a lone message to replace the chat.
            if cut and (last_of_the_user(follows) or sent.whole != "stated"):
                await self._check_has_seen_all(sent)
            return await start(first_id, blocks, replace=cut)
        if as_blocks(turn.prompt or []) != as_blocks(prompt_of(blocks)):
            id = f"{first_id}-edit-{digest(turn.run_id, repr(blocks))}"
        elif regenerate and not await self._is_retried(regenerate, turn, last):
            id = f"{first_id}-again-{digest(regenerate.key or turn.run_id)}"
        else:
            id = turn.run_id
        if id == turn.run_id:
            return await self._readable(id)
        await self._check_has_seen_all(sent, having=turn.run_id)
        return await start(id, blocks, replace=turn.run_id)

    async def _check_has_seen_all(self, sent: Submission, having: str | None = None) -> None:
        """A replacement drops every later turn, which must not be the work of another tab."""
        async with aclosing(self._newest_first()) as turns:
            newest = await anext((it.run_id async for it in turns if it.prompt), None)
        if newest is None or newest == having or copies.has_loaded(sent.copy, newest):
            return
        with suppress(NotFoundError):
            state = (await self._service.reader(self._belay.get(newest)).opening()).state
            # A turn from the console inherits the context of the one before it.
            if newest.startswith(_OF_A_CHAT) and copies.has_sent(sent.copy, state.context):
                return
        if sent.earlier or having:
            raise ConflictError(
                "This page lacks the chat's newest turns, which may be another tab's, and they "
                "would be dropped. Reload the chat, and send it again."
            )
        raise ConflictError(
            "This would replace the whole chat, which may be another tab's. Reload the chat or "
            "begin a new one. To allow edits of a first message, add ?history=whole to the address."
        )

    async def _only_adds(self, sent: Submission) -> bool:
        """Nearly every request is one new message after the last turn, and needs no other read."""
        if len(sent.said) > 1 or sent.said[0].id.startswith(PREFIX):
            return False
        if (before := last_of_the_user(sent.earlier)) is None:
            return not (sent.whole or sent.earlier)
        await self._service.conversation(self.name, "read")
        with suppress(NotFoundError):
            newest = await self._last_to_join()
            return newest is not None and self.is_message_of(newest.id, before.id)
        return False

    async def _import(self, earlier: list[Earlier]) -> None:
        """A chat that does not exist yet takes the text of the client's messages as its past."""
        if not (past := as_import(earlier)):
            return
        with suppress(NotFoundError):
            await (await self._service.conversation(self.name, "read")).latest()
            return
        await self._service.find_agent(self._agent)
        # A retry of this request may be creating it too.
        with suppress(ConflictError):
            await (await self._service.conversation(self.name, "create")).create(past)

    async def _first_turn_cut_from(self, earlier: list[Earlier], whole: Whole) -> str | None:
        """A client edits by cutting its list short, so the turns past its end are replaced."""
        before = last_of_the_user(earlier)
        if before is None and not whole:
            return None
        following = None
        async with aclosing(self._newest_first()) as turns:
            async for turn in turns:
                if before and self._is_prompt_of(turn, before):
                    return following
                # A resume has no prompt, and belongs to the turn before it.
                following = turn.run_id if turn.prompt else following
        if before is None:
            return following
        if following and earlier[-1].id.startswith(PREFIX):
            raise ConflictError(
                "This message follows a reply that has since been replaced. Reload the chat."
            )
        return None

    def _is_prompt_of(self, turn: Turn, message: Earlier) -> bool:
        """An imported turn has no run whose id could tell."""
        is_imported = not turn.agent and bool(message.text) and isinstance(turn.prompt, str)
        has_its_text = is_imported and str(turn.prompt).endswith(message.text)
        return has_its_text or self.is_message_of(turn.run_id, message.id)

    async def _is_retried(self, regenerate: Regenerate, turn: Turn, said: Said) -> bool:
        """Whether the request asks for no new reply. A regenerate with a key has its id to tell."""
        if regenerate.run:
            return regenerate.run != turn.run_id
        is_open = turn.status not in ENDINGS
        if not regenerate.is_implied:
            return not regenerate.key and "-again-" in turn.run_id and is_open
        if is_open or said.id.startswith(PREFIX):
            return is_open
        for id in {turn.run_id, self._first_id(said.id)}:
            with suppress(NotFoundError):
                opening = await self._service.reader(await self._readable(id)).opening()
                match opening.state.context:
                    case {"agui": {"run_id": key}} if key != regenerate.key:
                        continue
                # With no record of the request, a second run could repeat a payment.
                return True
        return False

    async def turn(self, run_id: str) -> Run:
        run = await self._readable(run_id)
        state = (await self._service.reader(run).opening()).state
        if state.conversation != owners.qualify(self._belay.owner, self.name):
            raise NotFoundError(f"The chat {self.name!r} has no turn {run_id!r}.")
        return run

    async def newest(self, *, even_if_ended: bool) -> Run | None:
        if open := await self._open_turns():
            return await self._readable(open[-1].id)
        with suppress(NotFoundError):
            conversation = await self._service.conversation(self.name, "read")
            if even_if_ended and (run := await conversation.latest()):
                await run.progress()  # It may have left Temporal's retention.
                return await self._readable(run.id)
        return None

    async def stop(self) -> list[str]:
        """Stop the turns that are open, and give their ids."""
        runs = [await self._service.run("stop", it.id) for it in await self._open_turns()]
        return [run.id for run in reversed(runs) if await run.stop("The user stopped it.")]

    async def history(self) -> list[tuple[Turn, TurnView]]:
        """Every turn, oldest first. A chat that does not exist yet has none."""
        conversation = await self._service.conversation(self.name, "read")
        turns: dict[str, Turn] = {}
        with suppress(NotFoundError):
            turns = {turn.run_id: turn async for turn in conversation.turns()}
        if (unseen := await self._newest_request()) and unseen.status not in ENDINGS:
            turns.setdefault(unseen.run_id, unseen)
        return [
            (turn, TurnView.of_ended_turn(turn, self._gateway))
            if turn.status in ENDINGS
            else (turn, await self.caught_up(self._belay.get(turn.run_id)))
            for turn in turns.values()
        ]

    async def shared_state(self) -> Json:
        conversation = await self._service.conversation(self.name, "read")
        with suppress(NotFoundError):
            return await conversation.shared_state()
        return {}

    def is_message_of(self, run_id: str, message_id: str) -> bool:
        """Whether that user message is the prompt of that turn."""
        is_loaded = copies.is_loaded_from(message_id, run_id)
        return is_loaded or run_id.startswith(self._first_id(message_id))

    def _first_id(self, message_id: str) -> str:
        return _OF_A_CHAT + digest(self._belay.task_queue, self.name, message_id, size=24)

    async def _start(
        self, options: Json, id: str, blocks: list[Json], replace: str | None = None
    ) -> Run:
        run = await self._service.start(
            self._agent,
            prompt_of(blocks),
            id=id,
            conversation=self.name,
            replace=replace,
            if_busy="queue" if replace else "interrupt",
            stop_on_disconnect=self._stops_on_disconnect,
            **options,
        )
        await self._readable(run.id)
        return run

    async def _readable(self, id: str) -> Run:
        stops = self._stops_on_disconnect
        return await self._service.run_to_watch(id, stop_on_disconnect=stops)

    async def _turn_of(self, message_id: str) -> Turn | None:
        async with aclosing(self._newest_first()) as turns:
            async for turn in turns:
                if self.is_message_of(turn.run_id, message_id):
                    return turn
        return None

    async def _newest_first(self) -> AsyncGenerator[Turn]:
        conversation = await self._service.conversation(self.name, "read")
        newest = await self._newest_request()
        unseen = newest if newest and newest.status not in ENDINGS else None
        if unseen:
            yield unseen
        with suppress(NotFoundError):
            async for turn in listing.everything(conversation.turns_page, size=50):
                if not unseen or turn.run_id != unseen.run_id:
                    yield turn

    async def _newest_request(self) -> Turn | None:
        """The conversation lists a turn only once a worker has seen it."""
        with suppress(NotFoundError):
            if run := await self._last_to_join():
                story = await self._service.reader(run).story(whole=False)
                state, prompt = story.state, decode(story.prompt)
                return Turn(run_id=run.id, agent=state.agent, status=state.status, prompt=prompt)
        return None

    async def _last_to_join(self) -> Run | None:
        belay = self._belay
        name = owners.qualify(belay.owner, self.name)
        id = await last_to_join(belay.client, belay.task_queue, name)
        return None if id is None else belay.get(id.removeprefix(owners.prefix(belay.owner)))

    async def _open_turns(self) -> list[Run]:
        conversation = await self._service.conversation(self.name, "read")
        runs: list[Run | None] = []
        with suppress(NotFoundError):
            newest = await self._last_to_join()
            runs = [await conversation.latest(), newest]
        found = []
        for run in {run.id: run for run in runs if run}.values():
            with suppress(NotFoundError):
                if (await run.progress()).status not in ENDINGS:
                    found.append(run)
        return found

    # Reading and answering one turn.

    def view(self, run: Run) -> TurnView:
        return TurnView(run.id, self._gateway, is_operator=self._belay.owner is None)

    async def caught_up(self, run: Run) -> TurnView:
        view = self.view(run)
        if not run.is_new:
            async for _ in self.changes(run, view, follow=False):
                pass
        return view

    async def changes(
        self, run: Run, view: TurnView, *, follow: bool
    ) -> AsyncGenerator[list[Part]]:
        """Feed the view up to the present. With `follow`, go on until its turn is over instead."""
        async with aclosing(self._service.fanout.watch(run, view.cursor, follow=follow)) as frames:
            async for frame in frames:
                yield view.feed(frame.event)
                if follow and view.is_over and (view.result or frame.event.interrupts):
                    return

    async def answer(self, view: TurnView, given: Json, state: Json | None = None) -> bool:
        """Send the answers to questions that are open. True if the run will have news of them."""
        answers = mark_denials(given, [it.interrupt for it in view.questions.values()])
        if not answers:
            return False
        first = next(iter(answers))
        answers[first] = with_shared_state(answers[first], state)
        run = await self._service.run("respond", view.run_id)
        # Another window may have answered first, and its answer stands.
        with suppress(ConflictError):
            await run.respond(answers)
        return True

    async def abandon(self, view: TurnView) -> bool:
        run = await self._service.run("stop", view.run_id)
        await run.stop("The user cancelled its question.")
        return True

    def response(
        self,
        run: Run | None,
        events: AsyncGenerator[Json | str],
        headers: dict[str, str] | None = None,
    ) -> EventStream:
        async def encoded() -> AsyncGenerator[bytes]:
            async with aclosing(events):
                async for it in events:
                    yield format_sse_event(data_str=it if isinstance(it, str) else to_json(it))

        stops = self._stops_on_disconnect
        stop = partial(self._service.stop_after_disconnect, run) if run and stops else None
        return EventStream(encoded(), stop, headers)
