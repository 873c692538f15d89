"""Tools that run elsewhere: as a Temporal activity, or at the caller."""

from dataclasses import dataclass
from datetime import timedelta

import pytest
from strands import Agent
from temporalio import activity
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import Replayer, Worker

from strands_belay import AgentSpec, Belay, BelayPlugin, InvalidRequestError, ToolPolicy
from strands_belay.contract.journal import repairs
from strands_belay.testing import Gate, ToolUse
from strands_belay.tools import activity_tool
from tests.endings import Provider
from tests.pauses.support import LOCATE, calling, gated_activity, paused
from tests.support import (
    Counted,
    blocks,
    eventually,
    next_event,
    result_texts,
    scripted,
    segments,
    unique,
)

QUICK_CANCELS = {"max_heartbeat_throttle_interval": timedelta(seconds=0.1)}
BEATING = {"heartbeat_timeout": timedelta(seconds=20)}


@dataclass
class Size:
    width: int
    height: int


@activity.defn
async def area(size: Size, scale: int = 1) -> dict:
    """Work out an area.

    Args:
        size: In metres.
    """
    if size.width < 0:
        raise ApplicationError("No such size.", type="BadSize")
    return {"area": size.width * size.height * scale, "queue": activity.info().task_queue}


@activity.defn(name="GoShout")
async def shout(input: dict) -> str:
    if activity.info().attempt < input.get("succeeds_on", 1):
        raise RuntimeError("Not yet.")
    return input["text"].upper()


async def text_of(belay, **options):
    return (await (await belay.start("a", "go", **options)).result()).text


async def test_an_activity_on_another_queue_gets_typed_arguments_and_its_errors_reach_the_model(
    env,
):
    tool = activity_tool(area, task_queue=(queue := unique()))
    uses = [ToolUse("area", size={"width": it, "height": 3}) for it in (2, -1, "wide")]
    plugin = BelayPlugin({"a": lambda: calling(*uses, tools=[tool])})
    async with Worker(env.client, task_queue=queue, activities=[area]), env.worker(plugin) as belay:
        run = await belay.start("a", "go")
        await run.result()
    good, failed, invalid = result_texts(await run.messages())
    assert (good, failed) == (
        f'{{"area": 6, "queue": "{queue}"}}',
        "Error: BadSize - No such size.",
    )
    assert "Validation failed" in invalid
    assert (
        tool.tool_spec["inputSchema"]["json"]["properties"]["size"]["description"] == "In metres."
    )
    for history in await segments(env, run.id):
        await Replayer(workflows=[], plugins=[plugin]).replay_workflow(history)


@pytest.mark.parametrize(
    ("attempts", "expected"), [(1, "Error: RuntimeError - Not yet."), (2, "HI")]
)
async def test_an_activity_by_name_has_its_own_retries(env, attempts, expected):
    policy = RetryPolicy(initial_interval=timedelta(milliseconds=10), maximum_attempts=attempts)
    tool = activity_tool("GoShout", name="shout", description="Shout.", retry_policy=policy)
    use = ToolUse("shout", text="hi", succeeds_on=2)
    plugin = BelayPlugin({"a": lambda: calling(use, tools=[tool])}, activities=[shout])
    async with env.worker(plugin, move_after_every_step=True) as belay:
        assert await text_of(belay) == expected


async def test_an_activity_that_no_worker_takes_times_out(env):
    tool = activity_tool(
        "Lost",
        description="Lost.",
        task_queue=unique(),
        schedule_to_start_timeout=timedelta(seconds=2),
    )
    async with env.worker({"a": lambda: calling("Lost", tools=[tool])}) as belay:
        assert await text_of(belay) == "No worker took the activity in time."


async def test_a_result_reaches_an_attempt_that_is_still_at_work(env):
    render, work = gated_activity(gate := Gate()), Counted(gate=Gate())
    tools = [activity_tool(render), work.tool]
    plugin = BelayPlugin({"a": lambda: calling("render", "work", tools=tools)}, activities=[render])
    async with env.worker(plugin) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        assert [it.kind for it in (await run.progress()).pauses] == ["activity"]
        gate.open()
        await next_event(run, "tool_finished", where=lambda it: it.tool.status == "success")
        work.gate.open()
        assert (await run.result()).text == "page 1, work 1"


async def test_a_deploy_finds_the_activity_again(env):
    render, queue, theirs = gated_activity(gate := Gate()), unique(), unique()
    agents = {"a": lambda: calling("render", tools=[activity_tool(render, task_queue=theirs)])}
    async with Worker(env.client, task_queue=theirs, activities=[render]):
        async with env.worker(agents, task_queue=queue) as belay:
            run = await belay.start("a", "go")
            await gate.entered()
        gate.open()
        async with env.worker(agents, task_queue=queue):
            assert ((await run.result()).text, gate.calls) == ("page 1", 1)


async def test_a_stop_cancels_it_and_a_resume_tells_the_model(env):
    render = gated_activity(gate := Gate())
    tool = activity_tool(render, **BEATING)
    plugin = BelayPlugin({"a": lambda: calling("render", tools=[tool])}, activities=[render])
    async with env.worker(plugin, **QUICK_CANCELS) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop()
        assert ((await run.result()).stop.still_running, render.ended) == ([], ["cancelled"])
        assert (await (await run.resume()).result()).text == repairs.INTERRUPTED
    assert gate.calls == 1


