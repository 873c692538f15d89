"""What the harness's workers run: agents whose model and tools write all they do to the ledger."""

import asyncio
import os
import random
import time
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from strands import Agent, ToolContext, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent
from strands.multiagent import GraphBuilder
from temporalio import activity

from strands_belay import (
    AgentSpec,
    BelayPlugin,
    RunContext,
    ToolPolicy,
    UnknownOutcomeError,
    idempotency_key,
    once,
    report_progress,
    sleep,
)
from strands_belay.activities.calls import pause
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.tools import activity_tool
from tests.chaos import script
from tests.chaos.ledger import Ledger
from tests.chaos.pipeline import FanOut
from tests.support import said

ledger = Ledger(Path(os.environ["CHAOS_LEDGER"]))


def begin(name, call):
    """Log the side effect, and say how long the call is to take."""
    run = activity.info().workflow_id
    ledger.write("call", run=run, tool=name, call=call, key=idempotency_key())
    report_progress("begun")
    return random.Random(call).choice([0, 0.02, 0.2, 0.6])


def end(call, context):
    context.agent.state.set(call, True)
    ledger.write("return", call=call)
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


@tool(context=True)
async def nap(call: str, tool_context: ToolContext) -> str:
    """Its effect follows its sleep."""
    await sleep(timedelta(seconds=random.Random(call).choice([0.1, 1, 2])))
    begin("nap", call)
    return end(call, tool_context)


@activity.defn
async def render(call: str) -> str:
    """An activity, which is tried once."""
    info = activity.info()
    ledger.write("call", run=info.workflow_id, tool="render", call=call, key=info.activity_id)
    await asyncio.sleep(random.Random(call).choice([0, 0.3, 1.5]))
    return call


def note_a_result_from_elsewhere(event: AfterToolCallEvent):
    if event.tool_use["name"] in script.PAUSING and event.result["status"] == "success":
        end(event.result["content"][0]["text"], event)


def settle(call, key):
    return {"result": call["input"]["call"]} if int(key, 16) % 2 else "unknown"


pause.SHORT_SLEEP_SECONDS = 0.5
TOOLS = [send, nap, *map(async_tool, ["post", "lookup", "pay", "wire", "charge", "refund"])]
TOOLS.append(activity_tool(render, start_to_close_timeout=timedelta(seconds=5)))
POLICIES = {
    **{name: ToolPolicy(on_crash="retry") for name in script.MAY_REPEAT},
    "pay": ToolPolicy(on_stop="finish"),
    "charge": ToolPolicy(on_crash="ask"),
    "refund": ToolPolicy(on_crash=settle),
}


def ask_before_wiring(event: BeforeToolCallEvent):
    use = event.tool_use
    if use["name"] == "wire" and event.interrupt("wire", reason=use["input"]["call"]) != "yes":
        event.cancel_tool = "Refused."


def agent(run, name, *, first=None, more=(), helper=None, **options):
    """`first` is a tool that it calls on each of its first two steps. It calls `more` on any."""

    def reply(messages):
        prompts = [script.TASK.findall("\n".join(said([message]))) for message in messages]
        place = max(index for index, found in enumerate(prompts) if found)
        task, steps = prompts[place][-1]
        step, id = (len(messages) - place) // 2, uuid.uuid4().hex[:10]
        chance = random.Random(f"{task}/{name}/{step}")
        text = f"<reply {id}> " + "word " * chance.choice([1, 8, 30])
        names = chance.choices(["send", "post", "lookup", "pay"], k=chance.choice([1, 1, 2, 3]))
        names += [first] if first and step < 2 else []
        names += chance.sample(more, 3) if more else []
        uses = [ToolUse(it, call=f"{id}.{n}") for n, it in enumerate(names)]
        if helper and step % 2:
            uses.append(ToolUse(helper.name, input=script.task(f"{task}.{id}", 2)))
        results, info = script.outcomes(messages), activity.info()
        done = [call for call, result in results.items() if result["status"] == "success"]
        ledger.write(
            "request",
            run=run.run_id,
            agent=name,
            attempt=f"{info.workflow_run_id}/{info.activity_id}",
            scheduled=info.scheduled_time.timestamp(),
            place=f"{prompts[0][0][0]}/{name}/{len(messages)}",
            reply=id,
            text=text,
            final=step >= int(steps),
            steers=script.STEER.findall("\n".join(said(messages))),
            forgotten=[call for call in done if not made.state.get(call)],
        )
        if random.random() < 0.02:
            return [text, ConnectionError("The provider hung up.")]
        return text if step >= int(steps) else [text, *uses]

    made = Agent(
        name=name,
        model=ScriptedModel(reply, delay=0.01, tokens=script.TOKENS),
        tools=[*TOOLS, *([helper.as_tool()] if helper else [])],
        conversation_manager=NullConversationManager(),
        **options,
    )
    made.add_hook(ask_before_wiring, BeforeToolCallEvent)
    made.add_hook(note_a_result_from_elsewhere, AfterToolCallEvent)
    return made


