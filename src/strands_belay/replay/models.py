"""Compares each request to a model with the recorded one, and gives the recorded reply."""

import json
from collections.abc import AsyncGenerator, Callable
from typing import Any

from strands.middleware import InvokeModelContext, ModelStopReason
from strands.models import Model

from strands_belay.contract.journal import fold, messages, told
from strands_belay.contract.journal.entries import Steer
from strands_belay.contract.views import lines as show
from strands_belay.contract.views import run_file as f
from strands_belay.contract.views.models import Usage
from strands_belay.contract.wire import Json, decode, encode, for_callers
from strands_belay.engine.attempt.replaying import Send
from strands_belay.engine.state.typed_values import thaw_error
from strands_belay.engine.steps.agent_invocation import AgentInvocation
from strands_belay.engine.steps.model_tries import parts_of
from strands_belay.engine.steps.prices import Pricing
from strands_belay.engine.steps.scope import Scope
from strands_belay.replay.comparing import without_ids
from strands_belay.replay.findings import Findings
from strands_belay.replay.recording import EventUse, Lane, Recorded
from strands_belay.replay.report import DifferenceKind, LiveStep
from strands_belay.retries import is_retryable

_Lines = Callable[[Any], list[str]]
_NO_USAGE = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
_MORE_LIVE_STEPS = 25
"""A real model gets this many more steps than the run took, since recorded results never change."""


