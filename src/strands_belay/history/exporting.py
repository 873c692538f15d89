"""Turns a run's history into the file that `belay export` writes."""

import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from temporalio.client import Client

from strands_belay.contract import owners
from strands_belay.contract.errors import InvalidRequestError, NotFoundError
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import fold, messages, told
from strands_belay.contract.journal.changes import diff_values
from strands_belay.contract.journal.state import (
    CALL,
    ROOT,
    AgentRecord,
    Checkpoint,
    Question,
    State,
)
from strands_belay.contract.journal.values import HELD, Values
from strands_belay.contract.requests.request import as_blocks
from strands_belay.contract.views import readings
from strands_belay.contract.views import run_file as f
from strands_belay.contract.views.models import AttemptInfo
from strands_belay.contract.views.transcript import Transcript
from strands_belay.contract.wire import Json, Wire
from strands_belay.history.runs import RunReader
from strands_belay.history.timeline import note_attempt
from strands_belay.history.walking import Requests, Walker, messages_of, segments_of

W = TypeVar("W", bound=Wire)

REFUSALS = ("content_filtered", "refusal")
"""With these stop reasons, Strands keeps a placeholder in the messages in place of the reply."""

_HELD, _RAISED = f"{HELD}.", Values.raised.prefix
_A_TOOL_CAN_CHANGE = (
    *(Values.agent_state.prefix, _HELD, Values.deleted_state.name, Values.system_prompt.name),
    *(Values.added_tools.name, Values.removed_tools.name, Values.kept_messages.name),
    Values.loop.name,
)
_BACKGROUND_TASKS = "state.strands.background_tasks"
_OF_A_RESULT = ("text", "output", "error", "error_type")
_OF_A_TOOL = ":tool_call:"
"""Strands has this in the id of an interrupt that a tool raises."""
_NOT_TOLD: Json = {"model": None, "system_prompt": None, "tools": [], "tool_choice": None}


async def export(
    client: Client, id: str, may_read: Callable[[str], Awaitable[bool]] | None = None
) -> f.RunFile:
    """The run as far as it has got, with the runs that it started and that are still kept."""
    reader, exporter = RunReader(client, id), _Exporter()
    state = await exporter.walk(reader.source, await segments_of(reader.source), whole=True)
    if not state.loaded:
        state = await reader.state()
    children = []
    for child in dict.fromkeys([*exporter.children, *(it.id for it in state.children.values())]):
        with suppress(NotFoundError):
            if child and (may_read is None or await may_read(child)):
                await reader.of_run(child).check()
                children.append(await export(client, child, may_read))
    return exporter.file(state, children, is_pipeline=await reader.is_pipeline())


def read_run_file(path: str | os.PathLike[str]) -> f.RunFile:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {path}: {error.strerror}.") from None
    return f.parse_run_file(data, str(path))


def _made(part: type[W], /, **fields: Any) -> W:
    """Only what differs from its default is set, and so written."""
    defaults = part.model_fields
    return part(**{name: it for name, it in fields.items() if it != defaults[name].default})


@dataclass
class _PermittedCall:
    began: int
    """How many events had ended before it."""
    input: Any = None
    earlier_tries: list[str] = field(default_factory=list)


@dataclass
class _Changed:
    """What has changed since an agent's last tool result, while a call of its was open."""

    keys: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """By the source of the record."""
    messages: list[Any] | None = None