def clerk(run: RunContext):
    return agent(run, "clerk")


def banker(run: RunContext):
    return agent(run, "banker", first="wire")


def waiter(run: RunContext):
    return agent(run, "waiter", more=script.PAUSING)


def boss(run: RunContext):
    return agent(run, "boss", helper=agent(run, "aide", first="wire"))


def graph(run: RunContext):
    builder = GraphBuilder()
    for name in script.MEMBERS["graph"]:
        builder.add_node(agent(run, name, first="wire" if name == "left" else None), name)
    for branch in ("left", "right"):
        builder.add_edge("plan", branch)
        builder.add_edge(branch, "write")
    builder.set_max_node_executions(10)
    return builder.build()


def keeper(run: RunContext):
    return agent(run, "keeper", session_manager=script.session_of(run.run_id, ledger.path.parent))


@once(on_crash="retry")
def draw():
    return uuid.uuid4().hex[:6]


@once
def stamp(run_id):
    ledger.write("once", run=run_id)
    time.sleep(0.2)


def program(prompt, run: RunContext):
    """Its prompts depend on a random value and on earlier answers, in their order of arrival."""

    def ask(name, *notes):
        made = agent(run, name, first="wire" if name == "left" else None)
        return made(f"{prompt} {notes}").message["content"][0]["text"]

    plan = ask("plan", draw())
    with suppress(UnknownOutcomeError):
        stamp(run.run_id.partition(".")[0])
    # The model and the tools ask Temporal which attempt they are in, and a pool would not know.
    context = activity._Context.current()
    with ThreadPoolExecutor(initializer=activity._Context.set, initargs=[context]) as pool:
        jobs = [pool.submit(ask, name, hash_of(plan)) for name in ("left", "right")]
        answers = [hash_of(job.result()) for job in as_completed(jobs)]
    return ask("write", *answers)


def hash_of(text):
    return zlib.crc32(text.encode())


def switch_fencing_off():
    """An attempt that has lost its run is never told, and is cleared for whatever it asks."""
    from strands_belay.activities.attempt import journal, link
    from strands_belay.activities.runner import exits
    from strands_belay.contract.protocol import STOPPING, PollReply

    async def unfenced(*arguments):
        try:
            return await link.update(*arguments)
        except link.Refused as refusal:
            if refusal.type == STOPPING:
                raise
            return PollReply()

    async def carry_on(*arguments, **options):
        pass

    assert journal.update is link.update and exits.ExitWatcher._on_run_lost
    journal.update, exits.ExitWatcher._on_run_lost = unfenced, carry_on


if os.environ["CHAOS_FENCING"] == "False":
    switch_fencing_off()

plugin = BelayPlugin(
    {
        it.__name__: AgentSpec(it, tools=POLICIES)
        for it in (clerk, banker, waiter, boss, graph, keeper)
    }
    | {
        "ignored": AgentSpec(
            banker, tools=POLICIES, answer_timeout=timedelta(seconds=1), default_answer="no"
        )
    },
    activities=[render],
    programs={"program": AgentSpec(program, tools=POLICIES)},
    pipelines=[FanOut],
    heartbeat_timeout=timedelta(seconds=3),
    # No run here is poison, so giving up on one would only hide what the faults did to it.
    max_attempts=1000,
    rollover_after=8,
)
# Temporal's default is a hash of every loaded module, which takes a new worker seconds.
worker_options = {"build_id": "chaos"}
