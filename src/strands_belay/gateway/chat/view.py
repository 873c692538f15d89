"""One turn as a chat window shows it, whatever the protocol."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self
from urllib.parse import quote

from strands_belay.contract.journal import messages, repairs
from strands_belay.contract.views.models import (
    Event,
    File,
    Interrupt,
    RunResult,
    Status,
    ToolStatus,
    Turn,
)
from strands_belay.contract.views.transcript import takes_back
from strands_belay.contract.wire import Json, for_callers
from strands_belay.history.events import shown_output, text_of_output

PREFIX = "belay:"
"""Every id that the gateway gives a message or a question starts with it."""


@dataclass(eq=False)
class SubAgent:
    """One invocation of one."""

    id: str
    source: str
    parent: "SubAgent | None"
    status: Status = "running"


@dataclass(eq=False)
class ShownCall:
    key: str
    name: str
    input: Any
    reply: "Reply"
    status: ToolStatus | None = None
    """None while it has had no permit."""
    output: list[Any] | None = None
    is_error: bool = False
    whole_at: str | None = None
    """Where to read the whole result, if `output` is clipped."""
    approval: "ShownQuestion | None" = None
    for_the_client: "ShownQuestion | None" = None

    @property
    def text(self) -> str:
        note = f"\n(The whole result is at {self.whole_at})" if self.whole_at else ""
        return text_of_output(self.output or []) + note

    @property
    def is_denied(self) -> bool:
        return self.approval is not None and self.status is None and self.is_error


@dataclass(eq=False)
class Reply:
    id: str
    agent: SubAgent | None = None
    text: str = ""
    reasoning: str | None = None
    calls: list[ShownCall] = field(default_factory=list)
    phase: Literal["streaming", "recorded"] = "streaming"
    revision: int = 0
    """It rises when text that was shown is taken back. Otherwise text only grows."""


@dataclass(eq=False)
class ShownQuestion:
    id: str
    interrupt: Interrupt
    call: ShownCall | None
    answer: Any = None

    @property
    def is_on_its_call(self) -> bool:
        """It is shown as its call's approval, or as a call that the client is to make."""
        return self.call is not None and self in (self.call.approval, self.call.for_the_client)


Part = Reply | ShownQuestion | SubAgent | File


