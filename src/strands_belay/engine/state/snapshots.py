"""Keeps the journal's record of one agent in step with the agent, and restores it from there.

Only what the agent has changed is recorded. What the factory set is left out, so that a deploy, or
the next turn's `context`, can change it.
"""

import functools
import itertools
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from strands import Agent
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph
from strands.tools.loader import load_tool_from_string
from strands.types.tools import AgentTool

from strands_belay.contract import sizes
from strands_belay.contract.journal import messages
from strands_belay.contract.journal.changes import diff_values
from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.state import CALL, AgentRecord
from strands_belay.contract.journal.values import HELD, Values
from strands_belay.contract.wire import Json, decode, encode, is_same, size_of
from strands_belay.engine.attempt.attempt import Attempt, logger
from strands_belay.engine.attempt.replaying import Replaying
from strands_belay.engine.internals import (
    agent_internals,
    background_tasks,
    session_internals,
    tool_kinds,
)
from strands_belay.engine.internals.deep_copies import deep_copy
from strands_belay.engine.state import metrics
from strands_belay.engine.state.given_messages import GivenMessages
from strands_belay.engine.state.held.data import HeldData
from strands_belay.engine.state.stores import AgentStores


class SnapshotTracker:
    def __init__(
        self,
        agent: Agent,
        source: str,
        attempt: Attempt,
        base: list[Any] | None = None,
        *,
        is_over: bool = False,
        held: HeldData | None = None,
    ) -> None:
        """`base` holds messages that every attempt builds the same, so the record refers to them.

        With `is_over`, the agent is only restored, and nothing more will be recorded. Changes in
        `held` are recorded with the agent's. The caller has restored it.
        """
        for message in base or ():
            if "tracking_id" not in message:
                message["tracking_id"] = str(uuid.uuid4())
        self._copy: Callable[[list[Any]], list[Any]] = list if is_over else deep_copy
        self._base = None if base is None else self._copy(base)
        self.values = AgentValues(agent, held, attempt.replay)
        self.changed_other_records = False
        """The last `changes` had held data that another agent's record keeps."""
        self._held = held
        self.agent = agent
        self.given: GivenMessages | None = None
        """Set for the agent of a program's call, before it is restored."""
        self._source = source
        self._attempt = attempt
        self._own_messages = list(agent.messages)
        self._seen: list[Any] = []
        """The recorded messages, decoded, to compare the agent's with."""
        self._sizes: list[int] = []
        self._value_sizes: dict[str, int] = {}
        self._values_read: Json = {}

    @property
    def record(self) -> AgentRecord:
        return self._attempt.state.checkpoint.record_of(self._source)

    @property
    def size(self) -> int:
        # Once a message holds the results, they are counted with it.
        results = self.record.results if messages.open_tool_uses(self._seen) else None
        stored = sum(self._sizes) + sum(self._value_sizes.values())
        return stored + (size_of(dict(results)) if results else 0)

    def has_recorded(self, reply: Any) -> bool:
        return bool(self._seen) and self._seen[-1].get("tracking_id") == reply.get("tracking_id")

    def restore(self) -> None:
        """Load the record into the agent, except for the progress of an unfinished invocation."""
        record, agent = self.record, self.agent
        self._value_sizes = {k: size_of(it) for k, it in record.values.items() if _is_the_agents(k)}
        if self._held and own_entry_points(agent):
            # That code has just run again, and the record has what it did the first time.
            self._held.undo(agent)
        self.restore_messages()
        if Values(record.values).is_of_an_agent_that_ran:
            self.values.load(record.values)

    def restore_messages(self) -> None:
        record, agent = self.record, self.agent
        self._seen = decode(record.messages)
        self._sizes = [size_of(message) for message in record.messages]
        if (values := Values(record.values)).is_of_an_agent_that_ran:
            kept = self._copy(messages.patch(self._base or [], values.kept_messages or []))
            if self._base is None:
                agent.messages = []  # A factory may give every agent the same list.
            elif len(kept) == len(self._base) - 1 and self._seen:
                _take_recorded_id(self._base[-1], self._seen[0])
            agent.messages[:] = [*kept, *decode(record.messages)]
            if self.given:
                self.given.load(values, agent.messages)
        elif record.messages:
            # It has never run, but its conversation holds prompts that were stopped early.
            agent.messages = [*self._own_messages, *decode(record.messages)]

    def changes(
        self, progress: Json, extra_messages: Sequence[Any] = (), steers: Sequence[str] = ()
    ) -> list[Edit]:
        """What has changed since the last call. The caller must add it to the journal.

        This runs the app's code, such as a conversation manager's, so the lock must not be held.
        """
        values = self.values.read(self.record.values)
        if self.given:
            self.given.save(Values(progress := dict(progress)), self.agent.messages)
        values |= {key: encode(value, exact=True) for key, value in progress.items()}
        current: list[Any] = [*self.agent.messages, *extra_messages]
        if self._base:
            values[Values.kept_messages.name], current = _split(self._base, current)
        edit: Json = self._changed_values(values)
        self._check_tool_inputs(current)
        if current != self._seen:
            edit["messages"] = self._changed_messages(current)
        held = self._held.changes() if self._held else []
        self.changed_other_records = any(it.source != self._source for it in held)
        own = [Edit(source=self._source, steers=list(steers), **edit)] if edit or steers else []
        return [*own, *held]

    def _check_tool_inputs(self, current: list[Any]) -> None:
        """A hook can turn a tool's argument 1 into 1.0, or reorder its keys, which `==` misses."""
        last = len(self._seen) - 1
        if 0 <= last < len(current) and (uses := messages.open_tool_uses(self._seen)):
            same_reply = self.has_recorded(current[last])
            if same_reply and not is_same(uses, messages.open_tool_uses([current[last]])):
                self._seen[last] = {**self._seen[last], "outdated": True}

    def _changed_messages(self, current: list[Json]) -> list[Any]:
        items: list[Any] = []
        seen: list[Any] = []
        weights: list[Any] = []
        for item in messages.diff(self._seen, current):
            if isinstance(item, list):
                items.append(item)
                seen.append(item)
                weights.append(item)
                continue
            encoded = encode(item, exact=True)
            short = messages.abridge(encoded, self.record, self._attempt.state.checkpoint)
            weights.append(size_of(encoded))
            if self._attempt.has_size_limits:
                # The prompt and each tool result have been measured as messages of their own.
                sizes.check_message(size_of(short), "A message")
            items.append(short)
            seen.append(deep_copy(item))
        self._seen = messages.patch(self._seen, seen)
        self._sizes = messages.patch(self._sizes, weights)
        return items

    def _changed_values(self, values: Json) -> Json:
        old, read = self.record.values, self._values_read
        # An unchanged `agent.state` is read as the very same objects, which need no comparing.
        same = {key for key in values if key in old and values[key] is read.get(key, old)}
        of_others = set(itertools.filterfalse(_is_the_agents, list(old)))
        edit, self._values_read = diff_values(old, values, leave=same | of_others), values
        for key in [*edit.get("put", ()), *edit.get("extend", ())]:
            self._value_sizes[key] = size_of(values[key])
        for key in edit.get("drop", ()):
            self._value_sizes.pop(key, None)
        return edit


