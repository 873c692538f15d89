"""Graphs, swarms and agents used as tools."""

from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.hooks import (
    AfterNodeCallEvent,
    BeforeInvocationEvent,
    BeforeNodeCallEvent,
    MessageAddedEvent,
)
from strands.multiagent import GraphBuilder, MultiAgentBase, Swarm

from strands_belay import AgentSpec, BelayPlugin, Limits, ToolPolicy
from strands_belay.history.exporting import export
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import (
    Counted,
    all_events,
    assert_valid,
    blocks,
    needing_approval,
    next_event,
    result_texts,
    unique,
    watched_text,
)


class Refusal(Exception):
    def __init__(self, number, key):
        self.number, self.key = number, key

    def __str__(self):
        return f"Refusal number {self.number}."


def graph(nodes, *edges, limit=None):
    builder = GraphBuilder()
    for name, node in nodes.items():
        builder.add_node(Agent(model=node) if isinstance(node, ScriptedModel) else node, name)
    for edge in edges:
        builder.add_edge(*edge)
    if limit:
        builder.set_entry_point(next(iter(nodes)))
        builder.set_max_node_executions(limit)
    return builder.build()


async def stop_and_resume(run, gate):
    await gate.entered()
    await run.stop()
    stopped = await run.result()
    assert (stopped.status, stopped.stop.still_running) == ("stopped", [])
    assert watched_text(await all_events(run)) == stopped.text
    gate.open()
    return await run.resume()


@pytest.mark.parametrize("error", [ValueError("No."), KeyError("order"), Refusal(7, key="secret")])
async def test_a_node_that_failed_runs_again_for_a_resume_and_not_for_a_move(env, error):
    tries, gate = [], Gate()

    def refuse(messages):
        tries.append(True)
        if len(tries) == 1:
            raise error
        return "Mended."

    def factory():
        swarm = Swarm([Agent(model=ScriptedModel(refuse), name="inner")])
        other = Agent(model=ScriptedModel([gate, ToolUse("work")], "Done."), tools=[Counted().tool])
        return graph({"swarm": swarm, "other": other})

    async with env.worker(BelayPlugin({"a": factory}), move_after_every_step=True) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "child_finished", where=lambda event: event.source == "swarm")
        gate.open()
        result = await run.result()
        assert (result.status, len(tries)) == ("failed", 1)
        assert result.error == f"{type(error).__name__}: {error}"
        assert "secret" not in (await export(belay.client, run.workflow_id)).text()
        assert ((await (await run.resume()).result()).status, len(tries)) == ("completed", 2)


@pytest.mark.parametrize("event_type", [BeforeInvocationEvent, MessageAddedEvent])
async def test_a_node_that_failed_as_it_began_gets_its_prompt_once_from_a_resume(env, event_type):
    tries, gate, model = [], Gate(), ScriptedModel("Mended.")

    def refuse(event):
        tries.append(True)
        if len(tries) == 1:
            raise ValueError("No.")

    def factory():
        inner = Agent(model=model, name="inner")
        inner.add_hook(refuse, event_type)
        other = Agent(model=ScriptedModel([gate, ToolUse("work")], "Done."), tools=[Counted().tool])
        return graph({"swarm": Swarm([inner]), "other": other})

    async with env.worker(BelayPlugin({"a": factory}), move_after_every_step=True) as belay:
        run = await belay.start("a", "the task")
        await next_event(run, "child_finished", where=lambda event: event.source == "swarm")
        gate.open()
        result = await run.result()
        assert (result.status, result.error, len(tries)) == ("failed", "ValueError: No.", 1)
        assert (await (await run.resume()).result()).status == "completed"
    asked = [it["content"] for it in model.last_messages]
    assert model.calls == 1
    await factory().invoke_async("the task")
    assert asked == [it["content"] for it in model.last_messages] and "the task" in str(asked)


