"""A worker inside a command, which lasts as long as the command follows its runs."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace

from strands_belay.cli import exits, output
from strands_belay.cli.interactive.claims import check_open_runs, claim_queue
from strands_belay.cli.interactive.following import Follower, report_ending, stop_on_ctrl_c
from strands_belay.cli.interactive.keyboard import Keyboard
from strands_belay.cli.runtime.apps import load_app
from strands_belay.cli.runtime.lifetime import catching_ctrl_c
from strands_belay.cli.runtime.logs import log_for_inline_worker
from strands_belay.cli.runtime.options import ConnectionOptions, LogLevel
from strands_belay.cli.runtime.queues import script_queue
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.client import Run
from strands_belay.contract.errors import InvalidRequestError, NotFoundError
from strands_belay.contract.views.models import AgentInfo, RunResult
from strands_belay.worker import App, working

Begin = Callable[[], Awaitable[Run]]


@dataclass(frozen=True)
class InlineWorker:
    session: CommandSession
    app: App
    keyboard: Keyboard = field(default_factory=Keyboard)
    keeps_its_run: bool = False
    """Its run stays pinned after the command has left."""

    async def follow(self, begin: Begin, *, text: bool = True) -> tuple[Run, RunResult | None]:
        """Follow a run and ask its questions. There is no result if one goes unanswered."""
        # Catch Ctrl-C before the start. One during the start would leave a run that nobody stops.
        with catching_ctrl_c() as ctrl_c:
            run = await begin()
            follower = Follower(self.session, run, text=text)
            stopping = stop_on_ctrl_c(run, ctrl_c, follower.screen)
            asking = follower.questions.ask(self.keyboard, ctrl_c, "--worker", self.app.target)
            return run, await follower.follow(asking, stopping, has_worker=True)

    async def follow_and_report(self, begin: Begin, *, json: bool) -> int:
        """Follow a command's one run, and report how it ended."""

        begun: list[str] = []

        async def announced() -> Run:
            begun.append((run := await begin()).id)
            output.note(f"Run {run.id}. Ctrl-C stops it and keeps its work.")
            return run

        try:
            run, result = await self.follow(announced, text=not json)
        except asyncio.CancelledError:
            how = "the next worker."
            if self.keeps_its_run and begun:
                how = self.session.command("resume", begun[0], "--worker", self.app.target)
            output.note(f"Leaving. Unless it was stopped, the run carries on with {how}")
            raise
        if json:
            output.write_json((result or await run.progress()).wire())
        if result is None:
            return exits.WAITING
        code = report_ending(self.session, result)
        agent = (await run.progress()).agent if result.stop else None
        if any(it.name == agent and it.kind == "agent" for it in self.app.plugin.agents):
            resume = self.session.command("resume", run.id, "--worker", self.app.target)
            output.note(f"Its work is kept. Carry on with: {resume}")
        return code


def load(target: str, agent: str | None = None) -> App:
    with redirect_stdout(sys.stderr):
        app = load_app(target)
    if agent is not None:
        check_agent(agent, app.plugin.agents, target)
    return app


def choose_agent(app: App, agent: str | None) -> str:
    if (name := app.agent if agent is None else agent) is None:
        offered = ", ".join(info.name for info in app.plugin.agents)
        raise InvalidRequestError(f"Give the name of an agent after {app.target}, of: {offered}.")
    check_agent(name, app.plugin.agents, app.target)
    return name


def check_agent(agent: str, offered: list[AgentInfo], owner: str) -> AgentInfo:
    if agent not in (known := {info.name: info for info in offered}):
        raise NotFoundError(f"No agent named {agent!r}. {owner} has: {', '.join(known)}.")
    return known[agent]


def with_inline_worker(
    app: App,
    connection: ConnectionOptions,
    log_level: LogLevel | None,
    work: Callable[[InlineWorker], Awaitable[int]],
) -> int:
    async def hosted(session: CommandSession) -> int:
        await check_open_runs(session, app)
        async with working(app, session.belay):
            return await work(InlineWorker(session, app))

    return hosting(app, connection, log_level, hosted)


def hosting(
    app: App,
    connection: ConnectionOptions,
    log_level: LogLevel | None,
    work: Callable[[CommandSession], Awaitable[int]],
) -> int:
    """Connect to the app's task queue, and claim it, for `work` that starts a worker."""

    async def claimed(session: CommandSession) -> int:
        await claim_queue(session, app)
        return await work(session)

    if app.agent:
        queue = script_queue(connection.task_queue, app.file, app.agent)
        connection = replace(connection, task_queue=queue)
    log_for_inline_worker(log_level)
    # What a tool prints must not end up in the answer, or in the JSON.
    with redirect_stdout(sys.stderr):
        return in_session(connection, claimed, app.client_options, create=True)
