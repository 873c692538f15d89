"""Shows the questions of a run and its children, and asks them where there is a keyboard."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from strands_belay.cli import output
from strands_belay.cli.interactive.keyboard import CtrlC, Keyboard
from strands_belay.cli.render import formatting
from strands_belay.cli.render.screen import Screen
from strands_belay.cli.runtime.lifetime import first_of
from strands_belay.cli.runtime.options import parse_json
from strands_belay.cli.runtime.session import CommandSession
from strands_belay.client import Belay
from strands_belay.contract.errors import ConflictError, InvalidRequestError
from strands_belay.contract.requests.marked_answers import mark_a_typed_no
from strands_belay.contract.views.models import Event, Interrupt
from strands_belay.contract.wire import Json


class Questioner:
    def __init__(
        self, session: CommandSession, screen: Screen, command: Callable[[str], str] | None = None
    ) -> None:
        """`command` gives the command that answers a question, if that is not `belay respond`."""
        self._session, self._screen, self._own_command = session, screen, command
        self._unshown: asyncio.Queue[tuple[Belay, str, Interrupt]] = asyncio.Queue()
        self._open: dict[str, dict[str, asyncio.Event]] = {}
        """By run and question. The event is set once the question needs no answer."""

    def feed(self, belay: Belay, id: str, event: Event) -> None:
        if event.type not in ("waiting", "answered", "stopping", "finished"):
            return
        asked = {question.id: question for question in event.interrupts or []}
        known = self._open.setdefault(id, {})
        for settled in known.keys() - asked.keys():
            known.pop(settled).set()
        for question in asked.values():
            if question.id not in known:
                known[question.id] = asyncio.Event()
                self._unshown.put_nowait((belay, id, question))

    async def announce(self) -> None:
        while True:
            belay, id, question, _ = await self._next()
            self._screen.note(formatting.question(question), "bold yellow")
            self._screen.note(f"Answer with: {self._command(belay, id, question)}", "")

    async def ask(self, keyboard: Keyboard, ctrl_c: asyncio.Event, *flags: str) -> None:
        """Returns if the input ends with a question open. `flags` go in the command it suggests."""
        while True:
            belay, id, question, settled = await self._next()
            with self._screen.paused():
                keyboard.discard_typeahead()
                output.note(formatting.question(question))
                try:
                    goes_on = await first_of(_answer(keyboard, belay, id, question), settled.wait())
                except CtrlC:
                    ctrl_c.set()
                    await settled.wait()
                    continue
            if not goes_on:
                command = self._command(belay, id, question, *flags)
                self._screen.note(f"The run waits. Answer with: {command}", "")
                return

    async def _next(self) -> tuple[Belay, str, Interrupt, asyncio.Event]:
        while True:
            belay, id, question = await self._unshown.get()
            # Events are read from the first, and most old questions have had their answer.
            if settled := self._open[id].get(question.id):
                waiting = (await belay.get(id).progress()).interrupts
                if any(it.id == question.id for it in waiting):
                    return belay, id, question, settled

    def _command(self, belay: Belay, id: str, question: Interrupt, *flags: str) -> str:
        if self._own_command:
            return self._own_command(question.id)
        words = ("respond", id, question.id, "ANSWER", *flags)
        return self._session.command(*words, task_queue=belay.task_queue)


def as_typed(answers: Mapping[str, str], questions: Sequence[Interrupt]) -> Json:
    kinds = {it.id: it.kind for it in questions}
    # A question may be newer than the list, and a no must deny even then.
    return {id: _meaning(text, kinds.get(id, "interrupt")) for id, text in answers.items()}


def _meaning(text: str, kind: str) -> Any:
    """Belay's questions about budgets and outcomes take an object, which people type as JSON."""
    if kind in ("budget", "unknown_outcome") and text.lstrip()[:1] == "{":
        return parse_json(text, "The answer")
    return mark_a_typed_no(text) if kind == "interrupt" else text


async def _answer(keyboard: Keyboard, belay: Belay, id: str, question: Interrupt) -> bool:
    while (answer := await keyboard.line("answer> ")) is not None:
        try:
            await belay.get(id).respond(as_typed({question.id: answer}, [question]))
        except InvalidRequestError as error:
            output.note(str(error))
            continue
        except ConflictError as error:
            output.note(str(error))
        return True
    return False
