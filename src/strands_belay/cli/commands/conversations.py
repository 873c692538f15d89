"""The commands under `belay conversation`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from strands_belay.cli import exits, output
from strands_belay.cli.commands.control import report_done
from strands_belay.cli.commands.reading import check_limit, show_listing, show_messages
from strands_belay.cli.render import formatting
from strands_belay.cli.render.formatting import local_time
from strands_belay.cli.runtime.options import CLIENT, AsJson, ClientOptions, ConversationName
from strands_belay.cli.runtime.prompts import read_messages
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.requests.validity import read_import


def list_(
    *,
    agent: str | None = None,
    limit: int = 50,
    json: AsJson = False,
    connection: ClientOptions = CLIENT,
) -> int:
    """List conversations: the open ones, then the closed.

    Args:
        agent: Only those whose latest turn was this agent's.
        limit: The most conversations to list.
    """
    check_limit(limit)

    async def work(session: CommandSession) -> int:
        return await show_listing(
            session.belay.conversations(agent=agent),
            ("NAME", "AGENT", "STATUS", "UPDATED"),
            lambda it: (it.name, it.agent, it.status, local_time(it.updated_at)),
            f"No conversations on the task queue {connection.task_queue!r} of {session.where}.",
            limit=limit,
            json=json,
        )

    return in_session(connection, work)


def show(
    name: ConversationName, /, *, json: AsJson = False, connection: ClientOptions = CLIENT
) -> int:
    """Print what the agent remembers of a conversation."""

    async def work(session: CommandSession) -> int:
        return show_messages(await session.belay.conversation(name).messages(), json)

    return in_session(connection, work)


def turns(
    name: ConversationName, /, *, json: AsJson = False, connection: ClientOptions = CLIENT
) -> int:
    """Print every turn with its run id, even those that the agent has forgotten."""

    async def work(session: CommandSession) -> int:
        found = [turn async for turn in session.belay.conversation(name).turns()]
        if json:
            output.write_json([turn.wire() for turn in found])
        else:
            for turn in found:
                output.write("\n".join(formatting.turn(turn)))
        return exits.OK

    return in_session(connection, work)


def import_(
    name: ConversationName,
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    json: AsJson = False,
    connection: ClientOptions = CLIENT,
) -> int:
    """Create a conversation from Strands messages, such as `show --json` prints.

    Args:
        file: A JSON array of messages, or `-` to read it from stdin.
    """
    messages = read_import(read_messages(file))

    async def work(session: CommandSession) -> int:
        await session.belay.conversation(name).create(messages)
        said = f"Imported {formatting.count(len(messages), 'message')} as the conversation {name}."
        return report_done(json, said, conversation=name)

    return in_session(connection, work)


def close(
    name: ConversationName,
    /,
    *,
    stop: bool = False,
    json: AsJson = False,
    connection: ClientOptions = CLIENT,
) -> int:
    """Close a conversation to new turns. Those already asked for still run.

    Args:
        stop: Stop the running turn and the queued ones too.
    """

    async def work(session: CommandSession) -> int:
        await session.belay.conversation(name).close(stop=stop)
        return report_done(json, f"Closed the conversation {name}.", conversation=name)

    return in_session(connection, work)


def delete(
    name: ConversationName,
    /,
    *,
    no_wait: bool = False,
    json: AsJson = False,
    connection: ClientOptions = CLIENT,
) -> int:
    """Stop a conversation's turns, then remove it and all its runs for good.

    Args:
        no_wait: Return once Temporal has accepted the removals, and not when it has made them.
    """

    async def work(session: CommandSession) -> int:
        if not await session.belay.conversation(name).delete(wait=not no_wait):
            raise NotFoundError(f"No conversation {name!r}. It may have been deleted already.")
        return report_done(json, f"Deleted the conversation {name}.", conversation=name)

    return in_session(connection, work)


COMMANDS: list[Callable[..., int]] = [list_, show, turns, import_, close, delete]
