"""Turns the history events of one Temporal run back into the entries that the workflow folded."""

from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.update.v1 import Request as UpdateRequest
from temporalio.converter import SerializationContext

from strands_belay.contract import names
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import fold, pauses, signals
from strands_belay.contract.journal.state import Failure, State
from strands_belay.contract.protocol import (
    AttemptInput,
    Memo,
    Retryable,
    Verdict,
    open_state,
    read_result,
)
from strands_belay.contract.requests.request import Author, Prompt, StopRequest
from strands_belay.contract.views.models import RunResult
from strands_belay.history import decoding, outcomes
from strands_belay.history.children import Children, result_in
from strands_belay.history.live_replies import OpenReplies, abandonment
from strands_belay.history.log import read_context
from strands_belay.history.pages import Pages
from strands_belay.history.source import Source, is_durable

_WRITERS = (
    names.AGENT_ACTIVITY,
    names.LOAD_ACTIVITY,
    names.ABANDON_ACTIVITY,
    names.CHILDREN_ACTIVITY,
)
_ACTIVITY_ENDINGS = {
    f"activity_task_{it}" for it in ("completed", "failed", "timed_out", "canceled")
}
_RETRIED = (names.LOAD_ACTIVITY, names.JOIN_ACTIVITY, names.FORWARD_ACTIVITY)


