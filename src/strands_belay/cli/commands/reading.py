"""Commands that only read. All but `agents` answer with no worker up."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import NoReturn, TypeVar

from strands_belay.cli import exits, output
from strands_belay.cli.interactive.following import report_ending, watch_run
from strands_belay.cli.interactive.questions import Questioner
from strands_belay.cli.interactive.stalls import find_shortage, reporting_stalls
from strands_belay.cli.render import formatting
from strands_belay.cli.render.formatting import local_time
from strands_belay.cli.render.screen import Screen
from strands_belay.cli.runtime.filters import EVERY_RUN, ListFilters
from strands_belay.cli.runtime.lifetime import first_of
from strands_belay.cli.runtime.options import (
    CLIENT,
    AsJson,
    ClientOptions,
    RunId,
)
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.cli.runtime.workers import describe_shortage, explain_silence
from strands_belay.client import Run
from strands_belay.contract.errors import InvalidRequestError, UnavailableError
from strands_belay.contract.views.lines import indented, lines_of_blocks, lines_of_messages
from strands_belay.contract.views.models import (
    ENDINGS,
    ConversationSummary,
    ModelInput,
    Progress,
    RunResult,
    RunSummary,
)
from strands_belay.contract.wire import Json, decode, for_callers
from strands_belay.history import timeline

Row = TypeVar("Row", bound=RunSummary | ConversationSummary)


def watch(run: RunId, /, *, json: AsJson = False, connection: ClientOptions = CLIENT) -> int:
    """Follow a run from its start to its end: its text, its tools and its tree of agents.

    Ctrl-C leaves the run going. With `--json`, each event is a line.
    """
    return in_session(
        connection, lambda session: watch_run(session, session.belay.get(run), json=json), run=run
    )


def status(run: RunId, /, *, json: AsJson = False, connection: ClientOptions = CLIENT) -> int:
    """Show where a run stands."""

    async def work(session: CommandSession) -> int:
        handle = session.belay.get(run)
        progress = await handle.progress()
        if json:
            output.write_json(progress.wire())
        else:
            ended = await handle.result() if progress.status in ENDINGS else None
            resumed_as = await handle.resumed_as() if progress.status in ENDINGS else None
            output.write_table(list(_facts(progress, ended, resumed_as)))
        if progress.status not in ENDINGS and (shortage := await find_shortage(session, run)):
            output.note(describe_shortage(session, shortage))
        return exits.OK

    return in_session(connection, work, run=run)


def result(
    run: RunId,
    /,
    *,
    stack: bool = False,
    children: bool = False,
    save: Path | None = None,
    json: AsJson = False,
    connection: ClientOptions = CLIENT,
) -> int:
    """Wait for a run to end, and print its answer or the text that it kept.

    Args:
        stack: If the run failed, print the traceback too.
        children: Print the results of a pipeline's children that have ended, without waiting.
        save: A folder in which to save the run's files. Nothing in it is overwritten.
    """

    async def work(session: CommandSession) -> int:
        if children:
            return _show_children(await session.belay.get(run).child_results(), json)
        code = await show_result(session, session.belay.get(run), json=json, stack=stack)
        await _list_or_save(session.belay.get(run), save)
        return code

    return in_session(connection, work, run=run)


def messages(
    run: RunId,
    /,
    *,
    source: str = "",
    step: int | None = None,
    json: AsJson = False,
    connection: ClientOptions = CLIENT,
) -> int:
    """Print a run's messages, tool calls included.

    Args:
        source: The path of a sub-agent, for its messages instead.
        step: Print all that the model was told for this step: system prompt, tools and messages.
    """
    if source and step is not None:
        raise InvalidRequestError("Steps are numbered across sub-agents, so leave out --source.")

    async def work(session: CommandSession) -> int:
        handle = session.belay.get(run)
        if step is None:
            return show_messages(await handle.messages(source), json)
        await handle._reader.check()
        told = await timeline.model_input(handle._reader.source, step)
        if json:
            output.write_json(told.wire())
        else:
            output.write("\n".join(_lines_of(told)))
        return exits.OK

    return in_session(connection, work, run=run)


def list_(
    *,
    limit: int = 50,
    json: AsJson = False,
    filters: ListFilters = EVERY_RUN,
    connection: ClientOptions = CLIENT,
) -> int:
    """List runs: the open ones, then the most recently ended.

    Args:
        limit: The most runs to list.
    """
    check_limit(limit)
    runs = "runs" if filters == EVERY_RUN else "such runs"

    async def work(session: CommandSession) -> int:
        return await show_listing(
            filters.runs(session.belay),
            ("ID", "AGENT", "STATUS", "STARTED", "CONVERSATION"),
            lambda it: (it.id, it.agent, it.status, local_time(it.started_at), it.conversation),
            f"No {runs} on the task queue {connection.task_queue!r} of {session.where}.",
            limit=limit,
            json=json,
            more_of=lambda it: {
                "COST": None if it.cost is None else formatting.dollars(it.cost),
                "VERSION": it.version,
                "LABELS": _labels(it.labels),
            },
        )

    return in_session(connection, work)


def agents(*, json: AsJson = False, connection: ClientOptions = CLIENT) -> int:
    """List the agents and pipelines that the workers offer."""

    async def work(session: CommandSession) -> int:
        try:
            offered = await session.belay.agents()
        except UnavailableError:
            raise UnavailableError(await explain_silence(session)) from None
        if json:
            output.write_json([info.wire() for info in offered])
        else:
            rows = [(info.name, info.kind, info.description) for info in offered]
            output.write_table([("NAME", "KIND", "DESCRIPTION"), *rows])
        return exits.OK

    return in_session(connection, work)


async def show_result(session: CommandSession, run: Run, *, json: bool, stack: bool = False) -> int:
    ended = await reporting_stalls(
        session, run.id, first_of(run.result(), _questions(session, run))
    )
    if json:
        output.write_json(ended.wire())
    elif answer := formatting.answer(ended):
        output.write(answer)
    return report_ending(session, ended, stack=stack)


async def _list_or_save(run: Run, folder: Path | None) -> None:
    """Lists or saves the files that a run's tools have attached."""
    for file in (await run.result()).files:
        if file.url:
            output.note(f"The file {file.name} is at {file.url}")
        elif folder is None:
            output.note(f"It has the file {file.name}. To get it, add --save FOLDER.")
        else:
            output.note(f"Saved {_save(folder, file.name, file.id, await run.file(file.id))}.")


