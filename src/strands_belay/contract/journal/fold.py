"""The fold: the one function that changes a run's state, and the events that it gives rise to.

The workflow, the activity and every reader of history call it, so it is pure: no clock, no I/O.
Readers can see a signal or an activity's result in another order than the workflow did. An entry
that comes by one of those must therefore have the same effect in either order.

A turn's workflow folds over an outline of the earlier turns (see `changes.outline`). So nothing
that the workflow acts on may depend on the content of an earlier turn's messages or values.
"""

from datetime import UTC, datetime
from functools import singledispatch
from typing import Any

from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal import (
    changes,
    chunks,
    messages,
    pauses,
    repairs,
    streamed,
    told,
)
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal.state import (
    FORMAT,
    ROOT,
    SHARED,
    WAITS_FOR_A_WORKER,
    AgentRecord,
    InvocationRecord,
    Kept,
    OpenCall,
    State,
)
from strands_belay.contract.requests.request import MAX_REASON, as_text
from strands_belay.contract.requests.webhooks import MAX_WEBHOOKS
from strands_belay.contract.views import readings
from strands_belay.contract.views.models import ENDINGS, Child, Pause, Status, Stop, ToolCall
from strands_belay.contract.views.transcript import Transcript
from strands_belay.contract.wire import Json

Events = list[Json]
"""The fields of each `Event`, less its cursor and time. `history/events.py` makes the events."""

_REMEMBERED = 200
_CHILDREN_REMEMBERED = 500


def apply(state: State, entry: e.Entry) -> Events:
    """Fold `entry` into `state`. An ended run never changes."""
    return [] if state.ending else _apply(entry, state) or []


def check_format(version: int) -> None:
    if version > FORMAT:
        raise BelayError(
            f"This run's journal has format {version}, and this Belay reads up to {FORMAT}. "
            "Upgrade strands-belay."
        )


def times(at: e.Timing) -> Json:
    if at is None:
        return {}
    began, ended = (datetime.fromtimestamp(it, UTC) for it in (at[0], round(sum(at), 3)))
    return {"started_at": began, "ended_at": ended}


@singledispatch
def _apply(entry: e.Entry, state: State) -> Events | None:
    raise TypeError(f"No rule for the entry {entry.tag!r}.")


def _apply_all(entries: list[Json], state: State) -> Events:
    return [event for entry in entries for event in _apply(e.parse_entry(entry), state) or ()]


@_apply.register
def _batch(entry: e.Batch, state: State) -> Events:
    check_format(entry.v)
    if (entry.claim, entry.seq) != (state.claim, state.seq):
        return []
    state.seq += 1
    state.format = max(state.format, entry.v)
    return _apply_all(entry.entries, state)


@_apply.register
def _chunk(entry: e.Chunk, state: State) -> None:
    state.parts.setdefault(entry.key, {})[entry.index] = entry.data


@_apply.register
def _unpack(entry: e.Unpack, state: State) -> Events:
    parts = state.parts.get(entry.key, {})
    if len(parts) < entry.count:
        return []
    return _apply_all(chunks.unpack(state.parts.pop(entry.key), entry.count), state)


@_apply.register
def _upload(entry: e.Upload, state: State) -> None:
    if not state.claim:
        state.checkpoint.prompt = entry.prompt


@_apply.register
def _base(entry: e.Base, state: State) -> None:
    if entry.position and not state.loaded:
        state.base = entry.position
        state.earlier = changes.outline(entry.lengths, entry.asked, entry.format, entry.queue)


