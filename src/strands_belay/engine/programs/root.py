"""Invokes what a run was started for, and sees that its result becomes the run's answer."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from strands import Agent
from strands.multiagent import MultiAgentResult, Status

from strands_belay.contract.journal.entries import Edit, Enter
from strands_belay.contract.journal.state import ROOT
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json, decode
from strands_belay.engine.programs.answers import exit_entry
from strands_belay.engine.programs.program import Program
from strands_belay.engine.state.snapshots import own_entry_points
from strands_belay.engine.steps import multiagent, nodes
from strands_belay.engine.steps.instrument import members_of
from strands_belay.engine.steps.scope import Scope, Tree, within


async def invoke_program(function: Callable[[Any], Any], tree: Tree, state: Json | None) -> None:
    """`function` takes the prompt, and `state` is the run's `invocation_state`."""
    attempt, program = tree.attempt, Program(tree, state)
    if attempt.state.checkpoint.answer:
        return
    attempt.journal.add(Enter(multi_agent=True))
    try:
        answer = await program.run(lambda: function(_prompt(tree)))
        attempt.journal.add(*tree.shared.changes(at_the_end=True), exit_entry(answer))
    finally:
        program.end()


async def invoke_root(root: Any, tree: Tree, state: Json | None) -> None:
    overridden = own_entry_points(root)
    # In format 1 a subclass's call of `super().stream_async` was itself the root invocation.
    if not overridden or ROOT in tree.attempt.state.checkpoint.invocations:
        await _read(root, tree, state)
        if Values.of(tree.attempt.state.checkpoint, ROOT).is_unstored:
            tree.attempt.journal.add(Edit(source=ROOT, drop=[Values.is_unstored.name]))
        return
    # A subclass may invoke its base any number of times. After a move its code runs again from
    # the top, and the calls that had finished return their recorded results.
    program, method = Program(tree, state), getattr(root, overridden[0])
    try:
        is_sync = overridden[0] == "__call__"
        answer = await program.run(lambda: method(_prompt(tree)), in_a_thread=is_sync)
        exit, is_agent = exit_entry(answer), isinstance(root, Agent)
        changes = _for_the_next_turn(root, tree)
        shared = tree.shared.changes(at_the_end=True)
        tree.attempt.journal.add(*changes, *shared, Enter(multi_agent=not is_agent), exit)
    finally:
        program.end()


def _for_the_next_turn(root: Any, tree: Tree) -> list[Edit]:
    """What the subclass's calls did is in their own records, which end with the run."""
    edits: list[Edit] = []
    for source, member in members_of(root).items():
        tracker = tree.trackers.get(source)
        changes = tracker.changes({}) if tracker else nodes.changed_fields(member, tree, source)
        edits += [it for it in changes if it not in edits]  # Each member gives the held data.
    return edits


async def _read(root: Any, tree: Tree, state: Json | None) -> None:
    async def stream() -> Any:
        async with aclosing(root.stream_async(_prompt(tree))) as events:
            async for event in events:
                yield event

    result = None
    async with aclosing(within(Scope(tree, invocation_state=state), stream())) as events:
        async for event in events:
            result = event.get("result", result) if isinstance(event, dict) else result
    if isinstance(result, MultiAgentResult) and result.status != Status.COMPLETED:
        raise multiagent.failure_of(result)


def _prompt(tree: Tree) -> Any:
    checkpoint = tree.attempt.state.checkpoint
    return decode(checkpoint.prompt or checkpoint.original_prompt)
