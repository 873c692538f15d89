"""The attributes of models, graphs and swarms last through moves and turns."""

import pytest
from strands import Agent, tool
from strands.hooks import AfterNodeCallEvent, BeforeInvocationEvent, BeforeModelCallEvent
from strands.middleware import InvokeModelStage
from strands.models import Model
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph
from strands.tools.executors import SequentialToolExecutor

from strands_belay.engine.internals import holders
from strands_belay.testing import ScriptedModel, ToolUse
from tests.differential.calls import replaceable, replacement
from tests.endings import chain, in_plain_strands, result_of
from tests.state.test_held_data import all_results, calling
from tests.support import result_texts, stored_bytes, unique


async def two_turns(env, given):
    name, results = unique(), []
    async with env.worker({"a": given}, move_after_every_step=True) as belay:
        for _ in range(2):
            results.append(await result_of(await belay.start("a", "go", conversation=name)))
    assert [(it.error, it.not_restored) for it in results] == [(None, [])] * 2
    return [it.text for it in results]


class Numbering(Model):
    """It numbers its requests, and asks for a tool on each odd one."""

    def __init__(self):
        self.config, self.sent = {}, []

    def get_config(self):
        return self.config

    update_config = structured_output = None

    def stream(self, messages, *args, **options):
        self.sent.append(f"sent-{len(self.sent)}")
        reply = ToolUse("nothing") if len(self.sent) % 2 else str(len(self.sent))
        return ScriptedModel(reply).stream(messages)


SHARED = Numbering()


async def test_a_model_that_the_factory_builds_keeps_its_attributes(env):
    assert await two_turns(env, lambda: Agent(model=Numbering())) == ["2", "4"]


async def test_the_attributes_of_a_model_that_runs_share_are_left_alone(env):
    SHARED.sent.clear()
    async with env.worker({"a": lambda: Agent(model=SHARED)}, move_after_every_step=True) as belay:
        for expected in "24":
            assert (await result_of(run := await belay.start("a", "go"))).text == expected
            assert b"sent-" not in await stored_bytes(env, run.id)


def counting(base, has_own_code):
    class Counting(base):
        if has_own_code:

            async def stream_async(self, *args, **options):
                self.log.append("begin")
                async for event in super().stream_async(*args, **options):
                    yield event
                self.log.append("end")

    def build(said):
        @tool
        def work() -> str:
            """Work."""
            team.calls += 1
            return "worked"

        def reply(messages):
            said.append((team.calls, *team.log))
            return "Done." if result_texts(messages[-1:]) else ToolUse("work")

        agent = Agent(name="a", model=ScriptedModel(reply), tools=[work], callback_handler=None)
        if base is Graph:
            built = chain(a=agent)
            team = Counting(built.nodes, built.edges, built.entry_points)
        else:
            team = Counting([agent])
        team.calls, team.log = 0, []
        team.hooks.add_callback(AfterNodeCallEvent, lambda event: team.log.append("node"))
        return team

    return build


@pytest.mark.parametrize(
    ("base", "has_own_code", "is_a_node"),
    [(Graph, False, False), (Swarm, True, False), (Graph, True, True), (Swarm, False, True)],
)
async def test_a_graph_or_a_swarm_keeps_its_attributes(env, base, has_own_code, is_a_node):
    plain, moved, make = [], [], counting(base, has_own_code)

    def build(said):
        team = make(said)
        return chain(team=team, last=calling("nothing")) if is_a_node else team

    root = build(plain)
    for _ in range(2):
        await in_plain_strands(root)
    await two_turns(env, lambda: build(moved))
    assert moved == plain and plain[-1][0] == 2


async def test_strands_keeps_no_attribute_on_a_graph_or_a_swarm_that_belay_takes_for_the_apps():
    for team in (chain(a=calling()), Swarm([Agent(model=ScriptedModel(all_results))])):
        await in_plain_strands(team)
        assert vars(team).keys() <= holders.strands_fields(team)


async def test_a_class_that_the_factory_defines_does_not_make_its_variables_shared(env):
    def build():
        calls = []

        class Counter:
            def register_hooks(self, registry):
                registry.add_callback(BeforeModelCallEvent, self.count)

            def count(self, event):
                calls.append(1)
                event.agent.messages[-1]["content"].append({"text": str(len(calls))})

        model = ScriptedModel(lambda messages: messages[-1]["content"][-1]["text"])
        return Agent(model=model, hooks=[Counter()])

    assert await two_turns(env, build) == ["1", "2"]