@functools.lru_cache(maxsize=1024)
def _is_the_agents(key: str) -> bool:
    """Other code keeps the rest of a record, which does not count as live conversation."""
    return key.partition(".")[0] not in (CALL, HELD, Values.built_by.name)


def own_entry_points(member: Any) -> list[str]:
    """The methods in which a subclass has code around an invocation, which a move runs again."""
    kind, names = type(member), ("__call__", "invoke_async", "stream_async")
    bases = [base for base in (Agent, Graph, Swarm) if issubclass(kind, base)]
    return [it for base in bases for it in names if getattr(kind, it) is not getattr(base, it)]


def _split(base: list[Any], current: list[Any]) -> tuple[list[Any], list[Any]]:
    """The slices of `base` that `current` starts with, and the rest of it."""
    # The last message is always recorded, because entries refer to it.
    items = messages.diff(base, current[:-1])
    slices = list(itertools.takewhile(lambda item: isinstance(item, list), items))
    return slices, current[sum(end - start for start, end in slices) :]


def _take_recorded_id(built: Json, recorded: Json) -> None:
    """Each attempt gives a message of `base` another id, and a replay needs one split for all."""
    if built | {"tracking_id": recorded.get("tracking_id")} == recorded:
        built["tracking_id"] = recorded["tracking_id"]


