"""What a run records of its requests, its times and its labels."""

import asyncio
from itertools import pairwise

import pytest
from strands import Agent, ModelRetryStrategy, tool
from strands.middleware import InvokeModelStage
from strands.types.exceptions import ModelThrottledException
from strands.vended_plugins.cost_estimator import ModelPrice

from strands_belay import AgentSpec, Belay, BelayPlugin, InvalidRequestError, Limits
from strands_belay.client.listing import RunFilter
from strands_belay.history import timeline
from strands_belay.history.source import Source
from strands_belay.history.walking import Walker
from strands_belay.testing import ScriptedModel, ToolUse
from tests.converters import scrambling
from tests.support import (
    Counted,
    all_events,
    eventually,
    own_worker,
    scripted,
    segments,
    stored_bytes,
)


def source_of(env, run):
    return Source(env.client, run.workflow_id, "run")


async def journal_of(env, run):
    """History itself can hold a write twice, if it was in flight as its attempt ended."""
    entries, walker = [], Walker()
    walker.before = lambda entry, state: entries.append(entry.wire())
    await walker.walk(source_of(env, run), [""], whole=False)
    return str(entries)


async def test_what_a_model_was_told_is_stored_once_and_again_when_it_changes(env):
    @tool(context=True)
    def hurry(tool_context) -> str:
        """A-tool's-description"""
        tool_context.agent.system_prompt = "The-second-prompt"
        return "ok"

    replies = [ToolUse("work"), ToolUse("hurry"), ToolUse("work"), "Done."]
    build = scripted(*replies, tools=[Counted().tool, hurry], system_prompt="The-first-prompt")
    url = "https://me:s3cret@llm.example/v1?sig=s3cret"
    params = {"temperature": 0.2, "extra_headers": {"X": "s3cret"}, "client": Exception("s3cret")}
    build.model.update_config(api_key="s3cret", base_url=url, params=params)
    async with env.worker({"a": build}, move_after_every_step=True) as belay:
        await (run := await belay.start("a", "go")).result()
    told = [await timeline.model_input(source_of(env, run), step) for step in (1, 2, 3, 4)]
    assert [it.system_prompt for it in told] == 2 * ["The-first-prompt"] + 2 * ["The-second-prompt"]
    assert [len(it.messages) for it in told] == [1, 3, 5, 7]
    assert [spec["name"] for spec in told[3].tools] == ["work", "hurry"]
    assert (told[0].model.provider, told[0].model.id) == ("ScriptedModel", "scripted")
    assert told[0].model.settings["base_url"] == "https://llm.example/v1"
    assert told[0].model.settings["params"] == {"temperature": 0.2, "client": "<Exception>"}
    journal = await journal_of(env, run)
    assert (journal.count("The-first"), journal.count("A-tool")) == (1, 1)
    assert b"s3cret" not in await stored_bytes(env, run.id)


async def test_the_messages_are_those_that_were_sent_and_an_owner_sees_only_the_agents(env):
    async def add_rules(context, next_fn):
        rules = {"role": "user", "content": [{"text": "The-house-rules"}]}
        async for event in next_fn(context.replace(messages=[rules, *context.messages])):
            yield event

    model, sent = ScriptedModel(lambda said: sent.append(said) or "Done."), []

    async def program(prompt):
        (agent := Agent(model=model, system_prompt="Mine.")).add_middleware(
            InvokeModelStage, add_rules
        )
        return [str(await agent.invoke_async(f"{prompt} {n}")) for n in range(3)][-1]

    async with env.worker(BelayPlugin(programs={"p": program})) as belay:
        await (run := await belay.start("p", "go")).result()
    told = await timeline.model_input(source_of(env, run), 3)
    assert [it["content"] for it in told.messages] == [it["content"] for it in sent[2]]
    assert len(told.messages) == 6
    assert (await journal_of(env, run)).count("The-house-rules") == 1
    for_an_owner = await timeline.model_input(source_of(env, run), 3, in_full=False)
    assert (for_an_owner.system_prompt, for_an_owner.tools, for_an_owner.model) == (None,) * 3
    assert for_an_owner.messages == [{"role": "user", "content": [{"text": "go 2"}]}]