@_apply.register
def _loaded_checkpoint(entry: e.LoadedCheckpoint, state: State) -> Events:
    if state.loaded:
        return []
    state.loaded = True
    state.steers = entry.steers | state.steers
    loaded = changes.apply(state.earlier, entry.change) if state.earlier else entry.checkpoint
    if loaded is None:
        return []
    prompt, state.checkpoint = state.checkpoint.prompt, loaded
    if entry.how == "resume":
        state.agent = state.agent or entry.agent
        state.limits = state.limits or entry.limits
        state.labels = state.labels or entry.labels
        state.context = entry.context if state.context is None else state.context
        state.client_tools = state.client_tools or entry.client_tools
        state.files = entry.files if prompt is None else []
        state.is_fork |= entry.is_fork
        pauses.reopen_for_a_resume(loaded)
    if entry.how == "rollover":
        return []
    text = as_text(prompt)
    if (
        entry.how == "resume"
        and state.checkpoint.multi_agent
        and not state.checkpoint.answer
        and text
    ):
        # A new prompt would start the graph again, so the node that was running hears it instead.
        state.steers[f"resume:{state.id}"] = text
    elif entry.how == "turn" and state.earlier:
        # The log holds contexts that have been closed already.
        state.checkpoint.prompt = prompt
    elif prompt is not None:
        state.checkpoint = repairs.next_turn(state.checkpoint)
        state.checkpoint.prompt = prompt
    state.checkpoint.transcript = Transcript()
    return []


@_apply.register
def _claim(entry: e.Claim, state: State) -> Events:
    if entry.claim != state.claim:
        state.checkpoint.queue, state.model_waits = "", {}
    state.claim, state.seq = entry.claim, 0
    events = _answer(e.Answer(answers=entry.answers), state) if entry.answers else []
    state.waiting, state.early_answers = False, {}
    if readings.owes_a_reply(state):
        earlier, state.checkpoint = state.checkpoint, repairs.next_turn(state.checkpoint)
        state.checkpoint.transcript = earlier.transcript
        state.checkpoint.prompt = [{"text": text} for text in state.steers.values()]
        state.steers = {}
    if entry.after:
        state.attempt += 1
        # A run waits for a worker that suits it for a time, and not for a number of tries.
        state.attempts_without_progress += entry.after.type not in WAITS_FOR_A_WORKER
        state.failure = entry.after
        return [*events, _drop_drafts(state, entry.after.message)]
    # Until an attempt starts, nobody knows whether one that is kept alive will go on.
    return events if state.kept else [*events, *_moved(state)]


def _moved(state: State) -> Events:
    has_drafts = bool(state.checkpoint.transcript.drafts)
    return [_drop_drafts(state, "The run moved to another worker.")] if has_drafts else []


def _drop_drafts(state: State, reason: str) -> Json:
    state.checkpoint.transcript.drop(ROOT)
    return {"type": "retrying", "attempt": state.attempt, "reason": reason}


@_apply.register
def _attempt_started(entry: e.AttemptStarted, state: State) -> Events:
    state.begun, state.queued, state.max_attempts = True, False, entry.max_attempts
    if entry.worker:
        state.version = entry.version
        if state.told_in != state.segment:
            state.told, state.told_in = [], state.segment
    if state.failure and state.failure.type in WAITS_FOR_A_WORKER:
        state.failure = None
    state.checkpoint.format = max(state.checkpoint.format, entry.format)
    kept, state.kept = state.kept, None
    return _moved(state) if kept and not entry.kept_alive else []


@_apply.register
def _stay(entry: e.Stay, state: State) -> None:
    state.checkpoint.queue = entry.queue
    state.kept = Kept(queue=entry.queue, id=entry.id) if entry.id else None


@_apply.register
def _pin(entry: e.Pin, state: State) -> None:
    state.pinned_to = entry.queue


@_apply.register
def _wake(entry: e.Wake, state: State) -> None:
    pauses.wake(state, entry.id)


@_apply.register
def _text(entry: e.Text, state: State) -> Events:
    if not entry.reasoning:
        state.checkpoint.transcript.add(entry.source, entry.text)
    kind = "reasoning" if entry.reasoning else "text"
    id = _draft_id(state, entry.source)
    return [{"type": kind, "source": entry.source, "text": entry.text, "message_id": id}]


@_apply.register
def _told(entry: e.Told, state: State) -> None:
    state.told = [*state.told, *entry.parts][-told.REMEMBERED_PARTS :]


@_apply.register
def _for_readers_only(entry: e.FailedTry | e.Summary, state: State) -> None:
    pass


