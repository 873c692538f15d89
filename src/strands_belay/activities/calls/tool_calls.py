"""Middleware around each tool call: clearance, policy, interruption and the recorded result."""

import asyncio
import dataclasses
import hashlib
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from strands.hooks import AfterToolCallEvent
from strands.interrupt import InterruptException
from strands.middleware import ExecuteToolContext, ToolResultEvent

from strands_belay.activities.attempt.attempt import ActiveCall
from strands_belay.activities.calls import policies
from strands_belay.activities.recording.invocation import AgentInvocation
from strands_belay.activities.recording.scope import Scope, current_scope, path, visit_of
from strands_belay.activities.runtime.isolation import IsolatedTool
from strands_belay.activities.runtime.loop import agent_loop
from strands_belay.activities.runtime.threads import current_threads
from strands_belay.contract import entries as e
from strands_belay.contract import messages, sizes
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.models import Child
from strands_belay.contract.wire import encode, size_of
from strands_belay.toolcall import DurableTool, current_call

THREAD_GRACE_SECONDS = 0.03
"""For a thread to see Strands' cancel signal before an exception is raised inside it."""
SILENCE_SECONDS = 3.0
"""For what was interrupted to end, or a remote task to confirm that it has."""
_LOOP_GRACE_SECONDS = 0.5
_NEARLY_DONE_SECONDS = 2.0
_MAX_REPORT = 500