def _save(folder: Path, name: str, id: str, data: bytes) -> Path:
    """If another file has the name, this one gets its id too, which stands for its content."""
    path = folder / Path(name).name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != data:
            path = path.with_stem(f"{path.stem}-{id}")
        if not path.exists():
            path.write_bytes(data)
    except OSError as error:
        raise InvalidRequestError(f"Cannot save {path}: {error.strerror}.") from None
    return path


def _show_children(results: list[RunResult], json: bool) -> int:
    if json:
        output.write_json([it.wire() for it in results])
    for it in [] if json else results:
        output.write(output.one_line(f"{it.id} {it.status.replace('_', ' ')}"))
        output.write(f"  {formatting.answer(it)}".replace("\n", "\n  "))
    return exits.OK


async def _questions(session: CommandSession, run: Run) -> NoReturn:
    """Show the run's questions. A run that waits for a person would otherwise seem to hang."""
    questions = Questioner(session, Screen())

    async def read() -> None:
        async for event in run.events():
            questions.feed(session.belay, run.id, event)
        await asyncio.Event().wait()

    # Most runs have already ended. The pause lets their result arrive with no event read.
    await asyncio.sleep(1)
    while True:
        await first_of(read(), questions.announce())


def check_limit(limit: int) -> None:
    if limit < 1:
        raise InvalidRequestError(f"--limit must be at least 1, not {limit}.")


