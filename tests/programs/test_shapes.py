"""Programs in the shapes that people write do what plain Strands does, with a move at each step."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.pool import ThreadPool

import pytest
from pydantic import BaseModel
from strands import Agent, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import MessageAddedEvent
from strands.multiagent import Swarm

from strands_belay import RunContext, once
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import chain, result_of
from tests.programs.support import Work, assert_same_as_plain, run_program, serving, text
from tests.support import all_events, needing_approval, watched_text

SHAPES = []


def shape(build):
    SHAPES.append(build)
    return build


class Verdict(BaseModel):
    score: int


@shape
def sequence_of_module_level_agents(work):
    first, second = work.agent("first", uses_tool=True), work.agent("second")
    return lambda prompt: text(second(text(first(prompt))))


@shape
def loop_on_one_agent(work):
    agent = work.agent(uses_tool=True)
    return lambda prompt: [text(agent(prompt)) for _ in range(3)] + [len(agent.messages)]


@shape
def loop_of_new_agents_with_the_same_prompt(work):
    return lambda prompt: [text(work.agent(uses_tool=True)(prompt)) for _ in range(3)]


def redact(event):
    """It edits one block in place, puts another first, and drops the last."""
    if (content := event.message["content"])[0].get("text") == "card 4242":
        content[0]["text"] = "card ****"
        content[:] = [{"text": "Redacted."}, *content[:-1]]


@shape
def blocks_that_a_hook_redacts_before_another_agent_gets_them(work):
    def program(prompt):
        card, note, first = {"text": "card 4242"}, {"text": "note"}, work.agent(uses_tool=True)
        first.add_hook(redact, MessageAddedEvent)
        replies = [text(first(blocks := [card, note, {"text": "last"}]))]
        replies += [text(work.agent("second", uses_tool=True)([note, card]))]
        blocks.append({"text": "added later"})
        return [*replies, text(first("again")), card, blocks]

    return program


@shape
def messages_that_a_hook_redacts_and_the_agent_then_forgets(work):
    def program(prompt):
        manager = SlidingWindowConversationManager(window_size=0)
        first = work.agent(uses_tool=True, conversation_manager=manager)
        first.add_hook(redact, MessageAddedEvent)
        first(history := [{"role": "user", "content": [{"text": "card 4242"}, {"text": "last"}]}])
        return text(work.agent("second", uses_tool=True)(history[0]["content"]))

    return program


@shape
def calls_that_begin_together_with_blocks_that_one_redacts(work):
    async def program(prompt):
        blocks, first = [{"text": "card 4242"}, {"text": "last"}], work.agent(uses_tool=True)
        first.add_hook(redact, MessageAddedEvent)
        second = Agent(model=ScriptedModel(ToolUse("missing"), "Done."))
        await asyncio.gather(first.invoke_async(blocks), second.invoke_async(blocks))
        return text(await work.agent("third", uses_tool=True).invoke_async(blocks))

    return program


@shape
def history_that_the_program_edits(work):
    agent = work.agent(uses_tool=True)

    def program(prompt):
        agent("one")
        agent.messages.clear()
        agent.state.set("seen", 1)
        agent("two")
        agent.system_prompt = "Be brief."
        return [text(agent("three")), agent.state.get(), agent.system_prompt]

    return program


@shape
def gathered(work):
    async def program(prompt):
        calls = [work.agent(uses_tool=True).invoke_async(topic) for topic in "abc"]
        parts = [text(result) for result in await asyncio.gather(*calls)]
        return text(await work.agent("editor").invoke_async(" ".join(parts)))

    return program


@shape
def task_group_of_chains(work):
    async def two_calls(topic):
        draft = await work.agent("writer").invoke_async(topic)
        return text(await work.agent("editor", uses_tool=True).invoke_async(text(draft)))

    async def program(prompt):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(two_calls(topic)) for topic in "abc"]
        return [task.result() for task in tasks]

    return program


@shape
def thread_pool_with_fewer_threads_than_jobs(work):
    def program(prompt):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda it: text(work.agent(uses_tool=True)(it)), "abcd"))

    return program


@shape
def results_as_they_complete(work):
    def program(prompt):
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(work.agent(uses_tool=True), topic) for topic in "abc"]
            return sorted(text(job.result()) for job in as_completed(jobs))

    return program


@shape
def multiprocessing_thread_pool(work):
    def program(prompt):
        with ThreadPool(2) as pool:
            return pool.map(lambda it: text(work.agent(uses_tool=True)(it)), "abc")

    return program


@shape
def bare_threads(work):
    def program(prompt):
        found = {}

        def ask(topic):
            found[topic] = text(work.agent(uses_tool=True)(topic))

        threads = [threading.Thread(target=ask, args=[topic]) for topic in "ab"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return found

    return program


@shape
def sync_calls_in_threads_of_an_async_program(work):
    async def program(prompt):
        calls = [asyncio.to_thread(work.agent(uses_tool=True), topic) for topic in "ab"]
        return [text(result) for result in await asyncio.gather(*calls)]

    return program


@shape
def its_own_event_loop(work):
    async def main(prompt):
        return text(await work.agent(uses_tool=True).invoke_async(prompt))

    return lambda prompt: asyncio.run(main(prompt)) + asyncio.run(main("again"))


@shape
def structured_output_for_one_call(work):
    judge = Agent(model=ScriptedModel(ToolUse("Verdict", score=7)), callback_handler=None)

    def program(prompt):
        verdict = judge(prompt, structured_output_model=Verdict).structured_output
        return [type(verdict).__name__, text(work.agent(uses_tool=True)(f"{verdict.score}"))]

    return program


@shape
def text_built_from_a_stream(work):
    async def program(prompt):
        events = work.agent("first", uses_tool=True).stream_async(prompt)
        draft = "".join([event["data"] async for event in events if "data" in event])
        return text(await work.agent("second", uses_tool=True).invoke_async(draft))

    return program


@shape
def graph_and_swarm(work):
    def program(prompt):
        graph = chain(a=work.agent("a", uses_tool=True), b=work.agent("b"))
        found = graph(prompt)
        swarmed = Swarm([work.agent("c")])(text(found.results["b"].result))
        order = [node.node_id for node in found.execution_order]
        return [order, text(work.agent("d")(text(swarmed.results["c"].result)))]

    return program


@shape
def sub_agent_as_a_tool(work):
    helper = work.agent("helper", uses_tool=True)
    model = ScriptedModel(ToolUse("helper", input="help"), "helped")
    boss = Agent(model=model, tools=[helper.as_tool()], callback_handler=None)
    return lambda prompt: text(work.agent(uses_tool=True)(text(boss(prompt))))


@shape
def direct_tool_call(work):
    agent = work.agent(uses_tool=True)

    def program(prompt):
        status = agent.tool.act(what="directly")["status"]
        return [status, len(agent.messages), text(work.agent("next", uses_tool=True)(prompt))]

    return program


@shape
def error_that_the_program_catches(work):
    broken = work.agent("broken", before=lambda asked: [KeyError("no such model")])

    def program(prompt):
        try:
            return text(broken(prompt))
        except Exception as error:
            return text(work.agent("fallback", uses_tool=True)(type(error).__name__))

    return program


@shape
def helper_that_the_program_builds_for_its_tools(work):
    def program(prompt):
        helper = work.agent("helper", uses_tool=True)

        @tool
        def consult(question: str) -> str:
            """Ask the helper."""
            return text(helper(question))

        def manager(*questions):
            uses = [ToolUse("consult", question=it) for it in questions]
            return Agent(model=ScriptedModel(*uses, "Done."), tools=[consult])(prompt)

        manager("a", "b")
        counts = [len(helper.messages), text(helper("c"))]
        counts.append(once(lambda: text(helper("d")))())
        manager("e")
        return [*counts, text(helper("f")), len(helper.messages)]

    return program


@shape
def usage_of_a_replayed_call(work):
    def program(prompt):
        result = work.agent("first", uses_tool=True)(prompt)
        work.agent("second", uses_tool=True)(prompt)
        return [result.stop_reason, result.metrics.accumulated_usage["totalTokens"]]

    return program


@pytest.mark.parametrize("build", SHAPES, ids=lambda build: build.__name__)
async def test_a_move_after_every_step_changes_nothing(env, build):
    await assert_same_as_plain(env, build)


async def test_a_program_may_take_the_run_context(env):
    def program(prompt, run: RunContext):
        return {"prompt": prompt, "user": run.context["user"]}

    async with serving(env, program) as belay:
        result = await result_of(await belay.start("program", "hi", context={"user": "ada"}))
    assert (result.text, result.output) == ("", {"prompt": "hi", "user": "ada"})


async def test_a_generator_streams_its_text(env):
    def program(prompt):
        yield "One, "
        yield "two."

    async with serving(env, program) as belay:
        run = await belay.start("program", "go")
        assert watched_text(await all_events(run)) == (await run.result()).text == "One, two."


async def test_an_async_generator_of_an_agents_events_ends_with_its_answer(env):
    work = Work()
    agent = work.agent(uses_tool=True)

    async def program(prompt):
        async for event in agent.stream_async(prompt):
            yield event

    result = await run_program(env, program)
    assert (result.text, work.effects) == ("agent(go)", ["go"])


async def test_an_interrupt_makes_the_run_wait_and_the_call_returns_once_it_is_answered(env):
    work = Work()

    def program(prompt):
        first = work.agent("first", uses_tool=True)("before")
        paid = needing_approval(work.agent("payer", uses_tool=True), "act")(text(first))
        return [paid.stop_reason, text(paid)]

    result = await run_program(env, program, moves=False)
    assert result.output == ["end_turn", "payer(first(before))"]
    assert work.effects == ["before", "first(before)"]


@pytest.mark.parametrize(
    ("value", "named"),
    [({1, 2}, "set"), ({"file": object()}, "object"), (float("nan"), "float"), (b"x", "bytes")],
)
async def test_a_value_that_json_cannot_hold_fails_the_run_and_keeps_its_work(env, value, named):
    work = Work()

    def program(prompt):
        work.agent()(prompt)
        return value

    async with serving(env, program) as belay:
        run = await belay.start("program", "go")
        result = await result_of(run)
        texts = [event.text for event in await all_events(run) if event.type == "text"]
    assert result.status == "failed"
    assert named in result.error
    assert ("".join(texts), len(work.requests)) == ("agent(go)", 1)


async def test_a_pydantic_model_becomes_the_output(env):
    assert (await run_program(env, lambda prompt: Verdict(score=3))).output == {"score": 3}
