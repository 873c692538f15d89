"""A graph's custom nodes, and the shared context that a swarm keeps between invocations.

Belay cannot see inside a custom node. It records the node's result and what it holds when the
node ends, and a crash before that runs the node again.
"""

import functools
import weakref
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from strands.agent import AgentResult
from strands.multiagent import MultiAgentResult, Swarm
from strands.multiagent.graph import Graph

from strands_belay.contract.journal.entries import Edit, Enter, Exit
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json, is_same
from strands_belay.engine.attempt.lifecycle import Standing
from strands_belay.engine.state.held.data import HeldData
from strands_belay.engine.state.typed_values import freeze, thaw
from strands_belay.engine.steps import results
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.scope import Scope, Tree, current_scope, within

_SHARED_CONTEXT = "shared_context"
_as_built: weakref.WeakKeyDictionary[Tree, dict[str, Json]] = weakref.WeakKeyDictionary()
_held: weakref.WeakKeyDictionary[Tree, weakref.ref[HeldData]] = weakref.WeakKeyDictionary()


class _NodeInvocation(Invocation):
    @property
    def standing(self) -> Standing:
        return Standing.IDLE if self.has_halted else Standing.WORKING


def instrument_node(node: Any, held: HeldData) -> None:
    """A node that is not a `MultiAgentBase`, such as a remote agent, may serve many runs."""
    invoke = functools.partial(type(node).stream_async, node)

    async def stream_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        outer = current_scope.get()
        source = outer.tree.source_of(node) if outer and outer.recorded else None
        if outer is None or source is None:
            async for event in invoke(*args, **kwargs):
                yield event
            return
        invocation, tree = _NodeInvocation(outer, source), outer.tree
        if (known := invocation.known) and known.stop_reason:
            yield {"result": results.load_node_result(known)}
            return
        if error := invocation.recorded_error:
            raise results.load_error(error)
        invocation.begin()
        try:
            if not invocation.may_start_a_step:
                await invocation.halt()
            tree.attempt.journal.add(Enter(invocation=invocation.key, source=source))
            held.pause(node)
            scope = Scope(tree, invocation.key, source, invocation, recorded=False)
            running, replay = invoke(*args, **kwargs), tree.attempt.replay
            running = replay.node(invocation, node, running) if replay else running
            async with aclosing(within(scope, running)) as events:
                async for event in events:
                    if isinstance(result := event.get("result"), AgentResult | MultiAgentResult):
                        held.unpause(node)
                        _record(invocation, node, result)
                    yield event
        except Exception as raised:
            held.unpause(node)
            if not (tree.attempt.lifecycle.is_interrupted or invocation.is_cancelled):
                invocation.record_failure(raised)
            raise
        finally:
            invocation.end()

    node.stream_async = stream_async


def _record(invocation: Invocation, node: Any, result: AgentResult | MultiAgentResult) -> None:
    tree, source = invocation.tree, invocation.source
    saved, details = results.save_node_result(result)
    message = {"role": "assistant", "content": []}
    exit = Exit(
        invocation=invocation.key, source=source, message=message, output=saved, result=details
    )
    changes = changed_fields(node, tree, source)
    tree.add_for_replay(exit)
    tree.check_room()
    tree.attempt.journal.add(*changes, exit)


def restore_fields(member: Any, tree: Tree, source: str, held: HeldData) -> None:
    _as_built.setdefault(tree, {})[source] = _fields(member)
    _held[tree] = weakref.ref(held)
    for key, value in _recorded(tree, source).items():
        if isinstance(member, Swarm) and key == _SHARED_CONTEXT:
            member.shared_context.context = thaw(value)
        elif not isinstance(member, Graph | Swarm):
            setattr(member, key, thaw(value))
    if not isinstance(member, Graph | Swarm) and (old := _recorded(tree, source)):
        # Formats 1 and 2 stored a custom node's attributes here. From now on they are held data.
        drop = [Values.fields.prefix + key for key in old]
        tree.attempt.journal.add(*held.changes(), Edit(source=source, drop=drop))


def changed_fields(member: Any, tree: Tree, source: str) -> list[Edit]:
    """What the factory set and nothing has changed is left out, as with an agent."""
    before = _as_built[tree][source] | _recorded(tree, source)
    put = {
        Values.fields.prefix + name: value
        for name, value in _fields(member).items()
        if name not in before or not is_same(before[name], value)
    }
    held = _held[tree]()
    return [*([Edit(source=source, put=put)] if put else []), *(held.changes() if held else [])]


def _recorded(tree: Tree, source: str) -> Json:
    return Values.of(tree.attempt.state.checkpoint, source).fields


def _fields(member: Any) -> Json:
    is_swarm = isinstance(member, Swarm)
    return {_SHARED_CONTEXT: freeze(member.shared_context.context)} if is_swarm else {}
