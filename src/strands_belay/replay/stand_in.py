"""What the engine calls in a replay, in place of models, tools and people."""

import copy
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import Any

from strands import hooks
from strands.multiagent import MultiAgentBase

from strands_belay.contract.journal import told
from strands_belay.contract.journal.state import Question
from strands_belay.contract.journal.values import Values
from strands_belay.contract.views import lines as show
from strands_belay.contract.views import run_file as f
from strands_belay.contract.wire import Json, decode
from strands_belay.engine.attempt.replaying import Send
from strands_belay.engine.runner.exits import take_answers
from strands_belay.engine.state.snapshots import replace_state
from strands_belay.engine.steps.agent_invocation import AgentInvocation
from strands_belay.engine.steps.model_call import ModelPhase
from strands_belay.engine.steps.tool_use import current_use
from strands_belay.history.exporting import REFUSALS
from strands_belay.replay.calls import Calls
from strands_belay.replay.changes import added_tool
from strands_belay.replay.findings import Findings
from strands_belay.replay.models import Models
from strands_belay.replay.recording import Recorded

_EDITED = (
    "Hooks had changed a reply, and what the model gave was not recorded. They ran on the changed "
    "reply, and the agent went on with the recorded one."
)
_SEE_A_REPLY = (hooks.AfterModelCallEvent, hooks.MessageAddedEvent, hooks.AfterInvocationEvent)


