"""Agents whose model and tools write all that they do to the ledger.

The released version runs these too, so this module imports only what that version has.
"""

import asyncio
import json
import os
import random
import time
import uuid
from datetime import timedelta
from pathlib import Path

from strands import Agent, ToolContext, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.hooks import BeforeToolCallEvent
from strands.multiagent import GraphBuilder
from temporalio import activity

from strands_belay import (
    ToolPolicy,
    idempotency_key,
    report_progress,
)
from strands_belay.testing import ScriptedModel, ToolUse
from tests.chaos import script
from tests.chaos.ledger import Ledger
from tests.chaos.pipeline import FanOut
from tests.support import blocks, said

ledger = Ledger(Path(os.environ["CHAOS_LEDGER"]))


def begin(name, call):
    """Log the side effect, and say how long the call is to take."""
    run = activity.info().workflow_id
    ledger.write("call", run=run, tool=name, call=call, key=idempotency_key())
    report_progress("begun")
    return random.Random(call).choice([0, 0.02, 0.2, 0.6])


def end(call, context):
    context.agent.state.set(call, True)
    ledger.write("return", call=call, heard=script.marks(json.dumps(context.agent.state.get())))
    return call


@tool(context=True)
def send(call: str, tool_context: ToolContext) -> str:
    """A sync tool with the default policy."""
    time.sleep(begin("send", call))
    return end(call, tool_context)


def async_tool(name):
    @tool(name=name, context=True)
    async def work(call: str, tool_context: ToolContext) -> str:
        """An async tool."""
        await asyncio.sleep(begin(name, call))
        return end(call, tool_context)

    return work


TOOLS = [send, *map(async_tool, ["post", "lookup", "pay", "wire"])]
POLICIES = {"lookup": ToolPolicy(on_crash="retry"), "pay": ToolPolicy(on_stop="finish")}
PLUGIN_OPTIONS = {
    "pipelines": [FanOut],
    "heartbeat_timeout": timedelta(seconds=3),
    "max_attempts": script.MAX_ATTEMPTS,
    "rollover_after": 8,
}
# Temporal's default is a hash of every loaded module, which takes a new worker seconds.
WORKER_OPTIONS = {"build_id": "chaos"}


def ask_before_wiring(event: BeforeToolCallEvent):
    use = event.tool_use
    if use["name"] == "wire" and event.interrupt("wire", reason=use["input"]["call"]) != "yes":
        event.cancel_tool = "Refused."


def usual_calls(chance, step):
    return chance.choices(["send", "post", "lookup", "pay"], k=chance.choice([1, 1, 2, 3]))


def wiring(chance, step):
    return usual_calls(chance, step) + ["wire"] * (step < 2)


def agent(name, *, calls=usual_calls, tools=(), helper=None, other_uses=None, **options):
    """Make an agent that takes as many steps as its prompt says.

    Args:
        calls: Gives the names of the traced tools to call on a step.
        tools: Those that it has besides `TOOLS`.
        helper: An agent to call on every second step.
        other_uses: Gives a step's further tool uses, from the step and a prompt for a sub-task.
    """

    def reply(messages):
        prompts = [script.TASK.findall("\n".join(said([message]))) for message in messages]
        place = max(index for index, found in enumerate(prompts) if found)
        task, steps = prompts[place][-1]
        step, id = (len(messages) - place) // 2, uuid.uuid4().hex[:10]
        chance = random.Random(f"{task}/{name}/{step}")
        text = f"<reply {id}> " + "word " * chance.choice([1, 8, 30])
        uses = [ToolUse(it, call=f"{id}.{n}") for n, it in enumerate(calls(chance, step))]
        subtask = script.task(f"{task}.{id}", 2)
        if helper and step % 2:
            uses.append(ToolUse(helper.name, input=subtask))
        uses += other_uses(step, subtask) if other_uses else []
        results, info = script.outcomes(messages), activity.info()
        done = [call for call, result in results.items() if result["status"] == "success"]
        stateless = {
            use["input"]["call"]
            for use in blocks(messages, "toolUse")
            if use["name"] in script.OUT_OF_PROCESS
        }
        ledger.write(
            "request",
            run=info.workflow_id,
            task=task,
            heard=script.marks(json.dumps([messages, made.state.get()])),
            agent=name,
            attempt=f"{info.workflow_run_id}/{info.activity_id}",
            scheduled=info.scheduled_time.timestamp(),
            place=f"{prompts[0][0][0]}/{name}/{len(messages)}",
            reply=id,
            text=text,
            final=step >= int(steps),
            steers=script.STEER.findall("\n".join(said(messages))),
            forgotten=[call for call in done if not (made.state.get(call) or call in stateless)],
        )
        if random.random() < 0.02:
            return [text, ConnectionError("The provider hung up.")]
        return text if step >= int(steps) else [text, *uses]

    made = Agent(
        name=name,
        model=ScriptedModel(reply, delay=0.01, tokens=script.TOKENS),
        tools=[*TOOLS, *tools, *([helper.as_tool()] if helper else [])],
        conversation_manager=NullConversationManager(),
        **options,
    )
    made.add_hook(ask_before_wiring, BeforeToolCallEvent)
    return made


def clerk():
    return agent("clerk")


def banker():
    return agent("banker", calls=wiring)


def boss():
    return agent("boss", helper=agent("aide", calls=wiring))


def graph():
    builder = GraphBuilder()
    for name in script.MEMBERS["graph"]:
        builder.add_node(agent(name, calls=wiring if name == "left" else usual_calls), name)
    for branch in ("left", "right"):
        builder.add_edge("plan", branch)
        builder.add_edge(branch, "write")
    builder.set_max_node_executions(10)
    return builder.build()
