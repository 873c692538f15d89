"""Finds every agent in what a factory returned, and puts Belay's middleware on it."""

import functools
import weakref
from collections.abc import AsyncIterator
from typing import Any

from strands import Agent
from strands.handlers.callback_handler import PrintingCallbackHandler, null_callback_handler
from strands.hooks import AfterToolCallEvent, MessageAddedEvent
from strands.middleware import ExecuteToolStage, InvokeModelStage
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph
from strands.types.tools import AgentTool

from strands_belay.activities.calls import policies
from strands_belay.activities.calls.model_calls import call_model, record_reply
from strands_belay.activities.calls.tool_calls import call_tool, record_result
from strands_belay.activities.compat import internals
from strands_belay.activities.recording import multiagent
from strands_belay.activities.recording.invocation import AgentInvocation
from strands_belay.activities.recording.scope import Tree, current_scope, path
from strands_belay.activities.recording.snapshots import SnapshotTracker
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.state import ROOT

_AFTER_ALL_OTHER_HOOKS = 1_000_000
_equipped: weakref.WeakSet[Agent] = weakref.WeakSet()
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
        inner = {name: agent for name, tool in tools.items() if (agent := policies.agent_of(tool))}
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
    _watch_for_agents()
    attempt, members = tree.attempt, members_of(root)
    for member in members.values():
        _check(member)
    policies.check(attempt.spec, tools_of(members))
    tree.members = members
    for source, member in members.items():
        tree.sources[id(member)] = source
        if isinstance(member, Graph | Swarm):
            _used.add(member)
            multiagent.record_team(member, tree, source)
        elif isinstance(member, Agent):
            _used.add(member)
            internals.flatten_recursion(member)
            memory = SnapshotTracker(
                member, source, attempt.state.checkpoint, bounded=attempt.bounded
            )
            tree.memories[source] = memory
            # A visit under way is restored when it is reached, after its team has reset the agent.
            if source != ROOT or ROOT not in attempt.state.checkpoint.invocations:
                memory.restore(resuming=False)
        else:
            multiagent.record_node(member, tree, source)


def _check(member: Any) -> None:
    if isinstance(member, Agent | Graph | Swarm) and member in _used:
        raise InvalidRequestError(
            "The factory returned an agent that an earlier run has used, so their conversations "
            "would mix. Build every agent inside the factory; models and tools can be shared."
        )
    managed = isinstance(member, Agent) and internals.has_session_manager(member)
    if managed or (isinstance(member, Graph | Swarm) and member.session_manager):
        raise InvalidRequestError(
            "The agent has a Strands session manager, which would store every message a second "
            "time. Remove it, and start runs with conversation= instead."
        )


@functools.cache
def _watch_for_agents() -> None:
    """Strands offers no hook for an agent that a tool builds, so this wraps the class's method.

    Outside a run it calls straight through.
    """
    stream_async = Agent.stream_async

    @functools.wraps(stream_async)
    def watched(agent: Agent, prompt: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        if (scope := current_scope.get()) is None:
            return stream_async(agent, prompt, **kwargs)
        _add_middleware(agent)
        invoke = functools.partial(stream_async, agent, **kwargs)
        return AgentInvocation(agent, scope).run(invoke, prompt)

    setattr(Agent, "stream_async", watched)  # noqa: B010


def _add_middleware(agent: Agent) -> None:
    if agent in _equipped:
        return
    _equipped.add(agent)
    agent.add_middleware(InvokeModelStage, call_model)
    agent.add_middleware(ExecuteToolStage, call_tool)
    agent.add_hook(record_reply, MessageAddedEvent, order=_AFTER_ALL_OTHER_HOOKS)
    agent.add_hook(record_result, AfterToolCallEvent, order=_AFTER_ALL_OTHER_HOOKS)
    # Strands' default prints every token, which would put the conversation in the worker's log.
    if type(agent.callback_handler) is PrintingCallbackHandler:
        agent.callback_handler = null_callback_handler
