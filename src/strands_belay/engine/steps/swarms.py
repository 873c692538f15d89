"""What a swarm needs besides its agents' records."""

from typing import Any

from strands.multiagent import Swarm

from strands_belay.contract.journal.messages import blocks_of
from strands_belay.contract.journal.state import ROOT, Checkpoint
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import decode, encode
from strands_belay.engine.internals import agent_internals
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.steps.scope import path

_REMEMBERED_MESSAGES = 40
"""As many as Strands' default conversation manager keeps."""


def save_handoff(swarm: Swarm | None) -> Any:
    if swarm is None:
        return None
    node, shared = swarm.state.handoff_node, encode(swarm.shared_context.context, exact=True)
    return [node.node_id if node else None, swarm.state.handoff_message, shared]


def load_handoff(swarm: Swarm, handoff: Any) -> None:
    node, swarm.state.handoff_message, shared = handoff
    swarm.state.handoff_node = swarm.nodes.get(node)
    swarm.shared_context.context = decode(shared)


def remind_of_earlier_turns(root: Any, checkpoint: Checkpoint) -> bool:
    """Carry on a turn that began in format 1 or 2, where a swarm's agents got the earlier turns.

    The record of such an agent refers to those messages, and does not hold them.
    """
    names = root.nodes if isinstance(root, Swarm) else ()
    nodes = [Values.of(checkpoint, path(ROOT, name)) for name in names]
    if not any(it.is_in_an_invocation and it.kept_messages for it in nodes):
        return False
    latest = checkpoint.record_of(ROOT).messages[-_REMEMBERED_MESSAGES:]
    starts = [
        index
        for index, message in enumerate(latest)
        if message["role"] == "user" and not any("toolResult" in it for it in blocks_of(message))
    ]
    for node in root.nodes.values() if starts else ():
        turns = decode(latest[starts[0] :])
        for index, message in enumerate(turns):
            message.setdefault("tracking_id", f"earlier-{index}")
        agent_internals.first_messages(node).extend(turns)
    return bool(starts)


def first_messages(swarm: Swarm, agent: Any) -> list[Any]:
    node = next(node for node in swarm.nodes.values() if own(node.executor) is agent)
    return agent_internals.first_messages(node)
