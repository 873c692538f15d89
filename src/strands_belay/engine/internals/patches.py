"""Wraps Strands' classes for the whole process, because it has no hook for what Belay must see.

A wrapper is given the original method, bound to its object, and then that object and the
arguments. Outside a run the original is called directly.
"""

import functools
from collections.abc import Callable
from typing import Any

from strands import Agent
from strands.hooks import HookRegistry
from strands.models import BedrockModel
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph, GraphEdge

from strands_belay.engine.internals import (
    background_tasks,
    goal_loop,
    manifest,
    mcp_clients,
    session_internals,
)

Wrapper = Callable[..., Any]


def patch_strands(
    in_a_run: Callable[[], object],
    own: Callable[[Any], Any],
    *,
    invoke_agent: Wrapper,
    run_event_loop: Wrapper,
    invoke_multi_agent: Wrapper,
    check_edge: Wrapper,
    fire_hooks: Wrapper,
    call_tool_directly: Wrapper,
    get_structured_output: Wrapper,
    stream_from_model: Wrapper,
    submit_task: Wrapper,
    execute_task: Wrapper,
) -> None:
    from strands.models._model_proxy import ModelProxy

    def wrap(kind: type, name: str, wrapper: Wrapper) -> None:
        original = getattr(kind, name)

        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not in_a_run():
                return original(self, *args, **kwargs)
            self = own(self)
            if name == "stream_async":
                _require_features_of(self)
            return wrapper(functools.partial(original, self), self, *args, **kwargs)

        setattr(kind, name, method)

    wrap(Agent, "stream_async", invoke_agent)
    wrap(Agent, "_execute_event_loop_cycle", run_event_loop)
    wrap(Agent, "structured_output_async", get_structured_output)
    wrap(ModelProxy, "stream", stream_from_model)
    wrap(Graph, "stream_async", invoke_multi_agent)
    wrap(Swarm, "stream_async", invoke_multi_agent)
    wrap(GraphEdge, "should_traverse", check_edge)
    wrap(HookRegistry, "invoke_callbacks_async", fire_hooks)
    if not manifest.missing("background tasks"):
        from strands.background_tasks._background_tasks import _BackgroundTasks
        from strands.tools.executors._executor import ToolExecutor

        wrap(_BackgroundTasks, "submit_tool_call", submit_task)
        wrap(ToolExecutor, "_execute_background", execute_task)
    if not manifest.missing("direct tool calls"):
        wrap(Agent.ToolCaller, "__getattr__", call_tool_directly)
        return
    tool_caller = vars(Agent)["tool"].__get__

    def refuse_in_a_run(agent: Agent) -> Any:
        if in_a_run():  # The call would not be recorded, so a crash would repeat it.
            manifest.require("direct tool calls")
        return tool_caller(agent)

    setattr(Agent, "tool", property(refuse_in_a_run))  # noqa: B010


def wrap_plugin_discovery(wrapper: Wrapper) -> None:
    """`wrapper` is given the function that finds a plugin's hooks and tools, in a run or not."""
    from strands.plugins import _discovery

    _discovery._discover_methods = functools.partial(wrapper, _discovery._discover_methods)


def _require_features_of(member: Any) -> None:
    """Refuse an invocation before it has any effect, rather than when it is saved or stopped."""
    uses = {"swarms": isinstance(member, Swarm), "sessions": session_internals.manager_of(member)}
    if isinstance(member, Agent):
        uses["Bedrock models"] = isinstance(member.model, BedrockModel)
        uses["background tasks"] = background_tasks.plugin_of(member)
        uses["GoalLoop"] = goal_loop.plugin_of(member)
        uses["MCP tools"] = any(map(mcp_clients.client_of, member.tool_registry.registry.values()))
    for feature in filter(uses.get, uses):
        manifest.require(feature)