class TurnView:
    """Feed it a run's events. Each gives the parts that it changed."""

    def __init__(self, run_id: str, gateway: str, *, is_operator: bool = False) -> None:
        self.run_id, self.gateway, self._is_operator = run_id, gateway, is_operator
        self.id = PREFIX + run_id
        self.parts: list[Part] = []
        self.questions: dict[str, ShownQuestion] = {}
        """Those that are open, by their ids in the run."""
        self.state: Json | None = None
        self.result: RunResult | None = None
        self.cursor: str | None = None
        self._replies: dict[str | None, Reply] = {}
        self._calls: dict[str, ShownCall] = {}
        self._agents: dict[str, SubAgent] = {}

    @classmethod
    def of_ended_turn(cls, turn: Turn, gateway: str) -> Self:
        """A conversation keeps the agent's own replies and calls, and none of its sub-agents'."""
        view = cls(turn.run_id, gateway)
        calls: dict[str, ShownCall] = {}
        for number, message in enumerate(for_callers(turn.messages)):
            blocks = messages.blocks_of(message)
            if message["role"] == "assistant":
                reply = view._reply(str(number), "")
                reply.text, reply.phase = messages.text_of(message), "recorded"
                thoughts = (it.get("reasoningContent", {}).get("reasoningText") for it in blocks)
                reply.reasoning = "".join(it.get("text", "") for it in thoughts if it) or None
                asked = messages.asked_calls([{"tracking_id": reply.id} | message])
                reply.calls = [ShownCall(it.key, it.name, it.input, reply) for it in asked]
                calls = {it.id: call for it, call in zip(asked, reply.calls, strict=True)}
            for result in (block["toolResult"] for block in blocks if "toolResult" in block):
                if call := calls.get(str(result.get("toolUseId"))):
                    output = shown_output(result.get("content"))
                    view._finish_call(call, *output, is_error=result.get("status") == "error")
        fields = turn.model_dump(include={"status", "output", "error", "usage", "files"})
        view._end(RunResult(id=turn.run_id, text=turn.answer, **fields))
        return view

    @property
    def is_over(self) -> bool:
        """The run has ended, or has a question for the client."""
        return self.result is not None or bool(self.questions)

    def address(self, file: File) -> str:
        return file.address(self.gateway, self.run_id)

    def feed(self, event: Event) -> list[Part]:
        self.cursor = event.cursor
        match event.type:
            case "text" | "reasoning" | "step" | "rewritten":
                return [self._update_reply(event)]
            case "retrying":
                return self._drop_drafts(event.source)
            case "tool_started" | "tool_finished" | "tool_skipped":
                return self._update_call(event)
            case "waiting" | "answered" | "stopping":
                return self._update_questions(event)
            case "child_started" | "child_finished" if event.child:
                agent = self._agent(event.source)
                assert agent
                if event.type == "child_finished":
                    agent.status = event.child.status
                    del self._agents[event.source]
                return [agent]
            case "state":
                self.state = event.state
            case "file" if event.file:
                self.parts.append(event.file)
                return [event.file]
            case "finished" if event.result:
                return self._end(event.result)
        return []

    def _agent(self, source: str) -> SubAgent | None:
        if source and source not in self._agents:
            parent = self._agents.get(source.rpartition("/")[0])
            self._agents[source] = SubAgent(f"{self.id}:agent-{len(self.parts)}", source, parent)
            self.parts.append(self._agents[source])
        return self._agents.get(source)

    def _reply(self, id: str | None, source: str) -> Reply:
        if id not in self._replies:
            self._replies[id] = Reply(f"{self.id}:{id}", self._agent(source))
            self.parts.append(self._replies[id])
        return self._replies[id]

    def _update_reply(self, event: Event) -> Reply:
        reply, text = self._reply(event.message_id, event.source), event.text or ""
        if event.type == "text":
            reply.text += text
        elif event.type == "reasoning":
            reply.reasoning = (reply.reasoning or "") + text
        elif event.type == "rewritten":
            reply.text, reply.revision = text, reply.revision + 1
        else:
            reply.phase = "recorded"
            reply.calls = [ShownCall(it.key, it.name, it.input, reply) for it in event.calls or ()]
            self._calls |= {call.key: call for call in reply.calls}
        return reply

    def _drop_drafts(self, source: str) -> list[Part]:
        dropped: list[Part] = []
        for reply in self._replies.values():
            is_meant = takes_back(source, reply.agent.source if reply.agent else "")
            if is_meant and reply.phase == "streaming" and (reply.text or reply.reasoning):
                reply.text, reply.reasoning = "", reply.reasoning and ""
                reply.revision += 1
                dropped.append(reply)
        return dropped

    def _update_call(self, event: Event) -> list[Part]:
        if event.tool is None or (call := self._calls.get(event.tool.key)) is None:
            return []
        if event.type != "tool_skipped":
            call.status = event.tool.status
        if event.output is not None:
            is_error = event.tool.status != "success"
            self._finish_call(call, event.output, bool(event.clipped), is_error=is_error)
        return [call.reply]

    def _finish_call(
        self, call: ShownCall, output: list[Any], clipped: bool, *, is_error: bool
    ) -> None:
        call.output, call.is_error = output, is_error
        if clipped:
            call.whole_at = f"{self.gateway}/runs/{quote(self.run_id, safe='')}/calls/{call.key}"

    def _update_questions(self, event: Event) -> list[Part]:
        earlier = self.questions
        for id, answer in (event.input or {}).items():
            if id in earlier:
                earlier[id].answer = answer
        # To an owner, a call that waits for the operator is only slow.
        asked = (
            it for it in event.interrupts or () if self._is_operator or it.answered_by == "owner"
        )
        self.questions = {it.id: earlier.get(it.id) or self._ask(it) for it in asked}
        return list((earlier | self.questions).values())

    def _ask(self, interrupt: Interrupt) -> ShownQuestion:
        call = self._calls.get(interrupt.call or "")
        question = ShownQuestion(f"{self.id}:{interrupt.id}", interrupt, call)
        if call and interrupt.kind == "client_tool":
            call.for_the_client = question
        elif call and interrupt.kind == "interrupt" and not (call.status or call.approval):
            call.approval = question
        self.parts.append(question)
        return question

    def _end(self, result: RunResult) -> list[Part]:
        """Close each open call as the conversation will, and add what only the result tells."""
        self.result, self.questions = result, {}
        has_own_replies = any(reply.agent is None for reply in self._replies.values())
        if result.text and not has_own_replies:
            self._reply("answer", "").text = result.text
        for reply in self._replies.values():
            reply.phase = "recorded"
        for call in self._calls.values():
            if call.output is None and result.status == "completed":
                call.output = []
            elif call.output is None:
                call.output, call.is_error = [{"text": repairs.explain(call.status)}], True
                call.status = call.status or "stopped"
        self.parts += [file for file in result.files if file not in self.parts]
        return self.parts


def run_id_in(id: str) -> str | None:
    """The run of a reply or a question, by the id that the gateway gave it."""
    return id.removeprefix(PREFIX).rpartition(":")[0] or None if id.startswith(PREFIX) else None
