"""Recognises the tools and tool events that Strands has no public type for."""

import inspect
from typing import Any

from strands import Agent
from strands.agent import AgentResult
from strands.multiagent import MultiAgentResult
from strands.multiagent.base import NodeResult
from strands.types.tools import AgentTool

_SWARM_HANDOFF = "handoff_to_agent"
_AGENT_TOOLS = {f"strands.vended_tools.{name}.{name}" for name in ("subagent", "graph", "swarm")}


def agent_of(tool: AgentTool | None) -> Agent | None:
    """The sub-agent behind `agent.as_tool()`."""
    agent = getattr(tool, "agent", None) if tool and tool.tool_type == "agent" else None
    return agent if isinstance(agent, Agent) else None


def is_structured_output(tool: AgentTool | None) -> bool:
    return tool is not None and tool.tool_type == "structured_output"


def is_swarm_handoff(name: str) -> bool:
    return name == _SWARM_HANDOFF


def only_runs_agents(tool: AgentTool | None) -> bool:
    """Whether it is one of Strands' own tools that build a sub-agent, a graph or a swarm."""
    defined_by = tool and (function_of(tool) or type(tool))
    return defined_by is not None and defined_by.__module__ in _AGENT_TOOLS


def is_interrupt(event: Any) -> bool:
    return "tool_interrupt_event" in event


def function_of(tool: AgentTool) -> Any:
    """The Python function behind a `@tool`, or behind a module with a `TOOL_SPEC`."""
    function = getattr(tool, "_tool_func", None)
    return inspect.unwrap(function) if inspect.isfunction(function) else None


def callable_of(tool: AgentTool) -> Any:
    """Like `function_of`, but a method stays bound to its object."""
    return getattr(tool, "_tool_func", None)


def is_result(value: Any) -> bool:
    return isinstance(value, AgentResult | MultiAgentResult | NodeResult)


def yielded_by(event: Any) -> Any:
    """What a generator tool yielded, if this is the event for that."""
    return event.get("tool_stream_event", {}).get("data")
