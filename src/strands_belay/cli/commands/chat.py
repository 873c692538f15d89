"""A conversation at the terminal."""

import uuid
from contextlib import suppress
from functools import partial
from typing import Any

from strands_belay.cli import exits, output
from strands_belay.cli.interactive.following import report_ending
from strands_belay.cli.interactive.inline_worker import (
    Begin,
    InlineWorker,
    choose_agent,
    load,
    with_inline_worker,
)
from strands_belay.cli.interactive.keyboard import CtrlC
from strands_belay.cli.render import formatting
from strands_belay.cli.runtime.options import (
    LAUNCH_OPTIONS,
    OWNER,
    AgentOfApp,
    AppName,
    LaunchOptions,
    Logs,
    OwnerOptions,
)
from strands_belay.client import Run
from strands_belay.contract.errors import InvalidRequestError, NotFoundError
from strands_belay.contract.views.models import ENDINGS

_RECAP = 10
_LEAVE = ("/exit", "/quit")


def chat(
    app: AppName,
    agent: AgentOfApp = None,
    /,
    *,
    conversation: str | None = None,
    log_level: Logs = None,
    options: LaunchOptions = LAUNCH_OPTIONS,
    connection: OwnerOptions = OWNER,
) -> int:
    """Talk with an agent. Ctrl-C stops its turn and keeps the conversation; Ctrl-D leaves.

    Args:
        conversation: The conversation to start or rejoin. Left out, it is a new one.
    """
    name = f"chat-{uuid.uuid4().hex[:8]}" if conversation is None else conversation
    arguments, loaded = options.arguments(), load(app)
    chosen = choose_agent(loaded, agent)
    if any(info.name == chosen and info.kind == "pipeline" for info in loaded.plugin.agents):
        raise InvalidRequestError(f"{chosen!r} is a pipeline, which has no turns. Use `belay run`.")

    async def work(inline: InlineWorker) -> int:
        inline.session.belay.conversation(name)
        output.note(f"Conversation {name}. Ctrl-C stops a turn, and Ctrl-D leaves.")
        code = await _talk(inline, chosen, name, arguments)
        rejoin = inline.session.command("chat", app, chosen, "--conversation", name)
        output.note(f"Rejoin with: {rejoin}")
        return code

    return with_inline_worker(loaded, connection, log_level, work)


async def _talk(inline: InlineWorker, agent: str, name: str, arguments: dict[str, Any]) -> int:
    if not await _rejoin(inline, name):
        return exits.WAITING
    while True:
        try:
            line = await inline.keyboard.line("you> ")
        except CtrlC:
            output.note("Ctrl-D leaves.")
            continue
        if line is None or line in _LEAVE:
            return exits.OK
        begin = partial(inline.session.belay.start, agent, line, conversation=name, **arguments)
        try:
            if not await _turn(inline, begin):
                return exits.WAITING
        except InvalidRequestError as error:
            output.note(str(error))


async def _rejoin(inline: InlineWorker, name: str) -> bool:
    """Print the last few messages, and follow a turn that was left running to its end."""
    conversation = inline.session.belay.conversation(name)
    with suppress(NotFoundError):
        for line in formatting.dialogue((await conversation.messages())[-_RECAP:]):
            output.write(line)
        latest = await conversation.latest()
        if latest and (await latest.progress()).status not in ENDINGS:

            async def begin() -> Run:
                output.note("The last turn has not ended. Here it is from its start.")
                return latest

            return await _turn(inline, begin)
    return True


async def _turn(inline: InlineWorker, begin: Begin) -> bool:
    """Follow one turn. False if it is left waiting on a question."""
    _, result = await inline.follow(begin)
    if result and not formatting.is_plain_completion(result):
        report_ending(inline.session, result)
    return result is not None
