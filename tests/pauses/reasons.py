"""Each reason to pause: how an agent comes to it, and how it passes."""

from datetime import timedelta

from strands import tool

from strands_belay import Limits, ToolPolicy
from strands_belay.testing import Gate
from strands_belay.tools import activity_tool
from tests.pauses.support import DAY, LOCATE, PRICES, fire, gated_activity, nap
from tests.support import needing_approval, next_event


class Reason:
    """The agent calls the tool `name`, which gives `result` once the reason has passed."""

    kind = name = result = None
    tools = activities = ()

    def __init__(self):
        self.spec, self.start = {}, {}

    def prepare(self, agent):
        return agent

    async def bring_about(self, run):
        return run


class Approval(Reason):
    kind, name, result = "interrupt", "send", "sent"
    tools = (tool(lambda: "sent", name="send", description="Send."),)

    def __init__(self):
        super().__init__()
        self.spec = {"answer_timeout": DAY}

    def prepare(self, agent):
        return needing_approval(agent, "send")

    async def let_pass(self, env, run, pause):
        await run.respond({pause.id: "yes"})


class Timer(Reason):
    kind, name, result, tools = "timer", "nap", "slept", (nap,)

    async def let_pass(self, env, run, pause):
        await fire(env, run, pause)


class Activity(Reason):
    kind, name, result = "activity", "render", "page 1"

    def __init__(self):
        super().__init__()
        self.gate = Gate()
        self.activities = [gated_activity(self.gate)]
        self.tools = [activity_tool(self.activities[0], heartbeat_timeout=timedelta(seconds=20))]
        self.spec = {"tools": {"render": ToolPolicy(on_crash="retry")}}

    async def let_pass(self, env, run, pause):
        self.gate.open()


class ClientTool(Reason):
    kind, name, result = "client_tool", "locate", "Oslo"

    def __init__(self):
        super().__init__()
        self.start = {"client_tools": [LOCATE]}

    async def let_pass(self, env, run, pause):
        await run.respond({pause.id: "Oslo"})


class UnknownOutcome(Reason):
    kind, name, result = "unknown_outcome", "pay", "paid"

    def __init__(self):
        super().__init__()
        self.gate = Gate()

        async def pay() -> str:
            await self.gate.wait()

        self.tools = [tool(pay, description="Pay.")]
        self.spec = {"tools": {"pay": ToolPolicy(on_crash="ask")}}

    async def bring_about(self, run):
        await self.gate.entered()
        await next_event(run, "tool_finished", where=lambda event: event.tool.name == "work")
        await run.stop()
        await run.result()
        return await run.resume()

    async def let_pass(self, env, run, pause):
        await run.respond({pause.id: {"result": "paid"}})


class Budget(Reason):
    kind, name, result = "budget", "send", "sent"
    tools = Approval.tools

    def __init__(self):
        super().__init__()
        self.spec, self.start = {"prices": PRICES}, {"limits": Limits(cost=0.1, on_limit="ask")}

    async def let_pass(self, env, run, pause):
        await run.respond({pause.id: {"cost": 100}})


REASONS = [Approval, Timer, Activity, ClientTool, UnknownOutcome, Budget]
