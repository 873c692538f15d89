"""A program's call of an agent, a graph or a swarm.

For the length of the call, it is recorded as a factory's agent is. If an earlier attempt finished
the call, it gets that call's changes and result, and neither its model nor a tool is called.
"""

import asyncio
import copy
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext
from typing import Any

from strands import Agent

from strands_belay.contract.journal.entries import Abort, Edit
from strands_belay.contract.journal.messages import blocks_of
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json
from strands_belay.engine.programs import asked
from strands_belay.engine.programs.call import ProgramCall
from strands_belay.engine.runtime.branches import current_branch
from strands_belay.engine.runtime.context_variables import setting
from strands_belay.engine.state.held.data import held_by
from strands_belay.engine.steps.instrument import instrument_call, members_of
from strands_belay.engine.steps.scope import Scope


async def call_member(
    member: Any, outer: Scope, prompt: Any, options: Json, invoke: Callable[[Scope], Any]
) -> AsyncIterator[Any]:
    """`invoke` starts the invocation as one of a recorded member, in the scope that it is given."""
    members = members_of(member)
    call = ProgramCall(outer, asked.of_invocation(members, prompt, options))
    with call.active():
        name = member.name if isinstance(member, Agent) else type(member).__name__.lower()
        await call.match(name, is_agent=True)
        outer.tree.shared.hold(members.values(), call.calls)
        last: Any = None
        try:
            if call.runs_beside_its_program and isinstance(prompt, list):
                # Calls that begin together are then all matched before any of them can edit it.
                await asyncio.sleep(0)
            follows = _note_last_message(call, member)
            with instrument_call(members, call, prompt, is_over=call.has_ended) as scope:
                if recorded := list(_recorded_events(call, member, follows)):
                    with _heard_before(call, member):
                        for event in recorded:
                            member.callback_handler(**event)
                            yield event
                await call.wait_if_it_was_cancelled()
                was_over, error = call.has_ended, call.recorded_error()
                if error is None:
                    async with aclosing(_in_no_branch(invoke(scope))) as events:
                        async for event in events:
                            if "result" in event:
                                last = event
                            else:
                                yield event
                    if was_over and isinstance(member, Agent):
                        _give_result(member, last["result"])
            if not was_over:
                call.record_outcome({})
                await call.check_room()
        except asyncio.CancelledError:
            call.record_cancellation(is_agent=True)
            raise
        except GeneratorExit:
            call.calls.skip_turn(call.record)
            raise
        except Exception as raised:
            if call.attempt.lifecycle.is_interrupted:
                await call.halt()
            call.record_error(error := raised, Abort(source=call.source))
        try:
            await call.wait_to_return()
        except asyncio.CancelledError:
            call.record_cancellation(is_agent=True)
            raise
        if error:
            call.calls.failed.append(call.reopen)
            raise error
    yield last


@contextmanager
def _heard_before(call: ProgramCall, agent: Agent) -> Iterator[None]:
    """The record already has what the call's listeners did to its data, on these same events."""
    held = held_by(agent.hooks)
    # If the program has other threads or tasks, a change made meanwhile may be theirs.
    if held and call.branch.is_alone and not held.lacks_the_programs_changes:
        held.look()
        yield
        held.undo()
        return
    with held.naming_repeated_changes() if held else nullcontext():
        yield


async def _in_no_branch(events: Any) -> AsyncGenerator[Any, None]:
    """The tasks and threads inside a call do not start again on a replay, so they get no names."""
    async with aclosing(events):
        while True:
            with setting(current_branch, None):
                event = await anext(events, None)
            if event is None:
                return
            yield event


def _note_last_message(call: ProgramCall, member: Any) -> Any:
    """The id of the message that the call's own messages follow."""
    values = call.values
    if Values.follows.name not in values.stored and isinstance(member, Agent) and member.messages:
        last = {Values.follows.name: member.messages[-1].get("tracking_id")}
        call.attempt.journal.add(Edit(source=call.source, put=last))
    return values.follows


def _recorded_events(call: ProgramCall, member: Any, follows: Any) -> Iterator[Json]:
    """Events for what the call has done already, since a program may build its text from them."""
    stored = len(call.attempt.state.checkpoint.agents[call.source].messages)
    said = member.messages[-stored:] if stored and isinstance(member, Agent) else []
    ids = [message.get("tracking_id") for message in said]
    for message in said[ids.index(follows) + 1 if follows in ids else 0 :]:
        blocks = blocks_of(message)
        if message["role"] == "assistant":
            yield from _events_of_reply(blocks)
        if message["role"] == "assistant" or any("toolResult" in block for block in blocks):
            yield {"message": copy.deepcopy(message)}


def _events_of_reply(blocks: list[Json]) -> Iterator[Json]:
    """The model's own chunks come too. Strands' printing handler finds tool uses only in those."""
    yield {"event": {"messageStart": {"role": "assistant"}}}
    for block in blocks:
        delta: Json
        if "text" in block:
            delta = {"text": block["text"]}
            event = {"data": block["text"]}
        elif use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            yield {"event": {"contentBlockStart": {"start": start}}}
            text = json.dumps(use["input"], default=str)
            delta = {"toolUse": {"input": text}}
            event = {"type": "tool_use_stream", "current_tool_use": {**use, "input": text}}
        elif thought := block.get("reasoningContent", {}).get("reasoningText", {}).get("text"):
            delta = {"reasoningContent": {"text": thought}}
            event = {"reasoningText": thought, "reasoning": True}
        else:
            continue
        yield {"event": {"contentBlockDelta": {"delta": delta}}}
        yield {**event, "delta": delta}
        yield {"event": {"contentBlockStop": {}}}
    uses_tools = any("toolUse" in block for block in blocks)
    yield {"event": {"messageStop": {"stopReason": "tool_use" if uses_tools else "end_turn"}}}


def _give_result(agent: Agent, result: Any) -> None:
    agent.event_loop_metrics.accumulated_usage.update(result.metrics.accumulated_usage)
    agent.callback_handler(result=result)
