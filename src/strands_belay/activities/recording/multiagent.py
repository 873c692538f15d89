"""Graphs, swarms and their other nodes.

A later attempt invokes a team from its start. Visits that had finished return their recorded
results, and edge conditions their recorded verdicts, so Strands rebuilds its own state.
"""

import itertools
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from strands.agent import AgentResult
from strands.multiagent import GraphResult, MultiAgentResult, Status, Swarm, SwarmResult
from strands.multiagent.graph import Graph, GraphEdge

from strands_belay.activities.attempt.attempt import ActiveCall, park
from strands_belay.activities.recording.invocation import ask
from strands_belay.activities.recording.scope import Scope, Tree, current_scope, within
from strands_belay.contract.entries import Decide, Enter, Exit
from strands_belay.contract.errors import BelayError
from strands_belay.contract.messages import text_of
from strands_belay.contract.state import ROOT
from strands_belay.contract.wire import decode, encode


def record_team(team: Graph | Swarm, tree: Tree, source: str) -> None:
    invoke = team.stream_async

    async def stream_async(task: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        key = (current_scope.get() or Scope(tree)).next_key(source)
        scope = Scope(tree, key, source, swarm=team if isinstance(team, Swarm) else None)
        journal, checkpoint = tree.attempt.journal, tree.attempt.state.checkpoint
        replayed = key in checkpoint.invocations and checkpoint.invocations[key].stop_reason
        if key not in checkpoint.invocations:
            journal.add(Enter(invocation=key, source=source, multi_agent=True))
        for round in itertools.count():
            async with aclosing(within(scope, invoke(task, *args, **kwargs))) as events:
                async for event in events:
                    if not isinstance(result := event.get("result"), MultiAgentResult):
                        yield event
                    else:
                        last = event
            if (result := last["result"]).status != Status.INTERRUPTED:
                break
            task = await _responses(scope, f"{key}?{round}", result)
        if tree.attempt.frozen:
            await park()
        if not replayed and (source != ROOT or result.status == Status.COMPLETED):
            journal.add(_exit(key, source, result))
        yield last

    setattr(team, "stream_async", stream_async)  # noqa: B010
    if isinstance(team, Graph):
        for edge in team.edges:
            if edge.condition:
                _record_verdicts(edge, tree)


def record_node(node: Any, tree: Tree, source: str) -> None:
    """Any other node is opaque: its result is recorded, and a crash inside it runs it again."""
    invoke = node.stream_async

    async def stream_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        attempt = tree.attempt
        key = (current_scope.get() or Scope(tree)).next_key(source)
        if (known := attempt.state.checkpoint.invocations.get(key)) and known.stop_reason:
            saved = decode(known.output)
            kind = AgentResult if saved["type"] == "agent_result" else MultiAgentResult
            yield {"result": kind.from_dict(saved)}
            return
        flight = ActiveCall(attempt, source)
        if not attempt.admit(flight, guest=False):
            await park()
        try:
            attempt.journal.add(Enter(invocation=key, source=source))
            scope = Scope(tree, key, source, recorded=False)
            async with aclosing(within(scope, invoke(*args, **kwargs))) as events:
                async for event in events:
                    if isinstance(result := event.get("result"), AgentResult | MultiAgentResult):
                        saved = encode(result.to_dict())
                        message = {"role": "assistant", "content": []}
                        attempt.journal.add(
                            Exit(invocation=key, source=source, message=message, output=saved)
                        )
                    yield event
        finally:
            attempt.land(flight)

    node.stream_async = stream_async


def failure_of(result: MultiAgentResult) -> BaseException:
    for node in result.results.values():
        if isinstance(node.result, Exception):
            return node.result
        if isinstance(node.result, MultiAgentResult) and node.status == Status.FAILED:
            return failure_of(node.result)
    return BelayError(
        "The graph or swarm gave up before it finished: it reached its own limit on node "
        "executions, hand-offs or time, or a hook cancelled a node."
    )


async def _responses(scope: Scope, visit: str, result: MultiAgentResult) -> list[Any]:
    """Answers to the interrupts of a team's own hooks. Its agents handle theirs themselves."""
    tree = scope.tree
    questions = [
        q for q in tree.attempt.state.checkpoint.questions.values() if q.invocation == visit
    ]
    if questions and all(question.answer is not None for question in questions):
        return [
            {"interruptResponse": {"interruptId": q.strands_id, "response": decode(q.answer)}}
            for q in questions
        ]
    if not questions:
        tree.attempt.journal.add(ask(visit, scope.source, result.interrupts))
    tree.asking.add(scope.source)
    tree.wait_if_stuck()
    await park()


def _record_verdicts(edge: GraphEdge, tree: Tree) -> None:
    should_traverse = edge.should_traverse

    def recorded(state: Any, **kwargs: Any) -> bool:
        scope, checkpoint = current_scope.get() or Scope(tree), tree.attempt.state.checkpoint
        ends = f"{edge.from_node.node_id}>{edge.to_node.node_id}"
        key = f"{scope.key}/{ends}@{len(state.execution_order)}"
        if key not in checkpoint.decisions:
            tree.attempt.journal.add(Decide(key=key, value=bool(should_traverse(state, **kwargs))))
        return checkpoint.decisions[key]

    setattr(edge, "should_traverse", recorded)  # noqa: B010


def _exit(key: str, source: str, result: MultiAgentResult) -> Exit:
    answers = _answers(result) if source == ROOT else []
    text = "\n\n".join(filter(None, (text_of(dict(answer.message)) for answer in answers)))
    output = answers[0].structured_output if len(answers) == 1 else None
    return Exit(
        invocation=key,
        source=source,
        message={"role": "assistant", "content": [{"text": text}]},
        output=output and output.model_dump(mode="json", by_alias=True),
    )


def _answers(result: Any) -> list[AgentResult]:
    """A team's answer is what its last nodes said: those whose words went to no other node."""
    if isinstance(result, AgentResult):
        return [result]
    if not isinstance(result, MultiAgentResult):
        return []
    last = list(result.results)
    if isinstance(result, SwarmResult):
        last = [node.node_id for node in result.node_history[-1:]]
    elif isinstance(result, GraphResult):
        place = {node.node_id: index for index, node in enumerate(result.execution_order)}
        passed_on = {
            a.node_id for a, b in result.edges if place.get(b.node_id, -1) > place.get(a.node_id, 0)
        }
        last = sorted(set(place) - passed_on)
    return [answer for id in last for answer in _answers(result.results[id].result)]
