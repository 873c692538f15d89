"""Installs Belay on Strands for the process, and sends each call to what records it."""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from strands import Agent
from strands import hooks as events
from strands.interrupt import Interrupt
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph, GraphEdge

from strands_belay.app.recorded import current_recorder
from strands_belay.app.spec import ToolPolicy
from strands_belay.app.toolcall import current_call
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.wire import Json
from strands_belay.engine.internals import agent_internals
from strands_belay.engine.internals.check import check_strands
from strands_belay.engine.internals.deep_copies import quicken_strands
from strands_belay.engine.internals.hooks import fire_all
from strands_belay.engine.internals.models import auxiliary_model
from strands_belay.engine.internals.patches import patch_strands
from strands_belay.engine.programs import asked, function_calls
from strands_belay.engine.programs.agent_calls import call_member
from strands_belay.engine.programs.call import note_use_of
from strands_belay.engine.programs.function_calls import Work
from strands_belay.engine.programs.program import Program
from strands_belay.engine.runner import direct_calls
from strands_belay.engine.runtime.context_variables import setting
from strands_belay.engine.runtime.process_starts import watch_process_starts
from strands_belay.engine.runtime.processes import current_starter
from strands_belay.engine.runtime.thread_pools import carry_into_pools
from strands_belay.engine.state.forwarding import current_copies, forward_agents, own
from strands_belay.engine.state.sessions import current_sessions
from strands_belay.engine.steps import background, model_steps, tool_steps
from strands_belay.engine.steps.agent_invocation import (
    AgentInvocation,
    after_invocation,
    before_invocation,
    invocation_of,
)
from strands_belay.engine.steps.instrument import prepare
from strands_belay.engine.steps.model_call import auxiliary_call
from strands_belay.engine.steps.model_tries import recording_a_summary
from strands_belay.engine.steps.multiagent import MultiAgentInvocation
from strands_belay.engine.steps.scope import Scope, active_scope, current_scope
from strands_belay.engine.steps.stopped_work import may_finish_its_work

_lock = threading.Lock()


def patch_process() -> None:
    with _lock:
        _patch_once()


@functools.cache
def _patch_once() -> None:
    check_strands()
    carry_into_pools(
        current_scope,
        current_call,
        current_copies,
        current_recorder,
        current_sessions,
        current_starter,
    )
    watch_process_starts()
    forward_agents(_on_build)
    quicken_strands(active_scope)
    patch_strands(
        active_scope,
        own,
        invoke_agent=_invoke_agent,
        run_event_loop=_run_event_loop,
        invoke_multi_agent=_invoke_multi_agent,
        check_edge=_check_edge,
        fire_hooks=_fire_hooks,
        call_tool_directly=direct_calls.tool_function,
        get_structured_output=_get_structured_output,
        stream_from_model=_stream_from_model,
        submit_task=background.submit,
        execute_task=_execute_task,
    )


def _on_build(agent: Agent) -> None:
    if (scope := current_scope.get()) and isinstance(scope.call, Program):
        scope.call.helpers.on_build(agent)


def _invoke_agent(
    original: Callable[..., Any], agent: Agent, prompt: Any = None, **options: Any
) -> AsyncIterator[Any]:
    outer = _scope()
    prepare(agent, outer.tree)
    note_use_of(agent, outer)

    def invoke(scope: Scope) -> AsyncIterator[Any]:
        def start(prompt: Any) -> Any:
            return original(prompt, **outer.with_invocation_state(options))

        return AgentInvocation(agent, scope).run(start, prompt, options)

    return invoke(outer) if outer.records(agent) else _call(agent, outer, prompt, options, invoke)


def _invoke_multi_agent(
    original: Callable[..., Any],
    multi_agent: Graph | Swarm,
    task: Any,
    invocation_state: Any = None,
    **options: Any,
) -> Any:
    outer, options = _scope(), {"invocation_state": invocation_state, **options}
    prepare(multi_agent, outer.tree)
    start = functools.partial(original, **outer.with_invocation_state(options))

    def invoke(scope: Scope) -> AsyncIterator[Any]:
        return MultiAgentInvocation(multi_agent, scope).run(start, task)

    if outer.records(multi_agent):
        return invoke(outer)
    return _call(multi_agent, outer, task, options, invoke)


async def _call(
    member: Any, outer: Scope, prompt: Any, options: Json, invoke: Callable[[Scope], Any]
) -> AsyncIterator[Any]:
    """The app's own code invokes `member`: a program, a tool or a hook."""
    with outer.making_a_call(member) as scope:
        calling: Any = call_member(member, scope, prompt, options, invoke)
        async with aclosing(calling):
            async for event in calling:
                yield event


def _run_event_loop(original: Callable[..., Any], agent: Agent, *arguments: Any) -> Any:
    invocation = invocation_of(agent)
    if invocation is None:
        return original(*arguments)
    invocation.progress.enter_loop(loop := agent_internals.EventLoop(agent, *arguments))
    return invocation.unmanaged_if_moved(loop.run_flat(original))