@_apply.register
def _live_reply(entry: e.LiveReply, state: State) -> Events:
    """Its event is for `history/live_replies.py`, and people never get it."""
    id = _draft_id(state, entry.source)
    return [{"type": "live", "source": entry.source, "id": entry.id, "message_id": id}]


@_apply.register
def _model_wait(entry: e.ModelWait, state: State) -> Events:
    state.model_waits.pop(entry.id, None)
    if entry.model is not None:
        fields: Json = {"id": entry.id, "name": entry.model, "source": entry.source}
        state.model_waits[entry.id] = Pause(kind="rate_limit", **fields)
    waits = list(state.model_waits.values())
    return [{"type": "rate_limited", "source": entry.source, "pauses": waits}]


@_apply.register
def _discard(entry: e.Discard, state: State) -> Events:
    state.usage += entry.usage
    state.checkpoint.transcript.drop(entry.source)
    reason = "The agent is asking the model again."
    return [
        {"type": "retrying", "source": entry.source, "attempt": state.attempt, "reason": reason}
    ]


@_apply.register
def _rewrite(entry: e.Rewrite, state: State) -> Events:
    state.checkpoint.transcript.rewrite(entry.source, entry.text)
    id = state.replies.get(entry.source)
    return [{"type": "rewritten", "source": entry.source, "text": entry.text, "message_id": id}]


@_apply.register
def _step(entry: e.Step, state: State) -> Events:
    state.steps += 1
    state.usage += entry.usage
    if entry.wraps_up is not None:
        state.wrapped_up = [*(state.wrapped_up or []), entry.wraps_up]
    state.attempts_without_progress, state.failure = 0, None
    state.checkpoint.transcript.keep(entry.source)
    if record := state.checkpoint.agents.get(entry.source):
        record.stop_reason = entry.stop_reason
    events = _mark_child(state, entry.source, "running", steps=1)
    return [*events, _step_event(state, entry.source) | times(entry.at)]


@_apply.register
def _spend(entry: e.Spend, state: State) -> None:
    state.usage += entry.usage


@_apply.register
def _share_budget(entry: e.ShareBudget, state: State) -> None:
    state.budgets = [*(it for it in state.budgets if it.id != entry.budget.id), entry.budget]


@_apply.register
def _enqueue(entry: e.Enqueue, state: State) -> None:
    state.queued = True


@_apply.register
def _wrap_up(entry: e.WrapUp, state: State) -> None:
    state.wrapped_up = state.wrapped_up or []


@_apply.register
def _edit(entry: e.Edit, state: State) -> Events:
    checkpoint = state.checkpoint
    record = _record(state, entry.source)
    if entry.messages is not None:
        draft = checkpoint.transcript.drafts.get(entry.source, "")
        items = [
            item
            if isinstance(item, list)
            else messages.expand(streamed.expand(item, draft), record, checkpoint)
            for item in entry.messages
        ]
        reply = record.messages[-1].get("tracking_id") if record.messages else None
        record.messages = messages.patch(record.messages, items)
        # Providers reuse tool use ids, so results must not outlast the reply that asked for them.
        if not record.messages or record.messages[-1].get("tracking_id") != reply:
            record.results = {}
    record.values.update(entry.put)
    for key, tail in entry.extend.items():
        record.values[key] = record.values.get(key, []) + tail
    for key in entry.drop:
        record.values.pop(key, None)
    for id in entry.steers:
        state.steers.pop(id, None)
    shared = entry.put.get(f"state.{SHARED}") if entry.source == ROOT else None
    if isinstance(shared, dict) and _has_format_2_events(state):
        return [{"type": "state", "state": shared}]
    return []


@_apply.register
def _enter(entry: e.Enter, state: State) -> Events:
    checkpoint = state.checkpoint
    checkpoint.invocations.setdefault(entry.invocation, InvocationRecord()).handoff = entry.handoff
    if entry.source == ROOT:
        checkpoint.multi_agent = entry.multi_agent
        if entry.keeps_prompt and checkpoint.prompt is not None:
            checkpoint.original_prompt = checkpoint.prompt
        if not entry.multi_agent:
            checkpoint.prompt = None
    return _mark_child(state, entry.source, "running")


