"""Finds every agent in what a factory returned, and installs Belay on it and on Strands."""

import functools
import threading
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Any

from strands import Agent
from strands.handlers.callback_handler import PrintingCallbackHandler, null_callback_handler
from strands.middleware import ExecuteToolStage, InvokeModelStage
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph, GraphEdge
from strands.types.tools import AgentTool

from strands_belay.activities.calls import policies
from strands_belay.activities.compat import agent_internals, tool_kinds
from strands_belay.activities.compat.patches import patch_strands
from strands_belay.activities.compat.thread_pools import carry_into_pools
from strands_belay.activities.recording import agent_hooks, nodes
from strands_belay.activities.recording.invocation import AgentInvocation, invocation_of
from strands_belay.activities.recording.model_steps import call_model
from strands_belay.activities.recording.multiagent import MultiAgentInvocation
from strands_belay.activities.recording.scope import Scope, Tree, active_scope, current_scope, path
from strands_belay.activities.recording.snapshots import SnapshotTracker
from strands_belay.activities.recording.tool_steps import call_tool
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.state import ROOT
from strands_belay.toolcall import current_call

_lock = threading.Lock()
_with_middleware: weakref.WeakSet[Agent] = weakref.WeakSet()
_used: weakref.WeakSet[Any] = weakref.WeakSet()


def members_of(
    member: Any, source: str = ROOT, found: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Every agent, graph, swarm and other node, by its source."""
    found = {} if found is None else found
    if any(member is other for other in found.values()):
        return found
    found[source] = member
    inner: dict[str, Any] = {}
    if isinstance(member, Agent):
        tools = member.tool_registry.registry
        inner = {name: it for name, tool in tools.items() if (it := tool_kinds.agent_of(tool))}
    elif isinstance(member, Graph | Swarm):
        inner = {name: node.executor for name, node in member.nodes.items()}
    for name, child in inner.items():
        members_of(child, path(source, name), found)
    return found


def tools_of(members: dict[str, Any]) -> dict[str, AgentTool]:
    return {
        path(source, name): tool
        for source, member in members.items()
        if isinstance(member, Agent)
        for name, tool in member.tool_registry.registry.items()
    }


def instrument_tree(root: Any, tree: Tree) -> None:
    """Make `root` and all inside it recorded, and restore them from the run's checkpoint."""
    _patch_process()
    attempt, members = tree.attempt, members_of(root)
    for member in members.values():
        _check(member)
    policies.check(attempt.spec, tools_of(members))
    tree.members = members
    for source, member in members.items():
        tree.sources[id(member)] = source
        if isinstance(member, Agent):
            tree.trackers[source] = tracker = SnapshotTracker(member, source, attempt)
            # An invocation that is under way restores its agent when it is reached.
            if source != ROOT or ROOT not in attempt.state.checkpoint.invocations:
                tracker.restore()
        else:
            nodes.restore_fields(member, tree, source)
        if isinstance(member, Agent | Graph | Swarm):
            _used.add(member)
        else:
            nodes.instrument_node(member, source)


def _check(member: Any) -> None:
    if isinstance(member, Agent | Graph | Swarm) and member in _used:
        raise InvalidRequestError(
            "The factory returned an agent that an earlier run has used, so their conversations "
            "would mix. Build every agent inside the factory; models and tools can be shared."
        )
    managed = isinstance(member, Agent) and agent_internals.has_session_manager(member)
    if managed or (isinstance(member, Graph | Swarm) and member.session_manager):
        raise InvalidRequestError(
            "The agent has a Strands session manager, which would store every message a second "
            "time. Remove it, and start runs with conversation= instead."
        )


@functools.cache
def _patch_process() -> None:
    carry_into_pools(current_scope, current_call)
    patch_strands(
        active_scope,
        invoke_agent=_invoke_agent,
        run_event_loop=_run_event_loop,
        invoke_multi_agent=_invoke_multi_agent,
        check_edge=_check_edge,
        fire_hooks=_fire_hooks,
    )


def _invoke_agent(
    original: Callable[..., Any], agent: Agent, prompt: Any = None, **options: Any
) -> AsyncIterator[Any]:
    _add_middleware(agent)
    invoke = functools.partial(original, **options)
    return AgentInvocation(agent, _scope()).run(invoke, prompt, options)


def _run_event_loop(original: Callable[..., Any], agent: Agent, *arguments: Any) -> Any:
    invocation = invocation_of(agent)
    if invocation is None or not invocation.recorded:
        return original(*arguments)
    invocation.progress.enter_loop(loop := agent_internals.EventLoop(agent, *arguments))
    return loop.run_flat(original)


def _invoke_multi_agent(
    original: Callable[..., Any], multi_agent: Graph | Swarm, task: Any, *args: Any, **options: Any
) -> Any:
    scope = _scope()
    if not (scope.recorded and id(multi_agent) in scope.tree.sources):
        return original(task, *args, **options)
    invocation = MultiAgentInvocation(multi_agent, scope)
    return invocation.run(lambda task: original(task, *args, **options), task)


def _check_edge(original: Callable[..., bool], edge: GraphEdge, state: Any, **options: Any) -> bool:
    call, condition = _scope().call, functools.partial(original, state, **options)
    if (
        isinstance(call, MultiAgentInvocation)
        and edge.condition
        and call.multi_agent.state is state
    ):
        return call.check_edge(edge, state, condition)
    return condition()


async def _fire_hooks(original: Callable[..., Any], registry: Any, event: Any) -> Any:
    call, invocation = _scope().call, invocation_of(getattr(event, "agent", None))
    if invocation and registry is invocation.agent.hooks:
        return event, await agent_hooks.fire(invocation, event)
    if isinstance(call, MultiAgentInvocation) and registry is call.multi_agent.hooks:
        return event, await call.fire_hooks(event)
    return await original(event)


def _scope() -> Scope:
    scope = current_scope.get()
    assert scope
    return scope


def _add_middleware(agent: Agent) -> None:
    with _lock:
        if agent in _with_middleware:
            return
        _with_middleware.add(agent)
        agent.add_middleware(InvokeModelStage, call_model)
        agent.add_middleware(ExecuteToolStage, call_tool)
    # Strands' default prints every token, which would put the conversation in the worker's log.
    if type(agent.callback_handler) is PrintingCallbackHandler:
        agent.callback_handler = null_callback_handler
