"""Makes the changes in an agent that a recorded tool call made, since the tool is not run.

The file cannot tell a tool's changes from those of the hooks after it. So they are made before
those hooks, which may rely on them, and again afterwards, so that none is made twice.
"""

from typing import Any, NoReturn

from strands.tools import PythonAgentTool

from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.values import Values
from strands_belay.contract.views import run_file as f
from strands_belay.contract.wire import Json, decode
from strands_belay.engine.state.held.data import held_by
from strands_belay.engine.state.held.record import PREFIX
from strands_belay.engine.steps.agent_invocation import AgentInvocation
from strands_belay.replay.recording import Recorded, Recording

_KEPT = Values.kept_messages.name


def change_agent(
    recording: Recording, recorded: Recorded, invocation: AgentInvocation, *, with_messages: bool
) -> None:
    """Only the change in the messages must not be made twice."""
    for change, stored in zip(recorded.event.changes, recorded.values, strict=True):
        if with_messages and (change.messages is not None or _KEPT in change.keys):
            _change_messages(invocation, change, stored)
        if change.source == recorded.event.source:
            _change_values(recording, recorded, invocation, change.keys, stored)


def change_held_data(recorded: Recorded, invocation: AgentInvocation) -> None:
    held = held_by(invocation.agent.hooks)
    for change, stored in zip(recorded.event.changes, recorded.values, strict=True):
        if held and (changed := [key for key in change.keys if key.startswith(PREFIX)]):
            held.take_over({k: it for k, it in stored.items() if k.startswith(PREFIX)}, changed)


def _change_messages(invocation: AgentInvocation, change: f.RecordChange, stored: Json) -> None:
    invocation.record()
    tracker = invocation.tree.trackers[invocation.source]
    put = {_KEPT: stored.get(_KEPT, [])} if _KEPT in change.keys else {}
    invocation.attempt.journal.add(
        Edit(source=invocation.source, messages=change.messages, put=put)
    )
    agent, said = invocation.agent, list(invocation.agent.messages)
    tracker.restore_messages()
    # Other code holds parts of the messages: a graph its task, and Strands the open tool uses.
    by_id: dict[Any, Any] = {it["tracking_id"]: it for it in said if "tracking_id" in it}
    for place, new in enumerate(agent.messages):
        old = said[place] if len(said) == len(agent.messages) else by_id.get(new.get("tracking_id"))
        if old is not None and old == new:
            agent.messages[place] = old
        elif old is not None and isinstance(old["content"], list):
            old["content"][:] = _with_unchanged_blocks(new["content"], of=old["content"])
            new["content"] = old["content"]


def _with_unchanged_blocks(blocks: list[Any], *, of: list[Any]) -> list[Any]:
    unused = list(of)
    return [unused.pop(unused.index(it)) if it in unused else it for it in blocks]


def _change_values(
    recording: Recording,
    recorded: Recorded,
    invocation: AgentInvocation,
    keys: list[str],
    stored: Json,
) -> None:
    agent, values = (
        invocation.agent,
        Values({key: decode(stored[key]) for key in keys if key in stored}),
    )
    for key in keys:
        name = key.removeprefix(Values.agent_state.prefix)
        if name != key and key in stored:
            agent.state.set(name, values.stored[key])
        elif name != key:
            agent.state.delete(name)
    for name in values.deleted_state or ():
        agent.state.delete(name)
    # A key that has left the record is again as the agent was built.
    built = invocation.tree.trackers[invocation.source].values
    if Values.system_prompt.name in keys:
        has_own = Values.system_prompt.name in stored
        agent.system_prompt = values.system_prompt if has_own else built.own_prompt
    if Values.added_tools.name in keys:
        for name in built.added_names() - set(values.added_tools or ()):
            agent.tool_registry.remove(name)
        for name, tool in built.own_tools.items():
            if name in agent.tool_registry.registry and name not in (values.added_tools or ()):
                agent.tool_registry.replace(tool)
    for name, tool in built.own_tools.items() if Values.removed_tools.name in keys else ():
        if name not in agent.tool_registry.registry:
            agent.tool_registry.register_tool(tool)
    for name in values.removed_tools or ():
        agent.tool_registry.remove(name)
    for name in values.added_tools or ():
        if agent.tool_registry.registry.get(name) in (None, built.own_tools.get(name)):
            agent.tool_registry.remove(name)
            agent.tool_registry.register_tool(added_tool(recording, name, after=recorded.place))
    if {Values.added_tools.name, Values.removed_tools.name, Values.order_of_tools.name} & {*keys}:
        built.put_tools_in_order(Values(stored).order_of_tools)
    if values.loop and invocation.progress.loop:
        asked = {key: it for key, it in values.loop.items() if key in ("request_state", "cancel")}
        invocation.progress.loop.load(asked)


def added_tool(recording: Recording, name: str, after: int = 0) -> PythonAgentTool:
    """The file names the module that it came from, and a replay imports nothing that it names."""
    setups = (it.setup for it in [*recording.events[after:], *recording.events] if it.setup)
    specs = (spec for setup in setups for spec in setup.tools if spec["name"] == name)
    spec = next(specs, {"name": name, "description": name, "inputSchema": {"json": {}}})
    return PythonAgentTool(name, decode(spec), _refuse)


def _refuse(use: Any, **options: Any) -> NoReturn:
    raise RuntimeError("To run this tool in a replay, also run the tool that adds it.")