async def test_a_segment_needs_no_earlier_one_to_say_what_its_model_was_told(env):
    build = scripted(*[ToolUse("work")] * 8, "Done.", tools=[Counted().tool], system_prompt="Hi.")
    async with env.worker(BelayPlugin({"a": build}, rollover_after=5)) as belay:
        await (run := await belay.start("a", "go")).result()
    assert len(await segments(env, run.id)) > 1
    # This reads only the step's own segment.
    assert (await timeline.model_input(source_of(env, run), 9)).system_prompt == "Hi."


async def test_each_try_has_its_own_times_and_each_attempt_its_worker(env):
    @tool
    async def slow() -> str:
        """Take a while."""
        await asyncio.sleep(0.2)
        return "ok"

    errors = [ConnectionError("reset"), ModelThrottledException("Slow down.")]
    retries = ModelRetryStrategy(initial_delay=0)
    replies = [lambda said: errors.pop() if errors else ToolUse("slow"), "Done."]
    build = scripted(*replies, delay=0.1, tools=[slow], retry_strategy=retries)
    async with env.worker(BelayPlugin({"a": build}, version="1.2")) as belay:
        events = await all_events(run := await belay.start("a", "go"))
    found = await timeline.timeline(source_of(env, run))
    assert [(it.name, it.status, it.step, it.attempt, it.error) for it in found.spans] == [
        ("scripted", "error", None, 1, "ModelThrottledException: Slow down."),
        ("scripted", "error", None, 1, "ConnectionError: reset"),
        ("scripted", "success", 1, 2, None),
        ("slow", "success", None, 2, None),
        ("scripted", "success", 2, 2, None),
    ]
    times = [moment.timestamp() for it in found.spans for moment in (it.started_at, it.ended_at)]
    assert all(later > earlier - 0.002 for earlier, later in pairwise(times))
    assert times[7] - times[6] >= 0.19 and times[9] - times[8] >= 0.09
    assert [it.started_at for it in events if it.started_at] == [
        it.started_at for it in found.spans[2:]
    ]
    assert [(it.worker, it.version) for it in found.attempts] == [(env.client.identity, "1.2")] * 2


async def test_a_listing_finds_a_run_by_its_labels_and_a_resume_inherits_them(env):
    price = ModelPrice(model_id="scripted", input_per_million=1e5, output_per_million=0)
    spec = AgentSpec(scripted(ToolUse("work"), "Done.", tools=[Counted().tool]), prices=[price])
    labels = {"order": "A-123' OR 1=1 --", "größe": "大"}
    async with env.worker(BelayPlugin({"a": spec}, version="1.2")) as belay:
        await (await belay.start("a", "go", labels={"order": "456"})).result()
        first = await belay.start("a", "go", labels=labels, limits=Limits(steps=1))
        await first.result()
        await (second := await first.resume()).result()

        async def both():
            rows = [it async for it in belay.list(labels={"order": labels["order"]})]
            return [it.status for it in rows] == ["completed", "stopped"] and rows

        rows = await eventually(both)
        assert [(it.id, it.labels, it.cost, it.version) for it in rows] == [
            (run.id, labels, pytest.approx(1), "1.2") for run in (second, first)
        ]
        assert len([it async for it in belay.list(search="a-123", version="1.2")]) == 2
        assert not [it async for it in belay.list(labels={"order": "A-123"})]
    assert RunFilter(labels=labels, search="x", version="1").clauses() == RunFilter().clauses()


@pytest.mark.parametrize(
    ("labels", "error"),
    [
        ({str(n): "x" for n in range(11)}, "can have 10 labels, not 11"),
        ({"order": 123}, "must map text to text"),
        ({"a=b": "c"}, "with no '='"),
        ({"order": "x" * 201}, "at most 200 printable"),
    ],
)
async def test_bad_labels_are_refused(env, labels, error):
    with pytest.raises(InvalidRequestError, match=error):
        await Belay(env.client, task_queue="unserved").start("a", "go", labels=labels)


async def test_a_codec_covers_labels_and_what_the_model_was_told(env):
    plugin = BelayPlugin({"a": scripted("Done.", system_prompt="The-system-prompt")})
    async with own_worker(env, plugin, {"data_converter": scrambling()}) as belay:
        await (run := await belay.start("a", "go", labels={"order": "The-order"})).result()
        await eventually(lambda: has_a_row(belay, labels={"order": "The-order"}))
    described = await env.client.get_workflow_handle(run.id).describe()
    stored = await stored_bytes(env, run.id) + described.raw_description.SerializeToString()
    assert b"The-order" not in stored and b"The-system-prompt" not in stored


async def has_a_row(belay, **filters):
    return (await belay.list_page(**filters))[0]
