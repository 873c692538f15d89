"""A tool's work is not thrown away because Temporal was out of reach for a while."""

import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from strands import Agent, tool
from strands.hooks import AfterToolCallEvent, BeforeModelCallEvent
from strands.multiagent import Swarm
from temporalio.client import Client
from temporalio.worker import Interceptor, Worker, WorkflowInboundInterceptor

from strands_belay import AgentSpec, Belay, BelayPlugin, ToolPolicy
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import result_of
from tests.support import Counted, all_events, eventually, result_texts, scripted, unique


class BadDeploy(Interceptor):
    """While `broken` is set, every workflow task fails, as it does with a bug in workflow code."""

    broken = False

    def workflow_interceptor_class(self, input):
        deploy = self

        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input):
                if deploy.broken:
                    raise RuntimeError("a bad deploy")
                return await super().execute_workflow(input)

        return Inbound


async def test_tools_go_on_while_workflow_tasks_fail(env):
    quick, slow, deploy = Counted("quick", Gate()), Counted("slow", Gate()), BadDeploy()
    factory = scripted([ToolUse("quick"), ToolUse("slow")], "Done.", tools=[quick.tool, slow.tool])
    # With no cache, each workflow task starts the workflow's code again, and so meets the bug.
    async with env.worker({"a": factory}, interceptors=[deploy], max_cached_workflows=0) as belay:
        run = await belay.start("a", "go")
        handle = env.client.get_workflow_handle(run.id)
        await quick.gate.entered()
        await slow.gate.entered()

        async def has_failed(times):
            return (await handle.describe()).raw_description.pending_workflow_task.attempt > times

        deploy.broken = True
        await handle.signal("cause a workflow task")
        # From the third attempt of a workflow task on, Temporal refuses updates outright.
        await eventually(lambda: has_failed(2), seconds=60)
        quick.gate.open()
        await eventually(lambda: has_failed(3), seconds=60)
        deploy.broken = False
        slow.gate.open()
        result = await result_of(run)
    assert (result.status, result.unknown_calls) == ("completed", [])
    assert sorted(result_texts(await run.messages())) == ["quick 1", "slow 1"]
    assert "retrying" not in [event.type for event in await all_events(run)]


class Proxy:
    """Forwards TCP connections to `target`, except while it is cut."""

    def __init__(self, target):
        self._target, self._writers, self._is_cut = target.split(":"), [], False

    @asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._forward, "127.0.0.1", 0) as server:
            try:
                yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            finally:
                self.cut()

    def cut(self):
        self._is_cut = True
        while self._writers:
            self._writers.pop().transport.abort()

    def mend(self):
        self._is_cut = False

    async def _forward(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*self._target)
        self._writers += [writer, far_writer]
        if self._is_cut:
            self.cut()
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()


async def run_through_a_cut(env, factory, gate, **policies):
    """The worker is cut off while a call is at `gate`, until Temporal has given its attempt up."""
    queue, proxy = unique(), Proxy(env.server.address)
    spec = AgentSpec(factory, tools=policies)
    plugin = BelayPlugin({"a": spec}, heartbeat_timeout=timedelta(seconds=2))
    async with (
        proxy.serving() as address,
        Worker(await Client.connect(address), task_queue=queue, plugins=[plugin]),
    ):
        run = await Belay(env.client, task_queue=queue).start("a", "go")
        await gate.entered()
        proxy.cut()
        gate.open()

        async def is_given_up():
            described = await env.client.get_workflow_handle(run.id).describe()
            return all(it.attempt > 1 for it in described.raw_description.pending_activities)

        try:
            await eventually(is_given_up)
        finally:
            proxy.mend()
        return run, await result_of(run)


async def test_a_worker_that_was_cut_off_gives_the_retry_the_result_that_it_holds(env):
    pay = Counted("pay", Gate())
    factory = scripted(ToolUse("pay"), "Done.", tools=[pay.tool])
    run, result = await run_through_a_cut(env, factory, pay.gate)
    assert (result.status, result.unknown_calls, pay.calls) == ("completed", [], 1)
    assert result_texts(await run.messages()) == ["pay 1"]


async def test_a_held_result_brings_the_handoff_that_its_call_made(env):
    gate = Gate()

    async def hold(event: AfterToolCallEvent):
        await gate.wait()

    def factory():
        hand_over = ToolUse("handoff_to_agent", agent_name="second", message="Yours.")
        first = Agent(name="first", model=ScriptedModel(hand_over, "First."))
        first.add_hook(hold, AfterToolCallEvent)
        return Swarm([first, Agent(name="second", model=ScriptedModel("Second."))])

    _, result = await run_through_a_cut(env, factory, gate)
    assert (result.text, gate.calls) == ("Second.", 1)


async def test_a_result_is_not_held_without_what_its_call_told_a_shared_agent(env):
    gate, helper = Gate(), Agent(model=ScriptedModel("Noted."))

    @tool
    async def tell() -> str:
        """Tell the helper."""
        await helper.invoke_async("Remember this.")
        await gate.wait()
        return "told"

    @tool
    def count() -> str:
        """Count the helper's messages."""
        return str(len(helper.messages))

    factory = scripted(ToolUse("tell"), ToolUse("count"), "Done.", tools=[tell, count])
    # The old attempt's write can get through just before the retry, with a permit for `count`.
    run, result = await run_through_a_cut(env, factory, gate, count=ToolPolicy(on_crash="retry"))
    told, remembered = result_texts(await run.messages())
    assert result.status == "completed"
    assert told != "told" or remembered == "2"


async def test_a_sub_agents_answer_is_not_held_without_the_steps_that_led_to_it(env):
    gate = Gate()

    async def hold(event: BeforeModelCallEvent):
        await gate.wait()

    def factory():
        helper = Agent(name="helper", model=ScriptedModel("Helped."))
        helper.add_hook(hold, BeforeModelCallEvent)
        model = ScriptedModel(ToolUse("helper", input="Help."), "Done.")
        return Agent(model=model, tools=[helper.as_tool()])

    run, result = await run_through_a_cut(env, factory, gate)
    assert (result.status, result.unknown_calls, result.steps) == ("completed", [], 3)
    assert [text.strip() for text in result_texts(await run.messages())] == ["Helped."]
