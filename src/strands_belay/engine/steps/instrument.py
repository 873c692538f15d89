"""Finds every agent inside an agent, a graph or a swarm, and prepares each to be recorded."""

import functools
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import ExitStack, aclosing, contextmanager, nullcontext
from typing import Any

from strands import Agent
from strands.handlers.callback_handler import PrintingCallbackHandler, null_callback_handler
from strands.middleware import ExecuteToolStage, InvokeModelStage
from strands.multiagent import MultiAgentBase, Swarm
from strands.multiagent.graph import Graph
from strands.types.tools import AgentTool

from strands_belay.app.spec import ProgramSpec
from strands_belay.contract.journal.entries import Decide
from strands_belay.contract.journal.state import ROOT
from strands_belay.engine.internals import session_internals, tool_kinds
from strands_belay.engine.state import overrides
from strands_belay.engine.state.copying import copy_tool
from strands_belay.engine.state.forwarding import BUILT_IN, keep_before_first_use, own
from strands_belay.engine.state.given_messages import GivenMessages
from strands_belay.engine.state.held.data import HeldData, held_by, held_values
from strands_belay.engine.state.held.models import keep_config_apart
from strands_belay.engine.state.snapshots import SnapshotTracker, own_entry_points
from strands_belay.engine.steps import client_tools, nodes, policies, swarms
from strands_belay.engine.steps.agent_invocation import invocation_of
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.model_steps import call_model
from strands_belay.engine.steps.scope import Scope, Tree, current_scope, path
from strands_belay.engine.steps.tool_steps import call_tool

_PREPARED = "_belay_prepared"
_lock = threading.Lock()


