"""Large messages, long runs and the limits on both."""

import asyncio
import base64
import random
from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.agent.conversation_manager import (
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from strands.types.exceptions import ContextWindowOverflowException

from strands_belay import (
    AgentSpec,
    Belay,
    BelayPlugin,
    NotFoundError,
    TooLargeError,
    report_progress,
)
from strands_belay.engine.attempt import journal
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.converters import storing
from tests.support import (
    Counted,
    all_events,
    assert_valid,
    blocks,
    eventually,
    expire,
    next_event,
    own_worker,
    result_texts,
    scripted,
    segments,
    sized,
    stored_bytes,
    unique,
    watched_text,
)

MB = 1_000_000
ROLES = ("user", "assistant")
pytestmark = pytest.mark.filterwarnings("ignore:The conversation_manager parameter")


def noise(size, seed=0):
    """Text that compression cannot shrink by much."""
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


@tool
def fetch(size: int, seed: int = 0) -> str:
    """Fetch."""
    return noise(size, seed)


def counting(steps, **options):
    """Counts on from its last result, so it goes wrong if a trimmed context is restored wrongly."""

    @tool
    async def count(n: int) -> int:
        """Count."""
        factory.counted.append(n)
        return n

    def reply(messages):
        last = int((result_texts(messages[-1:]) or [0])[0])
        factory.contexts.append(len(messages))
        return ToolUse("count", n=last + 1) if last < steps else "Done."

    def factory():
        made = {name: make() for name, make in options.items()}
        return Agent(model=ScriptedModel(reply), tools=[count], **made)

    factory.counted, factory.contexts = [], []
    return factory


async def test_a_large_conversation_and_100_more_steps_are_stored_once(env):
    script = [ToolUse("fetch", size=2000, seed=n) for n in range(100)]
    async with env.worker({"a": scripted(*script, "Done.", tools=[fetch])}) as belay:
        run = await belay.start("a", noise(800_000))
        assert (await run.result()).steps == 101
    assert len(await stored_bytes(env, run.id)) < 1.5 * MB


@pytest.mark.slow
async def test_large_state_rolls_over_and_outlives_its_earlier_segments(env):
    prompt, gate = noise(3 * MB), Gate()
    script = [ToolUse("fetch", size=5 * MB), *[ToolUse("fetch", size=8)] * 6, [gate, "Done."]]
    factory = scripted(*script, tools=[fetch], context_manager=False)
    async with env.worker(BelayPlugin({"a": factory}, rollover_after=5)) as belay:
        run = await belay.start("a", prompt)
        await gate.entered()
        first = await next_event(run, "started")
        *earlier, _ = await segments(env, run.id)
        for history in earlier:
            await expire(env, run.id, history.run_id)
        gate.open()
        assert earlier and (await run.result()).text == "Done."
    messages = await run.messages()
    assert (blocks(messages, "text")[0], result_texts(messages)[0]) == (prompt, noise(5 * MB))
    assert (await all_events(run))[-1].type == "finished"
    with pytest.raises(NotFoundError, match="retention"):
        await all_events(run, after=first.cursor)


async def test_an_answer_too_large_for_a_workflow_result_is_whole_in_the_client(env):
    answer, name = noise(3 * MB), unique()
    async with env.worker({"a": scripted(answer, "Short.")}) as belay:
        assert (await (await belay.start("a", "go", conversation=name)).result()).text == answer
        await (await belay.start("a", "more", conversation=name)).result()
        said = blocks(await belay.conversation(name).messages(), "text")
    assert said == ["go", answer, "more", "Short."]


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ([13 * 2**20], "it is 13.1 MiB, over the limit of 10 MiB"),
        ([8 * MB] * 3, "the conversation has no room left for it"),
    ],
)
async def test_a_result_past_a_limit_is_told_as_too_large_and_the_run_goes_on(env, sizes, reason):
    script = [ToolUse("fetch", size=size) for size in sizes]
    factory = scripted(*script, "Done.", tools=[fetch])
    async with env.worker({"a": factory}) as belay:
        result = await (run := await belay.start("a", "go")).result()
    *given, told = result_texts(await run.messages())
    assert (result.text, [len(it) for it in given]) == ("Done.", sizes[:-1])
    assert reason in told and told == result_texts(factory.model.last_messages)[-1]


@pytest.mark.parametrize("place", ["state", "messages"])
async def test_past_a_limit_there_is_one_error_and_the_work_stays_readable(env, place):
    @tool(context=True)
    def hoard(tool_context) -> str:
        """Hoard."""
        agent = tool_context.agent
        if place == "state":
            agent.state.set("note", "small")
            agent.state.set("corpus", "x" * 21 * 2**20)
        else:
            said = [{"role": role, "content": [{"text": "x" * 6 * MB}]} for role in ROLES * 2]
            agent.messages[:0] = said
        return "kept"

    factory = scripted(["Hoarding. ", ToolUse("hoard")], "Done.", tools=[hoard])
    async with env.worker({"a": factory}) as belay:
        result = await (run := await belay.start("a", "go")).result()
    cause = "agent.state of 'Strands Agents', whose largest key is 'corpus', the run holds 21.1 MiB"
    assert (cause if place == "state" else "The live conversation is 22.9 MiB") in result.error
    assert "ExternalStorage" in result.error and ("trims" in result.error) == (place != "state")
    assert (result.steps, (await run.progress()).attempt) == (1, 1)
    assert result.text.startswith("Hoarding.")
    assert_valid(await run.messages())