@_apply.register
def _exit(entry: e.Exit, state: State) -> Events:
    checkpoint = state.checkpoint
    if invocation := checkpoint.invocations.get(entry.invocation):
        invocation.stop_reason = entry.stop_reason
        invocation.message = entry.message or checkpoint.agents[entry.source].messages[-1]
        invocation.output, invocation.result = entry.output, entry.result
    pauses.drop(checkpoint, entry.invocation)
    return [] if entry.passes_on else _mark_child(state, entry.source, "completed")


@_apply.register
def _abort(entry: e.Abort, state: State) -> Events:
    if entry.error:
        state.checkpoint.errors[entry.invocation] = [state.id, entry.error]
    return _mark_child(state, entry.source, entry.status)


@_apply.register
def _forget(entry: e.Forget, state: State) -> None:
    _forget_inside(state, entry.key)
    for source in entry.sources:
        state.checkpoint.agents.pop(source, None)


@_apply.register
def _decide(entry: e.Decide, state: State) -> None:
    state.checkpoint.decisions[entry.key] = entry.value


@_apply.register
def _call(entry: e.Call, state: State) -> Events:
    tool = ToolCall(id=entry.id, name=entry.name, key=entry.key, source=entry.source)
    call = state.checkpoint.calls.setdefault(entry.key, OpenCall(tool=tool))
    call.tool, call.protected, call.slot = tool, entry.protected, entry.slot
    call.read_only, call.scope, call.cut_by = entry.read_only, entry.scope, None
    uses = messages.open_tool_uses(state.checkpoint.record_of(entry.source).messages)
    input = uses.get(entry.slot or entry.id, {}).get("input")
    return [{"type": "tool_started", "source": entry.source, "tool": tool, "input": input}]


@_apply.register
def _withdraw(entry: e.Withdraw, state: State) -> None:
    if entry.status is None:
        state.checkpoint.calls.pop(entry.key, None)
    elif call := state.checkpoint.calls.get(entry.key):
        _tool_event(call, "", status=entry.status)


@_apply.register
def _report(entry: e.Report, state: State) -> Events:
    if not (call := state.checkpoint.calls.get(entry.key)):
        return []
    return [_tool_event(call, "tool_progress", **entry.model_dump(exclude={"key"}))]


@_apply.register
def _attach(entry: e.Attach, state: State) -> Events:
    if entry.file in state.files:
        return []
    state.files = [*state.files, entry.file]
    return [{"type": "file", "source": entry.source, "file": entry.file, "data": entry.data}]


@_apply.register
def _set_webhook(entry: e.SetWebhook, state: State) -> None:
    if entry.webhook is None:
        state.webhooks.pop(entry.id, None)
    elif entry.id in state.webhooks or len(state.webhooks) < MAX_WEBHOOKS:
        state.webhooks[entry.id] = entry.webhook


@_apply.register
def _remote_handle(entry: e.RemoteHandle, state: State) -> None:
    if call := state.checkpoint.calls.get(entry.key):
        call.note, call.abandoned = entry.note, entry.abandoned


@_apply.register
def _call_interrupted(entry: e.CallInterrupted, state: State) -> Events:
    if not (call := state.checkpoint.calls.get(entry.key)):
        return []
    return [_tool_event(call, "tool_finished", status=entry.status) | times(entry.at)]


@_apply.register
def _cut_short(entry: e.CutShort, state: State) -> None:
    if call := state.checkpoint.calls.get(entry.key):
        call.cut_by = entry.by


@_apply.register
def _result(entry: e.Result, state: State) -> Events:
    checkpoint = state.checkpoint
    if entry.result is not None:
        slot = entry.slot or str(entry.result["toolUseId"])
        _record(state, entry.source).results[slot] = entry.result
        state.attempts_without_progress, state.failure = 0, None
    # Middleware can give a sub-agent's call a result in place of the sub-agent's interrupts.
    for question in list(checkpoint.questions.values()):
        if question.is_on_its_way and question.holder.startswith(f"{entry.key}/"):
            pauses.end(state, question.holder)
    if entry.keeps_records:
        pauses.end_inside(state, entry.key)
    else:
        _forget_inside(state, entry.key)
    if not (call := checkpoint.calls.pop(entry.key, None)):
        return _refusal(state, entry)
    event = _tool_event(call, "tool_finished", status=entry.status)
    if entry.status == "unknown":
        state.unknown = [*state.unknown, call.tool][-_REMEMBERED:]
    return [event | {"tool_result": entry.result} | times(entry.at)]


