"""Each run has its own copy of an agent, a graph or a swarm that it did not build."""

import asyncio
import functools

import pytest
from strands import Agent, ToolContext, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import BeforeModelCallEvent
from strands.multiagent import Swarm

from strands_belay import AgentSpec, BelayPlugin, InvalidRequestError, ToolPolicy
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import chain, result_of
from tests.programs.support import Work, text
from tests.support import all_events, result_texts, said, stored_bytes, unique


def last_result(messages):
    return result_texts(messages)[-1]


async def answers(belay, *prompts, **options):
    runs = [await belay.start("a", prompt, **options) for prompt in prompts]
    results = await asyncio.gather(*map(result_of, runs))
    assert all(result.status == "completed" for result in results), results
    return [result.text for result in results]


@pytest.mark.parametrize(
    "wrap",
    [lambda it: it, lambda it: lambda: it, lambda it: chain(only=it), lambda it: Swarm([it])],
    ids=["agent", "factory of one agent", "graph", "swarm"],
)
async def test_runs_of_one_object_overlap_and_see_nothing_of_each_other(env, wrap):
    gate = Gate()
    agent = Work().agent(uses_tool=True, before=lambda asked: [gate])
    async with env.worker({"a": wrap(agent)}, move_after_every_step=True) as belay:
        running = asyncio.create_task(answers(belay, "apple", "berry"))
        await gate.entered(2)
        gate.open()
        texts = [*await running, *await answers(belay, "cherry")]
    fruits = ["apple", "berry", "cherry"]
    assert [[it for it in fruits if it in each] for each in texts] == [[it] for it in fruits]
    assert agent.messages == []


async def test_a_run_starts_from_the_object_as_it_was_when_the_plugin_was_made(env):
    agent = Work().agent()
    await agent.invoke_async("before")
    plugin = BelayPlugin({"a": agent})
    await agent.invoke_async("after")
    async with env.worker(plugin) as belay:
        assert await answers(belay, "run") == ["agent(before+run)"]
    assert said(agent.messages) == ["before", "after"]


async def test_a_tool_that_names_the_object_reaches_the_runs_copy(env):
    @tool
    def remember(word: str) -> str:
        """Remember a word."""
        agent.state.set("words", [*agent.state.get("words"), word])
        return f"{agent.state.get('words')} {said(agent.messages)}"

    model = ScriptedModel(lambda it: ToolUse("remember", word=said(it)[0]), last_result)
    agent = Agent(model=model, tools=[remember], state={"words": []})
    async with env.worker({"a": agent}) as belay:
        assert await answers(belay, "x", "y") == ["['x'] ['x']", "['y'] ['y']"]
    assert agent.state.get() == {"words": []}


async def test_hook_providers_and_conversation_managers_are_copied(env):
    class AtMostTwoCalls:
        def __init__(self):
            self.calls = 0

        def register_hooks(self, registry):
            registry.add_callback(BeforeModelCallEvent, self.count)

        def count(self, event):
            self.calls += 1
            assert self.calls <= 2

    limit, window = AtMostTwoCalls(), SlidingWindowConversationManager(window_size=1)
    agent = Work().agent(uses_tool=True, hooks=[limit], conversation_manager=window)
    async with env.worker({"a": agent}) as belay:
        assert await answers(belay, "x", "y") == ["agent(x)", "agent(y)"]
    assert (limit.calls, window.removed_message_count) == (0, 0)


def test_an_object_that_cannot_be_kept_apart_is_refused_with_the_factory_to_write():
    class Numbering:
        def __init__(self):
            self.numbers = (n for n in range(9))

        def register_hooks(self, registry):
            registry.add_callback(BeforeModelCallEvent, lambda event: next(self.numbers))

    with pytest.raises(InvalidRequestError, match=r"(?s)its generator cannot be copied.*def build"):
        BelayPlugin({"a": Work().agent(hooks=[Numbering()])})


def boss_of(get_helper):
    @tool
    def ask(question: str) -> str:
        """Ask the helper."""
        return text(get_helper()(question))

    def reply(messages):
        results = result_texts(messages)
        is_done = len(results) == 2 * len(said(messages))
        return results[-1] if is_done else ToolUse("ask", question=said(messages)[-1])

    return lambda: Agent(model=ScriptedModel(reply), tools=[ask])