async def test_a_prompt_past_the_limit_is_refused(env):
    with pytest.raises(TooLargeError, match=r"The prompt is 10\.5 MiB"):
        await Belay(env.client).start("a", "x" * 11 * MB)


async def test_external_storage_lifts_the_limits(env, tmp_path):
    plugin = BelayPlugin({"a": scripted(ToolUse("fetch", size=12 * MB), "Done.", tools=[fetch])})
    async with own_worker(env, plugin, {"data_converter": storing(tmp_path)}) as belay:
        run = await belay.start("a", noise(12 * MB, 1))
        assert (await run.result()).text == "Done."
        assert result_texts(await run.messages()) == [noise(12 * MB)]
    assert len(await stored_bytes(env, run.id)) < MB


@pytest.mark.slow
async def test_a_run_passes_strands_recursion_limit_and_rolls_over_with_a_trimmed_context(env):
    def window():
        return SlidingWindowConversationManager(window_size=10, per_turn=True)

    factory = counting(600, conversation_manager=window)
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        events = await all_events(run)
        middle = len(events) // 2
        assert await all_events(run, after=events[middle].cursor) == events[middle + 1 :]
    assert (events[-1].result.text, factory.counted) == ("Done.", list(range(1, 601)))
    assert [event.step for event in events if event.type == "step"] == list(range(1, 602))
    assert max(factory.contexts) <= 12 and len(await segments(env, run.id)) > 1


@pytest.mark.parametrize("kind", ["summarizing", "context manager"])
async def test_a_summary_is_restored_in_place_of_what_it_replaced(env, kind):
    work, contexts = Counted(), []

    def reply(messages):
        if len(messages) > 12:
            return ContextWindowOverflowException("too long")
        contexts.append(blocks(messages, "text"))
        return ToolUse("work") if work.calls < 20 else "Done."

    def factory():
        options = {"context_manager": "auto"}
        if kind == "summarizing":
            manager = SummarizingConversationManager(summary_ratio=0.6, preserve_recent_messages=2)
            options = {"conversation_manager": manager}
        summarizer = ScriptedModel("The story so far.")
        return Agent(model=ScriptedModel(reply), aux_model=summarizer, tools=[work.tool], **options)

    async def seen_by_the_model(**settings):
        work.calls = 0
        contexts.clear()
        async with env.worker(BelayPlugin({"a": factory}, **settings)) as belay:
            run = await belay.start("a", "go")
            assert (await run.result()).text == "Done."
        return [[text[:17] for text in texts] for texts in contexts], await segments(env, run.id)

    unbroken, [_] = await seen_by_the_model()
    restored, several = await seen_by_the_model(rollover_after=5)
    assert restored == unbroken and unbroken[-1] != ["go"] and len(several) > 2


async def test_100_000_progress_reports_cost_few_writes_and_leave_the_run_stoppable(env):
    gate = Gate()

    @tool
    def chatty() -> str:
        """Chatter."""
        for n in range(100_000):
            report_progress("working", done=n + 1, total=100_000)
        return gate.block()

    async with env.worker({"a": scripted(ToolUse("chatty"), tools=[chatty])}) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "tool_progress", where=lambda event: event.tool.done == 100_000)
        await run.stop()
        assert (await run.result()).status == "stopped"
    assert len(await all_events(run)) < 500


@pytest.mark.slow
async def test_one_reply_that_would_use_up_every_update_can_still_be_stopped(env, monkeypatch):
    # A clock 100,000 times as fast: seconds of this are days of streaming.
    interval = timedelta(microseconds=3)
    monkeypatch.setattr(journal, "_FIRST_TEXT", 0)
    # At the small size, the journal behaves as if this many updates had been used already.
    used = sized(1400, 0)
    for threshold in ("_SLOW_FROM", "_SPARING_FROM", "_QUIET_FROM"):
        monkeypatch.setattr(journal, threshold, getattr(journal, threshold) - used)

    class Endless(ScriptedModel):
        async def stream(self, *args, **kwargs):
            yield {"messageStart": {"role": "assistant"}}
            while True:
                self.calls += 1
                yield {"contentBlockDelta": {"delta": {"text": "x"}}}
                await asyncio.sleep(0.002)

    model = Endless("")
    spec = AgentSpec(lambda: Agent(model=model), text_interval=interval)
    async with env.worker(BelayPlugin({"a": spec}, rollover_after=sized(50, 500))) as belay:
        run = await belay.start("a", "go")
        writes = 0
        async for event in run.events():
            writes += event.type == "text"
            if writes == journal._QUIET_FROM - 10 and event.type == "text":
                spoken = model.calls
                await eventually(lambda: model.calls > spoken + 1000)  # noqa: B023
                await run.stop()
    assert (event.result.stop.cause, event.result.steps) == ("request", 0)
    assert watched_text(await all_events(run)) == event.result.text
    assert used + writes < 1800 and len(event.result.text) >= spoken + 1000
