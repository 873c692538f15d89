"""A run seen as an A2A task: a fold of its events, so every replica gives the same answer.

A working task's status names the tool that is being called and its progress, never its input or
result. A canceled one's has the reason, and `stillRunning` in its metadata. Such a task keeps the
text so far, as a failed one does, and a task with files and no text has no `answer`. History holds
the prompt, unless it is over 256 KiB, the questions, answers and steers, and the reason for a stop
or a failure.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Self

from a2a.types import (
    Artifact,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a.utils.constants import TERMINAL_TASK_STATES

from strands_belay.a2a.answer import TaskText
from strands_belay.a2a.extensions import STILL_RUNNING
from strands_belay.a2a.parts import data_part, parts_of, text_part
from strands_belay.a2a.questions import answer_parts, plain_answer, question_parts
from strands_belay.client import Belay
from strands_belay.contract import owners
from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.journal.state import State
from strands_belay.contract.protocol import LONG_RUN_STEPS, NO_INPUT
from strands_belay.contract.requests.request import as_blocks
from strands_belay.contract.views import readings
from strands_belay.contract.views.cursors import Cursor
from strands_belay.contract.views.models import Event, File, Interrupt, RunResult, Status
from strands_belay.contract.wire import decode
from strands_belay.history.runs import RunReader

Update = TaskStatusUpdateEvent | TaskArtifactUpdateEvent

ENDED_AS: dict[Status, TaskState] = {
    "completed": TaskState.TASK_STATE_COMPLETED,
    "stopped": TaskState.TASK_STATE_CANCELED,
    "timed_out": TaskState.TASK_STATE_FAILED,
    "failed": TaskState.TASK_STATE_FAILED,
}
_WORKING = TaskState.TASK_STATE_WORKING
_INPUT_REQUIRED = TaskState.TASK_STATE_INPUT_REQUIRED
_ARTIFACT = "answer"


class TaskView:
    def __init__(self, belay: Belay, opening: State, gateway: str) -> None:
        prefix = owners.prefix(belay.owner)
        self.id = opening.id.removeprefix(prefix)
        self.context_id = (opening.conversation or opening.id).removeprefix(prefix)
        self._run = belay.get(self.id)
        self._reader = RunReader(belay.client, self._run.workflow_id)
        self._gateway = gateway
        self._files: list[File] = []
        self.status = TaskStatus(state=TaskState.TASK_STATE_SUBMITTED)
        self.status.timestamp.FromMicroseconds(round(opening.started_at * 1e6))
        self.questions: list[Interrupt] = []
        self._history: list[Message] = []
        self._answer = TaskText()
        self._parts: list[Part] | None = None
        """The parts of the artifact, once the run has ended."""
        self._has_artifact = self._stopping = False
        self._cursor: str | None = None
        if parts := parts_of(decode(as_blocks(opening.checkpoint.prompt or []))):
            match opening.context:
                case {"a2a": {"message_id": str(id)}}:
                    pass
                case _:
                    id = f"{self.id}:prompt"
            self._history.append(self._message(id, Role.ROLE_USER, parts))

    @classmethod
    async def open(cls, belay: Belay, agent: str, id: str, gateway: str) -> Self:
        """The task as it began. Another agent's run counts as not found.

        `gateway` is the address under which the client can download the run's files.
        """
        reader = RunReader(belay.client, belay.get(id).workflow_id, belay.task_queue)
        segment = await reader.opening()
        if segment.state.agent != agent:
            raise NotFoundError(f"The agent {agent!r} has no run with the id {id!r}.")
        with suppress(NotFoundError):  # Earlier segments leave Temporal's retention first.
            while segment.previous:
                segment = await reader.opening(segment.previous)
        return cls(belay, segment.state, gateway)

    @property
    def ended(self) -> bool:
        return self.status.state in TERMINAL_TASK_STATES

    @property
    def ended_or_waiting(self) -> bool:
        """The task has ended, or will not move until the client answers it."""
        return self.ended or self.status.state == _INPUT_REQUIRED

    def task(self) -> Task:
        task = Task(
            id=self.id, context_id=self.context_id, status=self.status, history=self._history
        )
        if self._has_artifact:
            task.artifacts.append(_artifact(self._parts or [text_part(self._answer.text)]))
        task.artifacts.extend(map(self._file_artifact, self._files))
        return task

    def status_update(self) -> TaskStatusUpdateEvent:
        return TaskStatusUpdateEvent(
            task_id=self.id, context_id=self.context_id, status=self.status
        )

    async def catch_up(self, *, with_history: bool = True) -> None:
        if self._cursor is None and await self._skip_ahead(with_history):
            return
        async for event in self._run.events(after=self._cursor, follow=False):
            self._feed(event)
        # No event marks a run's first model call, which can be long and silent.
        submitted = self.status.state == TaskState.TASK_STATE_SUBMITTED
        if submitted and (await self._run.progress()).status != "queued":
            self.status.state = _WORKING

    async def _skip_ahead(self, with_history: bool) -> bool:
        """Pass over the events of a long run that a task does not show. True if it has ended."""
        if stored := await self._reader.stored_result():
            result = RunResult.model_validate(stored[0])
            is_long = result.steps > LONG_RUN_STEPS and not result.clipped
            if is_long and (NO_INPUT in stored[0] or not with_history):
                self._end(Event(type="finished", cursor="", time=stored[1]), result)
                return True
        state = await self._reader.opening_state()
        if state.segment and not (with_history and readings.has_had_input(state)):
            self._cursor = str(Cursor(state.segment, 0, 0))
            self._answer, self._files = (
                TaskText(state.checkpoint.transcript.said),
                list(state.files),
            )
            self._has_artifact = bool(self._answer.text)
        return False

    async def follow(self) -> AsyncIterator[Update]:
        """Updates from here on, until the task ends or needs input."""
        async for event in self._run.events(after=self._cursor):
            updates = self._feed(event)
            for update in updates:
                yield update
            if updates and self.ended_or_waiting:
                return

    def _feed(self, event: Event) -> list[Update]:
        self._cursor = event.cursor
        if event.result:
            return self._end(event, event.result)
        self._remember_input(event)
        updates: list[Update] = [*self._update_status(event)]
        if event.file:
            self._files.append(event.file)
            updates.append(self._file_update(event.file))
        if (added := self._answer.feed(event)) is None:
            updates.append(self._chunk([text_part(self._answer.text)]))
        elif added:
            updates.append(self._chunk([text_part(added)], append=self._has_artifact))
        return updates

    def _remember_input(self, event: Event) -> None:
        parts = []
        if event.type == "steered":
            parts = [text_part(event.text or "")]
        elif event.type == "answered" and event.input:
            lone = len(event.input) == len(self.questions) == 1
            parts = [plain_answer(*event.input.values())] if lone else answer_parts(event.input)
        if parts:
            id = f"{self.id}:{event.cursor}:input"
            self._history.append(self._message(id, Role.ROLE_USER, parts))

    def _update_status(self, event: Event) -> list[TaskStatusUpdateEvent]:
        if self._stopping or event.type in ("started", "steered"):
            return []
        self._stopping = event.type == "stopping"
        if event.type in ("waiting", "answered", "stopping"):
            self.questions = event.interrupts or []
            if self.questions:
                return [self._set(event, _INPUT_REQUIRED, question_parts(self.questions))]
        if self.questions:
            return []
        if news := _status_text(event):
            return [self._set(event, _WORKING, [text_part(news)])]
        outdated = event.type == "tool_finished" and self.status.HasField("message")
        return [self._set(event, _WORKING)] if outdated or self.status.state != _WORKING else []

    def _end(self, event: Event, result: RunResult) -> list[Update]:
        self.questions = []
        parts = [text_part(result.text)] if result.text else []
        if result.output is not None:
            parts.append(data_part(result.output))
        updates = [self._file_update(it) for it in result.files if it not in self._files]
        self._files = result.files
        if parts or self._has_artifact or (result.status == "completed" and not result.files):
            self._parts = parts or [text_part("")]
            updates.append(self._chunk(self._parts, last=True))
        why = _ending_text(result)
        left = result.stop.still_running if result.stop else []
        status = self._set(event, ENDED_AS[result.status], [text_part(why)] if why else [], left)
        return [*updates, status]

    def _set(
        self,
        event: Event,
        state: TaskState,
        parts: list[Part] | None = None,
        still_running: list[str] | None = None,
    ) -> TaskStatusUpdateEvent:
        self.status = TaskStatus(state=state)
        self.status.timestamp.FromDatetime(event.time)
        if parts:
            place = "end" if event.type == "finished" else event.cursor
            message = self._message(f"{self.id}:{place}", Role.ROLE_AGENT, parts)
            if still_running:
                message.metadata.update({STILL_RUNNING: [text_part(n).text for n in still_running]})
            self.status.message.CopyFrom(message)
            # With no artifact, some clients show the last message of the history as the answer.
            if self.ended_or_waiting:
                self._history.append(message)
        return self.status_update()

    def _chunk(self, parts: list[Part], *, append: bool = False, last: bool = False) -> Update:
        self._has_artifact = True
        return self._update(_artifact(parts), append=append, last_chunk=last)

    def _file_update(self, file: File) -> Update:
        return self._update(self._file_artifact(file), last_chunk=True)

    def _update(self, artifact: Artifact, **how: Any) -> Update:
        return TaskArtifactUpdateEvent(
            task_id=self.id, context_id=self.context_id, artifact=artifact, **how
        )

    def _file_artifact(self, file: File) -> Artifact:
        url = file.address(self._gateway, self.id)
        part = Part(url=url, filename=file.name, media_type=file.media_type)
        return Artifact(artifact_id=file.id, name=file.name, parts=[part])

    def _message(self, id: str, role: Role, parts: list[Part]) -> Message:
        return Message(
            message_id=id, task_id=self.id, context_id=self.context_id, role=role, parts=parts
        )


def _artifact(parts: list[Part]) -> Artifact:
    return Artifact(artifact_id=_ARTIFACT, name=_ARTIFACT, parts=parts)


def _status_text(event: Event) -> str | None:
    """A line on what the run is doing. It holds no tool's input or result."""
    if event.type == "tool_started" and event.tool:
        return f"Calling {event.tool.path}."
    if event.type == "tool_progress" and event.tool:
        return f"{event.tool.path}: {event.tool.message}"
    if event.type == "paused" and event.pauses:
        first = event.pauses[0]
        until = f", until {first.until:%Y-%m-%d %H:%M:%S} UTC" if first.until else ""
        return f"Waiting for {first.name}{until}."
    if event.type == "child_started" and event.child:
        return f"{event.child.agent} is working."
    return {"retrying": "Retrying.", "stopping": "Stopping."}.get(event.type)


def _ending_text(result: RunResult) -> str | None:
    if result.status == "completed":
        return None
    if result.stop is None:
        return f"The task failed: {result.error}"
    lines = [
        "The task ran out of time." if result.status == "timed_out" else "The task was stopped."
    ]
    if result.stop.reason:
        lines.append(result.stop.reason)
    if result.stop.still_running:
        lines.append(f"Still running: {', '.join(result.stop.still_running)}.")
    return " ".join(lines)
