"""Every way that an attempt is told, from outside, to end.

| What arrives                                 | Method                | Exit               |
|----------------------------------------------|-----------------------|--------------------|
| The open `belay.wait` update returns a stop  | `_on_reply`           | STOPPED            |
| The reply to a journal write has a stop      | `_on_reply`           | STOPPED            |
| The parent's history has a stop for this run | `_on_parents_stop`    | STOPPED            |
| A heartbeat brings the workflow's cancel     | `on_activity_cancel`  | STOPPED            |
| An operator pauses or resets the activity    | `on_activity_cancel`  | OPERATOR           |
| The worker shuts down                        | `_drain`              | SHUTDOWN           |
| The segment's history is full                | `_on_write`           | ROLLOVER           |
| The workflow has closed, or has a newer claim | `_on_run_lost`        | FENCED             |
| A write fails for any other reason           | `_report_errors`      | TRANSIENT_ERROR    |

A full history only detaches an attempt that can be kept alive. Some stops start inside the
attempt: a spent budget or an expired question (`Attempt.stop_after_step`), and a refused permit
(`ActiveToolCall.request_permit`).
"""

import asyncio
import threading
import uuid
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.service import RPCError

from strands_belay.contract import names, sizes
from strands_belay.contract.journal import fold
from strands_belay.contract.journal.entries import Answer, Steer, TakeStop
from strands_belay.contract.protocol import FENCED, AttemptInput, PollReply, PollRequest
from strands_belay.contract.requests.request import StopRequest
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.attempt import Attempt, logger
from strands_belay.engine.attempt.journal import BUFFER_SECONDS
from strands_belay.engine.attempt.lifecycle import Attachment, ExitReason
from strands_belay.engine.attempt.link import Refused, own_workflow, update
from strands_belay.engine.attempt.parent_stops import hearing_from
from strands_belay.history.runs import RunReader
from strands_belay.history.source import is_open

# A step that gets this near Temporal's limits is cut short, as if its worker had been lost.
_LAST_WRITE = 1950
_LAST_BYTES = 18 * sizes.MIB
_DRAIN_SECONDS = 25.0
"""With no `drain_timeout`, work that can be repeated gets this long to finish its step."""

_draining: weakref.WeakSet[Attempt] = weakref.WeakSet()
_process_is_exiting = threading.Event()


@dataclass(frozen=True)
class Settings:
    heartbeat_timeout: timedelta
    drain_timeout: timedelta | None
    max_attempts: int
    rollover_after: int
    missing_agent_timeout: timedelta
    version: str | None = None
    takes: Callable[[str], Awaitable[bool]] | None = None
    """Under `--worker`: whether the run with that workflow id is this worker's to run."""
    move_after_every_step: bool = False


def cut_drains_short() -> None:
    """Make every run that drains in this process, now or later, move on in mid-step."""
    _process_is_exiting.set()
    for attempt in _draining:
        attempt.request_exit(ExitReason.SHUTDOWN, urgent=True)


