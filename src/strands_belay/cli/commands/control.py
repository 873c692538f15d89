"""Commands that change a run or a conversation."""

from typing import Any

from strands_belay.cli import exits, output
from strands_belay.cli.commands.reading import show_result
from strands_belay.cli.interactive.inline_worker import load
from strands_belay.cli.interactive.one_run import OneRunWorker, with_a_worker_for_one_run
from strands_belay.cli.interactive.questions import as_typed
from strands_belay.cli.interactive.stalls import reporting_stalls
from strands_belay.cli.runtime.options import (
    CLIENT,
    AsJson,
    ClientOptions,
    InlineWorkerApp,
    Logs,
    RunId,
    parse_json,
)
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.client import Run
from strands_belay.contract.allowances import Spending
from strands_belay.contract.budget import describe


def stop(
    run: RunId,
    /,
    reason: str | None = None,
    *,
    after_step: bool = False,
    wait: bool = False,
    json: AsJson = False,
    connection: ClientOptions = CLIENT,
) -> int:
    """Stop a run, which keeps its work. It does nothing to a run that has ended.

    Args:
        reason: Why. It goes in the run's result.
        after_step: Let the model's reply and its tool calls finish first.
        wait: Wait until the run has stopped, and print what it kept.
    """

    async def work(session: CommandSession) -> int:
        handle = session.belay.get(run)
        asked = await handle.stop(reason, mode="after_step" if after_step else "now")
        if wait:
            await show_result(session, handle, json=json)
            return exits.OK
        said = f"Asked {run} to stop." if asked else f"Run {run} had already ended."
        return report_done(json, said, id=run, stopping=asked)

    return in_session(connection, work, run=run)


def respond(
    run: RunId,
    question: str,
    answer: str,
    /,
    *,
    as_json: bool = False,
    worker: InlineWorkerApp = None,
    json: AsJson = False,
    log_level: Logs = None,
    connection: ClientOptions = CLIENT,
) -> int:
    """Answer a question that a run is waiting on.

    Args:
        question: Its id, such as `q1`. `belay status` lists the questions.
        answer: The answer, such as `yes`.
        as_json: The answer is a JSON value, not text.
    """
    answers = {question: parse_json(answer, "The answer") if as_json else answer}

    async def send(handle: Run) -> None:
        meant = answers if as_json else as_typed(answers, (await handle.progress()).interrupts)
        await handle.respond(meant)

    async def here(worker: OneRunWorker) -> Run:
        state = await worker.state_of(handle := worker.session.belay.get(run))
        await (worker.take if state.pinned_to else worker.pin)(handle)
        await send(handle)
        return handle

    async def elsewhere(session: CommandSession) -> int:
        handle = session.belay.get(run)
        await reporting_stalls(session, run, send(handle))
        left = [asked.id for asked in (await handle.progress()).interrupts]
        more = f" The run also asks: {', '.join(left)}." if left else ""
        return report_done(json, f"Answered {question}.{more}", id=run, unanswered=left)

    if not worker:
        return in_session(connection, elsewhere, run=run)
    app = load(worker)
    return with_a_worker_for_one_run(app, connection, log_level, here, json=json, for_good=False)


def steer(
    run: RunId, text: str, /, *, json: AsJson = False, connection: ClientOptions = CLIENT
) -> int:
    """Give a run's next model call a line of text.

    Args:
        text: What the model should know.
    """

    async def work(session: CommandSession) -> int:
        await reporting_stalls(session, run, session.belay.get(run).steer(text))
        return report_done(json, f"The next model call of {run} will see it.", id=run)

    return in_session(connection, work, run=run)


def spend(
    name: str | None = None, /, *, json: AsJson = False, connection: ClientOptions = CLIENT
) -> int:
    """Show what an owner has used of their allowance, and when it starts afresh.

    Args:
        name: The owner. Left out, it is the one that `--owner` gives.
    """

    async def work(session: CommandSession) -> int:
        spending = await session.belay.spend(name)
        return report_done(json, _describe_spending(spending), **spending.wire())

    return in_session(connection, work)


def _describe_spending(spending: Spending) -> str:
    most = f" of {spending.running_limit}" if spending.running_limit else ""
    runs = f"Runs: {spending.running}{most} at work, {spending.queued} queued"
    if spending.used is None:
        return f"{spending.owner} has no allowance, so their spending is not counted.\n{runs}"
    lines = [f"{spending.owner}, since the start of the {spending.per}:"]
    for unit, used in spending.used:
        limit = spending.limit.get(unit)
        lines.append(describe(unit, used) + (f" (limit: {describe(unit, limit)})" if limit else ""))
    lines += [f"Starts afresh at {spending.resets_at:%Y-%m-%d %H:%M} UTC", runs]
    return "\n  ".join(lines)


def report_done(json: bool, said: str, **fields: Any) -> int:
    if json:
        output.write_json(fields)
    else:
        output.write(said)
    return exits.OK
