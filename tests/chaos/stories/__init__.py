"""What people do to runs while the faults go on. Each story notes what it was told."""

from tests.chaos.stories import conversations, owners, protocols, runs, tools

_ON_THE_RELEASE = (
    *(runs.plain, runs.stopped, runs.steered, runs.budget, runs.approval),
    *(runs.delegation, runs.graph, runs.pipeline, conversations.conversation),
)
_NEWER = (
    *(runs.program, runs.session, runs.paused, runs.expired, runs.shared_budget),
    *(runs.swarm, runs.shared_agent, conversations.edited, conversations.deleted),
    *(tools.read_only, tools.isolated, tools.isolated_hang, tools.mcp, tools.remote),
    *map(protocols.chat_in, protocols.PROTOCOLS),
    *(conversations.retention, runs.hand_built),
    *(owners.owners, owners.allowance),
)
KINDS = {story.__name__: story for story in (*_ON_THE_RELEASE, *_NEWER)}
RELEASED_KINDS = [story.__name__ for story in _ON_THE_RELEASE]
"""Those that the workers of the released version can serve."""
