"""What a swarm's hand-off tool changes, which a replay of its nodes would not change again."""

from typing import Any

from strands.multiagent import Swarm

from strands_belay.contract.wire import decode, encode


def save_handoff(swarm: Swarm | None) -> Any:
    if swarm is None:
        return None
    node, shared = swarm.state.handoff_node, encode(swarm.shared_context.context, exact=True)
    return [node.node_id if node else None, swarm.state.handoff_message, shared]


def load_handoff(swarm: Swarm, handoff: Any) -> None:
    node, swarm.state.handoff_message, shared = handoff
    swarm.state.handoff_node = swarm.nodes.get(node)
    swarm.shared_context.context = decode(shared)