def _refusal(state: State, entry: e.Result) -> Events:
    """A call that has a result and never had a permit: a hook or a person has denied it."""
    if entry.result is None or not _has_format_2_events(state):
        return []
    for asked in messages.asked_calls(_record(state, entry.source).messages):
        if asked.key == entry.key:
            fields: Json = {"source": entry.source, "status": entry.status}
            tool = ToolCall(id=asked.id, name=asked.name, key=asked.key, **fields)
            event = {"type": "tool_skipped", "source": entry.source, "tool": tool}
            return [event | {"tool_result": entry.result}]
    return []


def _has_format_2_events(state: State) -> bool:
    """A further event in a format 1 journal would move the cursors that watchers hold."""
    return state.checkpoint.format > 1


@_apply.register
def _ask(entry: e.Ask, state: State) -> Events:
    pauses.ask(state.checkpoint, entry)
    _mark_child(state, entry.source, "waiting")
    return _early_answers(state)


@_apply.register
def _begin_pause(entry: e.BeginPause, state: State) -> Events:
    pauses.begin(state, entry)
    return _early_answers(state)


@_apply.register
def _end_pause(entry: e.EndPause, state: State) -> None:
    pauses.end(state, entry.key)
    state.attempts_without_progress, state.failure = 0, None


@_apply.register
def _wait(entry: e.Wait, state: State) -> Events:
    return pauses.wait(state, entry)


@_apply.register
def _answer(entry: e.Answer, state: State) -> Events:
    events = pauses.answer(state, entry)
    if asked := pauses.asks_to_stop(state):
        reason = asked.interrupt.reason["message"]
        stop = e.TakeStop(cause="budget", reason=reason, mode="after_step", by=entry.by)
        events += _take_stop(stop, state)
    return events


def _early_answers(state: State) -> Events:
    early, state.early_answers = state.early_answers, {}
    return _apply_all(list(early.values()), state)


@_apply.register
def _steer(entry: e.Steer, state: State) -> Events:
    if entry.id in state.steer_ids:
        return []
    state.steer_ids = [*state.steer_ids, entry.id][-_REMEMBERED:]
    state.steers[entry.id] = entry.text
    return [{"type": "steered", "text": entry.text, "by": entry.by}]


@_apply.register
def _still_running(entry: e.StillRunning, state: State) -> None:
    state.still_running = list(dict.fromkeys([*state.still_running, *entry.names]))


@_apply.register
def _not_restored(entry: e.NotRestored, state: State) -> None:
    state.not_restored = list(dict.fromkeys([*state.not_restored, *entry.names]))[:_REMEMBERED]


@_apply.register
def _child_run(entry: e.ChildRun, state: State) -> Events:
    child = entry.child
    key = f"run:{child.id}"
    if (known := state.children.get(key)) and known.status == child.status:
        return []
    state.begun = True
    state.children[key] = child
    _forget_old_children(state)
    state.steps += child.steps
    state.usage += entry.usage
    events: Events = []
    if entry.text:
        events = _text(e.Text(source=child.source, text=entry.text), state)
        state.checkpoint.transcript.keep(child.source)
        events.append(_step_event(state, child.source))
    kind = "child_finished" if child.status in ENDINGS else "child_started"
    return [*events, {"type": kind, "source": child.source, "child": child}]


@_apply.register
def _earlier_children(entry: e.EarlierChildren, state: State) -> None:
    state.earlier_children = entry.children