class _Exporter(Walker):
    def __init__(self) -> None:
        self.children: list[str] = []
        self._events: list[Any] = []
        self._attempts: list[AttemptInfo] = []
        self._start: State | None = None
        self._formats: set[int] = set()
        self._is_program = False
        self._requests = Requests()
        self._inside: dict[str, str | None] = {}
        """By source: the call that its latest invocation is a part of."""
        self._setups: dict[str, Json] = {}
        self._said: dict[str, list[Json]] = {}
        """By family: its last request's messages, and the reply."""
        self._results: dict[str, list[f.ToolRun]] = defaultdict(list)
        """By source: its calls since its last reply."""
        self._wrapped_up: set[str] = set()
        self._calls: dict[str, _PermittedCall] = {}
        self._changed: dict[str, _Changed] = defaultdict(_Changed)
        self._held_changes: list[e.Edit] = []
        """Of the edits just before this entry. One record holds the data of many agents."""
        self._shown: dict[str, Json] = defaultdict(dict)
        self._functions: dict[str, str] = {}
        """By the id of a program's call: the source of its record."""
        self._questions: set[str] = set()
        self._interrupted: set[str] = set()
        """The keys of the calls whose tools have raised an interrupt."""

    def file(self, state: State, children: list[f.RunFile], *, is_pipeline: bool) -> f.RunFile:
        for question in state.checkpoint.open_questions:
            self._question(question)
        # A resume can end before its first attempt, and then only its records show a program.
        self._note_recorded_calls(state)
        start = self._start or state
        earlier = start.checkpoint.model_copy(
            update={"prompt": None, "queue": "", "calls": {}, "transcript": Transcript()}
        )
        about = _made(
            f.AboutTheRun,
            id=owners.unqualified(state.id),
            agent=state.agent,
            status=state.status,
            stored_format=min(self._formats or [state.format]),
            is_pipeline=is_pipeline,
            is_program=self._is_program,
            lacks_its_start=start.segment > 0 and not is_pipeline,
            started_at=datetime.fromtimestamp(state.started_at, UTC),
            owner=state.owner,
            conversation=state.conversation and owners.unqualified(state.conversation),
            resumes=state.origin and owners.unqualified(state.origin),
            labels=state.labels,
            context=state.context,
            client_tools=state.client_tools,
            shared_state=state.shared_state,
            attempts=self._attempts,
        )
        ended = readings.result(state) if state.ending else None
        return _made(
            f.RunFile,
            format=f.KIND,
            version=f.VERSION,
            run=about,
            prompt=start.checkpoint.prompt,
            earlier=Checkpoint.model_validate(earlier.wire()) if earlier.agents else None,
            events=self._events,
            result=ended
            and _made(f.RecordedResult, **{it: getattr(ended, it) for it in _OF_A_RESULT}),
            children=children,
        )

    def before(self, entry: e.Entry, state: State) -> None:
        self._requests.take(entry, state)
        match entry:
            case e.AttemptStarted():
                self._begin(entry, state)
            case e.Claim() if self._start and readings.owes_a_reply(state):
                for text in state.steers.values():
                    self._add(f.TakenSteer, "", kind="steer", text=text, after_the_answer=True)
            case e.Enter():
                self._inside[entry.source] = f.call_around(entry.invocation)
            case e.Edit():
                self._edit(entry, state)
            case e.Step() | e.FailedTry() | e.Discard():
                self._try(entry, state)
                # A background task may be open, but the messages so far are no call's doing.
                self._changed[entry.source].messages = None
            case e.Exit() if entry.stop_reason in REFUSALS and entry.message:
                self._restore_refused_reply(entry)
            case e.Exit(result=list()):  # Only a node's exit has a list there.
                self._add(
                    f.NodeRun, entry.source, kind="node", output=entry.output, details=entry.result
                )
            case e.Summary():
                reply = _made(f.RecordedReply, content=entry.content, stop_reason=entry.stop_reason)
                self._add(f.SummaryRequest, entry.source, entry.at, kind="summary", reply=reply)
            case e.Call():
                call = self._calls.setdefault(entry.key, _PermittedCall(len(self._events)))
                call.input = _input_of(state, entry.source, entry.slot or entry.id, call.input)
            case e.CallInterrupted() if call_of := state.checkpoint.calls.get(entry.key):
                # A call beside it may have made the change, and then its result is to have it.
                if _running_calls(state, call_of.tool.source) <= {entry.key}:
                    self._changed[call_of.tool.source].messages = None
            case e.Withdraw() if entry.at and entry.key in self._calls:
                self._calls[entry.key].earlier_tries.append(
                    "error" if entry.had_failed else "success"
                )
            case e.Result():
                self._result(entry, state)
            case e.ChildRun() if entry.child.id:
                self.children.append(entry.child.id)
        if not isinstance(entry, e.Edit | e.Enter | e.Forget):
            self._held_changes = []

    def after(self, entry: e.Entry, state: State) -> None:
        if isinstance(entry, e.Edit):
            self._tools_interrupts(entry, state)
        if isinstance(entry, e.Answer | e.Claim | e.Ask | e.BeginPause) and self._start:
            for question in state.checkpoint.questions.values():
                if question.answer is not None:
                    self._question(question)

    def _begin(self, entry: e.AttemptStarted, state: State) -> None:
        note_attempt(self._attempts, entry, state, self)
        # An attempt that names no worker was written before requests were recorded.
        self._formats.add(entry.format if entry.worker else min(entry.format, 2))
        if self._start:
            return
        self._start = state.model_copy(
            update={"checkpoint": state.checkpoint.model_copy(deep=True)}
        )
        questions = state.checkpoint.questions
        self._questions = {id for id, it in questions.items() if it.answer is not None}
        self._note_recorded_calls(state)
        for key in (key for key, it in state.checkpoint.invocations.items() if not it.stop_reason):
            # A record does not say which invocation it is in, but a key ends with its agent's name.
            name, inside = key.rpartition("/")[2].rpartition("#")[0], f.call_around(key)
            named = [it for it in state.checkpoint.agents if it.rpartition("/")[2] == name]
            # Two agents can each have a sub-agent of one name, and the open call says whose it is.
            if around := state.checkpoint.calls.get(inside or ""):
                named = [it for it in named if f"{it}/".startswith(f"{around.tool.path}/")] or named
            self._inside |= dict.fromkeys(named, inside)

    def _note_recorded_calls(self, state: State) -> None:
        for source, record in state.checkpoint.agents.items():
            if call := record.values.get(CALL):
                self._note_call(call, source, state)

    def _note_call(self, call: Json, source: str, state: State) -> None:
        self._functions[call["id"]] = source
        self._is_program |= call["scope"] == ROOT and state.checkpoint.multi_agent

    def _add(self, part: Any, source: str, at: e.Timing = None, /, **fields: Any) -> Any:
        times = fold.times(at)
        if "overlaps" not in fields and times:
            fields["overlaps"] = self._ended_after(times["started_at"])
        fields = {"source": source, "inside": self._inside.get(source), **times, **fields}
        self._events.append(event := _made(part, **fields))
        return event

    def _ended_after(self, moment: datetime) -> int:
        count = 0
        for place, event in enumerate(reversed(self._events), 1):
            if event.ended_at and event.ended_at <= moment:
                break
            count = place if event.ended_at else count
        return count

    def _try(self, entry: e.Step | e.FailedTry | e.Discard, state: State) -> None:
        source, family = entry.source, told.family(entry.source)
        sent = [told.bare(it) for it in self._requests.end(entry, state)]
        fields: Json = {"kind": "model"}
        if isinstance(entry, e.FailedTry) and entry.error:
            error = entry.model_dump(include={"message", "retryable"})
            fields["error"] = _made(f.TryError, type=entry.error, **error)
        elif isinstance(entry, e.Step):
            fields |= self._of_a_step(entry, state)
        elif isinstance(entry, e.FailedTry) or entry.at is None:
            return  # It was cut short, and the next try takes its place.
        if (parts := self._requests.parts(source)) is not None:
            setup, last = _NOT_TOLD | parts, self._setups.get(family, _NOT_TOLD)
            fields["told"] = f.Setup(**{k: it for k, it in setup.items() if it != last[k]})
            self._setups[family] = setup
        if family not in self._said:
            record = self._start and self._start.checkpoint.agents.get(family)
            self._said[family] = [told.bare(it) for it in record.messages] if record else []
            fields["state"] = {} if record else Values.of(state.checkpoint, source).agent_state
        items = told.as_slices(self._said[family], sent)
        fields["messages"] = [
            it if isinstance(it, list) else self._short(it, source) for it in items
        ]
        self._add(f.ModelRequest, source, entry.at, **fields)
        if reply := fields.get("reply"):
            sent = [*sent, {"role": "assistant", "content": reply.content}]
            self._results.pop(source, None)
        self._said[family] = sent

    def _of_a_step(self, entry: e.Step, state: State) -> Json:
        said = messages_of(state, entry.source)
        message = next(it for it in reversed(said) if it["role"] == "assistant")
        usage = message.get("metadata", {}).get("usage", {})
        reply = _made(
            f.RecordedReply,
            content=messages.blocks_of(message),
            stop_reason=entry.stop_reason,
            id=message.get("tracking_id"),
            usage={name: it for name, it in usage.items() if type(it) is int},
            cost=entry.cost,
        )
        if entry.wraps_up is not None:
            self._wrapped_up.add(entry.source)
        fields = {"step": state.steps + 1, "reply": reply, "edited": entry.edited}
        return fields | {"is_last_reply": entry.wraps_up is not None}

    def _restore_refused_reply(self, entry: e.Exit) -> None:
        """Strands gives such a reply to its caller, and keeps a placeholder in the messages."""
        for place, event in reversed(list(enumerate(self._events))):
            if isinstance(event, f.ModelRequest) and event.source == entry.source and event.reply:
                said = self._said[told.family(entry.source)]
                if said[-1]["content"] is event.reply.content:
                    said[-1] = told.bare(entry.message)
                    reply = event.reply.model_copy(update={"content": said[-1]["content"]})
                    self._events[place] = event.model_copy(update={"reply": reply, "edited": False})
                return

    def _short(self, message: Json, source: str) -> Json:
        """What the file has elsewhere is referred to, so that it need be edited only once."""
        content, prompt = message["content"], self._start and self._start.checkpoint.prompt
        if prompt and content == as_blocks(prompt):
            return {**message, "content": f.PROMPT}
        if isinstance(content, str):
            return {**message, "content": [{"text": content}]}

        def short(block: Json) -> Json:
            calls = self._results[source]
            key = next((it.key for it in calls if block == {"toolResult": it.result}), None)
            return {f.RESULT: key} if key else block

        return {**message, "content": [short(block) for block in content]}

    def _edit(self, entry: e.Edit, state: State) -> None:
        for id in entry.steers:
            if id in state.steers:
                self._add(f.TakenSteer, entry.source, kind="steer", text=state.steers[id])
        if call := entry.put.get(CALL):
            self._note_call(call, entry.source, state)
        keys = [*entry.put, *entry.extend, *entry.drop]
        keys = [it for it in keys if it.startswith(_A_TOOL_CAN_CHANGE) and it != _BACKGROUND_TASKS]
        if any(key.startswith(_HELD) for key in keys):
            self._held_changes.append(entry)
        if _running_calls(state, entry.source):
            changed = self._changed[entry.source]
            changed.keys[entry.source] |= dict.fromkeys(
                it for it in keys if not it.startswith(_HELD)
            )
            if entry.messages is not None:
                record = state.checkpoint.record_of(entry.source)
                old = record.messages
                is_the_reply = entry.messages[:-1] == [[0, len(old) - 1]] and len(old) > 1
                # A hook that edits a parallel call's input changes only the reply.
                if not (is_the_reply or changed.messages is not None):
                    changed.messages = record.messages

    def _result(self, entry: e.Result, state: State) -> None:
        known, call = state.checkpoint.calls.get(entry.key), self._calls.pop(entry.key, None)
        overlaps = len(self._events) - call.began if call else 0
        if known and (source := self._functions.get(entry.key)):
            self._function(
                entry,
                known.tool.name,
                state.checkpoint.record_of(source),
                known.tool.source,
                overlaps,
            )
            return
        result = entry.result or entry.of_a_task
        if result is None or not (
            known or (call and call.earlier_tries) or entry.source in self._wrapped_up
        ):
            return  # A hook denied it, or it is a part of another call.
        is_untried = known and known.tool.status == "paused" and entry.at is None
        if is_untried and entry.key in self._interrupted and state.format >= 3:
            return  # A hook denied it once its tool's interrupt had been answered.
        slot = entry.slot or str(result["toolUseId"])
        asked = messages.open_tool_uses(messages_of(state, entry.source)).get(slot, {})
        event = self._add(
            f.ToolRun,
            entry.source,
            entry.at,
            kind="tool",
            name=known.tool.name if known else asked.get("name", ""),
            input=call.input if call else _input_of(state, entry.source, slot, None),
            key=entry.key,
            result={"status": "success", "content": [], **result},
            raised=entry.error,
            edited=entry.edited,
            earlier_tries=call.earlier_tries if call else [],
            in_background=entry.result is None,
            overlaps=overlaps,
            changes=self._changes(entry.source, state) if entry.result else [],
        )
        self._results[entry.source].append(event)

    def _function(
        self, entry: e.Result, name: str, record: AgentRecord, source: str, overlaps: int
    ) -> None:
        values = record.values
        if (outcome := Values(values).outcome) is not None:
            self._add(
                f.FunctionRun,
                source,
                entry.at,
                kind="function",
                inside=f.call_around(values[CALL]["scope"]),
                name=name,
                key=entry.key,
                overlaps=overlaps,
                asked=Values(values).ask or {},
                outcome=outcome,
                values={key: it for key, it in values.items() if key.partition(".")[0] != CALL},
                messages=record.messages,
            )

    def _changes(self, source: str, state: State) -> list[f.RecordChange]:
        changed, found = self._changed.pop(source, None) or _Changed(), []
        for edit in self._held_changes:
            keys = (*edit.put, *edit.extend, *edit.drop)
            changed.keys[edit.source] |= dict.fromkeys(it for it in keys if it.startswith(_HELD))
        for holder in dict.fromkeys([source, *changed.keys]):
            keys_changed, items = changed.keys[holder], None
            if holder == source and changed.messages is not None:
                items = messages.diff(changed.messages, messages_of(state, source))
            if not keys_changed and items is None:
                continue
            # Held data can refer to other held data, so a replay needs all of it.
            with_held = any(key.startswith(_HELD) for key in keys_changed)
            old, new = (
                {
                    k: it
                    for k, it in values.items()
                    if k in keys_changed or (with_held and k.startswith(_HELD))
                }
                for values in (self._shown[holder], state.checkpoint.record_of(holder).values)
            )
            fields = {"keys": list(keys_changed), "messages": items, **diff_values(old, new)}
            found.append(_made(f.RecordChange, source=holder, **fields))
            kept = {key: it for key, it in self._shown[holder].items() if key not in old}
            self._shown[holder] = kept | new
        return found

    def _tools_interrupts(self, entry: e.Edit, state: State) -> None:
        record = state.checkpoint.record_of(entry.source)
        for key in (it for it in (*entry.put, *entry.extend) if it.startswith(_RAISED)):
            reply = record.messages[-1].get("tracking_id")
            call = messages.call_key(reply, key.removeprefix(_RAISED))
            known = (Values(record.values).interrupts or {}).get("open", {})
            for id in (it for it in record.values[key] if _OF_A_TOOL in it and it in known):
                fields = {"name": known[id]["name"], "reason": known[id].get("reason")}
                # A replay really makes the call of a sub-agent, whose question is inside that call.
                holders = (it.holder for it in state.checkpoint.questions.values())
                if not any(it.startswith(f"{call}/") for it in holders):
                    self._interrupted.add(call)
                self._add(
                    f.ToolInterrupt, entry.source, kind="interrupt", call=call, id=id, **fields
                )

    def _question(self, question: Question) -> None:
        asked = question.interrupt
        if not question.is_for_people or asked.id in self._questions:
            return
        self._questions.add(asked.id)
        self._add(
            f.AnsweredQuestion,
            asked.source,
            kind="question",
            **({"inside": f.call_around(question.invocation)} if asked.kind == "interrupt" else {}),
            type=asked.kind,
            name=asked.name,
            reason=asked.reason,
            answer=question.answer_as_sent,
            call=asked.call,
            is_a_tools=_OF_A_TOOL in question.strands_id,
        )


def _running_calls(state: State, source: str) -> set[str]:
    tools = {key: it.tool for key, it in state.checkpoint.calls.items()}
    return {key for key, it in tools.items() if it.source == source and it.status == "running"}


def _input_of(state: State, source: str, slot: str, default: Any) -> Any:
    """What the agent's hooks left of the model's input. A background task's reply has gone by."""
    values = Values.of(state.checkpoint, source)
    of_tasks = (it["use"] for it in values.tasks.values())
    # A node or a sub-agent goes on from an interrupt with a copy of its reply.
    copy = (values.interrupts or {}).get("reply")
    use = (
        values.choices.get(slot, {}).get("use")
        or messages.open_tool_uses([copy] if copy else messages_of(state, source)).get(slot)
        or next((it for it in of_tasks if str(it["toolUseId"]) == slot), None)
    )
    return use["input"] if use else default
