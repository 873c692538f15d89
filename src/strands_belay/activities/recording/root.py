"""Invokes what a factory returned, and sees that its result becomes the run's answer."""

from contextlib import aclosing
from typing import Any

from strands import Agent
from strands.agent import AgentResult
from strands.multiagent import MultiAgentResult, Status, Swarm
from strands.multiagent.graph import Graph

from strands_belay.activities.recording import multiagent
from strands_belay.activities.recording.invocation import Invocation
from strands_belay.activities.recording.scope import Scope, Tree, within
from strands_belay.contract.entries import Enter, Exit
from strands_belay.contract.messages import text_message
from strands_belay.contract.state import ROOT
from strands_belay.contract.wire import decode


async def invoke_root(root: Any, tree: Tree) -> None:
    checkpoint, scope = tree.attempt.state.checkpoint, Scope(tree)
    prompt = decode(checkpoint.prompt or checkpoint.original_prompt)
    base = next(kind for kind in (Agent, Graph, Swarm) if isinstance(root, kind))
    # In format 1 a subclass's call of `super().stream_async` was itself the root invocation.
    if type(root).stream_async is base.stream_async or ROOT in checkpoint.invocations:
        await _read(root, prompt, scope)
        return
    # A subclass may call `super().stream_async` any number of times. After a move its code runs
    # again from the top, and the calls that had finished return their recorded results.
    invocation = Invocation(scope, ROOT, recorded=True)
    tree.attempt.begin_call(invocation)
    try:
        result = await _read(root, prompt, Scope(tree, call=invocation))
        if tree.attempt.lifecycle.is_interrupted:
            await invocation.halt()
        changes = tree.trackers[ROOT].changes({}) if isinstance(root, Agent) else []
        enter = Enter(multi_agent=not isinstance(root, Agent))
        tree.attempt.journal.add(*changes, enter, _exit(result))
    finally:
        tree.attempt.end_call(invocation)


async def _read(root: Any, prompt: Any, scope: Scope) -> Any:
    """The result in the last event that has one, or else the text of the events."""

    async def stream() -> Any:
        async with aclosing(root.stream_async(prompt)) as events:
            async for event in events:
                yield event

    result, texts = None, []
    async with aclosing(within(scope, stream())) as events:
        async for event in events:
            fields = event if isinstance(event, dict) else {"data": event}
            result = fields.get("result", result)
            if scope.call and isinstance(fields.get("data"), str):
                texts.append(fields["data"])
    if isinstance(result, MultiAgentResult) and result.status != Status.COMPLETED:
        raise multiagent.failure_of(result)
    return "".join(texts) if result is None else result


def _exit(result: Any) -> Exit:
    if isinstance(result, AgentResult | MultiAgentResult):
        return multiagent.exit_entry(ROOT, ROOT, result)
    return Exit(message=text_message("assistant", str(result)))
