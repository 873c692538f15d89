"""One `belay exec` command: it starts or carries on a script's run, and follows it to its end."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from strands_belay.cli import exits, output
from strands_belay.cli.interactive.following import stop_on_ctrl_c
from strands_belay.cli.interactive.keyboard import Keyboard
from strands_belay.cli.interactive.questions import Questioner, as_typed
from strands_belay.cli.interactive.stalls import report_stalls
from strands_belay.cli.render import formatting
from strands_belay.cli.render.screen import Screen
from strands_belay.cli.runtime.lifetime import catching_ctrl_c, first_of
from strands_belay.cli.runtime.session import CommandSession
from strands_belay.cli.scripts import stdin
from strands_belay.cli.scripts.runs import AGENT, ScriptRuns
from strands_belay.cli.scripts.script import Script
from strands_belay.cli.scripts.stdout import ScriptOutput
from strands_belay.client import Run
from strands_belay.contract.errors import ConflictError
from strands_belay.contract.journal.state import WORKER_LOST
from strands_belay.contract.views.models import ENDINGS, Progress, RunResult
from strands_belay.engine.runner.exits import cut_drains_short
from strands_belay.plugin import BelayPlugin
from strands_belay.worker import App, working

# A script starts from its top after a missed heartbeat, so that is made rare.
_HEARTBEAT_TIMEOUT = timedelta(seconds=30)
_ROLLOVER_AFTER = 1000


class _ScriptScreen(Screen):
    """Notes on stderr, which start on a line of their own where the script shares a terminal."""

    def __init__(self, stdout: ScriptOutput) -> None:
        super().__init__()
        self._stdout = stdout

    def note(self, text: str, style: str = "dim") -> None:
        self.end_line()
        output.note(text)

    def end_line(self) -> None:
        if self._stdout.closed:
            return
        if self._stdout.isatty() and sys.stderr.isatty():
            self._stdout.break_line()
        self._stdout.flush_quietly()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.end_line()
        yield


class _TerminalOnly(Keyboard):
    """A piped stdin is the script's. A line that was meant for it must not approve anything."""

    async def line(self, prompt: str) -> str | None:
        return await super().line(prompt) if self.is_terminal else None


@dataclass
class Execution:
    session: CommandSession
    script: Script
    runs: ScriptRuns
    command: Sequence[str]
    """The words that give this command again, with its id."""
    asks: bool
    """Belay asks the interrupts of the script's agents."""
    retried_tools: Sequence[str]

    def __post_init__(self) -> None:
        self._screen = _ScriptScreen(self.script.stdout)

    async def run(self, options: dict[str, Any], answers: Mapping[str, str]) -> int:
        with self.runs.locked():
            latest = await self.runs.find_latest()
            if answers and not (latest and latest.status == "waiting"):
                raise ConflictError(f"The id {self.runs.id!r} has no question to --answer.")
            if latest and latest.status not in ENDINGS and (other := await self.runs.take_over()):
                output.note(
                    f"The worker {other} has the run. It carries on here once that worker has been "
                    f"silent for {_HEARTBEAT_TIMEOUT.seconds} s."
                )
            if latest and latest.status == "completed":
                output.note(f"Run {self.runs.id} has completed. Use a new id to run it again.")
                return exits.OK
            if latest:
                await self._list_cut_calls()
            self.script.run_id = latest.id if latest else None
            self.script.take_over_the_process()
            async with working(self._app(), self.session.belay):
                try:
                    return await self._begin_and_follow(latest, options, answers)
                except asyncio.CancelledError:
                    self._screen.note(f"Leaving. Carry on with: {shlex.join(self.command)}")
                    if self.script.stdin.is_waiting:
                        cut_drains_short()
                    raise

    async def _list_cut_calls(self) -> None:
        for call in await self.runs.cut_calls():
            if call.path == stdin.READ:
                continue  # The script only asks its question again.
            fate = "runs again" if call.name in self.retried_tools else "may have taken effect"
            output.note(output.one_line(f"The call of {call.path} was cut short, and {fate}."))

    def _app(self) -> App:
        spec = self.script.spec(asks=self.asks, retried_tools=self.retried_tools)
        plugin = BelayPlugin(
            programs={AGENT: spec},
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            rollover_after=_ROLLOVER_AFTER,
        )
        return App(plugin, {}, {}, AGENT, AGENT)

    async def _begin_and_follow(
        self, latest: Progress | None, options: dict[str, Any], answers: Mapping[str, str]
    ) -> int:
        if latest and latest.status == "stopping":
            await self.runs.latest.result()
            latest = await self.runs.latest.progress()
        # Catch Ctrl-C before the start. One during the start would leave a run that nobody stops.
        with catching_ctrl_c() as ctrl_c:
            if latest is None or latest.status in ("stopped", "timed_out", "failed"):
                self.script.run_id = self.runs.next_id
                run = await self.runs.start_next(options)
            else:
                run = self.runs.latest
            if answers:
                await run.respond(as_typed(answers, latest.interrupts if latest else []))
            result = await self._follow(
                run, ctrl_c, latest.attempt if latest and latest.id == run.id else 0
            )
        if result is None:
            return exits.WAITING
        code = self._report(result)
        return exits.signalled(signal.SIGINT) if result.stop and ctrl_c.is_set() else code

    async def _follow(self, run: Run, ctrl_c: asyncio.Event, old_attempts: int) -> RunResult | None:
        """There is no result if a question goes unanswered."""
        session, screen = self.session, self._screen
        questions = Questioner(session, screen, self._answering_command)

        async def read() -> RunResult | None:
            async for event in run.events():
                questions.feed(session.belay, run.id, event)
                for pause in (event.pauses or []) if event.type == "paused" else []:
                    if pause.until is None or pause.until > datetime.now(UTC):
                        screen.note(output.one_line(f"Waits for {formatting.pause(pause)}."))
                is_new = event.type == "retrying" and (event.attempt or 0) > max(old_attempts, 1)
                if is_new and not (event.source or str(event.reason).startswith(WORKER_LOST)):
                    screen.note(f"Attempt {event.attempt}: {event.reason}")
            return await run.result()

        return await first_of(
            read(),
            questions.ask(_TerminalOnly(), ctrl_c),
            stop_on_ctrl_c(run, ctrl_c, screen),
            report_stalls(session, run.id, screen.note, has_worker=True),
        )

    def _answering_command(self, question: str) -> str:
        return shlex.join([*self.command[:2], "--answer", f"{question}=ANSWER", *self.command[2:]])

    def _report(self, result: RunResult) -> int:
        """A script that simply ran to its end has said all that there is to say."""
        if result.status == "completed":
            self.script.stdout.stop_holding()
        if formatting.is_plain_completion(result):
            return exits.OK
        self._screen.end_line()
        code = self.script.report_error() if result.status == "failed" else None
        lines = list(formatting.ending(result))
        for line in lines if code is None else lines[1:]:
            output.note(line)
        if result.status != "completed":
            output.note(f"Its work is kept. Carry on with: {shlex.join(self.command)}")
        return exits.of(result) if code is None else code