class Segment:
    """Give it a run's history events in order, and `state` follows the workflow's.

    With `whole`, a turn's checkpoint has the earlier turns' messages, and not their outline.
    """

    state: State

    def __init__(self, source: Source, *, whole: bool = False) -> None:
        self._source, self._whole = source, whole
        self._workflow = self._task_queue = ""
        self.awaits_upload = False
        self.prompt: Prompt | None = None
        """What the caller sent, if this is the first segment."""
        self._activities: dict[int, SerializationContext] = {}
        self.children = Children(source)
        self.live = OpenReplies()
        self._tool_activities: dict[int, tuple[str, SerializationContext]] = {}
        self._admitted_updates: dict[str, UpdateRequest] = {}
        """Updates that a reset applied again. The event that accepts one does not repeat it."""
        self.previous = ""
        """The Temporal run id of the segment before, if there is one."""
        self.next = ""
        self.last = HistoryEvent()
        """The latest event that it has been given, of those that Temporal will not discard."""
        self.parent: str | None = None
        self.from_step: int | None = None
        self.deliveries: list[str] = []
        """The ids of the answers and steers that came by signal."""
        self.admitted = False
        """Its conversation has given it a turn, or a place in the queue."""

    async def feed(self, event: HistoryEvent) -> fold.Events:
        if not is_durable(event):
            return []
        self.last = event
        kind = (event.WhichOneof("attributes") or "").removesuffix("_event_attributes")
        if kind == "workflow_execution_started":
            return await self._open(event)
        entries = await self._entries(kind, getattr(event, f"{kind}_event_attributes", None), event)
        if entries:
            self.state.updated_at = seconds_of(event)
        events: fold.Events = []
        claim = self.state.claim
        for entry in entries:
            events += self._fold(entry)
            if isinstance(entry, e.Base) and self._whole and not self.state.loaded:
                await self._read_earlier_turns()
        if self.awaits_upload and self.state.checkpoint.prompt is not None:
            self.prompt, self.awaits_upload = self.state.checkpoint.prompt, False
        for each in events:
            self.live.feed(each)
        if self.live.by_source and (self.state.claim != claim or self.state.ending or self.next):
            self.live = OpenReplies()
            return [*abandonment(self.state), *events]
        return events

    def _fold(self, entry: e.Entry) -> fold.Events:
        return fold.apply(self.state, entry)

    async def _read_earlier_turns(self) -> None:
        state = self.state
        if state.base and state.conversation:
            pages = Pages(self._source.client, self._task_queue, state.conversation)
            state.earlier = (await read_context(pages, state.base)).checkpoint

    async def _open(self, event: HistoryEvent) -> fold.Events:
        started = event.workflow_execution_started_event_attributes
        self._workflow, self._task_queue = started.workflow_type.name, started.task_queue.name
        args = await self._source.decode(started.input.payloads)
        self.state, request = open_state(
            self._source.workflow_id, self._workflow, args, seconds_of(event)
        )
        if request:
            self.prompt, self.awaits_upload = request.prompt, request.upload is not None
            self.from_step = request.from_step
        self.parent = started.parent_workflow_execution.workflow_id or None
        if self.state.segment:
            self.previous = started.continued_execution_run_id
            return []
        return [{"type": "started", "agent": self.state.agent}]

    async def _entries(self, kind: str, it: Any, event: HistoryEvent) -> list[e.Entry]:
        match kind:
            case "workflow_execution_update_admitted":
                self._admitted_updates[it.request.meta.update_id] = it.request
            case "workflow_execution_update_accepted":
                admitted = self._admitted_updates.pop(it.protocol_instance_id, None)
                return await self._update(admitted or it.accepted_request)
            case "workflow_execution_signaled":
                return await self._signal(it.signal_name, it.input.payloads)
            case "activity_task_scheduled":
                return await self._scheduled(event)
            case "activity_task_completed" if it.scheduled_event_id in self._activities:
                context = self._activities.pop(it.scheduled_event_id)
                values = await self._source.try_decode(it.result.payloads, context)
                return read_result(values[0] if values else None)[1]
            case _ if kind in _ACTIVITY_ENDINGS and it.scheduled_event_id in self._tool_activities:
                return [await self._outcome(kind, it)]
            case "workflow_properties_modified" if names.ENTRIES_MEMO in it.upserted_memo.fields:
                recorded = await self._one([it.upserted_memo.fields[names.ENTRIES_MEMO]])
                return [e.parse_entry(entry) for entry in recorded]
            case "workflow_properties_modified" if names.MEMO in it.upserted_memo.fields:
                memo = Memo.model_validate(await self._one([it.upserted_memo.fields[names.MEMO]]))
                if memo.cause in ("deadline", "unanswered"):
                    return [e.TakeStop(cause=memo.cause)]
            case "workflow_execution_cancel_requested":
                return [e.TakeStop(cause="cancel", reason=it.cause or None)]
            case "workflow_execution_continued_as_new":
                self.next = it.new_execution_run_id
            case _ if "child_workflow" in kind:
                return await self.children.entries(kind, it)
            case _ if kind.startswith("workflow_execution"):
                ending = await self._ending(kind, it)
                return [*self._never_scheduled(), *ending] if ending else []
        return []

    async def _update(self, request: UpdateRequest) -> list[e.Entry]:
        name, payloads = request.input.name, request.input.args.payloads
        if self._workflow != names.RUN_WORKFLOW:
            # A pipeline's updates are its author's, whatever their names.
            return []
        if name == names.COMMIT:
            return [e.Batch.model_validate(await self._one(payloads))]
        if name not in (names.RESPOND, names.STEER):
            return []
        args = await self._source.decode(payloads)
        id, by = request.meta.update_id, Author.of_update(args).name
        if name == names.RESPOND:
            return [e.Answer(id=id, answers=args[0], by=by)]
        return [e.Steer(id=id, text=args[0], by=by)]

    async def _signal(self, name: str, payloads: Sequence[Payload]) -> list[e.Entry]:
        is_a_turn = name == names.TURN and self._workflow == names.RUN_WORKFLOW
        if not (is_a_turn or name in (names.STOP, names.PART, names.DELIVER)):
            return []
        if (args := await self._source.try_decode(payloads)) is None:
            return []
        if name == names.STOP:
            return [e.TakeStop(**StopRequest.from_signal(args).model_dump())]
        if name == names.DELIVER:
            if delivered := signals.read_delivery(args):
                self.deliveries.append(delivered.id)
            return [delivered] if delivered else []
        if name == names.PART:
            return [entry] if (entry := signals.read_part(self.state, args)) else []
        if (verdict := signals.read(Verdict, args)) is None:
            return []
        self.admitted |= verdict.gives_the_turn or verdict.verdict == "queued"
        return signals.entries_of(verdict, self.state)

    async def _scheduled(self, event: HistoryEvent) -> list[e.Entry]:
        scheduled = event.activity_task_scheduled_event_attributes
        name, payloads = scheduled.activity_type.name, scheduled.input.payloads
        context = decoding.context_of_activity(self._source.context, self._workflow, event)
        question = self.state.checkpoint.questions.get(scheduled.activity_id)
        if question and question.activity:
            self._tool_activities[event.event_id] = (scheduled.activity_id, context)
            return []
        if name in _WRITERS:
            self._activities[event.event_id] = context
        if name == names.AGENT_ACTIVITY:
            return [AttemptInput.model_validate(await self._one(payloads, context)).claim]
        if name in _RETRIED:
            retry = Retryable.model_validate(await self._one(payloads, context)).retry
            return [retry] if retry else []
        return []

    async def _outcome(self, kind: str, it: Any) -> e.Answer:
        id, context = self._tool_activities.pop(it.scheduled_event_id)
        if kind == "activity_task_completed":
            answer = outcomes.of_result(await self._source.try_decode(it.result.payloads, context))
        elif kind == "activity_task_canceled":
            answer = pauses.CUT_SHORT
        else:
            converter = self._source.client.data_converter.with_context(context)
            answer = outcomes.of_failure(await converter.decode_failure(it.failure))
        return e.Answer(answers={id: answer})

    def _never_scheduled(self) -> list[e.Entry]:
        """An activity that a stop cancels in the task that starts it leaves no event."""
        scheduled = {id for id, _ in self._tool_activities.values()}
        asked = [it.interrupt.id for it in self.state.checkpoint.open_questions if it.activity]
        return [e.Answer(answers={id: pauses.CUT_SHORT}) for id in asked if id not in scheduled]

    async def _ending(self, kind: str, it: Any) -> list[e.Entry]:
        match kind:
            case "workflow_execution_completed":
                result = RunResult.model_validate(await self._one(it.result.payloads))
                return self._as_recorded(result)
            case "workflow_execution_failed":
                details = it.failure.application_failure_info.details.payloads
                if (result_of_failure := result_in(await self._source.decode(details))) is None:
                    failure = Failure(
                        type="WorkflowFailed",
                        message=it.failure.message,
                        stack=it.failure.stack_trace or None,
                    )
                    return [e.End(status="failed", failure=failure)]
                return self._as_recorded(result_of_failure)
            case "workflow_execution_canceled":
                return [e.End(status="stopped", cause="cancel")]
            case "workflow_execution_terminated":
                return [e.End(status="stopped", cause="terminate", reason=it.reason or None)]
            case "workflow_execution_timed_out":
                return [e.End(status="timed_out", cause="deadline")]
        return []

    def _as_recorded(self, result: RunResult) -> list[e.Entry]:
        entries: list[e.Entry] = []
        if self._workflow != names.RUN_WORKFLOW and result.status == "completed":
            # A pipeline has no journal: its answer is in its result alone.
            message = {"role": "assistant", "content": [{"text": result.text}]}
            entries += [e.Enter(multi_agent=True), e.Exit(message=message, output=result.output)]
        if result.stop:
            # History can show a cancel and a stop in another order than the workflow took them.
            self.state.stop = result.stop
            entries.append(e.StillRunning(names=result.stop.still_running))
        failure = None
        if result.error is not None:
            failure = Failure(
                type=result.error_type or "", message=result.error, stack=result.error_stack
            )
        end = e.End(
            status=result.status,
            cause=result.stop.cause if result.stop else None,
            reason=result.stop.reason if result.stop else None,
            failure=failure,
            steered_into=result.steered_into,
        )
        return [*entries, end]

    async def _one(
        self, payloads: Sequence[Payload], context: SerializationContext | None = None
    ) -> Any:
        return (await self._source.decode(payloads, context))[0]


def seconds_of(event: HistoryEvent) -> float:
    return event.event_time.ToMicroseconds() / 1e6