class Models:
    def __init__(self, findings: Findings, live_from: int | None) -> None:
        self.steps = 0
        self.live_steps: list[LiveStep] = []
        self.live_usage = Usage()
        self.current: dict[str, Recorded] = {}
        """By the key of an invocation: the try whose reply its hooks are being given."""
        self._findings, self._recording, self._live_from = findings, findings.recording, live_from
        self._sources: dict[str, str] = {}
        """By the key of an invocation: its source in the file."""
        self._live_lanes: set[Lane] = set()
        self._has_other_messages: set[Lane] = set()

    def next_of(
        self, invocation: AgentInvocation, said: list[Any] | None = None
    ) -> Recorded | None:
        """Parallel calls of one agent can be numbered in another order, so `said` decides."""
        lane = self._recording.lane(invocation.key, invocation.source)
        firsts: dict[str, Recorded] = {}
        for it in self._recording.unused(f.ModelRequest, lane):
            firsts.setdefault(it.event.source, it)
        if invocation.key in self._sources:
            return firsts.get(self._sources[invocation.key])
        own = firsts.get(invocation.source)
        choices = [it for it in (own, *firsts.values()) if it]
        if said is not None and len(firsts) > 1:
            choices = [next((it for it in choices if self._has_messages(it, said)), choices[0])]
        return choices[0] if choices else None

    def take_steers(self, invocation: AgentInvocation) -> None:
        lane, attempt = self._recording.lane(invocation.key, invocation.source), invocation.attempt
        steers = self._recording.unused(f.TakenSteer, lane)
        request = self.next_of(invocation) if steers else None
        for it in steers:
            if not it.event.after_the_answer and (request is None or it.place < request.place):
                self._recording.give(it)
                with attempt.lock:
                    fold.apply(attempt.state, Steer(id=f"replay-{it.place}", text=it.event.text))

    async def answer(
        self, invocation: AgentInvocation, send: Send, request: InvokeModelContext
    ) -> AsyncGenerator[Any, None]:
        findings, recording, source = self._findings, self._recording, invocation.source
        lane = recording.lane(invocation.key, source)
        self.current.pop(invocation.key, None)
        with recording.lock:
            recorded = (
                None if lane in self._live_lanes else self.next_of(invocation, request.messages)
            )
            if recorded:
                recording.take(recorded)
                self._sources[invocation.key], findings.step = recorded.event.source, recorded.step
        if recorded:
            self._compare(recorded, request, lane, source)
        step = recorded.step if recorded else (findings.step or 0) + 1
        if self._live_from is not None and (
            (step or 0) >= self._live_from or (findings.is_live and not recorded)
        ):
            async for event in self._live(invocation, lane, recorded, send, request):
                yield event
            return
        if recorded is None:
            last = show.lines_of_messages(request.messages[-1:])
            summary = "The agent asks its model for a reply that the recording lacks."
            await findings.lacks(lane, "step", source, summary, show.diff([], last))
        if not findings.is_live:
            await recording.wait_for_turn(recorded)
        reply = recorded.event.reply or self._in_place_of_a_discarded_reply(recorded, lane)
        self.current[invocation.key] = recorded
        model = _RecordedModel(request.model, reply, recorded.event.error)
        try:
            async for event in send(request.replace(model=model)):
                yield _stop_of(reply) if isinstance(event, ModelStopReason) else event
        finally:
            self.steps += recorded.event.reply is not None
            recording.give(recorded)

    async def summary(self, scope: Scope, events: Any) -> AsyncGenerator[Any, None]:
        lane = self._recording.lane(scope.key, scope.source)
        recorded = self._recording.unused(f.SummaryRequest, lane)
        if lane in self._live_lanes or (self._findings.is_live and not recorded):
            async for event in events:
                yield event
            return
        if not recorded:
            summary = "Strands asks a model for a summary or the like, which the recording lacks."
            await self._findings.lacks(lane, "step", scope.source, summary)
        self._recording.give(recorded[0])
        yield _stop_of(recorded[0].event.reply)

    async def _live(
        self,
        invocation: AgentInvocation,
        lane: Lane,
        recorded: Recorded | None,
        send: Send,
        request: InvokeModelContext,
    ) -> AsyncGenerator[Any, None]:
        findings, most = self._findings, len(self._recording.every(f.ModelRequest))
        findings.is_live = True
        self._live_lanes.add(lane)
        if recorded:
            self._recording.give(recorded)
        if len(self.live_steps) >= most + _MORE_LIVE_STEPS:
            summary = f"The real model has taken {len(self.live_steps)} steps, and given no answer."
            await findings.lacks(lane, "step", invocation.source, summary)
        pricing = Pricing(request.model, invocation.attempt.spec.prices)
        async for event in send(request):
            if isinstance(event, ModelStopReason):
                asked = messages.asked_calls([event.message])
                calls = [{"name": it.name, "input": for_callers(it.input)} for it in asked]
                text = messages.text_of(event.message)
                self.live_steps.append(LiveStep(source=invocation.source, text=text, calls=calls))
                self.live_usage += pricing.usage(event.usage)
            yield event

    def _in_place_of_a_discarded_reply(self, recorded: Recorded, lane: Lane) -> f.RecordedReply:
        if recorded.event.error is None:
            self._findings.note(
                "A reply that a hook discarded was not recorded. Hooks got the next one in its "
                "place, and the model was asked again."
            )
        later = (it.event for it in self._recording.unused(f.ModelRequest, lane))
        reply = next(
            (it.reply for it in later if it.source == recorded.event.source and it.reply), None
        )
        return reply or f.RecordedReply(content=[{"text": ""}])

    def _compare(
        self, recorded: Recorded, request: InvokeModelContext, lane: Lane, source: str
    ) -> None:
        findings, setup, now = self._findings, recorded.setup, parts_of(request)
        same = findings.comparer.is_same

        def differs(kind: DifferenceKind, summary: str, lines: _Lines, *sides: Any) -> None:
            findings.differs(kind, source, summary, show.diff(*map(lines, sides)), at=recorded)

        if setup and not recorded.event.is_last_reply:
            if not same(*(prompts := (decode(setup.system_prompt), now["system_prompt"]))):
                summary = "The system prompt differs."
                differs("system_prompt", summary, show.lines_of_blocks, *prompts)
            # Tools come in the order of their registration, which says nothing of the code.
            then, offered = (
                sorted(it, key=lambda spec: spec["name"]) for it in (setup.tools, now["tools"])
            )
            if then != offered and not same(decode(then), offered):
                differs("tools", "The tools offered differ.", show.lines_of_tools, then, offered)
            if not same(*(choices := (setup.tool_choice, now["tool_choice"]))):
                differs("tools", "The choice of tool differs.", show.lines_of_value, *choices)
        if setup and setup.model:
            self._note_other_model(setup.model.model_dump(), encode(now["model"]))
        # Each later request would repeat the difference.
        if lane not in self._has_other_messages and not self._has_messages(
            recorded, request.messages
        ):
            self._has_other_messages.add(lane)
            sides = self._sides(recorded, request.messages)
            differs("messages", "The messages differ.", show.lines_of_messages, *sides)

    def _note_other_model(self, then: Json, now: Json) -> None:
        old, new = ({"model": it["id"] or it["provider"], **it["settings"]} for it in (then, now))
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        if keys and len(self._findings.notes) < 20:
            keys = keys[:1] if keys[0] == "model" else keys
            changes = "; ".join(
                f"{key} was {old.get(key)!r}, and is {new.get(key)!r}" for key in keys
            )
            self._findings.note(f"Only a live replay shows what this changes: {changes}.")

    def _sides(self, recorded: Recorded, said: list[Any]) -> tuple[list[Json], list[Json]]:
        then = self._recording.messages_of(recorded)
        if recorded.setup is None and recorded.event.source:
            # Formats 1 and 2 lack the messages that an agent had before a program called it.
            said = said[-len(then) :]
        return then, [told.bare(it) for it in said]

    def _has_messages(self, recorded: Recorded, said: list[Any]) -> bool:
        then, now = self._sides(recorded, said)
        same = self._findings.comparer.is_same
        return len(then) == len(now) and all(
            old == new or same(without_ids(old), without_ids(new))
            for old, new in zip(then, now, strict=True)
        )

    async def wait_for_tasks(self, invocation: AgentInvocation) -> list[Recorded]:
        """A request is to hold the results of the background tasks that had ended before it."""
        request = self.next_of(invocation)
        began = request and request.event.started_at
        tools = [it for it in self._recording.every(f.ToolRun) if it.event.in_background]
        due = [it for it in tools if began and it.event.ended_at and it.event.ended_at <= began]
        await self._recording.wait_for(due, EventUse.GIVEN)
        return due