class ExitWatcher:
    """Runs on the worker's loop, where nothing that the agent does can hold it up."""

    def __init__(
        self, attempt: Attempt, settings: Settings, input: AttemptInput, *, can_be_kept: bool
    ) -> None:
        self.stopped_at: float | None = None
        """When the workflow took the stop, if it has."""
        self._attempt, self._settings, self._parent = attempt, settings, input.parent
        self._room, self._can_be_kept = max(input.room, sizes.MIB), can_be_kept
        self._workflow = own_workflow()
        self._known_steers = set(attempt.state.steers)
        questions = attempt.state.checkpoint.questions
        self._answered = [id for id, it in questions.items() if it.answer is not None]
        self._tasks: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Write the journal, and listen to the workflow and the worker."""
        self._tasks += [
            asyncio.create_task(
                self._report_errors(lambda: self._attempt.journal.write(self._on_write))
            ),
            asyncio.create_task(self._report_errors(self._poll)),
            asyncio.create_task(self._drain_on_shutdown()),
        ]
        try:
            with hearing_from(self._parent, self._on_parents_stop):
                yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def on_activity_cancel(self) -> None:
        details = activity.cancellation_details()
        if details and details.cancel_requested:
            self._attempt.request_exit(ExitReason.STOPPED, urgent=True)
        elif details and (details.paused or details.reset):
            self._exit_in_time(ExitReason.OPERATOR)
        elif details and details.worker_shutdown:
            self._drain()
        else:
            self._tasks.append(asyncio.create_task(self._on_run_lost()))

    async def _poll(self) -> None:
        """Keep one update open, which returns the moment there is a stop, a steer or an answer."""
        await asyncio.sleep(BUFFER_SECONDS)  # A run that is over by then is spared the call.
        claim = self._attempt.state.claim
        request = PollRequest(claim=claim, steers=list(self._known_steers), answered=self._answered)
        while True:
            reply = await update(self._workflow, names.WAIT, request.wire(), uuid.uuid4().hex[:12])
            if reply.fenced:
                raise Refused(FENCED)
            self._attempt.journal.writes += 2 if reply.steers else 1
            self._on_reply(reply)
            take_answers(self._attempt, await _with_large_answers(reply.answers))
            # A protected tool may still be waiting for its activity.
            if reply.stop == "now" and not self._attempt.state.checkpoint.questions:
                return
            request = PollRequest(
                claim=claim, stop=reply.stop, steers=list(reply.steers), answered=reply.answered
            )

    def _on_reply(self, reply: PollReply) -> None:
        attempt = self._attempt
        if reply.stop:
            self.stopped_at = self.stopped_at or reply.stopped_at
            attempt.request_exit(ExitReason.STOPPED, urgent=reply.stop == "now")
        with attempt.lock:
            for id in [id for id in reply.steers if id not in self._known_steers]:
                self._known_steers.add(id)
                fold.apply(attempt.state, Steer(id=id, text=reply.steers[id]))

    def _on_parents_stop(self, stop: StopRequest) -> None:
        attempt = self._attempt
        with attempt.lock:
            if not attempt.lifecycle.is_interrupted:
                attempt.journal.add(TakeStop(**stop.model_dump()))
                attempt.request_exit(ExitReason.STOPPED, urgent=stop.mode == "now")

    def _on_write(self, reply: PollReply) -> None:
        self._on_reply(reply)
        writes, size = self._attempt.journal.writes, self._attempt.journal.written_bytes
        if reply.rollover or writes >= self._settings.rollover_after or size >= self._room:
            at_the_limit = writes >= _LAST_WRITE or size >= self._room + _LAST_BYTES
            if at_the_limit or not self._can_be_kept:
                self._attempt.request_exit(ExitReason.ROLLOVER, urgent=at_the_limit)
            else:
                self._attempt.set_attachment(Attachment.DETACHING)

    async def _report_errors(self, talk: Callable[[], Awaitable[None]]) -> None:
        try:
            await talk()
        except Refused as refusal:
            await self._on_run_lost(may_have_closed=refusal.type != FENCED)
        except Exception as error:
            failure = failures.describe(error, during="Writing to Temporal raised ")
            self._attempt.fail(failure.model_copy(update={"retryable": True}))

    async def _on_run_lost(self, *, may_have_closed: bool = True) -> None:
        """Remote tasks are cancelled only if the run is over, not if another attempt has it."""
        attempt = self._attempt
        calls = list(attempt.state.checkpoint.calls.values())
        if may_have_closed and any(call.note is not None for call in calls):
            with suppress(RPCError):
                described = await self._workflow.describe(rpc_timeout=timedelta(seconds=2))
                if not is_open(described):
                    attempt.request_exit(ExitReason.STOPPED)
        attempt.request_exit(ExitReason.FENCED, urgent=True)

    async def _drain_on_shutdown(self) -> None:
        await activity.wait_for_worker_shutdown()
        self._drain()

    def _drain(self) -> None:
        attempt = self._attempt
        if attempt in _draining:
            return
        _draining.add(attempt)
        if _process_is_exiting.is_set():
            attempt.request_exit(ExitReason.SHUTDOWN, urgent=True)
        else:
            self._exit_in_time(ExitReason.SHUTDOWN)
            logger.info("Run %r is finishing its step.", attempt.state.id)

    def _exit_in_time(self, exit: ExitReason) -> None:
        attempt = self._attempt
        attempt.request_exit(exit)
        self._tasks.append(asyncio.create_task(self._cut_short_when_due(exit)))

    async def _cut_short_when_due(self, exit: ExitReason) -> None:
        attempt, timeout = self._attempt, self._settings.drain_timeout
        await asyncio.sleep(timeout.total_seconds() if timeout else _DRAIN_SECONDS)

        def needed() -> list[str]:
            return sorted(call.name for call in attempt.calls if not call.can_be_repeated)

        with attempt.lock:
            names = [] if timeout else needed()
        if names:
            logger.info("Run %r waits for %r, which cannot be repeated.", attempt.state.id, names)
            await attempt.until(lambda: not needed())
        attempt.request_exit(exit, urgent=True)


async def _with_large_answers(answers: Json) -> Json:
    """The workflow sends None in place of an answer that only its history can carry."""
    if all(answer is not None for answer in answers.values()):
        return answers
    state = await RunReader(activity.client(), own_workflow().id).state(whole=False)
    return {id: it.answer_as_sent for id, it in state.checkpoint.questions.items() if id in answers}


def take_answers(attempt: Attempt, answers: Json) -> None:
    """Give the attempt answers that the workflow has recorded already."""
    with attempt.lock:
        for id, answer in answers.items():
            for event in fold.apply(attempt.state, Answer(answers={id: answer})):
                for call in attempt.calls if event["type"] == "state" else ():
                    call.notice_shared_state(event["state"])
        for call in attempt.calls if answers else ():
            call.notice_answers()
