"""Direct tool calls, `agent.tool.name(...)`, in code that a later attempt runs again.

A program's are recorded as its `once` functions are. So are a hook's, if the tool may not be
repeated, because a hook that was cut short fires again. Any other is part of the tool call around
it, whose policy says whether it is made again.
"""

import functools
from collections.abc import Callable
from typing import Any

from strands import Agent

from strands_belay.app.spec import ToolPolicy
from strands_belay.contract.errors import UnknownOutcomeError
from strands_belay.contract.journal import messages, repairs
from strands_belay.contract.journal.changes import diff_values
from strands_belay.contract.requests.client_tools import as_tool_result
from strands_belay.contract.wire import Json
from strands_belay.engine.internals import agent_internals
from strands_belay.engine.programs import asked, function_calls
from strands_belay.engine.programs.function_calls import Work
from strands_belay.engine.steps import policies
from strands_belay.engine.steps.agent_invocation import invocation_of
from strands_belay.engine.steps.instrument import prepare
from strands_belay.engine.steps.scope import Scope, active_scope, path


def tool_function(original: Callable[..., Any], caller: Any, name: str) -> Any:
    function, agent = original(name), agent_internals.agent_of_tool_caller(caller)

    def call(*args: Any, **kwargs: Any) -> Any:
        body, given = functools.partial(function, *args, **kwargs), {"args": args, "kwargs": kwargs}
        if (scope := active_scope()) is None:
            return body()
        spec, tool = scope.tree.attempt.spec, agent.tool_registry.registry.get(name)
        if invocation := invocation_of(agent):
            policy = policies.policy_for(spec, tool, path(invocation.source, name))
            is_made_once = tool and policy.on_crash != "retry" and not policy.isolate
            if scope.call is invocation and is_made_once:
                return _call_from_a_hook(agent, name, given, policy, body, scope)
        elif scope.runs_again and not scope.records(agent):
            prepare(agent, scope.tree)
            ask = asked.of_invocation({"": agent}, name, given)
            work = Work(name, ask, policies.policy_for(spec, tool, name), body, agent)
            return function_calls.call(work, scope)
        elif replay := scope.tree.attempt.replay:
            replay.unrecorded_function(name, is_a_tool=True)
        return body()

    return call if isinstance(agent, Agent) else function


def _call_from_a_hook(
    agent: Agent, name: str, given: Json, policy: ToolPolicy, body: Callable[[], Any], scope: Scope
) -> Any:
    """The hook's own changes are recorded only when it ends, so the tool's go with its result."""

    def with_changes() -> Json:
        before, result = agent.state.get(), body()
        after = agent.state.get()
        changes = diff_values(before, after)
        changed = [*changes.get("put", ()), *changes.get("extend", ())]
        put = {key: after[key] for key in changed}
        return {"result": result, "put": put, "drop": changes.get("drop", [])}

    work = Work(name, asked.of_invocation({}, name, given), policy, with_changes)
    work.input = given["kwargs"]
    try:
        with scope.making_a_call() as place:
            made = function_calls.call(work, place)
    except (UnknownOutcomeError, TimeoutError) as error:
        reason = str(error) if isinstance(error, TimeoutError) else repairs.INTERRUPTED
        return messages.error_result(f"tooluse_{name}", reason)
    if not (isinstance(made, dict) and made.keys() == {"result", "put", "drop"}):
        return as_tool_result(made, f"tooluse_{name}")  # A person or a function has settled it.
    for key, value in made["put"].items():
        agent.state.set(key, value)
    for key in made["drop"]:
        agent.state.delete(key)
    return made["result"]
