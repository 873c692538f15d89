"""The command that runs a whole script."""

import traceback
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from strands_belay.cli import exits, output
from strands_belay.cli.runtime.logs import log_beside_a_script
from strands_belay.cli.runtime.options import (
    CLIENT,
    LIMIT_OPTIONS,
    ClientOptions,
    LimitOptions,
    Logs,
)
from strands_belay.cli.runtime.queues import script_queue
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.client.starting import checked_name
from strands_belay.contract.errors import InvalidRequestError

_LONGEST_ID = 180
"""It leaves room for the number of each run that carries the work on."""


def exec_(
    script: str,
    /,
    *arguments: str,
    id: str | None = None,
    answer: Annotated[tuple[str, ...], Parameter(metavar="QUESTION=TEXT", show_default=False)] = (),
    ask: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    retry: Annotated[tuple[str, ...], Parameter(metavar="TOOL", show_default=False)] = (),
    log_level: Logs = None,
    limits: LimitOptions = LIMIT_OPTIONS,
    connection: ClientOptions = CLIENT,
) -> int:
    """Run an ordinary Strands script, so that it can be stopped and survives a crash.

    Belay's options go before the script. After Ctrl-C, an error or a kill, give the same command
    with the same `--id`, and no call that had finished is made again.

    Args:
        script: The Python file.
        arguments: The script's own arguments.
        id: The run to start, or to carry on. Left out, it is a new one.
        answer: Answer a question that the run waits on, such as `q1=yes`.
        ask: Have Belay ask an agent's interrupts. Left out, they go to the script, as in Python.
        retry: A tool or `once` function that is safe to run again if it is cut short.
    """
    options, answers = limits.arguments(), _parse_answers(answer)
    name = f"run-{uuid.uuid4().hex[:12]}" if id is None else _checked_id(id)
    # These import Strands, which the other commands must not wait for.
    from strands_belay.cli.scripts.execution import Execution
    from strands_belay.cli.scripts.runs import ScriptRuns
    from strands_belay.cli.scripts.script import Script, read_script

    source = read_script(script)
    try:
        program = Script(source, [script, *arguments])
    except (SyntaxError, ValueError) as error:
        output.note_lines("".join(traceback.format_exception_only(error)))
        return exits.FAILED

    async def work(session: CommandSession) -> int:
        if id is None:
            output.note(f"Run {name}. If it is cut short, `belay exec --id {name}` carries it on.")
        runs = ScriptRuns(session.belay, name, Path(script).resolve(), arguments)
        flags = session.flags(task_queue=connection.task_queue)
        flags = [*flags, *["--ask"] * ask, *(word for it in retry for word in ("--retry", it))]
        command = ["belay", "exec", "--id", name, *flags, script, *arguments]
        return await Execution(session, program, runs, command, ask, retry).run(options, answers)

    log_beside_a_script(log_level)
    queue = script_queue(connection.task_queue, connection.owner, name)
    return in_session(replace(connection, task_queue=queue), work, create=True)


def end_options_at_the_script(words: Sequence[str]) -> list[str]:
    """Put `--` before the script, so that what follows it is never read as Belay's."""
    place = 1
    while place < len(words) and words[0] == "exec" and words[place] != "--":
        if not words[place].startswith("-"):
            return [*words[:place], "--", *words[place:]]
        # Every other option of this command takes a value.
        place += 1 if "=" in words[place] or words[place] == "--ask" else 2
    return list(words)


def _checked_id(id: str) -> str:
    if "~" in checked_name(id, "run id") or len(id.encode()) > _LONGEST_ID:
        raise InvalidRequestError(f"A script's id holds at most {_LONGEST_ID} bytes, and no '~'.")
    return id


def _parse_answers(answers: Sequence[str]) -> dict[str, str]:
    pairs = [answer.partition("=") for answer in answers]
    if not all(question and text for question, _, text in pairs):
        raise InvalidRequestError("Give --answer as QUESTION=TEXT, such as q1=yes.")
    return {question: text for question, _, text in pairs}
