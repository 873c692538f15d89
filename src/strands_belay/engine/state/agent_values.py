"""All of an agent that is recorded besides its messages, as a flat dict of JSON values.

Only what the agent has changed is recorded. What the factory set is left out, so that a deploy, or
the next turn's `context`, can change it.
"""

import sys
from typing import Any

from strands import Agent
from strands.tools.loader import load_tool_from_string
from strands.types.tools import AgentTool

from strands_belay.contract.wire import Json, decode, encode, is_same
from strands_belay.engine.attempt.attempt import logger
from strands_belay.engine.internals import agent_internals, session_internals, tool_kinds

_STATE = "state."
_OVERLAY = "overlay"
"""Format 1 lacks this key. It recorded the whole of `agent.state`."""


class AgentValues:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        # A session's state is whatever was last stored, so all of it is recorded.
        self._own_state: Json = {} if session_internals.manager_of(agent) else agent.state.get()
        self._own_prompt = agent.system_prompt_content
        self._own_tools = _tools_of(agent)
        self._state_read: tuple[object, int, Json] = (None, 0, {})
        self.missing_tools: dict[str, str | None] = {}
        """Tools that were added in an earlier attempt, and that this one could not load."""

    def read(self, recorded: Json) -> Json:
        agent = self._agent
        values = {"manager": agent.conversation_manager.get_state(), _OVERLAY: True}
        if model_state := agent_internals.model_state(agent):
            values["model"] = model_state
        if agent.system_prompt_content != self._own_prompt:
            values["system_prompt"] = agent.system_prompt_content
        return {**self._state(recorded), **encode(values | self._tools(), exact=True)}

    def load(self, recorded: Json) -> None:
        agent, values = self._agent, {key: decode(value) for key, value in recorded.items()}
        snapshot = agent.take_snapshot(include=["conversation_manager_state"])
        manager = snapshot.data.pop("conversation_manager_state")
        # A deploy, or another agent in the same conversation, may have another kind of manager.
        if values["manager"].get("__name__") == manager.get("__name__"):
            snapshot.data["conversation_manager_state"] = values["manager"]
        snapshot.data["state"] = self._overlay(values)
        snapshot.data["system_prompt"] = values.get("system_prompt", self._own_prompt)
        state = agent.state
        agent.load_snapshot(snapshot)
        # Tools and hooks may hold the state object that the agent was built with.
        replace_state(state, agent.state.get())
        agent.state = state
        agent_internals.set_model_state(agent, values.get("model", {}))
        self._load_tools(values.get("added_tools", {}), values.get("removed_tools", []))

    def _state(self, recorded: Json) -> Json:
        agent, own = self._agent, self._own_state
        version = agent_internals.state_version(agent)
        if self._state_read[:2] == (agent.state, version):
            return self._state_read[2]
        state: Json = agent.state.get()
        # The journal keeps its keys in the order in which it first saw them.
        earlier = [key.removeprefix(_STATE) for key in recorded if key.startswith(_STATE)]
        changed = [key for key in state if key not in own or not is_same(state[key], own[key])]
        values = {_STATE + key: state[key] for key in [*earlier, *changed] if key in state}
        values[_OVERLAY] = True
        if deleted := [key for key in {**own, **recorded.get("deleted", {})} if key not in state]:
            values["deleted"] = dict.fromkeys(deleted, True)
        if list(self._overlay(values)) != list(state):
            values["order"] = list(state)
        encoded = {key: encode(value, exact=True) for key, value in values.items()}
        self._state_read = (agent.state, version, encoded)
        return encoded

    def _overlay(self, values: Json) -> Json:
        own = self._own_state if _OVERLAY in values else {}
        state = {key: value for key, value in own.items() if key not in values.get("deleted", ())}
        state |= {k.removeprefix(_STATE): v for k, v in values.items() if k.startswith(_STATE)}
        return {key: state[key] for key in [*values.get("order", ()), *state] if key in state}

    def _tools(self) -> Json:
        tools, own = _tools_of(self._agent), self._own_tools
        added = {name: _origin(tool) for name, tool in tools.items() if own.get(name) is not tool}
        changes = {
            "added_tools": self.missing_tools | added,
            "removed_tools": [name for name in own if name not in tools],
        }
        return {key: value for key, value in changes.items() if value}

    def _load_tools(self, added: dict[str, str | None], removed: list[str]) -> None:
        registry = self._agent.tool_registry
        for name in removed:
            registry.remove(name)
        for name, origin in added.items():
            present = _tools_of(self._agent).get(name)
            if present and (origin is None or _origin(present) == origin):
                continue
            if tool := _load_tool(name, origin):
                registry.remove(name)
                registry.register_tool(tool)
            elif name not in self.missing_tools:
                self.missing_tools[name] = origin
                logger.warning("The tool %r was added during a run, and cannot be loaded.", name)


def replace_state(state: Any, values: Json) -> None:
    """Make an `AgentState` hold exactly `values`, in their order."""
    for key in state.get():
        state.delete(key)
    for key, value in values.items():
        state.set(key, value)


def _tools_of(agent: Agent) -> dict[str, AgentTool]:
    tools = agent.tool_registry.registry | agent.tool_registry.dynamic_tools
    return {name: it for name, it in tools.items() if not tool_kinds.is_structured_output(it)}


def _origin(tool: AgentTool) -> str | None:
    """The module or file from which another process can load the tool, if there is one."""
    function = tool_kinds.function_of(tool)
    if function is None or "<locals>" in function.__qualname__:
        return None
    module = sys.modules.get(function.__module__)
    imported = module is not None and vars(module) is function.__globals__
    return str(function.__module__ if imported else function.__code__.co_filename)


def _load_tool(name: str, origin: str | None) -> AgentTool | None:
    try:
        tools = load_tool_from_string(origin) if origin else []
    except (AttributeError, ImportError, OSError):
        return None
    return next((tool for tool in tools if tool.tool_name == name), None)
