"""Agents for workers that get killed. They print each point that they reach.

A worker waits at the points that its variable HOLD names, until it is sent SIGUSR1.
"""

import hashlib
import os
import signal
import threading
import time
from datetime import timedelta

from strands import Agent, tool
from strands.middleware import ExecuteToolStage
from strands.multiagent import GraphBuilder
from strands.types.tools import ToolContext

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy, idempotency_key
from strands_belay.engine.runner import exits
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.tools import background_tools
from tests.apps.tools import shell
from tests.pipelines.workflows import Fan
from tests.support import PNG, blocks, needing_approval

HELD = os.environ.get("HOLD", "").split(",")
exits._DRAIN_SECONDS = float(os.environ.get("DEFAULT_DRAIN", 60))
released = Gate()
signal.signal(signal.SIGUSR1, lambda *_: released.open())


class Point(Gate):
    def __init__(self, name):
        self.name = name

    async def wait(self):
        os.write(1, f"<{self.name}>\n".encode())
        if self.name in HELD:
            await released.wait()


@tool
async def work(name: str) -> str:
    """Work."""
    os.write(1, f"key {name} {idempotency_key()}\n".encode())
    await Point(name).wait()
    return f"did {name}"


def do(name):
    return ToolUse("work", name=name)


def agent(*script, tools=(), **options):
    return Agent(model=ScriptedModel(*script, **options), tools=[work, *tools])


def parallel():
    return agent([Point("reply"), do("quick"), do("slow1"), do("slow2")], "Done.", "Again.")


def talker():
    return agent(["First. ", do("a")], ["one two three four ", Point("mid"), "five ", Point("end")])


def steps():
    return agent(*([Point(f"reply{n}"), do(f"step{n}")] for n in range(1, 9)), "Done.")


def dying():
    """Each worker gets one call further, and then holds. The prompt says how many calls to make."""
    calls = []

    def reply(messages):
        calls.append(1)
        if len(blocks(messages, "toolResult")) == int(blocks(messages, "text")[0]):
            return "Done."
        return [Point("progressed"), do("x")] if len(calls) > 1 else do("x")

    return agent(reply)


def poison():
    return agent(lambda messages: os.kill(os.getpid(), signal.SIGKILL))


def thinker():
    return agent("Done.", delay=2)


def slow_poison():
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGKILL]).start()
    return agent([Gate(), "Never."])


def approving():
    return needing_approval(agent(do("approved"), "Done."), "work")


def fatal():
    """Kills its worker before the attempt has written anything."""
    os.kill(os.getpid(), signal.SIGKILL)


def pictures():
    @tool(context=True)
    def draw(tool_context: ToolContext) -> dict:
        """Draw."""
        tool_context.agent.state.set("drawn", {"count": 1})
        image = {"format": "png", "source": {"bytes": PNG}}
        return {"status": "success", "content": [{"image": image}]}

    def describe(messages):
        [result] = blocks(messages, "toolResult")
        images = [*blocks(messages, "image"), result["content"][0]["image"]]
        digests = [hashlib.sha256(image["source"]["bytes"]).hexdigest() for image in images]
        return [Point("look"), f"{digests} {made.state.get()}"]

    made = agent(ToolUse("draw"), describe, tools=[draw])
    return made


def spender():
    model = ScriptedModel(do("inner"), "Helped.", tokens=(100, 100))
    helper = Agent(name="helper", model=model, tools=[work])
    script = [do("a"), ToolUse("helper", input="?"), do("b"), [Point("spent"), do("c")], do("d")]
    return agent(*script, tools=[helper], tokens=(50, 50))


def team():
    inner = ScriptedModel([Point("inner1"), do("x")], [Point("inner2"), "Helped."])
    helper = Agent(name="helper", model=inner, tools=[work])
    builder = GraphBuilder()
    builder.add_node(agent([Point("a"), "A."]), "a")
    builder.add_node(agent([Point("b"), ToolUse("helper", input="?")], "B.", tools=[helper]), "b")
    builder.add_node(agent([Point("c"), "C."]), "c")
    builder.add_edge("a", "b")
    builder.add_edge("b", "c")
    return builder.build()


def steered():
    return agent(do("a"), lambda said: [Point("heard"), " ".join(blocks(said, "text"))])


def starter():
    async def hold(context, next_fn):
        async for event in next_fn(context):
            await Point("started").wait()
            yield event

    start = ToolUse("start_run", agent_name="leaf", prompt="background")
    made = agent(start, "Done.", tools=background_tools(["leaf"]))
    made.add_middleware(ExecuteToolStage, hold)
    return made


def blocker():
    @tool
    async def nap() -> str:
        """Block the loop for three heartbeat timeouts."""
        time.sleep(9)
        return "rested"

    return agent(ToolUse("nap"), "Done.", tools=[nap])


def isolated(run):
    return agent(ToolUse("shell", folder=run.context), "Done.", tools=[shell])


def leaf():
    return agent(lambda said: [Point("leaf"), blocks(said, "text")[0]])


factories = [parallel, talker, steps, dying, poison, pictures, spender, team, steered, starter]
factories += [thinker, slow_poison, approving]
plugin = BelayPlugin(
    {
        **{factory.__name__: factory for factory in [*factories, blocker, leaf, fatal]},
        "retrier": AgentSpec(steps, tools={"work": ToolPolicy(on_crash="retry")}),
        "isolated": AgentSpec(isolated, tools={"shell": ToolPolicy(isolate=True)}),
    },
    pipelines=[Fan],
    heartbeat_timeout=timedelta(seconds=float(os.environ.get("HEARTBEAT", 3))),
    drain_timeout=timedelta(seconds=float(it)) if (it := os.environ.get("DRAIN")) else None,
    max_attempts=3,
)