@_apply.register
def _take_stop(entry: e.TakeStop, state: State) -> Events:
    # The first stop stands, except that "now" overtakes "after_step".
    if state.stop and (state.stop_mode, entry.mode) != ("after_step", "now"):
        return []
    first = state.stop is None
    reason = entry.reason and entry.reason[:MAX_REASON]
    state.stop, state.stop_mode = Stop(cause=entry.cause, reason=reason, by=entry.by), entry.mode
    return [{"type": "stopping", "stop": state.stop, "by": entry.by}] if first else []


@_apply.register
def _end(entry: e.End, state: State) -> Events:
    events: Events = []
    for call in state.checkpoint.calls.values():
        if call.note is not None:
            if not call.abandoned:
                _still_running(e.StillRunning(names=[call.tool.path]), state)
        elif call.tool.status == "running" and call.read_only:
            events.append(_tool_event(call, "tool_finished", status="stopped"))
        elif call.tool.status == "running":
            events.append(_tool_event(call, "tool_finished", status="unknown"))
            state.unknown.append(call.tool)
    _still_running(e.StillRunning(names=readings.open_activities(state)), state)
    for key, child in state.children.items():
        if child.id is None and child.status not in ENDINGS:
            state.children[key] = child.model_copy(update={"status": entry.status})
    if entry.cause:
        same = state.stop is not None and state.stop.cause == entry.cause
        reason = (state.stop.reason if state.stop and same else None) or entry.reason
        by = state.stop.by if state.stop and same else None
        state.stop = Stop(
            cause=entry.cause, reason=reason, still_running=state.still_running, by=by
        )
    else:
        state.stop = None
    state.failure, state.steered_into = entry.failure, entry.steered_into
    state.ending = entry.status
    return [*events, {"type": "finished", "result": readings.result(state)}]


def _forget_inside(state: State, call: str) -> None:
    checkpoint, inside = state.checkpoint, f"{call}/"
    pauses.end_inside(state, call)
    for records in (checkpoint.invocations, checkpoint.decisions, checkpoint.errors):
        for key in [key for key in records if key.startswith(inside)]:
            del records[key]


def _forget_old_children(state: State) -> None:
    """Keep the state small enough to carry through a rollover. Open children always stay."""
    if len(state.children) > 2 * _CHILDREN_REMEMBERED:
        ended = [key for key, child in state.children.items() if child.status in ENDINGS]
        for key in ended[:-_CHILDREN_REMEMBERED]:
            del state.children[key]


def _record(state: State, source: str) -> AgentRecord:
    if source not in state.checkpoint.agents:
        state.checkpoint.agents[source] = AgentRecord()
    return state.checkpoint.agents[source]


def _draft_id(state: State, source: str) -> str:
    """A reply has its id from its first word on, and keeps it if it is asked for again."""
    if source not in state.drafts:
        state.replies_begun += 1
        # A segment that format 1 began starts counting again, so the id holds the segment too.
        state.drafts[source] = f"m{state.segment}-{state.replies_begun}"
    return state.drafts[source]


def _step_event(state: State, source: str) -> Json:
    said = state.checkpoint.record_of(source).messages
    id = _draft_id(state, source)
    state.replies.pop(source, None)
    state.replies[source] = state.drafts.pop(source)
    if len(state.replies) > _REMEMBERED:
        del state.replies[next(iter(state.replies))]
    reply = {"message_id": id, "said": said}
    return {"type": "step", "source": source, "step": state.steps, "usage": state.usage, **reply}


def _tool_event(call: OpenCall, kind: str, **changes: Any) -> Json:
    call.tool = call.tool.model_copy(update=changes)
    return {"type": kind, "source": call.tool.source, "tool": call.tool}


def _mark_child(state: State, source: str, status: Status, steps: int = 0) -> Events:
    if source == ROOT:
        return []
    _forget_old_children(state)
    known = state.children.get(source)
    child = state.children[source] = Child(
        agent=source.rpartition("/")[2],
        source=source,
        status=status,
        steps=steps + (known.steps if known else 0),
    )
    if known and known.status == status:
        return []
    kind = "child_finished" if status in ENDINGS else "child_started"
    return [{"type": kind, "source": source, "child": child}]
