"""Writes a turn as AG-UI events."""

from collections.abc import Iterable, Iterator
from typing import Any

from ag_ui import core
from pydantic import BaseModel

from strands_belay.contract.requests.request import as_blocks
from strands_belay.contract.views.models import File, Turn
from strands_belay.contract.wire import Json, to_json
from strands_belay.gateway.chat import inputs
from strands_belay.gateway.chat.view import (
    PREFIX,
    Part,
    Reply,
    ShownCall,
    ShownQuestion,
    SubAgent,
    TurnView,
)


def dump(value: BaseModel) -> Json:
    return value.model_dump(by_alias=True, exclude_none=True)


def user_message(turn: Turn) -> Json:
    content: Any = turn.prompt
    if not isinstance(content, str):
        content = [
            {"type": "text", "text": it}
            if isinstance(it, str)
            else {"type": it[0], "source": {"type": "data", "mimeType": it[1], "value": it[2]}}
            for it in inputs.attachments(as_blocks(content))
        ]
    return {"id": PREFIX + turn.run_id, "role": "user", "content": content}


class AguiWriter:
    """It remembers what it has written, so a part can be given to it any number of times.

    Args:
        earlier: The messages before the turn's replies. A snapshot has to repeat them.
        results: The client's own tool messages, by call. The results of those calls keep their ids.
    """

    def __init__(self, view: TurnView, earlier: list[Json], results: dict[str, Json]) -> None:
        self._view, self._earlier, self._results = view, earlier, results
        self._revisions: dict[Reply, int] = {}
        self._lengths: dict[str, int] = {}
        """Of the text that the client has, by message id."""
        self._open: dict[str, Reply] = {}
        self._written: set[object] = set()
        self._active: list[SubAgent] = []
        self._state: Json | None = None

    def messages(self) -> list[Json]:
        found: list[Json] = []
        for part in self._view.parts:
            if isinstance(part, File):
                fields = {"id": self._file_id(part), "content": self._file(part)}
                found.append(dump(core.ActivityMessage(activity_type="file", **fields)))
            elif isinstance(part, Reply):
                found += self._messages_of(part)
        return found

    def snapshot(self) -> Iterator[Json]:
        """AG-UI has no other way to take text back, or to bring a client up to date."""
        yield from self._close(list(self._open))
        for part in self._view.parts:
            if isinstance(part, Reply):
                self._revisions[part] = part.revision
                self._lengths |= {id: len(text) for id, text in _texts(part).items()}
                self._written.update(part.calls)
                self._written.update(it.key for it in part.calls if it.output is not None)
            elif isinstance(part, File) or (
                isinstance(part, SubAgent) and part.status != "running"
            ):
                self._written.add(part)
        yield {"type": "MESSAGES_SNAPSHOT", "messages": [*self._earlier, *self.messages()]}

    def write(self, parts: Iterable[Part]) -> Iterator[Json]:
        for part in parts:
            if isinstance(part, SubAgent):
                yield from self._agent(part)
            elif isinstance(part, Reply):
                yield from self._reply(part)
            elif isinstance(part, File) and part not in self._written:
                self._written.add(part)
                fields = {"message_id": self._file_id(part), "content": self._file(part)}
                yield dump(core.ActivitySnapshotEvent(activity_type="file", **fields))
        if self._view.state is not self._state:
            self._state = self._view.state
            yield {"type": "STATE_SNAPSHOT", "snapshot": self._state}

    def finish(self, thread_id: str, run_id: str) -> Iterator[Json]:
        result, questions = self._view.result, list(self._view.questions.values())
        yield from self._close(list(self._open))
        for agent in reversed(self._active):
            outcome: Any = {"type": "suspended" if result is None else "success"}
            yield dump(core.SubagentFinishedEvent(subagent_run_id=agent.id, outcome=outcome))
        if result and result.status == "failed":
            message = result.error or "The run failed."
            yield dump(core.RunErrorEvent(message=message, code=result.error_type))
            return
        own = {it: it.call.key for it in questions if it.call and it is it.call.for_the_client}
        calls, asked = list(own.values()), [_interrupt(it) for it in questions if it not in own]
        if asked:
            outcome = core.RunFinishedInterruptOutcome(interrupts=asked)
        elif result and result.stop:
            outcome = core.RunFinishedCancelledOutcome()
        else:
            outcome = core.RunFinishedSuccessOutcome(pending_tool_call_ids=calls or None)
        fields: Json = {"thread_id": thread_id, "run_id": run_id, "outcome": outcome}
        if result:
            tokens = result.usage.model_dump(
                include={"input_tokens", "output_tokens", "total_tokens"}
            )
            fields |= {"result": result.output, "usage": [core.TokenUsage(**tokens)]}
        yield dump(core.RunFinishedEvent(**fields))

    def _agent(self, agent: SubAgent) -> Iterator[Json]:
        if agent not in self._written:
            self._written.add(agent)
            self._active.append(agent)
            parent = agent.parent.id if agent.parent in self._active and agent.parent else None
            name = agent.source.rpartition("/")[2]
            ids = {"subagent_run_id": agent.id, "parent_subagent_run_id": parent}
            yield dump(core.SubagentStartedEvent.model_validate({"name": name, **ids}))
        if agent.status != "running" and agent in self._active:
            self._active.remove(agent)
            yield from self._close([id for id, it in self._open.items() if it.agent is agent])
            if agent.status == "failed":
                yield dump(core.SubagentErrorEvent(subagent_run_id=agent.id, message="It failed."))
            else:
                yield dump(core.SubagentFinishedEvent(subagent_run_id=agent.id))

    def _reply(self, reply: Reply) -> Iterator[Json]:
        if reply.agent and reply.agent not in self._written:
            yield from self._agent(reply.agent)
        if self._revisions.setdefault(reply, reply.revision) != reply.revision:
            yield from self.snapshot()
        for id, text in _texts(reply).items():
            if delta := text[self._lengths.get(id, 0) :]:
                self._lengths[id] = len(text)
                yield from self._text(reply, id, delta)
            if id in self._open and (reply.phase == "recorded" or (id != reply.id and reply.text)):
                yield from self._close([id])
        for call in reply.calls:
            yield from self._call(call)

    def _text(self, reply: Reply, id: str, delta: str) -> Iterator[Json]:
        """A message that a snapshot left unfinished is opened again, and the client adds to it."""
        ids, is_new = {"message_id": id, **_owner(reply)}, id not in self._open
        self._open[id] = reply
        if id == reply.id:
            if is_new:
                yield dump(core.TextMessageStartEvent(role="assistant", **ids))
            yield dump(core.TextMessageContentEvent(delta=delta, **ids))
        else:
            if is_new:
                yield dump(core.ReasoningStartEvent(**ids))
                yield dump(core.ReasoningMessageStartEvent(**ids))
            yield dump(core.ReasoningMessageContentEvent(delta=delta, **ids))

    def _close(self, message_ids: list[str]) -> Iterator[Json]:
        for id in message_ids:
            reply = self._open.pop(id)
            ids = {"message_id": id, **_owner(reply)}
            if id == reply.id:
                yield dump(core.TextMessageEndEvent(**ids))
            else:
                yield dump(core.ReasoningMessageEndEvent(**ids))
                yield dump(core.ReasoningEndEvent(**ids))

    def _call(self, call: ShownCall) -> Iterator[Json]:
        ids = {"tool_call_id": call.key, **_owner(call.reply)}
        if call not in self._written:
            self._written.add(call)
            named: Json = {"tool_call_name": call.name, "parent_message_id": call.reply.id}
            yield dump(core.ToolCallStartEvent(**named, **ids))
            yield dump(core.ToolCallArgsEvent(delta=to_json(call.input), **ids))
            yield dump(core.ToolCallEndEvent(**ids))
        if call.output is not None and call.key not in self._written:
            self._written.add(call.key)
            result: Json = {"message_id": self._result_id(call), "content": call.text}
            yield dump(core.ToolCallResultEvent(role="tool", **result, **ids))

    def _messages_of(self, reply: Reply) -> Iterator[Json]:
        owner = _owner(reply)
        if reply.reasoning is not None:
            id = f"{reply.id}:reasoning"
            yield dump(core.ReasoningMessage(id=id, content=reply.reasoning, **owner))
        calls = [
            core.ToolCall(
                id=it.key, function=core.FunctionCall(name=it.name, arguments=to_json(it.input))
            )
            for it in reply.calls
        ]
        if reply.text or calls:
            said: Json = {"content": reply.text or None, "tool_calls": calls or None}
            yield dump(core.AssistantMessage(id=reply.id, **said, **owner))
        for call in reply.calls:
            if call.output is not None:
                result: Json = {"tool_call_id": call.key, "content": call.text}
                yield dump(core.ToolMessage(id=self._result_id(call), **result, **owner))
            elif call.for_the_client and call.key in self._results:
                yield self._results[call.key]

    def _result_id(self, call: ShownCall) -> str:
        own = self._results.get(call.key)
        return own["id"] if own else f"{self._view.id}:{call.key}"

    def _file_id(self, file: File) -> Any:
        return f"{self._view.id}:{file.id}"

    def _file(self, file: File) -> Json:
        about = {"name": file.name, "mediaType": file.media_type, "size": file.size}
        return about | {"url": self._view.address(file)}


def _texts(reply: Reply) -> dict[str, str]:
    return {f"{reply.id}:reasoning": reply.reasoning or "", reply.id: reply.text}


def _owner(reply: Reply) -> Json:
    return {"subagent_run_id": reply.agent.id} if reply.agent else {}


def _interrupt(question: ShownQuestion) -> core.Interrupt:
    asked, call = question.interrupt, question.call
    is_approval = call is not None and question is call.approval
    reason = "input_required" if asked.kind == "interrupt" else asked.kind
    details = asked.model_dump(include={"kind", "name", "reason", "source"})
    return core.Interrupt(
        id=question.id,
        reason="tool_call" if is_approval else reason,
        message=asked.reason if isinstance(asked.reason, str) else asked.name,
        tool_call_id=call.key if call else None,
        expires_at=asked.expires_at.isoformat() if asked.expires_at else None,
        metadata={"belay": details},
        **(_owner(call.reply) if call else {}),
    )
