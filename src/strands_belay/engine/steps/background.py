"""Strands' background tasks, as tool calls that outlast the reply which asked for them.

The model gets Strands' acknowledgement as the result of its tool use, and that is recorded with
the task. The task then goes through the steps of any call, under the key of that tool use.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any

from strands import Agent

from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.journal import entries as e
from strands_belay.contract.wire import decode
from strands_belay.engine.internals import background_tasks
from strands_belay.engine.state.background_tasks import BackgroundTask
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.steps.agent_invocation import AgentInvocation
from strands_belay.engine.steps.scope import Scope, current_scope
from strands_belay.engine.steps.tool_call import ToolEvent, ToolPhase, accepts
from strands_belay.engine.steps.tool_use import Use, UseCall, current_use


async def submit(
    original: Callable[..., Awaitable[Any]],
    plugin: Any,
    tool_use: Any,
    invocation_state: Any,
    reply_id: str,
    tool: Any,
    **options: Any,
) -> Any:
    use = current_use.get()
    assert use and use.call
    invocation, call = use.invocation, use.call
    result = _earlier_acknowledgement(invocation, tool_use["toolUseId"])
    result = result or await original(tool_use, invocation_state, reply_id, tool, **options)
    entry = call.result_entry(result)
    if id := background_tasks.submitted(invocation.agent, reply_id, tool_use["toolUseId"]):
        if id not in invocation.tasks.by_id:  # A second use of one id gets the first one's task.
            invocation.tasks.add(id, BackgroundTask(call.key, tool_use, tool.tool_name))
        # Under the call's own key, watchers would take this result for a refusal of the call.
        entry = entry.model_copy(update={"key": f"{call.key}/submitted"})
    call.forget_hooks()
    await _record(call, entry)
    return result


def _earlier_acknowledgement(invocation: AgentInvocation, tool_use_id: Any) -> Any:
    """Strands makes one task for all of a reply's uses of one id, and a move makes it forget."""
    tasks = background_tasks.tasks_for(invocation.agent, tool_use_id)
    results = list(invocation.tree.trackers[invocation.source].record.results.values())
    alike = [it for it in results if it["toolUseId"] == tool_use_id]
    return next((decode(it) for it in alike if any(id in str(it) for id in tasks)), None)


async def execute(scope: Scope, agent: Agent, context: Any, run: Callable[[], Any]) -> Any:
    """`run` takes the task's tool through its middleware and its after-hooks."""
    with scope.tree.attempt.lock:
        calls = list(scope.tree.attempt.calls)
    invocations = (it for it in calls if isinstance(it, AgentInvocation))
    if (invocation := next((it for it in invocations if it.agent is own(agent)), None)) is None:
        raise asyncio.CancelledError  # The task was still queued when its invocation was cut short.
    # Strands may run a task on its own loop, but an agent's record is kept from only one thread.
    work = _execute(invocation, background_tasks.id_of(context), run)
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, invocation.tasks.loop))


async def _execute(invocation: AgentInvocation, id: str, run: Callable[[], Any]) -> Any:
    running = asyncio.current_task()
    assert running
    invocation.tasks.hold(running)
    task = await invocation.tasks.get(id)
    current_scope.set(invocation.scope)
    await invocation.wait_for_an_activity()
    with invocation.attempt.lock:
        # The step that is being finished may be waiting for this task, in a tool or a hook.
        is_in_a_step = not (invocation.has_halted or invocation.tasks.are_awaited)
        may_finish_it = is_in_a_step and invocation.attempt.lifecycle.continues_steps
        allowed = invocation.may_start_a_step or may_finish_it
        call = UseCall(invocation, task.use, None, task_key=task.key)
    current_use.set(use := Use(invocation, None, call, task.key))
    result = None
    try:
        if not allowed:
            await call.give_up()
        await _keep_the_deadline(invocation, id, task)
        return (result := await run())
    finally:
        if invocation in invocation.attempt.calls:
            ending = _record_ending(use, id, result)
            invocation.tasks.hold(asyncio.create_task(ending))


async def _keep_the_deadline(invocation: AgentInvocation, id: str, task: BackgroundTask) -> None:
    """Strands would give the task its whole timeout again after a move. Only a resume does that."""
    agent, attempt = invocation.agent, invocation.attempt
    if task.deadline and task.deadline[0] == attempt.state.id:
        await background_tasks.time_out_in(agent, id, task.deadline[1] - attempt.now())
    elif math.isfinite(timeout := background_tasks.timeout_of(agent)):
        task.deadline = (attempt.state.id, attempt.now() + timeout)
        invocation.record()


async def _record_ending(use: Use, id: str, result: Any) -> None:
    """Strands puts the result in `agent.state` once it has it, and both are recorded together."""
    invocation, call = use.invocation, use.call
    assert call
    has_ended = await background_tasks.wait_for(invocation.agent, id)
    is_ending = invocation.attempt.lifecycle.is_interrupted or invocation.is_cancelled
    if has_ended and accepts(call.phase, ToolEvent.RESULT_RECORDED):
        await _record(call, call.result_entry(result or {}), *call.settle_records())
    elif is_ending:
        return
    elif has_ended:
        # The model has cancelled the task, or its time has run out.
        has_begun = call.phase is not ToolPhase.WITHDRAWN
        call.record_unfinished()
        stopped = [e.Result(key=call.key, status="stopped")] if has_begun else []
        invocation.record(*call.forget_calls(), *stopped)
    else:
        call.pause()
        invocation.tasks.by_id[
            id
        ].deadline = None  # As in Strands, an answer starts the timer anew.
        invocation.record(*call.before_it_runs_again())


async def _record(call: UseCall, result: e.Result, *earlier: e.Entry) -> None:
    invocation = call.invocation
    try:
        call.record(lambda: invocation.record(*earlier, *invocation.tree.shared.changes(), result))
    except TooLargeError as error:
        await invocation.fail(error)