async def test_one_that_ignores_the_stop_is_named(env):
    gate = Gate()

    @activity.defn
    async def deaf() -> None:
        """Send no heartbeat."""
        await gate.wait()

    plugin = BelayPlugin(
        {"a": lambda: calling("deaf", tools=[activity_tool(deaf)])}, activities=[deaf]
    )
    async with env.worker(plugin) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop()
        assert (await run.result()).stop.still_running == ["deaf"]
        gate.open()


@pytest.mark.parametrize("has_left", [True, False])
@pytest.mark.parametrize(("on_stop", "mode"), [("finish", "now"), ("interrupt", "after_step")])
async def test_a_stop_can_let_it_finish_and_a_resume_has_its_result(env, on_stop, mode, has_left):
    render = gated_activity(gate := Gate())
    tools, policies = [activity_tool(render, **BEATING)], {"render": ToolPolicy(on_stop=on_stop)}
    spec = AgentSpec(lambda: calling("render", tools=tools), tools=policies)
    async with env.worker(BelayPlugin({"a": spec}, activities=[render]), **QUICK_CANCELS) as belay:
        run = await belay.start("a", "go")
        await (paused(run) if has_left else gate.entered())
        await run.stop(mode=mode)
        await eventually(lambda: _says_stopping(env, run))
        gate.open()
        assert ((await run.result()).stop.still_running, render.ended) == ([], ["completed"])
        assert result_texts(await run.messages())[0] in (repairs.UNREAD, "page 1")
        assert (await (await run.resume()).result()).text == "page 1"


async def _says_stopping(env, run):
    return (await env.client.get_workflow_handle(run.id).query("progress"))["status"] == "stopping"


async def test_outside_belay_a_function_is_only_called():
    @activity.defn
    def double(number: int) -> int:
        """Double it."""
        return 2 * number

    agent = calling(
        ToolUse("double", number=4), tools=[activity_tool(double)], callback_handler=None
    )
    assert str(await agent.invoke_async("go")).strip() == "8"


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (lambda: None, {}, "under @activity.defn"),
        ("Name", {}, "description"),
        ("Not a tool's name", {"description": "x"}, "name: String should match"),
        (area, {"start_to_close_timeout": timedelta(seconds=-1)}, "above zero"),
        (area, {"retry_policy": RetryPolicy(backoff_coefficient=0.5)}, "retry_policy"),
        (area, {"input_schema": {}}, "Leave out input_schema"),
    ],
)
def test_a_bad_activity_tool_is_refused_when_it_is_made(given, options, message):
    with pytest.raises(InvalidRequestError, match=message):
        activity_tool(given, **options)


async def test_the_model_is_offered_the_callers_tools_and_gets_its_results(env):
    class Offered(Provider):
        async def stream(self, messages, tool_specs=None, *args, **options):
            self.specs = tool_specs
            async for event in super().stream(messages):
                yield event

    model = Offered([ToolUse("locate", exact=True), ToolUse("locate")], "Done.")
    schema = {"type": "object", "properties": {"exact": {"type": "boolean"}}}
    spec = LOCATE | {"inputSchema": {"json": schema}}
    async with env.worker({"a": lambda: Agent(model=model)}) as belay:
        run = await belay.start("a", "go", client_tools=[spec], conversation=(name := unique()))
        asked = {str(it.reason): it for it in (await paused(run)).interrupts}
        exact, other = asked["{'exact': True}"], asked["{}"]
        assert (exact.kind, exact.name, model.specs) == ("client_tool", "locate", [spec])
        with pytest.raises(InvalidRequestError, match="list of content blocks"):
            await run.respond({exact.id: {"status": "error", "content": "Denied."}})
        denied = {"status": "error", "content": [{"text": "Denied."}]}
        await run.respond({exact.id: denied})
        await run.respond({other.id: {"city": "Tromsø"}})
        await run.result()
        results = [
            (it["status"], it["content"]) for it in blocks(await run.messages(), "toolResult")
        ]
        assert results == [
            ("error", denied["content"]),
            ("success", [{"text": '{"city": "Tromsø"}'}]),
        ]
        await text_of(belay, conversation=name)
        assert not model.specs


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([LOCATE, LOCATE], "two client tools are named 'locate'"),
        ([LOCATE | {"name": "a b"}], "client_tools.0.name"),
        ([LOCATE | {"input_schema": {"type": "string"}}], 'must have "type": "object"'),
        ([LOCATE | {"input_schema": {"type": "object", "required": 1}}], r"Schema at \$.required"),
        ([LOCATE | {"input_schema": {"type": "object", "$schema": []}}], "not a valid JSON Schema"),
        ("locate", "client_tools"),
    ],
)
async def test_a_bad_client_tool_starts_nothing(env, tools, message):
    with pytest.raises(InvalidRequestError, match=message):
        await Belay(env.client).start("a", "go", client_tools=tools)


async def test_a_name_that_the_agent_has_fails_the_turn_and_leaves_the_conversation(env):
    agent, name = scripted("Hello.", tools=[Counted("locate").tool]), unique()
    async with env.worker({"a": agent}) as belay:
        run = await belay.start("a", "first", client_tools=[LOCATE], conversation=name)
        assert "'locate' has the name of one of the agent's" in (await run.result()).error
        await text_of(belay, conversation=name)
        assert (len(await belay.conversation(name).messages()), agent.model.calls) == (2, 1)