class ToolCall(ActiveCall):
    """It runs in a task of its own, so that it can be cancelled, or spared, by itself."""

    def __init__(self, visit: AgentInvocation, context: ExecuteToolContext) -> None:
        use, attempt = context.tool_use, visit.attempt
        super().__init__(attempt, path(visit.source, use["name"]))
        self.visit, self.tool, self.id = visit, context.tool, use["toolUseId"]
        self.tool_name = use["name"]
        # A call that a tool or hook makes by itself is in no reply, and cannot be carried on.
        self.recorded = visit.recorded and asked_for(visit, self.id)
        reply = visit.agent.messages[-1].get("tracking_id") if self.recorded else uuid.uuid4()
        self.key = hashlib.sha256(f"{reply}:{self.id}".encode(errors="replace")).hexdigest()[:24]
        self.carrier = self.recorded and id(policies.agent_of(self.tool)) in visit.tree.sources
        self.durable = self.recorded and isinstance(self.tool, DurableTool)
        self.policy = policies.policy_for(attempt.spec, self.tool, self.name)
        known = attempt.state.checkpoint.calls.get(self.key)
        self.note = known.note if known else None
        self.before = known.tool.status if known else None
        self.in_doubt = self.before is not None and self.policy.on_crash != "retry"
        self.scope = Scope(visit.tree, self.key, self.name, recorded=self.carrier, caller=visit)
        self.task: asyncio.Task[None] | None = None
        self.verdict: ToolResultEvent | None = None
        """What the model is told of a call that timed out."""
        self.started = self.cut = self.answered = self.unknown = False
        self._loop = asyncio.get_running_loop()

    @property
    def holds(self) -> bool:
        if not self.started:
            # A draining worker runs no workflow, so the clearance might never come.
            return not self.attempt.draining
        return not (self.carrier or self.note is not None)

    @property
    def patience(self) -> float | None:
        if self.started and self.policy.on_stop == "finish":
            return None
        # Cut off now, a finished call would lose its result, and a remote task could not be found.
        nearly = self.answered or (self.started and self.durable and self.note is None)
        return _NEARLY_DONE_SECONDS if nearly else 0

    @property
    def silent(self) -> bool:
        return self.carrier or (super().silent and (self.task is None or self.task.done()))

    def interrupt(self) -> None:
        """A carrier is left to its sub-agent's own calls, one of which may have to finish."""
        if not self.carrier:
            self.cancel()

    def cancel(self) -> None:
        with self.attempt.lock:
            if self.cut:
                return
            self.cut, task, guests = True, self.task, dict(self.scope.guests)
            self.attempt.interrupted.add(self)
        for guest, guest_task in guests.items():
            guest.agent.cancel_signal.set()
            _cancel(guest_task)
        _cancel(task)
        self.attempt.later(THREAD_GRACE_SECONDS, self.threads.interrupt)
        if task:
            self.attempt.later(
                _LOOP_GRACE_SECONDS, lambda: agent_loop().interrupt_if_blocked_by(task)
            )

    def settle(self) -> None:
        journal, attempt = self.attempt.journal, self.attempt
        if not self.started:
            journal.add(e.Withdraw(key=self.key, status=self.before))
        elif attempt.stopping or attempt.reason == "error":
            journal.add(e.CallInterrupted(key=self.key))
            if self.durable and self.note is None:
                journal.add(e.StillRunning(names=[self.name]))
        elif self.carrier or self.durable:
            journal.add(e.CallInterrupted(key=self.key, status="paused"))

    def report(self, message: str, done: float | None, total: float | None) -> None:
        if not self.cut and self in self.attempt.flights:
            text = str(message)[:_MAX_REPORT]
            report = e.Report(key=self.key, message=text, done=done, total=total)
            self.attempt.journal.add_report(report)

    async def save(self, note: Any) -> None:
        self.note = encode(note)
        written = self.attempt.journal.barrier(e.RemoteHandle(key=self.key, note=self.note))
        self.attempt.changed()
        await asyncio.wrap_future(written)

    async def adopt(self, run_id: str, agent: str) -> None:
        child = Child(id=run_id, source=run_id, agent=agent, status="running")
        await asyncio.wrap_future(self.attempt.journal.barrier(e.ChildRun(child=child)))

    async def clear(self) -> None:
        """Return only with the workflow's leave to start."""
        attempt, visit = self.attempt, self.visit
        call = e.Call(
            key=self.key,
            id=self.id,
            name=self.tool_name,
            source=visit.source,
            protected=self.policy.on_stop == "finish",
        )
        if not attempt.admit(self, guest=not self.recorded):
            await self.hold()
        while True:
            asked_at = time.monotonic()
            if not await asyncio.wrap_future(attempt.journal.barrier(call)):
                self.settle()
                attempt.land(self)
                attempt.leave("stopped")
                await self.hold()
            # A frozen worker can wake after its retry has started, so a stale leave is no leave.
            if time.monotonic() - asked_at < attempt.heartbeat_seconds / 2:
                break
        with attempt.lock:
            self.started = not attempt.frozen
        if attempt.reason:
            attempt.changed()  # A sub-agent's call holds up the end of an attempt only until now.
        if not self.started:
            await self.hold()

    async def hold(self) -> None:
        if not self.recorded:
            raise asyncio.CancelledError
        await self.visit.hold()

    async def run(self, events: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        queue: asyncio.Queue[Any] = asyncio.Queue()
        name = f"The tool {self.name!r} of the run {self.attempt.state.id!r}"
        with self.attempt.lock:
            task = self.task = asyncio.create_task(self._pump(events, queue), name=name)
            if self.cut:
                task.cancel()
        task.add_done_callback(queue.put_nowait)
        expired, timeout = object(), self.policy.timeout
        timer = timeout and self._loop.call_later(
            timeout.total_seconds(), queue.put_nowait, expired
        )
        try:
            while (event := await queue.get()) is not task:
                if event is expired:
                    self.verdict = await self._time_out()
                    yield self.verdict
                    return
                if self.cut:
                    continue
                if "tool_interrupt_event" in event:
                    self._pause()
                yield event
            if self.cut or task.cancelled():
                await self._give_up()
            task.result()
        except InterruptException:
            self._pause()
            raise
        finally:
            if timer:
                timer.cancel()
            if not task.done() and self in self.attempt.flights:
                self.cancel()
                if not self.attempt.frozen:
                    # Strands dropped the call: a graph's node timed out, or its sibling failed.
                    self.attempt.journal.add(e.CallInterrupted(key=self.key))
                    self.attempt.land(self)
            # Strands closes `events` next, which raises while a task is still inside it.
            if not task.done() and self.verdict is None:
                await asyncio.wait([task])

    async def _pump(self, events: AsyncGenerator[Any, None], queue: asyncio.Queue[Any]) -> None:
        current_scope.set(self.scope)
        current_call.set(self)
        current_threads.set(self.threads)
        try:
            async for event in events:
                self.answered |= isinstance(event, ToolResultEvent)
                queue.put_nowait(event)
                if queue.qsize() > 100:
                    await asyncio.sleep(0)
        except SystemExit as error:
            raise RuntimeError(f"The tool called sys.exit({error.code!r}).") from None
        finally:
            self._loop.call_soon(self.attempt.changed)

    async def _give_up(self) -> None:
        if not (self.cut or self.attempt.stopping):
            raise RuntimeError("The tool was cancelled by something other than a stop.")
        if not self.attempt.frozen:
            self.settle()
            self.attempt.land(self)
        await self.hold()

    def _pause(self) -> None:
        self.attempt.journal.add(e.CallInterrupted(key=self.key, status="paused"))
        self.attempt.land(self)

    async def _time_out(self) -> ToolResultEvent:
        self.cancel()
        ended = not self.durable
        if self.note is not None and isinstance(self.tool, DurableTool):
            ended = await abandon(self.tool, self.note)
        waiting = self.attempt.until(lambda: self.silent, SILENCE_SECONDS)
        silent = asyncio.run_coroutine_threadsafe(waiting, self.attempt.worker_loop)
        if await asyncio.wrap_future(silent):
            with self.attempt.lock:
                self.attempt.interrupted.discard(self)
        if not ended:
            self.attempt.journal.add(e.StillRunning(names=[self.name]))
        seconds = self.policy.timeout.total_seconds() if self.policy.timeout else 0
        fate = "was interrupted" if ended and self.silent else "may still be running"
        text = (
            f"The call timed out after {seconds:g} s and {fate}. It may have partly taken effect."
        )
        return _error(self.id, text)


async def call_tool(context: ExecuteToolContext, next_fn: Any) -> AsyncGenerator[Any, None]:
    visit = visit_of(context.agent)
    if visit is None or not policies.has_effects(context.tool):
        async for event in next_fn(context):
            yield event
        return
    call = ToolCall(visit, context)
    if earlier := visit.tool_calls.get(call.id):
        visit.attempt.land(earlier)  # One of the agent's hooks asked for a retry.
    visit.tool_calls[call.id] = call
    orphaned = visit.attempt.calls_left_open.pop(call.key, "paused")
    carries_on = call.carrier or call.durable or call.policy.on_crash == "retry"
    if orphaned != "paused" and not carries_on:
        call.unknown = orphaned != "stopped"
        yield _error(call.id, messages.UNKNOWN if call.unknown else messages.INTERRUPTED)
        return
    await call.clear()
    if call.policy.isolate and context.tool:
        context = dataclasses.replace(context, tool=IsolatedTool(context.tool))
    async with aclosing(call.run(next_fn(context))) as events:
        async for event in events:
            yield event


async def record_result(event: AfterToolCallEvent) -> None:
    """Runs after the agent's own hooks, so what they redact or offload is never stored."""
    if (visit := visit_of(event.agent)) is None:
        return
    id, attempt = event.tool_use["toolUseId"], visit.attempt
    call = visit.tool_calls.get(id)
    if call and call.cut and event.exception:
        # Strands failed to close a tool that ignores cancellation. That is not the tool's result.
        if call.verdict is None:
            return
        event.result = call.verdict.tool_result
    if call and event.retry and not call.started:
        event.retry = False  # The call was not made, and must not be.
    if event.retry or (call is None and (attempt.frozen or not event.cancel_message)):
        return
    visit.tool_calls.pop(id, None)
    key = call.key if call else f"{id}:cancelled"
    result = encode(event.result) if visit.recorded and asked_for(visit, id) else None
    status: Any = "unknown" if call and call.unknown else event.result.get("status")
    status = status if status in ("success", "unknown") else "error"
    try:
        if result is not None and attempt.bounded:
            sizes.check_message(
                size := size_of(result), f"The result of {event.tool_use['name']!r}"
            )
            visit.check_room(size)
        visit.record(e.Result(key=key, source=visit.source, status=status, result=result))
    except TooLargeError as error:
        result = messages.error_result(id, str(error))
        attempt.journal.add(e.Result(key=key, source=visit.source, status="error", result=result))
        if call:
            attempt.land(call)
        await visit.fail(error)
    attempt.step_recorded()
    if call:
        attempt.land(call)


async def abandon(tool: DurableTool, note: Any) -> bool:
    with suppress(Exception):
        async with asyncio.timeout(SILENCE_SECONDS):
            return await tool.abandon(note)
    return False


def asked_for(visit: AgentInvocation, tool_use_id: str) -> bool:
    uses = messages.open_tool_uses(visit.agent.messages)
    return any(use["toolUseId"] == tool_use_id for use in uses)


def _error(tool_use_id: str, text: str) -> ToolResultEvent:
    return ToolResultEvent(messages.error_result(tool_use_id, text))  # type: ignore[arg-type]


def _cancel(task: asyncio.Task[Any] | None) -> None:
    if task:
        with suppress(RuntimeError):  # A guest's loop closes when the guest ends.
            task.get_loop().call_soon_threadsafe(task.cancel)
