"""Lets Strands give the answers to an interrupted sub-agent after the run has moved.

Strands keeps a copy of such an agent in its parent's interrupt state. The sub-agent has a record of
its own, so the copy is made again from that. Stored, it would double the agent's messages, and
bring into the history what the factory set and nothing has changed.
"""

from strands import Agent

from strands_belay.contract.journal import messages
from strands_belay.contract.journal.values import Values
from strands_belay.engine.internals import interrupts, tool_kinds
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.state.progress import InvocationProgress
from strands_belay.engine.steps.scope import Tree, key_of
from strands_belay.engine.steps.tool_use import UseCall


def prepare(call: UseCall) -> None:
    """Call it just before the tool of a sub-agent runs."""
    invocation, tree, id = call.invocation, call.invocation.tree, str(call.id)
    source = tree.source_of(tool_kinds.agent_of(call.tool))
    assert source is not None
    tracker, parent = tree.trackers[source], invocation.agent
    agent = tracker.agent
    is_rebuilt = not invocation.returns_interrupts and _is_the_only_call(call, agent)
    interrupts.choose_whether_to_save_turn(parent, id, saves=not is_rebuilt)
    if source in tree.interrupted or agent.is_invoking or interrupts.has_turn(parent, id):
        return
    if key_of(call.scope_key, source, 1) in call.attempt.state.checkpoint.invocations:
        # Its invocation restores it. Strands only makes that if the agent seems to wait.
        interrupts.activate(agent)
    elif (Values(tracker.record.values).interrupts or {}).get("active"):
        tracker.restore()
        InvocationProgress(agent).load(tracker.record)
        interrupts.rebuild_turn(parent, id, agent)


def _is_the_only_call(call: UseCall, agent: Agent) -> bool:
    """Another call could replace the agent's record while this one is interrupted."""
    uses = messages.open_tool_uses([call.invocation.progress.reply]) if call.slot else {}
    alike = [use for use in uses.values() if use["name"] == call.tool_name]
    return len(alike) == 1 and _count_tools_of(agent, call.invocation.tree) == 1


def _count_tools_of(agent: Agent, tree: Tree) -> int:
    parents = (tree.trackers.get(source) for source in list(tree.sources.values()))
    tools = [tool for it in parents if it for tool in it.agent.tool_registry.registry.values()]
    return sum(own(it) is agent for tool in tools if (it := tool_kinds.agent_of(tool)))
