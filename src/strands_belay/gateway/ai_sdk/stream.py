"""Writes a turn as the chunks of one assistant message."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from strands_belay.contract.views.models import File
from strands_belay.contract.wire import Json, to_json
from strands_belay.gateway.chat.view import Part, Reply, ShownCall, ShownQuestion, TurnView

_FINISH_REASONS = {
    "max_tokens": "length",
    "content_filtered": "content-filter",
    "guardrail_intervened": "content-filter",
}


@dataclass
class _Shown:
    """What the client has of one of the agent's own replies."""

    revision: int
    lengths: dict[str, int] = field(default_factory=lambda: {"reasoning": 0, "text": 0})
    open: list[str] = field(default_factory=list)


class AiSdkWriter:
    """It remembers what it has written, so a part can be given to it any number of times."""

    def __init__(self, view: TurnView) -> None:
        self._view = view
        self._replies: dict[Reply, _Shown] = {}
        self._written: dict[Any, dict[str, Json]] = {}
        """The last chunk of each kind, for each call, question, file and sub-agent's reply."""
        self._step: list[Any] = []
        """What is in the message's last step. A `reset-step` removes all of it."""

    def start(self) -> Json:
        message = {"messageId": f"{self._view.id}:reply", "messageMetadata": self._metadata(None)}
        return {"type": "start", **message}

    def write(self, parts: Iterable[Part]) -> Iterator[Json]:
        for part in parts:
            match part:
                case Reply(agent=None):
                    yield from self._own_reply(part)
                case Reply():
                    yield from self._reply_of_a_sub_agent(part)
                case ShownQuestion(call=ShownCall() as call) if part.is_on_its_call:
                    yield from self._call(call)
                case ShownQuestion():
                    yield from self._question(part)
                case File():
                    names = {"belay": {"name": part.name}}
                    url, kind = self._view.address(part), part.media_type
                    chunk = {
                        "type": "file",
                        "url": url,
                        "mediaType": kind,
                        "providerMetadata": names,
                    }
                    yield from self._once(part, chunk)

    def pass_over(self) -> None:
        """The client has the turn as it stands."""
        deque(self.write(self._view.parts), maxlen=0)

    def finish(self) -> Iterator[Json]:
        """For a turn that is over. Its cursor tells the next request what the client has."""
        result, metadata = self._view.result, self._metadata(self._view.cursor)
        if result and result.output is not None:
            yield {"type": "data-output", "id": "output", "data": result.output}
        if self._step:
            yield {"type": "finish-step"}
        if result and result.status == "failed":
            yield {"type": "message-metadata", "messageMetadata": metadata}
            yield {"type": "error", "errorText": result.error or "The run failed."}
            return
        reason = "tool-calls" if result is None else "other" if result.stop else "stop"
        reason = _FINISH_REASONS.get((result and result.stop_reason) or "", reason)
        yield {"type": "finish", "finishReason": reason, "messageMetadata": metadata}

    def message(self) -> Json:
        """The whole turn as a `UIMessage`, as the client would have built it from the chunks."""
        parts: list[Json] = []
        by_id: dict[str, Json] = {}
        is_over = self._view.is_over
        for chunk in [*self.write(self._view.parts), *(self.finish() if is_over else ())]:
            _apply(chunk, parts, by_id)
        metadata = self._metadata(self._view.cursor if is_over else None)
        return {
            "id": f"{self._view.id}:reply",
            "role": "assistant",
            "metadata": metadata,
            "parts": parts,
        }

    def _metadata(self, cursor: str | None) -> Json:
        result = self._view.result
        status = result.status if result else "waiting" if cursor else "running"
        cursor = cursor if status == "waiting" else None
        return {"belay": {"run": self._view.run_id, "status": status, "cursor": cursor}}

    def _begin_step(self, first: Any) -> Iterator[Json]:
        if self._step:
            yield {"type": "finish-step"}
        self._step = [first]
        yield {"type": "start-step"}

    def _once(self, part: Any, chunk: Json) -> Iterator[Json]:
        if part not in self._written and part not in self._step:
            self._step.append(part)
        written = self._written.setdefault(part, {})
        if written.get(chunk["type"]) != chunk:
            written[chunk["type"]] = chunk
            yield chunk

    def _own_reply(self, reply: Reply) -> Iterator[Json]:
        if reply not in self._replies:
            if not (reply.text or reply.reasoning or reply.calls):
                return
            yield from self._begin_step(reply)
            self._replies[reply] = _Shown(reply.revision)
        others: list[Any] = []
        if self._replies[reply].revision != reply.revision and self._step[0] is reply:
            yield {"type": "reset-step"}
            others, self._step, self._replies[reply] = (
                self._step[1:],
                [reply],
                _Shown(reply.revision),
            )
            for other in others:
                del self._written[other]
        shown = self._replies[reply]
        if shown.revision == reply.revision:
            yield from self._texts(reply, shown)
        for call in reply.calls:
            yield from self._call(call)
        yield from self.write(others)

    def _texts(self, reply: Reply, shown: _Shown) -> Iterator[Json]:
        for kind, text in (("reasoning", reply.reasoning or ""), ("text", reply.text)):
            id = f"{reply.id}:{kind}"
            if delta := text[shown.lengths[kind] :]:
                if kind not in shown.open:
                    shown.open.append(kind)
                    yield {"type": f"{kind}-start", "id": id}
                shown.lengths[kind] = len(text)
                yield {"type": f"{kind}-delta", "id": id, "delta": delta}
            is_done = reply.phase == "recorded" or (kind == "reasoning" and bool(reply.text))
            if is_done and kind in shown.open:
                shown.open.remove(kind)
                yield {"type": f"{kind}-end", "id": id}

    def _reply_of_a_sub_agent(self, reply: Reply) -> Iterator[Json]:
        assert reply.agent
        calls = [
            {"name": it.name, "input": it.input, "output": None if it.output is None else it.text}
            for it in reply.calls
        ]
        data = {
            "source": reply.agent.source,
            "text": reply.text,
            "reasoning": reply.reasoning or "",
        }
        yield from self._once(
            reply, {"type": "data-agent", "id": reply.id, "data": data | {"calls": calls}}
        )
        for call in reply.calls:
            if call in self._written:
                yield from self._call(call)

    def _call(self, call: ShownCall) -> Iterator[Json]:
        """A sub-agent's call gets a part of its own only when the client must act on it."""
        asked, ids = call.for_the_client, {"toolCallId": call.key}
        if call not in self._written and call.reply.agent and not self._is_asking():
            yield from self._begin_step(call)
        # The client runs each call that is not marked as the server's, so only an open one may be.
        is_the_clients = asked in self._view.questions.values()
        if call not in self._written or is_the_clients:
            named = {
                "toolName": call.name,
                "input": call.input,
                "providerExecuted": not is_the_clients,
            }
            yield from self._once(call, {"type": "tool-input-available", **ids, **named})
        if (approval := call.approval) and not is_the_clients:
            about = {"name": approval.interrupt.name, "reason": approval.interrupt.reason}
            # A browser rounds long numbers as it parses them, and an approver must see every digit.
            about["input"] = to_json(call.input)
            request = {"approvalId": approval.id, "approvalDescriptor": about}
            yield from self._once(call, {"type": "tool-approval-request", **ids, **request})
            if approval.answer is not None and call.output is not None:
                response = {"approvalId": approval.id, "approved": not call.is_denied}
                yield from self._once(call, {"type": "tool-approval-response", **response})
        if call.is_denied:
            yield from self._once(call, {"type": "tool-output-denied", **ids})
        elif call.output is not None:
            yield from self._once(call, _output(ids, _value(call), is_error=call.is_error))

    def _question(self, question: ShownQuestion) -> Iterator[Json]:
        """Any other question is a call of the tool `question`, and its output is the answer."""
        ids, is_open = {"toolCallId": question.id}, question in self._view.questions.values()
        if question not in self._written:
            if not self._is_asking():
                yield from self._begin_step(question)
            input = question.interrupt.model_dump(exclude={"id", "call"})
            named = {"toolName": "question", "input": input, "providerExecuted": not is_open}
            yield from self._once(question, {"type": "tool-input-available", **ids, **named})
        if question.answer is not None:
            yield from self._once(question, _output(ids, question.answer, is_error=False))
        elif not is_open:
            yield from self._once(question, _output(ids, "Nobody answered.", is_error=True))

    def _is_asking(self) -> bool:
        """The client sends its answers by itself once all in the last step are there."""
        open = self._view.questions.values()
        asking = [*open, *(it.call for it in open if it.is_on_its_call)]
        return any(part in asking for part in self._step)


