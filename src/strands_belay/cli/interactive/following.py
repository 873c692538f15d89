"""Follows a run and its child runs to the end, on a screen."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from strands_belay.cli import exits, output
from strands_belay.cli.interactive.questions import Questioner
from strands_belay.cli.interactive.stalls import report_stalls
from strands_belay.cli.render import formatting
from strands_belay.cli.render.printer import EventPrinter
from strands_belay.cli.render.screen import Screen, open_screen
from strands_belay.cli.render.tree import Node
from strands_belay.cli.runtime.lifetime import first_of
from strands_belay.cli.runtime.session import CommandSession
from strands_belay.client import Belay, Run
from strands_belay.contract.errors import BelayError
from strands_belay.contract.views.models import ENDINGS, Event, RunResult

# Following a child holds a long poll. Children past this many show only their parent's view.
_CHILDREN_AT_ONCE = 32


class Follower:
    def __init__(
        self, session: CommandSession, run: Run, *, text: bool = True, live: bool = True
    ) -> None:
        self.screen = open_screen(live=live)
        self.questions = Questioner(session, self.screen)
        self._session, self._run = session, run
        self._printer = EventPrinter(self.screen, text=text)
        self._child_slots = asyncio.Semaphore(_CHILDREN_AT_ONCE)
        self._children: dict[str, asyncio.Task[None]] = {}

    async def follow(
        self,
        *beside: Coroutine[Any, Any, None],
        has_worker: bool = False,
        on_event: Callable[[Event], None] = lambda event: None,
    ) -> RunResult | None:
        """The run's result, or None if one of the coroutines in `beside` returns first."""
        stalls = report_stalls(
            self._session,
            self._run.id,
            lambda stall: self.screen.note(stall, "yellow"),
            has_worker=has_worker,
        )
        with self.screen.showing():
            try:
                return await first_of(self._read(on_event), stalls, self.screen.animate(), *beside)
            finally:
                for task in self._children.values():
                    task.cancel()
                await asyncio.gather(*self._children.values(), return_exceptions=True)

    async def _read(self, on_event: Callable[[Event], None]) -> RunResult | None:
        result = None
        async for event in self._run.events():
            self._feed(self._session.belay, self._run.id, self.screen.tree, event)
            self._printer.feed(event)
            on_event(event)
            result = event.result
        if self._children:
            # A child's last events can arrive after its parent's.
            await asyncio.wait(self._children.values(), timeout=1)
        return result or await self._run.result()

    def _feed(self, belay: Belay, id: str, node: Node, event: Event) -> None:
        node.feed(event)
        self.questions.feed(belay, id, event)
        if event.child and (child := event.child.id) and child not in self._children:
            self._children[child] = asyncio.create_task(self._read_child(child, node.at(child)))

    async def _read_child(self, id: str, node: Node) -> None:
        own = self._session.belay
        source = own.get(id)._reader.source
        # A child that cannot be read keeps the status that its parent gives it.
        with suppress(BelayError):
            async with self._child_slots:
                if node.status in ENDINGS:
                    return
                found = await source.description()
                belay = Belay(own.client, task_queue=found.task_queue, owner=own.owner)
                async for event in belay.get(id).events():
                    self._feed(belay, id, node, event)


async def watch_run(session: CommandSession, run: Run, *, json: bool = False) -> int:
    """Follow a run, which Ctrl-C does not stop. With `json`, each event is a line of stdout."""
    follower = Follower(session, run, text=not json, live=not json)

    def on_event(event: Event) -> None:
        if json:
            output.write_json(event.wire())

    try:
        result = await follower.follow(follower.questions.announce(), on_event=on_event)
    except asyncio.CancelledError:
        output.note(f"The run goes on. Stop it with: {session.command('stop', run.id)}")
        raise
    assert result
    return report_ending(session, result)


async def stop_on_ctrl_c(run: Run, ctrl_c: asyncio.Event, screen: Screen) -> None:
    """It never returns, so that the caller follows the run until that has stopped."""
    await ctrl_c.wait()
    await run.stop("Ctrl-C")
    await asyncio.sleep(1)
    screen.note("Stopping. Ctrl-C again leaves at once.", "yellow")
    await asyncio.Event().wait()


def report_ending(session: CommandSession, result: RunResult, *, stack: bool = False) -> int:
    """Say how the run ended, and return the exit code for that ending."""
    for line in formatting.ending(result):
        output.note(line)
    if result.error_stack and stack:
        output.note_lines(result.error_stack)
    elif result.error_stack:
        output.note(f"See the traceback with: {session.command('result', result.id, '--stack')}")
    return exits.of(result)
