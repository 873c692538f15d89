"""Which policy applies to a tool, and whether an app's policies make sense."""

import dataclasses
import difflib
import re
from collections.abc import Mapping

from strands.types.tools import AgentTool

from strands_belay.app.spec import AgentSpec, ToolPolicy
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.engine.internals.tool_kinds import agent_of, is_swarm_handoff, only_runs_agents
from strands_belay.engine.runtime.isolation import check_isolable

_REPORT = ToolPolicy(on_crash="report")
_RETRY = ToolPolicy(on_crash="retry")


def policy_for(spec: AgentSpec, tool: AgentTool | None, path: str) -> ToolPolicy:
    name = path.rpartition("/")[2]
    hints = (tool.tool_spec.get("annotations") if tool else None) or {}
    safe = hints.get("readOnlyHint") or hints.get("idempotentHint") or is_swarm_handoff(name)
    default = _RETRY if safe or only_runs_agents(tool) else _REPORT
    path = re.sub(r"#\d+(?=/)", "", path)  # A program's second call of an agent is `name#2`.
    policy = spec.tools.get(path) or spec.tools.get(name) or default
    return policy if policy.on_crash else dataclasses.replace(policy, on_crash=default.on_crash)


def may_run_again(policy: ToolPolicy) -> bool:
    """Whether a call may be left half way, to run again from its top in a later attempt."""
    return policy.on_crash == "retry" and policy.on_stop != "finish"


def check(spec: AgentSpec, tools: Mapping[str, AgentTool]) -> None:
    """`tools` holds every tool of the tree, by its path."""
    for name, policy in spec.tools.items():
        matches = [tool for path, tool in tools.items() if name in (path, tool.tool_name)]
        if not matches:
            close = difflib.get_close_matches(name, tools, n=1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(tools) or 'none'}."
            )
            raise InvalidRequestError(
                f"There is a policy for the tool {name!r}, which the agent lacks. {hint}"
            )
        for tool in matches:
            if agent_of(tool) and policy.on_stop == "finish":
                raise InvalidRequestError(
                    f"{name!r} is a sub-agent. Put on_stop='finish' on its tools instead."
                )
            if policy.isolate:
                check_isolable(tool)
