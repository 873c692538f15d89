"""What the harness's workers run."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import time
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from datetime import timedelta

from mcp import StdioServerParameters, stdio_client
from strands import Agent, ToolContext, tool
from strands.hooks import AfterToolCallEvent
from strands.multiagent import Swarm
from strands.multiagent.swarm import SwarmState
from strands.tools.mcp import MCPClient
from temporalio import activity

from strands_belay import (
    AgentSpec,
    BelayPlugin,
    OwnerLimits,
    RunContext,
    ToolPolicy,
    UnknownOutcomeError,
    once,
    sleep,
)
from strands_belay.engine.steps import pause
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.tools import activity_tool, remote_agent
from tests.chaos import agents, isolated, script, web
from tests.chaos.agents import agent, async_tool, begin, end, ledger, usual_calls, wiring


@tool(context=True)
async def nap(call: str, tool_context: ToolContext) -> str:
    """Its effect follows its sleep."""
    seconds = random.Random(call).choice([0.1, 1, 2])
    ledger.write("sleep", run=activity.info().workflow_id, call=call, seconds=seconds)
    await sleep(timedelta(seconds=seconds))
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
PAUSING_TOOLS = [nap, async_tool("charge"), async_tool("refund")]
PAUSING_TOOLS.append(activity_tool(render, start_to_close_timeout=timedelta(seconds=5)))


def waiter():
    def calls(chance, step):
        return usual_calls(chance, step) + chance.sample(script.PAUSING, 3)

    made = agent("waiter", calls=calls, tools=PAUSING_TOOLS)
    made.add_hook(note_a_result_from_elsewhere, AfterToolCallEvent)
    return made


def swarm():
    def member(name, successor):
        def hand_over(step, subtask):
            use = ToolUse("handoff_to_agent", agent_name=successor, message="Yours.")
            return [use] if successor and step == 1 else []

        return agent(name, other_uses=hand_over)

    names = script.MEMBERS["swarm"]
    return Swarm(list(map(member, names, [*names[1:], None])))


SHARED_BOSS, SHARED_CLERK = agents.boss(), agents.clerk()
"""Each is one agent object that all the runs on a worker are given."""


def reader():
    def calls(chance, step):
        return ["peek"] * chance.choice([1, 2]) + ["post"] * (step % 4 == 3)

    return agent("reader", calls=calls, tools=[async_tool("peek")])


def builder(run: RunContext):
    def calls(chance, step):
        return usual_calls(chance, step) + [run.context] * (step == 0)

    return agent("builder", calls=calls, tools=[isolated.build, isolated.hang])


@contextmanager
def mcp_user():
    def calls(chance, step):
        return ["mcp_send", "mcp_put"]

    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "tests.chaos.mcp_server", str(ledger.path), activity.info().workflow_id],
    )
    with MCPClient(
        lambda: stdio_client(server, errlog=subprocess.DEVNULL), startup_timeout=120
    ) as client:
        yield agent("mcp_user", calls=calls, tools=client.list_tools_sync())


def caller(run: RunContext):
    """Its context is the address of a gateway."""
    remote = remote_agent(f"{run.context}/a2a/clerk", name="remote", headers=web.signed("remote"))
    return agent(
        "caller", tools=[remote], other_uses=lambda step, task: [ToolUse("remote", message=task)]
    )


@tool(name="aide")
def aide_built_by_hand(input: str) -> str:
    """Its agent carries on where it was, each time that the tool runs again."""
    return str(agent("aide")(input))


def foreman():
    def ask(step, subtask):
        return [ToolUse("aide", input=subtask)] * (step % 2)

    return agent("foreman", tools=[aide_built_by_hand], other_uses=ask)


def poison():
    """It dies before it has recorded anything, as if its prompt had used up the memory."""

    def reply(messages):
        ledger.write("poisoned", by=activity.info().workflow_id)
        os.kill(os.getpid(), signal.SIGKILL)

    return Agent(model=ScriptedModel(reply))


def keeper(run: RunContext):
    return agent("keeper", session_manager=script.session_of(run.run_id, ledger.path.parent))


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
        made = agent(name, calls=wiring if name == "left" else usual_calls)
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
    from strands_belay.contract.protocol import STOPPING, PollReply
    from strands_belay.engine.attempt import journal, link
    from strands_belay.engine.runner import exits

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

if skew := float(os.environ["CHAOS_SKEW"]):
    time.time = lambda: time.time_ns() / 1e9 + skew
    # Strands took the real `time.time` as this field's default, which a wrong clock would reach.
    _build_state = SwarmState.__init__
    SwarmState.__init__ = lambda state, *args, **fields: _build_state(
        state, *args, **{"start_time": time.time(), **fields}
    )


def allowance_of(owner):
    return OwnerLimits(steps=script.ALLOWANCE, running=2) if owner.endswith(".thrifty") else None


def spec(factory, **policies):
    return AgentSpec(factory, tools=agents.POLICIES | policies)


_FACTORIES = (
    agents.clerk,
    agents.banker,
    agents.boss,
    agents.graph,
    keeper,
    swarm,
    mcp_user,
    caller,
)
plugin = BelayPlugin(
    {it.__name__: spec(it) for it in _FACTORIES}
    | {
        "poison": poison,
        "foreman": spec(foreman, aide=ToolPolicy(on_crash="retry")),
        "shared": spec(lambda: SHARED_BOSS),
        "shared_clerk": spec(lambda: SHARED_CLERK),
        "waiter": spec(
            waiter,
            nap=ToolPolicy(on_crash="retry"),
            charge=ToolPolicy(on_crash="ask"),
            refund=ToolPolicy(on_crash=settle),
        ),
        "reader": spec(reader, peek=ToolPolicy(read_only=True)),
        "builder": spec(builder, build=ToolPolicy(isolate=True), hang=ToolPolicy(isolate=True)),
        "ignored": AgentSpec(
            agents.banker,
            tools=agents.POLICIES,
            answer_timeout=timedelta(seconds=1),
            default_answer="no",
        ),
    },
    activities=[render],
    owner_limits=allowance_of,
    programs={"program": spec(program)},
    keep_alive=timedelta(hours=1 if os.environ["CHAOS_KEEP_ALIVE"] == "True" else 0),
    **agents.PLUGIN_OPTIONS,
)
worker_options = agents.WORKER_OPTIONS
