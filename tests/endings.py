"""Ways to take a run to its end, and an awkward model."""

import asyncio
import copy

from strands.multiagent import GraphBuilder

from strands_belay.testing import ScriptedModel

PATIENCE_SECONDS = 45
"""Several of these faults are runs that never end, so every wait for an end has this limit."""


async def result_of(run, answer="yes"):
    """Wait for a run's result, and give `answer` to each question that it asks on the way."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            async for event in run.events():
                if event.type == "waiting":
                    await run.respond({question.id: answer for question in event.interrupts})
            return await run.result()
    except TimeoutError:
        progress = await run.progress()
        await run.stop()
        raise AssertionError(f"The run did not end: {progress!r}") from None


async def in_plain_strands(agent, prompt="go", answer="yes"):
    """Invoke an agent, graph or swarm with no Belay, and give `answer` to each interrupt."""
    result = await agent.invoke_async(prompt)
    while result.interrupts:
        responses = [{"interruptId": it.id, "response": answer} for it in result.interrupts]
        result = await agent.invoke_async([{"interruptResponse": it} for it in responses])
    return result


async def stop_at(run, gate):
    """Stop a run once it has reached `gate`, and return its result."""
    await gate.entered()
    await run.stop()
    result = await result_of(run)
    assert result.status == "stopped"
    return result


def chain(**nodes):
    """A graph that runs its nodes in the order given."""
    builder, names = GraphBuilder(), list(nodes)
    for name, node in nodes.items():
        builder.add_node(node, name)
    for index in range(1, len(names)):
        builder.add_edge(names[index - 1], names[index])
    return builder.build()


def contents(messages):
    """Messages without their tracking ids and metrics, which differ from one run to the next."""
    return [(message["role"], message["content"]) for message in messages]


class Provider(ScriptedModel):
    """A scripted model that keeps its requests, and can answer as awkwardly as real ones do.

    Args:
        tool_id: Every tool use gets this id. Left out, an id says where its tool use stands.
        stop_reasons: Replaces the stop reason of replies, by their place in the script.
    """

    def __init__(self, *replies, tool_id=None, stop_reasons=None):
        super().__init__(*replies)
        self.requests, self.tool_choices = [], []
        self._tool_id, self._stop_reasons = tool_id, stop_reasons or {}

    async def stream(self, messages, *args, tool_choice=None, **kwargs):
        self.requests.append(copy.deepcopy(contents(messages)))
        self.tool_choices.append(tool_choice)
        place, uses = sum(message["role"] == "assistant" for message in messages), 0
        async for event in super().stream(messages):
            if "contentBlockStart" in event:
                uses += 1
                use = event["contentBlockStart"]["start"]["toolUse"]
                use["toolUseId"] = self._tool_id or f"use-{place}-{uses}"
            if "messageStop" in event and place in self._stop_reasons:
                event["messageStop"]["stopReason"] = self._stop_reasons[place]
            yield event