def rebuilt_error(name: str, message: str, *, retryable: bool = False) -> Exception:
    """One of that class, if the app has imported it. It lacks the fields that the real one had."""
    stored = {"class": name, "text": message, "arguments": [message], "fields": {}}
    error: BaseException = thaw_error(stored)
    is_found = isinstance(error, Exception) and type(error).__qualname__ == name.rpartition(":")[2]
    if isinstance(error, Exception) and is_found and (is_retryable(error) or not retryable):
        return error
    base = ConnectionError if retryable else RuntimeError
    made: Exception = type(name.rpartition(":")[2].rpartition(".")[2], (base,), {})(message)
    return made


def _stop_of(reply: f.RecordedReply) -> ModelStopReason:
    message: Any = {"role": "assistant", "content": decode(reply.content)}
    if reply.id:
        message["tracking_id"] = reply.id  # The keys of its calls come from this.
    reason: Any = reply.stop_reason
    usage: Any = _NO_USAGE | reply.usage
    return ModelStopReason(reason, message, usage, {"latencyMs": 0})


class _RecordedModel(Model):
    """It streams a reply, so that callback handlers and Strands' own counts see one."""

    def __init__(self, real: Any, reply: f.RecordedReply, error: f.TryError | None) -> None:
        self._real, self._reply, self._error = real, reply, error

    def get_config(self) -> Any:
        return self._real.get_config()

    def update_config(self, **model_config: Any) -> None:
        raise NotImplementedError

    def structured_output(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    async def stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        if error := self._error:
            raise rebuilt_error(error.type, error.message, retryable=error.retryable)
        yield {"messageStart": {"role": "assistant"}}
        for block in self._reply.content:
            if use := block.get("toolUse"):
                start = {"toolUseId": use["toolUseId"], "name": use["name"]}
                yield {"contentBlockStart": {"start": {"toolUse": start}}}
                input = json.dumps(use["input"])
                yield {"contentBlockDelta": {"delta": {"toolUse": {"input": input}}}}
            elif "text" in block:
                yield {"contentBlockDelta": {"delta": {"text": block["text"]}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": self._reply.stop_reason}}
        yield {"metadata": {"usage": _NO_USAGE | self._reply.usage, "metrics": {"latencyMs": 0}}}