def _value(call: ShownCall) -> Any:
    match call.output:
        case [{"json": value}] if not call.is_error:
            return value
    return call.text


def _output(ids: Json, value: Any, *, is_error: bool) -> Json:
    if is_error:
        return {"type": "tool-output-error", **ids, "errorText": value, "providerExecuted": True}
    return {"type": "tool-output-available", **ids, "output": value, "providerExecuted": True}


def _apply(chunk: Json, parts: list[Json], by_id: dict[str, Json]) -> None:
    kind, _, action = chunk["type"].partition("-")
    fields = {key: value for key, value in chunk.items() if key != "type"}
    if chunk["type"] == "start-step":
        parts.append({"type": "step-start"})
    elif kind in ("file", "data"):
        parts.append(chunk)
    elif kind in ("text", "reasoning") and action == "delta":
        parts.append({"type": kind, "text": chunk["delta"], "state": "streaming"})
    elif kind in ("text", "reasoning") and action == "end":
        parts[-1]["state"] = "done"
    elif action == "input-available":
        by_id[chunk["toolCallId"]] = {"type": f"tool-{fields.pop('toolName')}", "state": action}
        by_id[chunk["toolCallId"]] |= fields
        parts.append(by_id[chunk["toolCallId"]])
    elif action == "approval-request":
        by_id[chunk["approvalId"]] = by_id[chunk["toolCallId"]]
        approval = {"id": chunk["approvalId"], "descriptor": chunk["approvalDescriptor"]}
        by_id[chunk["approvalId"]].update(state="approval-requested", approval=approval)
    elif action == "approval-response":
        by_id[chunk["approvalId"]]["approval"]["approved"] = chunk["approved"]
    elif kind == "tool":
        by_id[chunk["toolCallId"]].update(fields, state=action)
