"""Runs a tool in a task of its own, so that it can be cancelled, or spared, by itself."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any

from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.runtime.loop import TaskOwner, start_task
from strands_belay.engine.runtime.processes import Processes, ProcessesPhase
from strands_belay.engine.runtime.threads import InterruptibleCoroutine, Threads, current_threads

_THREAD_GRACE_SECONDS = 0.03
"""For a thread to see Strands' cancel signal before an exception is raised inside it."""
_LOOP_GRACE_SECONDS = 0.5
"""For an async tool to reach an `await` before an exception is raised inside it."""
_MAX_UNREAD_EVENTS = 100
_HOLD_SECONDS = 0.01
_AGENT_EVENT_KEYS = {"event", "delta", "init_event_loop", "start", "start_event_loop"}


class ToolTask:
    """The tool's events arrive in `queue`. The last item there is `task` itself."""

    def __init__(
        self,
        attempt: Attempt,
        name: str,
        events: AsyncGenerator[Any, None],
        on_start: Callable[[], object],
        on_event: Callable[[Any], None],
    ) -> None:
        self.queue: asyncio.Queue[Any] = asyncio.Queue()
        self.processes = Processes(lambda: self._is_running, attempt.notify)
        self.threads = Threads(self.processes.update)
        self._attempt = attempt
        self._body: InterruptibleCoroutine[None] | None = None
        owner = TaskOwner(f"the tool {name!r}", attempt.state.id)
        self.task = self.threads.task = start_task(self._run(events, on_start, on_event), owner)
        self.task.add_done_callback(self._on_done)

    @property
    def has_exited(self) -> bool:
        return not self._is_running and not self.processes

    @property
    def _is_running(self) -> bool:
        return not self.task.done() or bool(self.threads)

    def cancel(self) -> None:
        self.processes.cancel()
        cancel_from_any_thread(self.task)
        self._attempt.later(_THREAD_GRACE_SECONDS, self._interrupt)
        self._attempt.later(_LOOP_GRACE_SECONDS, self._interrupt_if_blocking)

    async def wait(self) -> None:
        """Until the tool's task ends. Strands and a stop can both cancel the caller meanwhile."""
        loop = asyncio.get_running_loop()
        patient_until = loop.time() + _LOOP_GRACE_SECONDS
        while not self.task.done():
            try:
                await asyncio.wait([self.task])
            except asyncio.CancelledError:
                if loop.time() > patient_until:
                    raise

    def _interrupt(self) -> None:
        self.threads.interrupt()
        if self._body and self.processes and not self.task.cancelling():
            # An async tool may be blocking the loop until its process ends. It must not go on then.
            self._body.interrupt()
        self.processes.end()

    def _interrupt_if_blocking(self) -> None:
        if self._body:
            self._body.interrupt()
        self.processes.update()

    async def _run(
        self,
        events: AsyncGenerator[Any, None],
        on_start: Callable[[], object],
        on_event: Callable[[Any], None],
    ) -> None:
        current_threads.set(self.threads)
        self.processes.enter()
        on_start()
        self._body = InterruptibleCoroutine(self._read(events, on_event))
        try:
            await self._body
        except SystemExit as error:
            raise RuntimeError(f"The tool called sys.exit({error.code!r}).") from None

    async def _read(
        self, events: AsyncGenerator[Any, None], on_event: Callable[[Any], None]
    ) -> None:
        async for event in events:
            on_event(event)
            self.queue.put_nowait(event)
            if self.queue.qsize() > _MAX_UNREAD_EVENTS:
                await asyncio.sleep(0)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self.processes.finish()
        elif self.processes.phase is ProcessesPhase.RUNNING:
            # An agent inside the tool has heard of the stop before this call has.
            self.processes.cancel()
            self._attempt.later(_THREAD_GRACE_SECONDS, self._interrupt)
        self.queue.put_nowait(task)
        self.processes.update()


def cancel_from_any_thread(task: asyncio.Task[Any] | None) -> None:
    """A task that is being cancelled is left alone, so that its clean-up is not cut short."""
    if task:
        with suppress(RuntimeError):  # The loop of an `agent(prompt)` closes when it returns.
            task.get_loop().call_soon_threadsafe(lambda: task.cancelling() or task.cancel())


class YieldsAsProgress:
    """The last yield is the tool's result, which a hook may redact. So each is held for a moment.

    By then a tool that has ended is no longer running, and its report is dropped.
    """

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._held: tuple[str, asyncio.TimerHandle] | None = None

    def add(self, value: Any) -> None:
        # A tool that passes an agent's events on would repeat what that agent streams itself.
        if value is None or _is_an_agents_event(value):
            return
        self._release()
        text = json.dumps(value, default=str, skipkeys=True) if type(value) is dict else str(value)
        self._held = (text, asyncio.get_running_loop().call_later(_HOLD_SECONDS, self._release))

    def _release(self) -> None:
        if self._held:
            (text, timer), self._held = self._held, None
            timer.cancel()
            self._report(text)


def _is_an_agents_event(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    is_message = isinstance(value.get("message"), dict) and "role" in value["message"]
    is_result = hasattr(value.get("result"), "stop_reason")
    return is_message or is_result or not _AGENT_EVENT_KEYS.isdisjoint(value)
