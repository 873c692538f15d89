"""A handle on a conversation."""

from contextlib import suppress

from temporalio.client import Client

from strands_belay.client.run import Run
from strands_belay.client.starting import checked_name
from strands_belay.contract import names, owners, repairs, views
from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.state import Checkpoint
from strands_belay.contract.wire import Json, decode
from strands_belay.history.conversations import (
    ConversationRecord,
    find_workflow_id,
    read_conversation,
)
from strands_belay.history.runs import RunReader
from strands_belay.history.source import RPC_TIMEOUT, translate_rpc_errors


class Conversation:
    """The runs that were started with one `conversation=`. The first of them creates it."""

    def __init__(
        self, client: Client, task_queue: str, name: str, owner: str | None = None
    ) -> None:
        self.name = checked_name(name, "conversation")
        self._owner = owner
        self._client = client
        self._task_queue = task_queue
        self._what = f"conversation {name!r}"

    async def messages(self) -> list[Json]:
        """What the agent remembers of every turn so far, as Strands messages."""
        record = await self._read()
        checkpoint = (
            record.work.checkpoint if record.work and record.work.checkpoint else Checkpoint()
        )
        if record.turn and not (record.work and record.work.origin == record.turn):
            with suppress(NotFoundError):
                state = await RunReader(self._client, record.turn).state()
                checkpoint = state.checkpoint if views.is_worth_keeping(state) else checkpoint
        return list(decode(repairs.valid_messages(checkpoint)))

    async def latest(self) -> Run | None:
        """The turn that is running, or else the last one."""
        turn = (await self._read()).turn
        return (
            Run(
                self._client,
                self._task_queue,
                turn.removeprefix(owners.prefix(self._owner)),
                self._owner,
            )
            if turn
            else None
        )

    async def close(self) -> None:
        """Take no more turns. Those asked for still run, and then Temporal's retention applies."""
        await self._read()
        id = await find_workflow_id(
            self._client, self._task_queue, owners.qualify(self._owner, self.name)
        )
        handle = self._client.get_workflow_handle(id)
        with suppress(NotFoundError), translate_rpc_errors(self._what):
            await handle.signal(names.CLOSE, rpc_timeout=RPC_TIMEOUT)

    async def _read(self) -> ConversationRecord:
        return await read_conversation(
            self._client, self._task_queue, owners.qualify(self._owner, self.name)
        )
