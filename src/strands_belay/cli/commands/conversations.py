"""The commands under `belay conversation`."""

from collections.abc import Callable

from strands_belay.cli.commands.control import report_done
from strands_belay.cli.commands.reading import show_messages
from strands_belay.cli.runtime.options import CLIENT, AsJson, ClientOptions, ConversationName
from strands_belay.cli.runtime.session import Session, in_session


def show(
    name: ConversationName, /, *, json: AsJson = False, connection: ClientOptions = CLIENT
) -> int:
    """Print what the agent remembers of a conversation."""

    async def work(session: Session) -> int:
        return show_messages(await session.belay.conversation(name).messages(), json)

    return in_session(connection, work)


def close(
    name: ConversationName, /, *, json: AsJson = False, connection: ClientOptions = CLIENT
) -> int:
    """Close a conversation to new turns. Those already asked for still run."""

    async def work(session: Session) -> int:
        await session.belay.conversation(name).close()
        return report_done(json, f"Closed the conversation {name}.", conversation=name)

    return in_session(connection, work)


COMMANDS: list[Callable[..., int]] = [show, close]