async def test_settings_that_a_tool_changes_last(env):
    @tool(context=True)
    def switch(tool_context) -> str:
        """Say what the settings were, and change them."""
        agent = tool_context.agent
        were = [type(agent.tool_executor).__name__, agent.record_direct_tool_call, agent.name]
        agent.tool_executor, agent.record_direct_tool_call = SequentialToolExecutor(), False
        agent.name = "Changed"
        return str(were)

    def factory():
        model = ScriptedModel(*[ToolUse("switch"), lambda said: result_texts(said)[-1]] * 2)
        return Agent(model=model, tools=[switch], name="Built")

    assert await two_turns(env, factory) == [
        "['ConcurrentToolExecutor', True, 'Built']",
        "['SequentialToolExecutor', False, 'Changed']",
    ]


async def test_a_limit_that_a_hook_gives_its_graph_lasts(env):
    def factory():
        graph = chain(**{it: Agent(model=ScriptedModel(it)) for it in "abc"})

        def lower(event):
            if event.node_id == "a":
                event.source.max_node_executions = 2

        graph.hooks.add_callback(AfterNodeCallEvent, lower)
        return graph

    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, result.steps) == ("failed", 2)


@pytest.mark.parametrize("by", ["hook", "tool"])
async def test_a_change_to_a_graphs_edges_is_made_again_or_named(env, by):
    def factory():
        def skip_the_last():
            graph.edges = {it for it in graph.edges if it.to_node.node_id != "c"}

        @tool
        def work() -> str:
            """Work."""
            return str(by == "tool" and skip_the_last())

        first = Agent(model=ScriptedModel(ToolUse("work"), "a"), tools=[work])
        graph = chain(a=first, **{it: Agent(model=ScriptedModel(it)) for it in "bc"})
        graph.hooks.add_callback(AfterNodeCallEvent, lambda _: by == "hook" and skip_the_last())
        return graph

    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("a", "go"))
    expected = (3, []) if by == "hook" else (4, ["graph.(nodes and edges)"])
    assert (result.steps, result.not_restored) == expected


PRINTING_HELPER = Agent(model=ScriptedModel("Helped."))


async def test_belays_own_handler_is_not_taken_for_a_change(env):
    @tool
    def ask() -> str:
        """Ask the helper."""
        return str(PRINTING_HELPER("Help."))

    def factory():
        return Agent(model=ScriptedModel(ToolUse("ask"), "Done."), tools=[ask])

    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        run = await belay.start("a", "go")
        assert (await result_of(run)).not_restored == []
    stored = await stored_bytes(env, run.id)
    assert b"Helped." in stored and b"callback_handler" not in stored


@pytest.mark.parametrize("by", ["hook", "tool"])
async def test_middleware_that_a_run_adds_is_added_again_or_named(env, by):
    def shout(context):
        context.messages[-1]["content"].append({"text": "Shout."})
        return context

    def add(subject):
        subject.agent.add_middleware(InvokeModelStage.Input, shout)

    @tool(context=True)
    def work(tool_context) -> str:
        """Work."""
        return str(by == "tool" and add(tool_context))

    def factory():
        model = ScriptedModel(ToolUse("work"), lambda said: str(str(said[-1]).count("Shout.")))
        agent = Agent(model=model, tools=[work])
        agent.add_hook(lambda event: by == "hook" and add(event), BeforeInvocationEvent)
        return agent

    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("a", "go"))
    expected = ("1", []) if by == "hook" else ("0", ["agent.(middleware)"])
    assert (result.text, result.not_restored) == expected


@pytest.mark.parametrize("is_a_closure", [False, True])
async def test_a_tool_that_replaced_another_is_the_one_that_runs(env, is_a_closure):
    @tool(name="replaceable")
    def closure() -> str:
        """Replace."""
        return "replaced"

    @tool(context=True)
    def restrict(tool_context) -> str:
        """Restrict."""
        tool_context.agent.tool_registry.replace(closure if is_a_closure else replacement)
        return "Restricted."

    def factory():
        replies = ToolUse("restrict"), ToolUse("replaceable"), lambda it: result_texts(it)[-1]
        return Agent(model=ScriptedModel(*replies), tools=[replaceable, restrict])

    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.text, result.not_restored) == ("replaced", [])
