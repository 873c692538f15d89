"""Commands that start a run."""

from contextlib import suppress

from strands_belay.cli import exits, output
from strands_belay.cli.commands.control import report_done
from strands_belay.cli.interactive.following import watch_run
from strands_belay.cli.interactive.inline_worker import (
    InlineWorker,
    check_agent,
    choose_agent,
    load,
    with_inline_worker,
)
from strands_belay.cli.interactive.one_run import OneRunWorker, with_a_worker_for_one_run
from strands_belay.cli.runtime.options import (
    CLIENT,
    LAUNCH_OPTIONS,
    OWNER,
    TURN_OPTIONS,
    AgentName,
    AgentOfApp,
    AppName,
    AsJson,
    ClientOptions,
    InlineWorkerApp,
    LaunchOptions,
    Logs,
    NewId,
    OwnerOptions,
    PromptFile,
    PromptText,
    RunId,
    TurnOptions,
    Watch,
)
from strands_belay.cli.runtime.prompts import read_prompt
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.cli.runtime.workers import explain_silence
from strands_belay.client import Run
from strands_belay.contract.errors import UnavailableError
from strands_belay.contract.views.models import AgentInfo


def run(
    app: AppName,
    agent: AgentOfApp = None,
    prompt: PromptText = None,
    /,
    *,
    file: PromptFile = None,
    id: NewId = None,
    json: AsJson = False,
    log_level: Logs = None,
    options: TurnOptions = TURN_OPTIONS,
    connection: OwnerOptions = OWNER,
) -> int:
    """Run an agent to its end here, with a server and a worker.

    Give `belay run script.py:agent PROMPT`, or `belay run app.py AGENT PROMPT` for a plugin.

    Ctrl-C stops the run and keeps its work. If the command is killed, give it again with the
    same `--id` and the run carries on.
    """
    arguments, loaded = options.arguments(), load(app)
    if loaded.agent and prompt is None:
        agent, prompt = None, agent
    name, text = choose_agent(loaded, agent), read_prompt(prompt, file)

    async def work(inline: InlineWorker) -> int:
        belay = inline.session.belay
        return await inline.follow_and_report(
            lambda: belay.start(name, text, id=id, **arguments), json=json
        )

    return with_inline_worker(loaded, connection, log_level, work)


def start(
    agent: AgentName,
    prompt: PromptText = None,
    /,
    *,
    file: PromptFile = None,
    id: NewId = None,
    watch: Watch = False,
    wait_for_agent: bool = False,
    json: AsJson = False,
    options: TurnOptions = TURN_OPTIONS,
    connection: ClientOptions = CLIENT,
) -> int:
    """Start a run on the workers, and print its id.

    Args:
        wait_for_agent: Start it even if a worker says that it lacks the agent, as during a deploy.
    """
    arguments, text = options.arguments(), read_prompt(prompt, file)

    async def work(session: CommandSession) -> int:
        belay, offered = session.belay, await _offered(session)
        if offered is not None and not wait_for_agent:
            check_agent(agent, offered, f"The task queue {belay.task_queue!r}")
        started = await belay.start(agent, text, id=id, **arguments)
        return await _print_id_or_watch(session, started, watch, json, offered)

    return in_session(connection, work)


def resume(
    run: RunId,
    prompt: PromptText = None,
    /,
    *,
    file: PromptFile = None,
    id: NewId = None,
    fork: bool = False,
    from_step: int | None = None,
    watch: Watch = False,
    worker: InlineWorkerApp = None,
    json: AsJson = False,
    log_level: Logs = None,
    options: LaunchOptions = LAUNCH_OPTIONS,
    connection: ClientOptions = CLIENT,
) -> int:
    """Carry on from where a run ended, as a new run, and print its id.

    A prompt is added to the conversation first. A run that completed needs one. A run is resumed
    once: with no prompt, a second resume prints the first one's id.

    Args:
        fork: Start a separate run from here, even if this one has been resumed.
        from_step: Fork the run after this step. What followed is dropped, and may run again.
    """
    arguments = options.arguments()
    text = None if prompt is None and file is None else read_prompt(prompt, file)

    async def begin(session: CommandSession, *, pinned: bool = False) -> Run:
        return await session.belay.get(run).resume(
            text, id=id, fork=fork, from_step=from_step, pinned=pinned, **arguments
        )

    async def here(worker: OneRunWorker) -> Run:
        state = await worker.state_of(handle := worker.session.belay.get(run))
        was_left = state.pinned_to and not (state.ending or state.stop)
        if not (was_left and text is None and not fork and from_step is None):
            handle = await begin(worker.session, pinned=True)
        await (worker.take if handle.is_new else worker.pin)(handle)
        return handle

    async def elsewhere(session: CommandSession) -> int:
        offered, resumed = await _offered(session), await begin(session)
        return await _print_id_or_watch(session, resumed, watch, json, offered)

    if not worker:
        return in_session(connection, elsewhere, run=run)
    app = load(worker)
    return with_a_worker_for_one_run(app, connection, log_level, here, json=json, for_good=True)


async def _offered(session: CommandSession) -> list[AgentInfo] | None:
    """None if no worker answers. One that Temporal lists may have been dead for minutes."""
    if await session.belay.workers():
        with suppress(UnavailableError):
            return await session.belay.agents()
    return None


async def _print_id_or_watch(
    session: CommandSession, run: Run, watch: bool, json: bool, offered: list[AgentInfo] | None
) -> int:
    if watch:
        output.note(f"Run {run.id}.")
        return await watch_run(session, run, json=json)
    report_done(json, run.id, id=run.id)
    if offered is None:
        output.note(await explain_silence(session))
    return exits.OK