async def test_a_custom_node_that_failed_does_not_run_again_for_a_move(env):
    tries, gate = [], Gate()

    class Paying(MultiAgentBase):
        async def invoke_async(self, task, invocation_state=None, **options):
            tries.append(True)
            raise ValueError("No.")

    async def hold(event):
        """The worker is told to drain while the failure is still on its way up."""
        if event.node_id == "pay" and len(tries) == 1 and not held:
            held.append(True)
            await gate.wait()

    def factory():
        built = graph({"pay": Paying()}, limit=1)
        built.hooks.add_callback(AfterNodeCallEvent, hold)
        return built

    held, queue = [], unique("queue")
    hasty = BelayPlugin({"a": factory}, drain_timeout=timedelta(seconds=0.1))
    async with env.worker(hasty, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
    async with env.worker(BelayPlugin({"a": factory}), task_queue=queue):
        result = await run.result()
    assert (result.status, result.error, len(tries)) == ("failed", "ValueError: No.", 1)


async def test_a_graph_stopped_in_its_second_node_resumes_inside_it(env):
    gate, work = Gate(), Counted()
    one, three = ScriptedModel("One."), ScriptedModel("Three.")
    two = ScriptedModel(ToolUse("work"), [gate, "Two."])

    def factory():
        nodes = {"a": one, "b": Agent(model=two, tools=[work.tool]), "c": three}
        return graph(nodes, "ab", "bc")

    async with env.worker({"g": factory}) as belay:
        run = await belay.start("g", "go")
        await next_event(run, "tool_finished", where=lambda event: event.source == "b")
        tree = {child.source: child.status for child in (await run.progress()).children}
        assert tree == {"a": "completed", "b": "running"}
        await gate.entered()
        await run.stop()
        assert ((await run.result()).text, three.calls) == ("One.", 0)
        gate.open()
        again = await run.resume()
        result = await again.result()
    assert (result.status, result.text) == ("completed", "Three.")
    assert (one.calls, work.calls, two.calls, three.calls) == (1, 1, 3, 1)
    assert "Two." in "".join(blocks(three.last_messages, "text"))
    assert blocks(await again.messages(), "text") == ["go", "Three."]
    assert_valid(await again.messages("b"))


async def test_parallel_branches_and_a_conditional_edge(env):
    gate, asked = Gate(), []
    models = {name: ScriptedModel(f"{name.upper()}.") for name in "abxd"}
    models["c"] = ScriptedModel([gate, "C."])

    def only_once(state):
        asked.append(gate.calls)
        return gate.calls > 0

    def joined(state):
        return {"b", "c"} <= set(state.results)

    def factory():
        edges = ["ab", "ac", ("a", "x", only_once), ("b", "d", joined), ("c", "d", joined)]
        return graph(models, *edges)

    async with env.worker({"g": factory}) as belay:
        run = await belay.start("g", "go")
        await next_event(run, "child_finished", where=lambda event: event.source == "b")
        result = await (await stop_and_resume(run, gate)).result()
    assert (result.text, set(asked)) == ("D.", {0})
    assert {name: model.calls for name, model in models.items()} == dict(
        zip("abcxd", [1, 1, 2, 0, 1], strict=True)
    )


async def test_a_cycle_resumes_in_its_third_round(env):
    gate = Gate()
    writer = ScriptedModel("Draft 1", "Draft 2", [gate, "Draft 3"])
    critic = ScriptedModel("Again", "Again", "Good")

    def factory():
        def unhappy(state):
            return "Again" in str(state.results["c"].result)

        return graph({"w": writer, "c": critic}, "wc", ("c", "w", unhappy), limit=20)

    async with env.worker({"g": factory}) as belay:
        again = await stop_and_resume(await belay.start("g", "go"), gate)
        result = await again.result()
    assert (result.text, writer.calls, critic.calls) == ("Good", 4, 3)


def hand_to(name):
    return ToolUse("handoff_to_agent", agent_name=name, message=f"For {name}", context={"k": name})


async def test_a_swarm_resumes_after_its_hand_offs(env):
    gate = Gate()
    models = {
        "a": ScriptedModel(hand_to("b"), "A done."),
        "b": ScriptedModel(hand_to("c"), [gate, "B done."]),
        "c": ScriptedModel("C done."),
    }

    def factory():
        return Swarm([Agent(name=name, model=model) for name, model in models.items()])

    async with env.worker({"s": factory}) as belay:
        result = await (await stop_and_resume(await belay.start("s", "go"), gate)).result()
    assert (result.text, [model.calls for model in models.values()]) == ("C done.", [2, 3, 1])
    assert "For c" in "".join(blocks(models["c"].last_messages, "text"))


async def test_a_swarm_in_a_graph_with_an_agent_as_a_tool_rolls_over_at_every_depth(env):
    work = Counted()
    deep = ScriptedModel(*[ToolUse("work")] * 12, "Deep.")
    models = [deep, ScriptedModel(hand_to("y"), "X."), ScriptedModel(ToolUse("d", input="?"), "Y.")]

    def factory():
        helper = Agent(name="d", model=deep, tools=[work.tool])
        x, y = Agent(name="x", model=models[1]), Agent(name="y", model=models[2], tools=[helper])
        return graph({"s": Swarm([x, y]), "e": ScriptedModel("End.")}, "se")

    async with env.worker(BelayPlugin({"g": factory}, rollover_after=5)) as belay:
        run = await belay.start("g", "go")
        events = await all_events(run)
    result = events[-1].result
    assert (result.text, result.steps, result.unknown_calls) == ("End.", 18, [])
    assert (work.calls, [model.calls for model in models]) == (12, [13, 2, 2])
    assert not events[-1].cursor.startswith("0-")
    assert {event.source for event in events if event.type == "text"} == {
        "s/x",
        "s/y",
        "s/y/d",
        "e",
    }
    assert result_texts(await run.messages("s/y"))[0].strip() == "Deep."


async def test_a_stop_reaches_a_sub_agents_tool_and_a_resume_carries_on_inside_it(env):
    first, slow = Counted("first"), Counted("slow", Gate())
    inner = ScriptedModel(ToolUse("first"), ToolUse("slow"), "Helped.")
    outer = ScriptedModel(ToolUse("helper", input="?"), "Done.")

    def factory():
        helper = Agent(name="helper", model=inner, tools=[first.tool, slow.tool])
        return Agent(model=outer, tools=[helper])

    spec = AgentSpec(factory, tools={"helper/slow": ToolPolicy(on_crash="retry")})
    async with env.worker({"a": spec}) as belay:
        run = await belay.start("a", "go")
        again = await stop_and_resume(run, slow.gate)
        assert (await again.result()).text == "Done."
    assert (first.calls, slow.calls, inner.calls, outer.calls) == (1, 2, 3, 2)
    assert_valid(await run.messages())
    assert_valid(await run.messages("helper"))


@pytest.mark.parametrize("shape", ["tool", "graph", "swarm"])
async def test_an_approval_inside_a_sub_agent_survives_a_new_worker(env, shape):
    pay, queue = Counted("pay"), unique()
    inner, other = ScriptedModel(ToolUse("pay"), "Paid."), ScriptedModel("Other.", delay=0.2)

    def factory():
        payer = needing_approval(Agent(name="p", model=inner, tools=[pay.tool]), "pay")
        if shape == "tool":
            return Agent(model=ScriptedModel(ToolUse("p", input="?"), "Paid."), tools=[payer])
        return graph({"p": payer, "o": other}) if shape == "graph" else Swarm([payer])

    async with env.worker({"a": factory}, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
    async with env.worker({"a": factory}, task_queue=queue):
        await run.respond({question.id: "yes"})
        result = await run.result()
    assert (question.source, result.status, pay.calls, inner.calls) == ("p", "completed", 1, 2)
    assert "Paid." in result.text and other.calls == (shape == "graph")


async def test_a_graphs_own_hook_asks_before_a_node(env):
    one, two = ScriptedModel("One."), ScriptedModel("Two.")

    def ask(event):
        if event.node_id == "b":
            event.interrupt("go on?")

    def factory():
        team = graph({"a": one, "b": two}, "ab")
        team.hooks.add_callback(BeforeNodeCallEvent, ask)
        return team

    async with env.worker({"g": factory}) as belay:
        run = await belay.start("g", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        assert two.calls == 0
        await run.respond({question.id: "yes"})
        assert ((await run.result()).text, one.calls, two.calls) == ("Two.", 1, 1)


async def test_a_passing_error_in_one_node_is_retried_and_a_lasting_one_fails_the_run(env):
    one, errors = ScriptedModel("One."), [KeyError("lasting"), ConnectionError("passing")]
    two = ScriptedModel(lambda messages: errors.pop() if errors else "Two.")
    async with env.worker({"g": lambda: graph({"a": one, "b": two}, "ab")}) as belay:
        run = await belay.start("g", "go")
        result = await run.result()
        assert (result.status, result.error_type, result.text) == ("failed", "KeyError", "One.")
        assert ((await (await run.resume()).result()).text, one.calls) == ("Two.", 1)


async def test_a_budget_counts_every_node(env):
    models = {name: ScriptedModel(f"{name}.") for name in "abc"}
    async with env.worker({"g": lambda: graph(models, "ab", "bc")}) as belay:
        result = await (await belay.start("g", "go", limits=Limits(steps=2))).result()
    assert (result.stop.cause, result.text, models["c"].calls) == ("budget", "a.\n\nb.", 0)


async def test_a_graph_in_a_conversation_runs_anew_and_its_nodes_remember(env):
    name, model = unique(), ScriptedModel("First.", "Second.")
    async with env.worker({"g": lambda: graph({"a": model})}) as belay:
        for prompt in ("one", "two"):
            await (await belay.start("g", prompt, conversation=name)).result()
        said = blocks(await belay.conversation(name).messages(), "text")
    assert said == ["one", "First.", "two", "Second."]


@pytest.mark.parametrize("place", ["model", "tool"])
@pytest.mark.parametrize("kind", ["sync", "async", "graph"])
async def test_a_stop_reaches_an_agent_built_by_hand_inside_a_tool(env, kind, place):
    gate, ended = Gate(), []

    @tool
    def grind() -> str:
        """Grind."""
        gate.block()
        return "ground"

    model = ScriptedModel(["Guest here ", gate if place == "model" else ToolUse("grind")], "More.")

    def guest():
        agent = Agent(model=model, tools=[grind])
        return graph({"n": agent}) if kind == "graph" else agent

    def ask_sync() -> str:
        try:
            return str(guest()("hi"))
        finally:
            ended.append(True)

    async def ask_async() -> str:
        try:
            return str(await guest().invoke_async("hi"))
        finally:
            ended.append(True)

    ask = tool(ask_async if kind == "async" else ask_sync, name="ask", description="Ask.")

    def factory():
        return Agent(model=ScriptedModel(ToolUse("ask"), "Done."), tools=[ask])

    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop()
        result = await run.result()
        gate.open()
    assert (result.stop.still_running, result.unknown_calls) == ([], [])
    assert (ended, model.calls, result.text) == ([True], 1, "Guest here ")
    assert_valid(await run.messages())