async def test_a_module_level_helper_keeps_each_runs_messages_apart_and_through_moves(env):
    helper, name = Work().agent("helper"), unique()
    async with env.worker({"a": boss_of(lambda: helper)}, move_after_every_step=True) as belay:
        assert await answers(belay, "x", "y") == ["helper(x+x)", "helper(y+y)"]
        assert await answers(belay, "p", conversation=name) == ["helper(p+p)"]
        assert await answers(belay, "q", conversation=name) == ["helper(p+p+q+q)"]
    assert helper.messages == []


async def test_a_helper_that_one_run_built_and_cached_shows_the_next_nothing(env):
    async with env.worker({"a": boss_of(functools.cache(Work().agent))}) as belay:
        assert await answers(belay, "x") == ["agent(x+x)"]
        assert await answers(belay, "y") == ["agent(y+y)"]


async def test_a_shared_sub_agent_tool_serves_overlapping_runs(env):
    gate = Gate()
    helper = Work().agent("helper", before=lambda asked: [gate]).as_tool()
    model = ScriptedModel(lambda it: ToolUse("helper", input=said(it)[0]), last_result)
    async with env.worker({"a": lambda: Agent(model=model, tools=[helper])}) as belay:
        running = asyncio.create_task(answers(belay, "x", "y"))
        await gate.entered(2)
        gate.open()
        assert [it.strip() for it in await running] == ["helper(x)", "helper(y)"]


def test_a_policy_for_a_tool_that_an_object_lacks_is_refused_at_the_start():
    spec = AgentSpec(Work().agent(uses_tool=True), tools={"akt": ToolPolicy()})
    with pytest.raises(InvalidRequestError, match="Did you mean 'act'"):
        BelayPlugin({"a": spec})


async def test_invocation_state_reaches_tools_in_each_attempt_and_is_never_stored(env):
    @tool(context=True)
    def whoami(tool_context: ToolContext) -> str:
        """Say who is asking."""
        state = tool_context.invocation_state
        return f"{state['user']} {len(state['key'])}"

    def build():
        return chain(
            only=Agent(model=ScriptedModel(ToolUse("whoami"), last_result), tools=[whoami])
        )

    spec = AgentSpec(build, invocation_state=lambda run: {"key": "hunter2", **run.context})
    async with env.worker({"a": spec}, move_after_every_step=True) as belay:
        run = await belay.start("a", "go", context={"user": "ada"})
        assert (await result_of(run)).text == "ada 7"
    assert b"hunter2" not in await stored_bytes(env, run.id)


async def test_a_prompt_may_be_a_list_of_messages(env):
    roles = ["user", "assistant", "user"]
    prompt = [{"role": role, "content": [{"text": str(n)}]} for n, role in enumerate(roles)]
    async with env.worker({"a": Work().agent(uses_tool=True)}, move_after_every_step=True) as belay:
        assert await answers(belay, prompt) == ["agent(0+2)"]


async def test_a_generator_tools_yields_are_progress_events(env):
    seen = Gate()

    @tool
    async def copy():
        """Copy the files."""
        yield "half way"
        await seen.wait()
        yield "all copied"

    agent = Agent(model=ScriptedModel(ToolUse("copy"), last_result), tools=[copy])
    async with env.worker({"a": agent}) as belay:
        run = await belay.start("a", "go")
        async for event in run.events():
            if event.type == "tool_progress":
                seen.open()
        progress = [it.tool.message for it in await all_events(run) if it.type == "tool_progress"]
        assert (progress[0], (await run.result()).text) == ("half way", "all copied")


class Prefixing(Agent):
    def __call__(self, prompt=None, **options):
        return super().__call__(f"please {prompt}", **options)


class Reviewing(Agent):
    async def invoke_async(self, prompt=None, **options):
        await super().invoke_async(prompt, **options)
        return await super().invoke_async("check", **options)


class Filtering(Agent):
    async def stream_async(self, prompt=None, **options):
        async for event in super().stream_async(prompt.upper(), **options):
            yield event


@pytest.mark.parametrize("kind", [Prefixing, Reviewing, Filtering])
async def test_a_subclasss_override_runs_as_in_plain_strands(env, kind):
    plain, moved = Work(), Work()
    oracle, agent = (work.agent(uses_tool=True, kind=kind) for work in (plain, moved))
    expected = [text(await asyncio.to_thread(oracle, prompt)) for prompt in "xy"]
    async with env.worker({"a": agent}, move_after_every_step=True) as belay:
        name = unique()
        assert [(await answers(belay, it, conversation=name))[0] for it in "xy"] == expected
    assert (moved.requests, moved.effects) == (plain.requests, plain.effects)
