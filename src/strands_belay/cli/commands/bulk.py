"""Commands that stop or resume every run that matches a filter."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated

from cyclopts import Group, Parameter

from strands_belay.cli import exits, output
from strands_belay.cli.interactive.keyboard import CtrlC, Keyboard
from strands_belay.cli.render import formatting
from strands_belay.cli.render.screen import progress_bar
from strands_belay.cli.runtime.filters import CommonFilters
from strands_belay.cli.runtime.options import (
    CLIENT,
    LIMIT_OPTIONS,
    AsJson,
    ClientOptions,
    LimitOptions,
    parse_duration,
)
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.client.selection import BulkAction, Outcome, Selection
from strands_belay.contract.views.models import RunSummary

_SHOWN = 20
Yes = Annotated[bool, Parameter(help="Go ahead without asking.", show_default=False)]


@Parameter(name="*", group=Group("Which runs", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Filters(CommonFilters):
    since: Annotated[str | None, Parameter(metavar="TIME", allow_leading_hyphen=True)] = None
    """Leave out runs that ended longer ago than this, such as `2h`."""

    async def select(self, session: CommandSession, action: BulkAction) -> Selection:
        since = None if self.since is None else parse_duration(self.since, "--since")
        return await session.belay.select(**self.arguments(), since=since, action=action)


_ALL = Filters()


def stop_all(
    *,
    reason: str | None = None,
    after_step: bool = False,
    yes: Yes = False,
    json: AsJson = False,
    filters: Filters = _ALL,
    connection: ClientOptions = CLIENT,
) -> int:
    """Show the open runs that match, and stop them once you agree.

    A pipeline's child is stopped with its whole pipeline, so that a resume can carry both on.

    Args:
        reason: Why. It goes in each run's result.
        after_step: Let each run's step finish first.
    """

    async def work(session: CommandSession) -> int:
        selection = await filters.select(session, "stop")
        outcomes = selection.stop(reason, mode="after_step" if after_step else "now")
        return await _go_through("Stop", selection.stoppable, outcomes, yes=yes, json=json)

    return in_session(connection, work)


def resume_all(
    *,
    yes: Yes = False,
    json: AsJson = False,
    filters: Filters = _ALL,
    limits: LimitOptions = LIMIT_OPTIONS,
    connection: ClientOptions = CLIENT,
) -> int:
    """Show the runs that match and did not complete, and resume them once you agree.

    It leaves out runs that have been resumed already, and turns that were followed or replaced.
    """
    arguments = limits.arguments()

    async def work(session: CommandSession) -> int:
        selection = await filters.select(session, "resume")
        outcomes = selection.resume(**arguments)
        return await _go_through("Resume", selection.resumable, outcomes, yes=yes, json=json)

    return in_session(connection, work)


async def _go_through(
    verb: str,
    rows: Sequence[RunSummary],
    outcomes: AsyncIterator[Outcome],
    *,
    yes: bool,
    json: bool,
) -> int:
    runs = formatting.count(len(rows), "run")
    if rows and not json:
        shown = [(it.id, it.agent, it.status, formatting.local_time(it.started_at)) for it in rows]
        output.write_table([("ID", "AGENT", "STATUS", "STARTED"), *shown[:_SHOWN]])
        if len(rows) > _SHOWN:
            output.note(f"And {len(rows) - _SHOWN:,} more. --json lists them all.")
    if not (rows and (yes or await _agrees(f"{verb} {runs}?"))):
        if json:
            output.write_json({"runs": [row.wire() for row in rows], "outcomes": []})
        output.note(
            f"Nothing was changed. Add --yes to {verb.lower()} {runs}."
            if rows
            else "No run matches."
        )
        return exits.OK
    done: list[Outcome] = []
    with progress_bar() as bar:
        task = bar.add_task(f"{verb} {runs}", total=len(rows))
        async for outcome in outcomes:
            done.append(outcome)
            bar.advance(task)
    if json:
        output.write_json({"runs": [row.wire() for row in rows], "outcomes": [*map(asdict, done)]})
    for outcome in (failed := [it for it in done if it.error]):
        output.note(f"{outcome.id}: {outcome.error}")
    output.note(f"Done for {len(done) - len(failed):,} of {runs}.")
    return exits.REFUSED if failed else exits.OK


async def _agrees(question: str) -> bool:
    with suppress(CtrlC):
        if (keyboard := Keyboard()).is_terminal:
            return (await keyboard.line(f"{question} [y/n] ") or "").lower() in ("y", "yes")
    return False