class StandIn:
    """The `Replaying` of one replay."""

    def __init__(
        self, findings: Findings, live_from: int | None, run_tools: Collection[str]
    ) -> None:
        self.models, self.calls = Models(findings, live_from), Calls(findings, run_tools)
        self.unanswered: set[str] = set()
        """The ids of the questions that nobody had answered when the recording ends."""
        self._findings, self._recording = findings, findings.recording
        self._sessions: dict[str, Json | None] = {}
        """By the key of an invocation: the state that its session had, until its first request."""

    @property
    def is_live(self) -> bool:
        return self._findings.is_live

    def model(self, invocation: Any, send: Send) -> Send:
        return functools.partial(self.models.answer, invocation, send)

    def auxiliary_model(self, scope: Any, events: Any) -> AsyncGenerator[Any, None]:
        return self.models.summary(scope, events)

    def tool(self, call: Any, send: Send) -> Send:
        return functools.partial(self.calls.result, call, send)

    def added_tool(self, name: str) -> Any:
        return added_tool(self._recording, name)

    def direct_tool(self, scope: Any, send: Send) -> Send:
        return functools.partial(self.calls.direct_result, scope.key, send)

    async def function(self, call: Any, work: Any) -> bool:
        return await self.calls.function(call, work)

    def node(self, invocation: Any, node: Any, events: Any) -> AsyncGenerator[Any, None]:
        # A custom node is the app's own code, as a program is. Any other, such as a remote
        # agent, is a call to the outside world.
        return events if isinstance(node, MultiAgentBase) else self.calls.node(invocation, events)

    def unrecorded_function(self, name: str, *, is_a_tool: bool = False) -> None:
        self.calls.unrecorded_function(name, is_a_tool=is_a_tool)

    async def around_hooks(
        self, invocation: AgentInvocation, event: Any, fire: Callable[[], Awaitable[Any]]
    ) -> Any:
        if isinstance(event, hooks.AfterToolCallEvent) and (use := current_use.get()) and use.call:
            return await self.calls.around_hooks(use.call, event, fire)
        if isinstance(event, _SEE_A_REPLY):
            return await self._around_a_reply(invocation, event, fire)
        if isinstance(event, hooks.BeforeInvocationEvent):
            self._begin_session(invocation, event)
            if invocation.model_call:
                await self._let_others_finish(invocation)
        if not isinstance(event, hooks.BeforeModelCallEvent):
            return await fire()
        if invocation.tasks.by_id and not self.is_live:
            await self._wait_for_tasks(invocation)
        self.models.take_steers(invocation)
        asked = await fire()
        if (state := self._sessions.get(invocation.key)) is not None:
            replace_state(invocation.agent.state, state)
            self._sessions[invocation.key] = None
        return asked

    async def _around_a_reply(self, invocation: AgentInvocation, event: Any, fire: Any) -> Any:
        call, recorded = invocation.model_call, self.models.current.get(invocation.key)
        is_unrecorded = call and call.phase in (ModelPhase.REPLIED, ModelPhase.ACCEPTED)
        asked = await fire()
        if not (call and call.reply and recorded and is_unrecorded):
            return asked
        reply = recorded.event.reply
        # The messages get a placeholder for a refused reply, and no record says if it was changed.
        is_refused = reply is not None and reply.stop_reason in REFUSALS
        message = call.reply.message if is_refused else call.message or call.reply.message
        if reply is None and isinstance(event, hooks.AfterModelCallEvent):
            event.retry = True
        # Formats 1 and 2 do not say whether hooks had changed a reply.
        elif reply and (recorded.event.edited or recorded.setup is None or is_refused):
            content = decode(reply.content)
            if not self._findings.comparer.is_same(content, message["content"]):
                self._findings.note(_EDITED)
                message["content"] = content
        return asked

    async def _let_others_finish(self, invocation: AgentInvocation) -> None:
        """Past the end of a recording, a hook's sync call would block the other agents' loop."""
        recording, source = self._recording, invocation.source
        if self._findings.is_past_the_end(recording.lane(invocation.key, source)) and not any(
            it.event.source.startswith(told.family(source)) for it in recording.left_over()
        ):
            await recording.until(recording.is_used_up)

    async def _wait_for_tasks(self, invocation: AgentInvocation) -> None:
        keys = {it.event.key for it in await self.models.wait_for_tasks(invocation)}
        tasks = invocation.tasks
        # Strands takes a few turns of its own loop to note that a task has ended.
        await self._recording.until(
            lambda: not any(it["key"] in keys for it in tasks.save().values())
        )

    def _begin_session(self, invocation: AgentInvocation, event: Any) -> None:
        """A session's store has moved on since the run, or is not on this machine."""
        record = invocation.tree.trackers[invocation.source].record
        if not invocation.session or Values(record.values).is_of_an_agent_that_ran:
            return
        if (request := self.models.next_of(invocation)) is None:
            return
        said: Any = self._recording.messages_of(request)
        said = said[: len(said) - len(event.messages or ())]
        invocation.agent.messages[:] = copy.deepcopy(said)
        self._sessions[invocation.key] = decode(request.event.state)
        replace_state(invocation.agent.state, decode(request.event.state) if said else {})

    def answer_questions(self) -> None:
        """Do what people and the workflow's timers would."""
        attempt = self._findings.attempt
        with attempt.lock:
            questions = attempt.state.checkpoint.open_questions
        for question in questions:
            if (id := question.interrupt.id) in self.unanswered:
                continue
            # A hook above may yet answer such an interrupt, and then nobody was ever asked.
            if question.is_on_its_way and not self._was_asked(question):
                continue
            if (answer := self._answer_to(question)) is None:
                self.unanswered.add(id)
            else:
                take_answers(attempt, {id: answer})

    def _was_asked(self, question: Question) -> bool:
        asked = question.interrupt
        lane = self._recording.lane(question.invocation, asked.source)
        recorded = [it.event for it in self._recording.unused(f.AnsweredQuestion, lane)]
        return any((it.name, it.call) == (asked.name, asked.call) for it in recorded)

    def _answer_to(self, question: Question) -> Any:
        findings, recording, asked = self._findings, self._recording, question.interrupt
        if asked.kind == "timer":
            return True
        if not question.is_for_people:
            summary = f"{asked.name!r} runs as a Temporal activity, and a replay has no server."
            return findings.end_with("call", asked.source, summary)
        lane = recording.lane(question.invocation, asked.source)
        named = [
            it for it in recording.unused(f.AnsweredQuestion, lane) if it.event.name == asked.name
        ]
        if self.is_live:
            every = recording.every(f.AnsweredQuestion)
            named += [
                it
                for it in every
                if (it.event.name, told.family(it.event.source)) == (asked.name, lane[1])
            ]
        named.sort(key=lambda it: it.event.call != asked.call)
        same = next((it for it in named if self._asks_the_same(it, question)), None)
        # An answer that was given to one question is not to approve what a real model asks now.
        recorded = same or (named[0] if named and not self.is_live else None)
        if same is None and (recorded or not findings.is_past_the_end(lane)):
            then = show.lines_of_value(decode(named[0].event.reason)) if named else []
            diff = show.diff(then, show.lines_of_value(decode(asked.reason)))
            lack = "differs" if recorded else "has no recorded answer"
            report = findings.differs if recorded else findings.end_with
            report("question", asked.source, f"The question {asked.name!r} {lack}.", diff)
        if recorded:
            recording.give(recorded)
        return recorded and recorded.event.answer

    def _asks_the_same(self, recorded: Recorded, question: Question) -> bool:
        reasons = decode(recorded.event.reason), decode(question.interrupt.reason)
        return self._findings.comparer.is_same(*reasons)