class AgentValues:
    def __init__(self, agent: Agent, held: HeldData | None, replay: Replaying | None) -> None:
        self._agent, self._held, self._replay = agent, held, replay
        # A session's state is whatever was last stored, so all of it is recorded.
        self._own_state: Json = {} if session_internals.manager_of(agent) else agent.state.get()
        self.own_prompt = agent.system_prompt_content
        self.own_tools = _tools_of(agent)
        self._stores = AgentStores(agent)
        self._state_read: tuple[object, int, Json] = (None, 0, {})
        self.missing_tools: dict[str, str | None] = {}
        """Tools that were added in an earlier attempt, and that this one could not load."""
        self._held_tools = held.added_tools(agent) if held else {}
        """Those that no module has, such as closures. They are recorded as held data."""

    def read(self, recorded: Json) -> Json:
        agent, values = self._agent, Values()
        values.stored[Values.manager.name] = agent.conversation_manager.get_state()
        if (replaced := self._replaced_manager()) is not None:
            values.replaced_manager = replaced.get_state()
        values.model_state = agent.take_snapshot(include=["model_state"]).data["model_state"]
        if agent.system_prompt_content != self.own_prompt:
            values.stored[Values.system_prompt.name] = agent.system_prompt_content
        values.metrics = metrics.save(agent.event_loop_metrics)
        tools, own = _tools_of(agent), self.own_tools
        added = {name: _origin(tool) for name, tool in tools.items() if own.get(name) is not tool}
        # A module that has both a tool and its replacement cannot tell them apart by name.
        added |= {k: None for k, it in added.items() if k in own and _origin(own[k]) == it}
        self._held_tools.update({name: tools[name] for name in added if added[name] is None})
        for name in self._held_tools.keys() - added.keys():
            self._held_tools.pop(name, None)
        values.added_tools = self.missing_tools | added
        values.removed_tools = [name for name in own if name not in tools]
        if list(tools) != [name for name in own | tools if name in tools]:
            values.order_of_tools = list(tools)
        state = self._state(Values(recorded))
        values.ended_tasks = background_tasks.endings_not_in_state(agent)
        encoded = {key: encode(value, exact=True) for key, value in values.stored.items()}
        return state | encoded | self._stores.read()

    def added_names(self) -> set[str]:
        return _tools_of(self._agent).keys() - self.own_tools.keys()

    def load(self, recorded: Json) -> None:
        agent, values = self._agent, Values({key: decode(it) for key, it in recorded.items()})
        snapshot = agent.take_snapshot(include=["conversation_manager_state"])
        manager = snapshot.data.pop("conversation_manager_state")
        # A deploy, or another agent in the same conversation, may have another kind of manager.
        if values.manager and values.manager.get("__name__") == manager.get("__name__"):
            snapshot.data["conversation_manager_state"] = values.manager
        replaced = self._replaced_manager()
        if (values.replaced_manager or {}).get("__name__") == type(replaced).__name__:
            replaced.restore_from_session(values.replaced_manager)
        snapshot.data["state"] = self._overlay(values)
        has_prompt = Values.system_prompt.name in recorded
        snapshot.data["system_prompt"] = values.system_prompt if has_prompt else self.own_prompt
        snapshot.data["model_state"] = values.model_state or {}
        state = agent.state
        agent.load_snapshot(snapshot)
        # Tools and hooks may hold the state object that the agent was built with.
        replace_state(state, agent.state.get())
        agent.state = state
        background_tasks.load_endings(agent, values.ended_tasks or [])
        metrics.load(agent.event_loop_metrics, values.metrics, agent.messages)
        self._stores.load(recorded)
        self._load_tools(values.added_tools or {}, values.removed_tools or [])
        self.put_tools_in_order(values.order_of_tools)

    def put_tools_in_order(self, names: list[str] | None) -> None:
        registry, first = self._agent.tool_registry.registry, names or self.own_tools
        for name in [it for it in dict.fromkeys([*first, *registry]) if it in registry]:
            registry[name] = registry.pop(name)

    def _replaced_manager(self) -> Any:
        built = self._held.as_built(self._agent, "conversation_manager") if self._held else None
        return None if built is self._agent.conversation_manager else built

    def _state(self, recorded: Values) -> Json:
        agent, own, values = self._agent, self._own_state, Values()
        version = agent_internals.state_version(agent)
        if self._state_read[:2] == (agent.state, version):
            return self._state_read[2]
        state: Json = agent.state.get()
        changed = [key for key in state if key not in own or not is_same(state[key], own[key])]
        # The journal keeps its keys in the order in which it first saw them.
        keys = [*recorded.agent_state, *changed]
        values.agent_state = {key: state[key] for key in keys if key in state}
        values.is_an_overlay = True
        known = [*own, *(recorded.deleted_state or ())]
        values.deleted_state = {key: True for key in known if key not in state}
        if list(self._overlay(values)) != list(state):
            values.order_of_state = list(state)
        encoded = {key: encode(value, exact=True) for key, value in values.stored.items()}
        self._state_read = (agent.state, version, encoded)
        return encoded

    def _overlay(self, values: Values) -> Json:
        own, deleted = self._own_state if values.is_an_overlay else {}, values.deleted_state or ()
        state = {key: it for key, it in own.items() if key not in deleted} | values.agent_state
        return {key: state[key] for key in [*(values.order_of_state or ()), *state] if key in state}

    def _load_tools(self, added: dict[str, str | None], removed: list[str]) -> None:
        registry = self._agent.tool_registry
        for name in removed:
            registry.remove(name)
        for name, origin in added.items():
            present = _tools_of(self._agent).get(name)
            if present is self.own_tools.get(name):
                present = None  # The run has replaced it.
            if present and (self._replay or origin in (None, _origin(present))):
                continue
            if self._replay:
                registry.remove(name)
                registry.register_tool(self._replay.added_tool(name))
            elif tool := self._held_tools.get(name) or _load_tool(name, origin):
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
