"""Gives each call of a tool or a `once` function its recorded result, and runs none unasked."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Collection
from typing import Any

from strands.hooks import AfterToolCallEvent
from strands.interrupt import Interrupt, InterruptException
from strands.middleware import ExecuteToolContext, ToolResultEvent

from strands_belay.app.toolcall import current_call
from strands_belay.contract.journal import messages, told
from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.state import InvocationRecord
from strands_belay.contract.requests.client_tools import as_tool_result
from strands_belay.contract.views import lines as show
from strands_belay.contract.views import run_file as f
from strands_belay.contract.wire import Json, decode
from strands_belay.engine.attempt.replaying import Send
from strands_belay.engine.internals import tool_kinds
from strands_belay.engine.programs.call import ProgramCall
from strands_belay.engine.programs.function_calls import Work
from strands_belay.engine.state.typed_values import thaw
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.results import load_node_result
from strands_belay.engine.steps.tool_call import CallKind
from strands_belay.engine.steps.tool_use import UseCall
from strands_belay.history.events import text_of_output
from strands_belay.replay.changes import change_agent, change_held_data
from strands_belay.replay.findings import Findings
from strands_belay.replay.models import rebuilt_error
from strands_belay.replay.recording import EventUse, Lane, Recorded

_EDITED = (
    "Hooks had changed a result of {!r}, and what the tool returned was not recorded. They ran on "
    "the changed result, and the model was given the recorded one."
)
_NOT_RETRIED = (
    "A hook had {!r} made again, and only the last result was recorded. No hook asked for that "
    "this time, and the model was given the last result."
)


class Calls:
    def __init__(self, findings: Findings, run_tools: Collection[str]) -> None:
        self.tools_run: list[str] = []
        self._findings, self._recording, self._run_tools = findings, findings.recording, run_tools
        self._open: dict[str, tuple[Recorded, bool]] = {}
        """By a call's key: its event, and whether the call is really made."""
        self._tries = Counter[str]()
        self._direct: dict[str, Json] = {}
        """The result of each direct call that a hook is making, by the key of that call."""

    async def result(
        self, call: UseCall, send: Send, context: ExecuteToolContext
    ) -> AsyncGenerator[Any, None]:
        findings, recording, source = self._findings, self._recording, call.invocation.source
        lane, input = recording.lane(call.invocation.key, source), _input_of(call)
        is_named = self._is_named(call.tool_name, call.name)
        runs = is_named or _only_runs_agents(call)
        if not (runs or findings.is_live):
            self._raise_its_next_interrupt(call, lane)
        with recording.lock:
            # A sub-agent's call has no result if a stop came, or a hook dropped its question.
            is_unfinished = recording.meet(call.key) and runs
            recorded, is_same = (None, True) if is_unfinished else self._find(call, lane, input)
            if runs:
                recording.enter(call.key, recorded)
            if recorded and (is_same or runs):
                recording.take(recorded)
        if call.kind is not CallKind.NESTED and not is_same:
            then = show.lines_of_value(decode(recorded.event.input)) if recorded else []
            diff = show.diff(then, show.lines_of_value(input))
            lack = "other arguments than were recorded" if recorded else "no recorded result"
            summary = f"The call of {call.tool_name!r} has {lack}."
            if not runs:
                await findings.lacks(lane, "call", source, summary, diff)
            if recorded or not findings.is_past_the_end(lane):
                findings.differs("call", source, summary, diff)
        elif not (is_same or runs):
            summary = (
                f"{call.tool_name!r} is called directly, and runs do not record the result of such "
                "a call. Name the tool among those to run."
            )
            await findings.lacks(
                lane, "call", source, summary, show.diff([], show.lines_of_value(input))
            )
        if recorded:
            self._open[call.key] = (recorded, runs)
        if runs:
            self.tools_run += [call.name] * is_named
            async for event in send(context):
                yield event
            return
        assert recorded
        await self._wait_for_turn(recorded)
        result, id = decode(recorded.event.result), context.tool_use["toolUseId"]
        # Strands gives a failed call's id as text, and after an interrupt it minds the type.
        result |= {} if result.get("toolUseId") == str(id) else {"toolUseId": id}
        raised, earlier = recorded.event.raised, recorded.event.earlier_tries
        if self._tries[call.key] < len(earlier):
            result["status"], raised = earlier[self._tries[call.key]], None
        error = rebuilt_error(raised, text_of_output(result["content"])) if raised else None
        yield ToolResultEvent(result, exception=error)

    async def around_hooks(self, call: UseCall, event: AfterToolCallEvent, fire: Any) -> Any:
        if (known := self._open.get(call.key)) is None:
            return await fire()
        (recorded, runs), recording, invocation = known, self._recording, call.invocation
        self._tries[call.key] += 1
        if not runs:
            change_agent(recording, recorded, invocation, with_messages=self._tries[call.key] == 1)
            # Hooks that count calls hold their count there, and are yet to see the other tries.
            if self._tries[call.key] > len(recorded.event.earlier_tries):
                change_held_data(recorded, invocation)
        asked = await fire()
        if event.retry:
            return asked
        del self._open[call.key]
        is_too_soon = self._tries.pop(call.key) <= len(recorded.event.earlier_tries)
        if not runs:
            change_agent(recording, recorded, invocation, with_messages=False)
            change_held_data(recorded, invocation)
        result = decode(recorded.event.result) | {"toolUseId": event.result.get("toolUseId")}
        # Formats 1 and 2 do not say whether hooks had changed a result.
        may_be_edited = recorded.event.edited or recording.file.run.stored_format < 3
        if is_too_soon and not runs:
            self._findings.note(_NOT_RETRIED.format(call.tool_name))
            event.result = result
        elif (
            may_be_edited and not runs and not self._findings.comparer.is_same(result, event.result)
        ):
            self._findings.note(_EDITED.format(call.tool_name))
            event.result = result
        recording.give(recorded)
        return asked

    async def function(self, call: ProgramCall, work: Work) -> bool:
        findings, recording = self._findings, self._recording
        lane = recording.lane(call.outer.key, call.outer.source)
        with recording.lock:
            named = [
                it for it in recording.unused(f.FunctionRun, lane) if it.event.name == work.name
            ]
            same = next((it for it in named if not _other_arguments(work, it)), None)
            if same is None and findings.is_live:
                every = (it for it in recording.every(f.FunctionRun) if it.event.name == work.name)
                same = next((it for it in every if not _other_arguments(work, it)), None)
            runs = self._is_named(work.name) or (work.is_a_model_call and findings.is_live)
            if recorded := same or (named[0] if named and runs else None):
                recording.take(recorded)
        if same is None:
            then = named[0].event.asked.get("shown", {}) if named else {}
            lines = (
                [f"{part}: {text}" for part, text in it.items()] for it in (then, work.asked.shown)
            )
            lack = "other arguments than were recorded" if named else "no recorded result"
            summary, diff = f"The call of {work.name!r} has {lack}.", show.diff(*lines)
            if not runs:
                await findings.lacks(lane, "call", call.outer.source, summary, diff)
            findings.differs("call", call.outer.source, summary, diff)
        if runs:
            self.tools_run += [work.name] * (not work.is_a_model_call)
            recording.enter(call.record.id, recorded)
            if recorded:
                recording.give(recorded)
            return False
        assert recorded
        await self._wait_for_turn(recorded)
        if (
            not (work.agent or work.changes or work.is_a_model_call)
            and "value" in recorded.event.outcome
        ):
            self._make_for_the_hooks(call.record.id, work, thaw(recorded.event.outcome["value"]))
            recording.give(recorded)
            return False
        event = recorded.event
        call.record_outcome(
            event.outcome, Edit(source=call.source, put=event.values, messages=event.messages)
        )
        if work.agent:
            call.tree.trackers[call.source].restore()
        recording.give(recorded)
        return True

    async def direct_result(
        self, scope_key: str, send: Send, context: ExecuteToolContext
    ) -> AsyncGenerator[Any, None]:
        use = context.tool_use
        if known := self._direct.get(scope_key):
            result: Any = known | {"toolUseId": use["toolUseId"]}
            yield ToolResultEvent(result)
            return
        if not self._is_named(use["name"]):
            self.unrecorded_function(use["name"], is_a_tool=True)
        async for event in send(context):
            yield event

    def _make_for_the_hooks(self, key: str, work: Work, made: Any) -> None:
        """A hook's direct call goes through Strands, so that the agent's other hooks see it."""
        make = work.function

        def with_the_recorded_result() -> Any:
            result = made.get("result") if isinstance(made, dict) else None
            self._direct[key] = as_tool_result(result or made, "")
            try:
                make()
            finally:
                del self._direct[key]
            return made

        work.function = with_the_recorded_result

    async def node(self, invocation: Invocation, events: Any) -> AsyncGenerator[Any, None]:
        recording, source = self._recording, invocation.source
        if self._is_named(source, source.rpartition("/")[2]):
            self.tools_run.append(source)
            async for event in events:
                yield event
            return
        lane = recording.lane(invocation.key, source)
        if not (unused := recording.unused(f.NodeRun, lane)):
            summary = "This node is run, and has no recorded result."
            await self._findings.lacks(lane, "call", source, summary)
        for it in recording.events[: unused[0].place + 1]:
            if it is unused[0] or it.event.source.startswith(f"{source}/"):
                recording.give(it)
        known = InvocationRecord(output=unused[0].event.output, result=unused[0].event.details)
        yield {"result": load_node_result(known)}

    def unrecorded_function(self, name: str, *, is_a_tool: bool) -> None:
        is_of_a_model = name == "structured_output"
        is_in_a_tool = current_call.get() is not None  # Only a tool that was named gets this far.
        is_part_of_it = is_in_a_tool and not is_a_tool
        if self._is_named(name):
            self.tools_run.append(name)
            return
        if self._findings.is_live if is_of_a_model else is_part_of_it:
            return
        summary = (
            f"{name!r} is called from a hook or a tool, where runs do not record its result. "
            "Name it among those to run."
        )
        self._findings.end_with("call", "", summary)
        raise asyncio.CancelledError

    def _is_named(self, *names: str) -> bool:
        return any(told.family(name) in self._run_tools for name in names)

    def _find(self, call: UseCall, lane: Lane, input: Any) -> tuple[Recorded | None, bool]:
        """The call's event and True, or else the nearest that there is."""
        if call.kind is CallKind.NESTED:
            return None, False
        recording, findings = self._recording, self._findings
        unused = [it for it in recording.unused(f.ToolRun, lane) if it.event.name == call.tool_name]
        own = [it for it in unused if it.event.key == call.key]
        if retried := self._open.get(call.key):
            own = [retried[0]]
        choices = own or unused
        if findings.is_live:  # A real model may ask again, or from inside another call.
            every = reversed(recording.every(f.ToolRun))
            choices = [*choices, *(it for it in every if it.event.name == call.tool_name)]
        for it in choices:
            if findings.comparer.is_same(decode(it.event.input), input):
                return it, True
        return (choices[0] if choices else None), False

    def _raise_its_next_interrupt(self, call: UseCall, lane: Lane) -> None:
        """A tool's interrupt ends its agent's invocation, which the agent's hooks can see."""
        for it in self._recording.unused(f.ToolInterrupt, lane):
            if (asked := it.event).call == call.key:
                self._recording.give(it)
                raise InterruptException(Interrupt(asked.id, asked.name, decode(asked.reason)))

    async def _wait_for_turn(self, recorded: Recorded) -> None:
        event, recording = recorded.event, self._recording
        if self._findings.is_live:
            return
        if getattr(event, "in_background", False) and event.ended_at:
            requests = (it for it in recording.every(f.ModelRequest) if it.event.started_at)
            sent = [it for it in requests if it.event.started_at < event.ended_at]
            await recording.wait_for(sent, EventUse.TAKEN)
        await recording.wait_for_turn(recorded)


def _only_runs_agents(call: UseCall) -> bool:
    """These are Strands' own, and have no effect beyond the agents that the replay looks after."""
    if call.kind is CallKind.SUB_AGENT or tool_kinds.only_runs_agents(call.tool):
        return True
    return call.invocation.outer.swarm is not None and tool_kinds.is_swarm_handoff(call.tool_name)


def _input_of(call: UseCall) -> Any:
    """As the agent's hooks left it. What middleware then adds, such as a token, is not recorded."""
    progress = call.invocation.progress
    if not call.slot:
        return call.input
    chosen = progress.choices.get(call.slot, {}).get("use")
    return (chosen or messages.open_tool_uses([progress.reply])[call.slot])["input"]


def _other_arguments(work: Work, recorded: Recorded) -> list[str]:
    """Format 2 kept only one digest, of the arguments and the code together."""
    stored = recorded.event.asked
    if not isinstance(stored.get("parts"), dict):
        return []
    shown = {*work.asked.shown, *stored.get("shown", ())}
    return [part for part in work.asked.differences(stored) if part in shown]