async def first_rows(listing: AsyncIterator[Row], limit: int) -> tuple[list[Row], bool]:
    """Up to `limit` rows, and whether there are more."""
    rows: list[Row] = []
    async for row in listing:
        if len(rows) == limit:
            return rows, True
        rows.append(row)
    return rows, False


async def show_listing(
    listing: AsyncIterator[Row],
    headings: tuple[str, ...],
    cells_of: Callable[[Row], tuple[str | None, ...]],
    if_empty: str,
    *,
    limit: int,
    json: bool,
    more_of: Callable[[Row], dict[str, str | None]] = lambda row: {},
) -> int:
    """The owner, and each of the columns in `more_of`, is shown only if some row has it."""
    rows, more = await first_rows(listing, limit)
    if json:
        output.write_json([row.wire() for row in rows])
    elif rows:
        others = [{"OWNER": row.owner, **more_of(row)} for row in rows]
        used = [name for name in others[0] if any(it[name] for it in others)]
        table = [(*cells_of(row), *map(it.get, used)) for row, it in zip(rows, others, strict=True)]
        output.write_table([[*headings, *used], *([it or "" for it in cells] for cells in table)])
    else:
        output.note(if_empty)
    if more:
        output.note(f"There are more than {limit}. Raise --limit to see them.")
    return exits.OK


def show_messages(messages: list[Json], json: bool) -> int:
    if json:
        output.write_json(for_callers(messages))
    else:
        for line in formatting.dialogue(messages):
            output.write(line)
    return exits.OK


def _labels(labels: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in labels.items())


def _lines_of(told: ModelInput) -> Iterator[str]:
    yield f"step {told.step}{f', of {told.source}' if told.source else ''}"
    if told.model is None:
        yield "The run's format did not record its model, system prompt or tools."
    else:
        name = " ".join(filter(None, [told.model.provider, told.model.id]))
        yield f"model: {name} {output.as_text(told.model.settings)}"
        yield from ["system:", *indented(lines_of_blocks(told.system_prompt))]
        yield "tools:"
        for spec in told.tools or ():
            rest = {key: it for key, it in spec.items() if key not in ("name", "description")}
            yield f"  {spec['name']}: {spec.get('description', '')}".replace("\n", "\n    ")
            yield f"    {output.as_text(rest)}"
        yield from [f"tool choice: {output.as_text(told.tool_choice)}"] * bool(told.tool_choice)
    yield from lines_of_messages(decode(told.messages))


def _facts(
    progress: Progress, ended: RunResult | None, resumed_as: str | None
) -> Iterator[tuple[str, str]]:
    facts = {
        "run": progress.id,
        "agent": progress.agent,
        "status": progress.status,
        "conversation": progress.conversation,
        "owner": progress.owner,
        "labels": _labels(progress.labels),
        "version": progress.version,
        "resumed as": resumed_as,
        "stop": progress.stop and formatting.stop(progress.stop),
        "stop reason": ended and formatting.unusual_stop_reason(ended),
        "error": progress.error,
        "not restored": ended and ", ".join(ended.not_restored),
        "steps": f"{progress.steps:,}",
        "tokens": f"{progress.usage.total_tokens:,}",
        "cost": progress.usage.cost is not None and formatting.dollars(progress.usage.cost),
        "attempt": progress.attempt,
        "started": local_time(progress.started_at),
        "updated": local_time(progress.updated_at),
        "deadline": progress.deadline and local_time(progress.deadline),
        "text": progress.text[-formatting.BRIEF :],
    }
    yield from ((name, str(fact)) for name, fact in facts.items() if fact)
    for tool in progress.tools:
        yield "tool", f"{tool.path} {formatting.activity(tool)}"
    for child in progress.children:
        yield "child", f"{formatting.child(child)}, {formatting.count(child.steps, 'step')}"
    for question in progress.interrupts:
        yield "asks", formatting.question(question)
    asked = {question.id for question in progress.interrupts}
    yield from (("waits for", formatting.pause(it)) for it in progress.pauses if it.id not in asked)
