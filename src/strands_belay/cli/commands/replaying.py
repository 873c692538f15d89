"""Commands that save a run as a file, and that run an app's code against such files."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

from cyclopts import Parameter
from rich.console import Console

from strands_belay.cli import exits, output
from strands_belay.cli.commands.reading import check_limit, first_rows
from strands_belay.cli.interactive.inline_worker import load
from strands_belay.cli.render import formatting
from strands_belay.cli.render.screen import progress_bar
from strands_belay.cli.runtime.filters import EVERY_RUN, ListFilters
from strands_belay.cli.runtime.lifetime import run_until_signalled
from strands_belay.cli.runtime.logs import log_for_inline_worker
from strands_belay.cli.runtime.options import CLIENT, AppName, AsJson, ClientOptions, Logs
from strands_belay.cli.runtime.queues import digest
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.cli.scripts.replays import ReplayedScript, is_of_a_script
from strands_belay.contract.errors import BelayError, InvalidRequestError, NotFoundError
from strands_belay.contract.views.run_file import RunFile
from strands_belay.history import exporting

if TYPE_CHECKING:
    from strands_belay.replay.report import ReplayReport

_LONGEST_NAME = 200
_SHOWN_OF_A_GROUP = 5
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def export(
    run: str | None = None,
    /,
    *,
    to: Annotated[Path | None, Parameter(metavar="FOLDER")] = None,
    limit: int = 100,
    filters: ListFilters = EVERY_RUN,
    connection: ClientOptions = CLIENT,
) -> int:
    """Print a run as one JSON file, for `belay replay`. It holds prompts and tools' results.

    Args:
        run: The run's id. With `--to`, leave it out for all the runs that match the filters.
        to: Write a file for each run into this folder. One that is there already is left as it is.
        limit: The most runs to export.
    """
    check_limit(limit)
    if run is None and to is None:
        raise InvalidRequestError("Give a run's id, or --to FOLDER for all the runs that match.")
    if run is not None and filters != EVERY_RUN:
        raise InvalidRequestError("Give a run's id or filters, not both.")

    async def work(session: CommandSession) -> int:
        if to is not None:
            return await _export_to(
                to, session, [run] if run else await _ids(session, filters, limit)
            )
        output.stdout.buffer.write(await _exported(session, run or ""))
        output.stdout.flush()
        return exits.OK

    return in_session(connection, work, run=run)


def replay(
    path: Annotated[Path, Parameter(metavar="FILE")],
    app: AppName,
    /,
    *arguments: str,
    live: bool = False,
    from_step: int | None = None,
    run_tool: Annotated[list[str] | None, Parameter(metavar="NAME")] = None,
    json: AsJson = False,
    log_level: Logs = None,
) -> int:
    """Run an app's code against exported runs, and show where it differs from them.

    It needs no server, asks no model and runs no tool. Factories, hooks and programs do run.
    It exits with 1 if there is a difference.

    Args:
        path: A file from `belay export`, or a folder of them.
        arguments: For a run of `belay exec`, the script's own arguments, after `--`.
        live: Ask the real models, and give them the recorded results of tools.
        from_step: With `--live`, the first step that a real model takes.
        run_tool: Really run this tool or `once` function. Repeat it for more.
    """
    if from_step is not None and not live:
        raise InvalidRequestError("--from-step needs --live.")
    options: Any = {"live": live, "from_step": from_step, "run_tools": run_tool or ()}
    # A bad file is reported before the app is imported, which runs the app's code.
    files = _read_folder(path) if path.is_dir() else {path: exporting.read_run_file(path)}
    reports: dict[Path, Any] = {
        file: it for file, it in files.items() if isinstance(it, BelayError)
    }
    runs = {file: it for file, it in files.items() if isinstance(it, RunFile)}
    if not runs:
        return _summarize(reports, json)
    from strands_belay.replay.running import replay as replay_one

    async def of_one() -> int:
        report = await replay_one(runs[path], target_of(runs[path]), **options)
        if json:
            output.write_json(report.wire())
        else:
            _show(report)
        return exits.FAILED if report.differences else exits.OK

    async def of_many() -> int:
        with progress_bar() as bar:
            for file in bar.track(runs, description="Replaying"):
                try:
                    reports[file] = await replay_one(runs[file], target_of(runs[file]), **options)
                except BelayError as error:
                    reports[file] = error
        return _summarize(dict(sorted(reports.items())), json)

    with redirect_stdout(sys.stderr):
        target_of = _targets(runs.values(), app, arguments)
        log_for_inline_worker(log_level)
        return run_until_signalled(of_one() if path in runs else of_many())


def _targets(
    runs: Collection[RunFile], app: str, arguments: Sequence[str]
) -> Callable[[RunFile], Any]:
    """What to replay each run against. A script is never imported, which would really run it."""
    if all(map(is_of_a_script, runs)):
        return ReplayedScript(app, arguments).spec_for
    if any(map(is_of_a_script, runs)):
        raise InvalidRequestError("Keep the runs of `belay exec` in a folder of their own.")
    if arguments:
        raise InvalidRequestError(f"Only a run of `belay exec` takes arguments: {arguments[0]!r}.")
    loaded = load(app)
    return lambda run: loaded.plugin._specs[loaded.agent] if loaded.agent else loaded.plugin


def _read_folder(folder: Path) -> dict[Path, RunFile | BelayError]:
    files: dict[Path, RunFile | BelayError] = {}
    for path in sorted(it for it in folder.rglob("*") if it.suffix.lower() == ".json"):
        try:
            files[path] = exporting.read_run_file(path)
        except BelayError as error:
            files[path] = error
    if not files:
        raise InvalidRequestError(f"There is no .json file in {folder}.")
    return files


async def _exported(session: CommandSession, run: str) -> bytes:
    await (handle := session.belay.get(run))._reader.check()
    return (await exporting.export(session.belay.client, handle.workflow_id)).text().encode()


async def _ids(session: CommandSession, filters: ListFilters, limit: int) -> list[str]:
    rows, more = await first_rows(filters.runs(session.belay), limit)
    if more:
        output.note(f"More than {limit} runs match. Raise --limit to export them all.")
    return [row.id for row in rows]


async def _export_to(folder: Path, session: CommandSession, ids: list[str]) -> int:
    written = 0
    with progress_bar() as bar:
        for id in bar.track(ids, description="Exporting"):
            name = quote(id, safe="")
            file = folder / f"{name if len(name) <= _LONGEST_NAME else digest(id)}.json"
            try:
                if not file.exists():
                    data = await _exported(session, id)
                    folder.mkdir(parents=True, exist_ok=True)
                    # A command that is killed must not leave half a file that the next would keep.
                    (draft := file.with_suffix(".part")).write_bytes(data)
                    draft.replace(file)
                    written += 1
            except OSError as error:
                raise InvalidRequestError(f"Cannot write {file}: {error.strerror}.") from None
            except NotFoundError as error:
                if len(ids) == 1:
                    raise
                output.note(str(error))
    left = f", of {len(ids):,} that match" if written < len(ids) else ""
    output.note(f"Wrote {formatting.count(written, 'run')} to {folder}{left}.")
    return exits.OK


def _show(report: "ReplayReport") -> None:
    for difference in report.differences:
        _show_difference(difference.heading, difference.diff)
    for step in report.live_steps:
        who = f"The real model of {step.source}" if step.source else "The real model"
        if step.text:
            output.write(f"{who} says: {step.text}".replace("\n", "\n  "))
        for call in step.calls:
            output.write(
                output.one_line(f"{who} calls {call['name']} {output.as_text(call['input'])}")
            )
    for note in report.notes:
        output.write(output.one_line(f"Note: {note}"))
    count = len(report.differences)
    found = formatting.count(count, "difference") if count else "No difference"
    steps = formatting.count(report.steps, "recorded step")
    if report.live_steps:
        cost = report.live_usage.cost
        steps += f" and {len(report.live_steps):,} live"
        steps += "" if cost is None else f" ({formatting.dollars(cost)})"
    ran = ", ".join(dict.fromkeys(report.tools_run))
    output.write(
        output.one_line(f"{found} in {steps}. {f'It ran {ran}.' if ran else 'No tool was run.'}")
    )


def _show_difference(heading: str, diff: str) -> None:
    console = Console(
        file=output.stdout, highlight=False, markup=False, emoji=False, soft_wrap=True
    )
    console.print(output.one_line(heading), style="bold")
    for line in output.escape_controls(diff).split("\n") if diff else ():
        console.print(f"  {line}", style=_COLOURS.get(line[:1]))
    console.print()


def _summarize(reports: "dict[Path, ReplayReport | BelayError]", json: bool) -> int:
    """A difference that many runs have is shown once."""
    errors = {file: it for file, it in reports.items() if isinstance(it, BelayError)}
    replayed = {file: it for file, it in reports.items() if not isinstance(it, BelayError)}
    differing = {file: it for file, it in replayed.items() if it.differences}
    if json:
        rows = {file: it.wire() for file, it in replayed.items()}
        rows |= {file: {"error": str(error)} for file, error in errors.items()}
        output.write_json([{"file": str(file), **rows[file]} for file in reports])
    else:
        groups: dict[tuple[str, str], list[str]] = {}
        for file, report in differing.items():
            for it in report.differences:
                groups.setdefault((it.summary, it.diff), []).append(str(file))
        for (summary, diff), files in sorted(groups.items(), key=lambda it: -len(it[1])):
            more = len(files) - _SHOWN_OF_A_GROUP
            shown = ", ".join(files[:_SHOWN_OF_A_GROUP]) + f" and {more:,} more" * (more > 0)
            _show_difference(f"{summary} In {formatting.count(len(files), 'run')}: {shown}", diff)
        for note in dict.fromkeys(note for it in replayed.values() for note in it.notes):
            output.write(output.one_line(f"Note: {note}"))
        same, unread = (
            len(replayed) - len(differing),
            f", {len(errors):,} not replayed" * bool(errors),
        )
        runs = formatting.count(len(reports), "run")
        output.write(f"{runs}: {same:,} the same, {len(differing):,} different{unread}.")
    for file, error in errors.items():
        output.note(f"belay: {error}" if str(file) in str(error) else f"belay: {file}: {error}")
    return exits.REFUSED if errors else exits.FAILED if differing else exits.OK
