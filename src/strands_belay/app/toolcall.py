"""What code inside a tool can know and say about its own call."""

import uuid
from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

from strands_belay.contract.journal.state import ActivityCall
from strands_belay.contract.wire import Json


class Reporter(Protocol):
    key: str

    def report(self, message: str, done: float | None, total: float | None) -> None: ...


@runtime_checkable
class Journaled(Protocol):
    """The rest of a call's journal, for the tools that Belay ships."""

    key: str
    note: Any
    """What `save` last stored for this call, in this attempt or an earlier one."""
    durable: bool
    """The call is made again after a crash, and its tool is asked to abandon it on a stop."""
    in_doubt: bool
    """An earlier attempt began the call, and its policy allows no repeat."""

    @property
    def owner(self) -> str | None:
        """Whose run the call is part of."""

    @property
    def task_queue(self) -> str:
        """That of the run's workflow. Its activity may have come by a worker's own queue."""

    async def save(self, note: Any) -> None:
        """Record where the call's remote work is. Returns once the workflow has it."""

    async def run_activity(self, activity: ActivityCall) -> Json:
        """Have the workflow run it. The answer has its `result` or its `error`."""

    async def add_child_run(self, run_id: str, agent: str) -> None:
        """Record a run as a child of this one, so that a stop reaches it."""


@runtime_checkable
class DurableTool(Protocol):
    """A tool whose work goes on elsewhere. After a crash it is called again, with its note.

    Its task is cancelled whenever the run leaves a worker, and that must not end the remote work.
    """

    async def abandon(self, note: Any) -> bool:
        """End the remote work, and say whether it is known to have ended."""


@runtime_checkable
class WaitingTool(Protocol):
    """A tool that only pauses for an answer, so a move can always call it again."""

    only_waits: bool


current_call: ContextVar[Reporter | None] = ContextVar("belay_call", default=None)


def report_progress(message: str, *, done: float | None = None, total: float | None = None) -> None:
    """Publish the progress of the calling tool. It is cheap, and does nothing outside Belay."""
    if call := current_call.get():
        call.report(message, done, total)


def idempotency_key() -> str:
    """A key that is the same on every attempt of the calling tool call, and on no other call.

    Outside Belay nothing is retried, so each call to this gives a new key.
    """
    call = current_call.get()
    return call.key if call else uuid.uuid4().hex