def members_of(
    member: Any, source: str = ROOT, found: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Every agent, graph, swarm and other node, by its source. In a run they are the run's own."""
    member, found = own(member), {} if found is None else found
    if any(member is other for other in found.values()):
        return found
    found[source] = member
    inner: dict[str, Any] = {}
    if isinstance(member, Agent):
        tools = member.tool_registry.registry
        inner = {name: it for name, tool in tools.items() if (it := tool_kinds.agent_of(tool))}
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
    """Make `root` and all inside it recorded, and restore them from the run's checkpoint."""
    members, checkpoint = members_of(root), tree.attempt.state.checkpoint
    _check_tools(tools_of(members), tree)
    earlier_turns = swarms.remind_of_earlier_turns(root, checkpoint)
    tree.shared.leave_out(members.values())
    for member in members.values():
        _prepare(member, tree)
    held = tree.shared.watch_tree(members)
    for source, member in members.items():
        is_reminded = earlier_turns and source != ROOT and "/" not in source
        base = swarms.first_messages(root, member) if is_reminded else None
        _instrument(member, source, tree, base, held)
        # An invocation that is under way restores its agent when it is reached.
        if source in tree.trackers and (source != ROOT or ROOT not in checkpoint.invocations):
            tree.trackers[source].restore()


def _check_tools(tools: dict[str, AgentTool], tree: Tree) -> None:
    """`tools` must not outlive this call: a tool that something else refers to looks shared."""
    policies.check(tree.attempt.spec, tools)
    names = {it.tool_name for it in tools.values()}
    client_tools.check_names(names, tree.attempt.state.client_tools)


@contextmanager
def instrument_call(
    members: dict[str, Any], call: Invocation, prompt: Any, *, is_over: bool
) -> Iterator[Scope]:
    """Record `members` for the length of a program's call, and give the scope to invoke them in.

    Only what the call adds is recorded. The program builds the rest again when it runs again.
    """
    tree = Tree(call.attempt, call.tree)
    sources = {f"{call.source}/{name}".rstrip("/"): member for name, member in members.items()}
    for member in members.values():
        _prepare(member, tree)
    # A call that has ended and changed nothing need not have its data looked at.
    is_watched = not is_over or held_values(call.attempt, call.source)
    watched, beside = members if is_watched else {}, call.runs_beside_its_program
    with (
        tree.shared.watching(call.source, watched, beside_the_program=beside) as held,
        ExitStack() as stack,
    ):
        stack.callback(tree.remove, sources)
        held.restore()
        for source, member in sources.items():
            is_rebuilt = isinstance(member, Agent) and not session_internals.manager_of(member)
            base = member.messages if is_rebuilt else None
            _instrument(member, source, tree, base, held, is_over)
            if tracker := tree.trackers.get(source):
                own_prompt = prompt if source == call.source else None
                tracker.given = GivenMessages(base or [], own_prompt, is_over=is_over)
                tracker.restore()
        yield Scope(tree, call.key, call.source, call)


def _instrument(
    member: Any,
    source: str,
    tree: Tree,
    base: list[Any] | None,
    held: HeldData,
    is_over: bool = False,
) -> None:
    tree.members[source], tree.sources[id(member)] = member, source
    if "stream_async" in own_entry_points(member):
        _record_own_code(member)
    if session_internals.manager_of(member):
        tree.sessions.open(member, None if is_over else source)
    if isinstance(member, Agent):
        tree.trackers[source] = SnapshotTracker(
            member, source, tree.attempt, base, is_over=is_over, held=held
        )
    else:
        nodes.restore_fields(member, tree, source, held)
        if not isinstance(member, Graph | Swarm):
            nodes.instrument_node(member, held)


def _record_own_code(member: Any) -> None:
    """A subclass's own code around an invocation runs again after a move, and must not count twice.

    What it does before the invocation is taken back when that invocation is restored. This takes
    back what it does afterwards, if an earlier attempt has recorded that.
    """
    invoke = functools.partial(type(member).stream_async, member)

    async def stream_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        outer = current_scope.get()
        async with aclosing(invoke(*args, **kwargs)) as events:
            async for event in events:
                yield event
        held = held_by(member.hooks)
        # The code of a run's root, or of what a program invokes, is a part of that program.
        if not (held and outer and outer.call and outer.records(member)):
            return
        source = outer.tree.sources[id(member)]
        tree, key = outer.tree, f"{outer.key}/{source}#{outer.counts[source]}/returned"
        if tree.attempt.state.checkpoint.decisions.get(key):
            held.undo(member)
        elif not tree.attempt.lifecycle.is_interrupted:
            returned = tree.add_for_replay(Decide(key=key, value=True))
            tree.attempt.journal.add(*held.changes(), returned)

    member.stream_async = stream_async


async def _wait_for_the_model(context: Any, next_fn: Any) -> AsyncGenerator[Any, None]:
    invocation = invocation_of(context.agent)
    with invocation.waiting() if invocation else nullcontext():
        async with aclosing(call_model(context, next_fn)) as events:
            async for event in events:
                yield event


def prepare(member: Any, tree: Tree) -> None:
    """What every member of a run needs before it is first invoked, whether recorded or not."""
    is_new = isinstance(member, Agent) and not vars(member).get(_PREPARED)
    _prepare(member, tree)
    if is_new and (modules := vars(member).get(BUILT_IN)) is not None:
        tree.shared.on_first_use(member, modules)


def _prepare(member: Any, tree: Tree) -> None:
    if isinstance(member, Agent | MultiAgentBase):
        keep_before_first_use(member)
    with _lock:
        if not isinstance(member, Agent) or vars(member).get(_PREPARED):
            return
        vars(member)[_PREPARED] = True
        member.add_middleware(InvokeModelStage, _wait_for_the_model)
        member.add_middleware(ExecuteToolStage, call_tool)
    keep_config_apart(member.model)
    tools = member.tool_registry.registry
    for name, tool in list(tools.items()):
        if (agent := tool_kinds.agent_of(tool)) and own(agent) is not agent:
            tools[name] = copy_tool(tool)
    # Strands' default prints every token, which would put the conversation in the worker's log.
    spec = tree.attempt.spec
    prints = isinstance(spec, ProgramSpec) and spec.prints
    if type(member.callback_handler) is PrintingCallbackHandler and not prints:
        overrides.begin(member, "callback_handler", null_callback_handler)