def _check_edge(original: Callable[..., bool], edge: GraphEdge, state: Any, **options: Any) -> bool:
    call, condition = _scope().call, functools.partial(original, state, **options)
    if (
        isinstance(call, MultiAgentInvocation)
        and edge.condition
        and call.multi_agent.state is state
    ):
        ends = f"{edge.from_node.node_id}>{edge.to_node.node_id}"
        with setting(current_scope, call.scope.of_hooks(ends)):
            decision = call.check_edge(edge, state, condition)
        call.attempt.journal.add(*call.settle_hooks())
        return decision
    return condition()


async def _fire_hooks(original: Callable[..., Any], registry: Any, event: Any) -> Any:
    call, invocation = _scope().call, invocation_of(getattr(event, "agent", None))
    if invocation and registry is invocation.agent.hooks:
        with setting(current_scope, invocation.scope.of_hooks(_name_of(event))):
            fire = functools.partial(_fire_agents_hooks, invocation, event)
            replay = invocation.attempt.replay
            return event, await (replay.around_hooks(invocation, event, fire) if replay else fire())
    if isinstance(call, MultiAgentInvocation) and registry is call.multi_agent.hooks:
        with setting(current_scope, call.scope.of_hooks(_name_of(event))):
            asked = await call.fire_hooks(event)
        call.attempt.journal.add(*call.settle_hooks())
        return event, asked
    return await original(event)


def _name_of(event: Any) -> str:
    """It tells an event from those that can be firing at the same time."""
    about = getattr(event, "tool_use", {}).get("toolUseId") or getattr(event, "node_id", None)
    return f"{type(event).__name__}:{about}" if about else type(event).__name__


async def _get_structured_output(
    original: Callable[..., Any], agent: Agent, output_model: Any, prompt: Any = None
) -> Any:
    scope, body = _scope(), functools.partial(original, output_model, prompt)
    if not scope.runs_again:
        if not may_finish_its_work(scope.tree.attempt):
            raise asyncio.CancelledError
        if replay := scope.tree.attempt.replay:
            replay.unrecorded_function("structured_output")
        return await body()
    digest = asked.of_invocation({"": agent}, prompt, {"output_model": output_model})
    policy = ToolPolicy(on_crash="retry")
    work = Work("structured_output", digest, policy, body, result_type=output_model)
    return await function_calls.call_async(work, scope)


def _stream_from_model(original: Callable[..., Any], proxy: Any, *args: Any, **kwargs: Any) -> Any:
    events, model = original(*args, **kwargs), auxiliary_model(proxy)
    if model is None:
        return events
    scope, messages = _scope(), args[0] if args else kwargs["messages"]
    if replay := (attempt := scope.tree.attempt).replay:
        events = replay.auxiliary_model(scope, events)
    counted = auxiliary_call(attempt, model, events, messages)
    return recording_a_summary(attempt, scope.source, counted)


async def _execute_task(
    original: Callable[..., Any], executor: Any, agent: Agent, tool: Any, context: Any, *more: Any
) -> Any:
    run = functools.partial(original, agent, tool, context, *more)
    return await background.execute(_scope(), agent, context, run)


def _scope() -> Scope:
    scope = current_scope.get()
    assert scope
    return scope


async def _fire_agents_hooks(invocation: AgentInvocation, event: Any) -> list[Interrupt]:
    invocation.restore_conversation_manager()
    if invocation.is_moving and type(event) in _FIRED_BY_CANCELLATION:
        return []  # The invocation goes on in the next attempt, so for its hooks it has not ended.
    if (handler := _HANDLERS.get(type(event))) is None:
        return await fire_all(event)
    try:
        return await handler(invocation, event)
    except TooLargeError as error:
        await invocation.fail(error)
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and not task.cancelling() and invocation.attempt.lifecycle.stopped:
            await invocation.halt(in_a_hook=True)  # The stop has refused one of its calls.
        raise


_HANDLERS: dict[type, Callable[[AgentInvocation, Any], Awaitable[list[Interrupt]]]] = {
    events.BeforeInvocationEvent: before_invocation,
    events.BeforeModelCallEvent: model_steps.before_model_call,
    events.AfterModelCallEvent: model_steps.after_model_call,
    events.MessageAddedEvent: model_steps.message_added,
    events.BeforeToolsEvent: tool_steps.before_tools,
    events.BeforeToolCallEvent: tool_steps.before_tool_call,
    events.AfterToolCallEvent: tool_steps.after_tool_call,
    events.AfterToolsEvent: tool_steps.after_tools,
    events.AfterInvocationEvent: after_invocation,
}
_FIRED_BY_CANCELLATION = {
    events.AfterModelCallEvent,
    events.MessageAddedEvent,
    events.AfterToolsEvent,
    events.AfterInvocationEvent,
}
