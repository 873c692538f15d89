"""A pipeline is a whole run: it has one budget, a cap on its children, and a resume."""

from collections import Counter, defaultdict
from itertools import accumulate

import pytest
from temporalio import activity
from temporalio.worker import Replayer

from strands_belay import AgentSpec, BelayPlugin, InvalidRequestError, Limits
from strands_belay.testing import Gate, ToolUse
from strands_belay.workflows import Pipeline
from tests.pauses.support import PRICES, paused
from tests.pipelines.budgeted import Fan, Fetching, Narrow, Outer
from tests.support import Counted, all_events, next_event, said, scripted, segments


@activity.defn
async def fetch(prompt: str) -> str:
    return f"{prompt}1 {prompt}2"


class Workers:
    """A topic such as `a3` takes three steps. One that ends in `!` waits at its gate."""

    def __init__(self):
        self.replies, self.gates = Counter(), defaultdict(Gate)
        spec = AgentSpec(scripted(self._reply, tools=[Counted().tool]), prices=PRICES)
        pipelines = [Fan, Narrow, Outer, Fetching]
        self.plugin = BelayPlugin({"worker": spec}, pipelines=pipelines, activities=[fetch])

    def _reply(self, messages):
        topic = said(messages)[0]
        self.replies[topic] += 1
        if len(messages) // 2 + 1 < int(topic.strip("abcdef!")):
            return ToolUse("work")
        return [self.gates[topic], topic] if topic.endswith("!") else topic

    async def replay(self, env, run):
        for history in await segments(env, run.workflow_id):
            await Replayer(workflows=[], plugins=[self.plugin]).replay_workflow(history)


@pytest.mark.parametrize(
    ("name", "prompt", "limits"),
    [
        ("fan", "a1 b1 c8", Limits(steps=10)),
        ("narrow", "a1 b1 c8", Limits(cost=2.01, tokens=151)),
        ("outer", "a1 b1,c8", Limits(steps=10)),
    ],
)
async def test_what_some_children_leave_of_the_budget_goes_to_the_others(env, name, prompt, limits):
    async with env.worker((workers := Workers()).plugin) as belay:
        run = await belay.start(name, prompt, limits=limits)
        result = await run.result()
    assert (result.status, result.steps, result.usage.cost) == ("completed", 10, pytest.approx(2))
    await workers.replay(env, run)


@pytest.mark.parametrize(("name", "prompt"), [("fan", "a1 b9 c9 d9"), ("outer", "a1 b9,c9 d9")])
async def test_a_spent_budget_stops_the_pipeline_and_a_resume_carries_on(env, name, prompt):
    async with env.worker((workers := Workers()).plugin) as belay:
        run = await belay.start(name, prompt, limits=Limits(steps=7))
        result = await run.result()
        assert (result.stop.cause, result.steps, workers.replies.total()) == ("budget", 7, 7)
        result = await (await run.resume(limits=Limits(steps=100))).result()
    assert (result.status, result.steps, workers.replies.total()) == ("completed", 21, 28)


@pytest.mark.parametrize(
    ("answer", "ending"),
    [({"steps": 50}, ("completed", 10)), ("stop", ("stopped", 4)), ("wrap_up", ("completed", 6))],
)
async def test_a_pipeline_asks_once_for_all_its_children(env, answer, ending):
    async with env.worker((workers := Workers()).plugin) as belay:
        run = await belay.start("fan", "a5 b5", limits=Limits(steps=4, on_limit="ask"))
        [question] = (await paused(run)).interrupts
        assert question.reason["spent"]["steps"] == 4
        with pytest.raises(InvalidRequestError):
            await run.respond({question.id: "more"})
        await run.respond({question.id: answer})
        result = await run.result()
    assert (result.status, result.steps) == ending
    assert (await all_events(run))[-1].result == result
    await workers.replay(env, run)


async def test_no_more_children_are_open_than_the_cap(env):
    async with env.worker(Workers().plugin) as belay:
        run = await belay.start("narrow", "a1 b2 c1 d2 e1")
        assert (await run.result()).output == ["a1", "b2", "c1", "d2", "e1"]
    changes = {"child_started": 1, "child_finished": -1}
    assert max(accumulate(changes.get(it.type, 0) for it in await all_events(run))) == 2


def test_a_bad_cap_is_refused():
    with pytest.raises(InvalidRequestError, match="max_children must be at least 1"):
        type("Closed", (Pipeline,), {}, max_children=0)


async def test_resumes_run_only_the_children_that_had_not_completed(env):
    workers = Workers()

    async def stop_after(run, text, *held):
        await next_event(run, "text", where=lambda event: event.text == text)
        for topic, calls in held:
            await workers.gates[topic].entered(calls)
        await run.stop()
        await run.result()
        return sorted(it.text for it in await run.child_results() if it.status == "completed")

    async with env.worker(workers.plugin) as belay:
        run = await belay.as_owner("ann").start("fan", "a1 b2! c3!")
        assert await stop_after(run, "a1", ("b2!", 1), ("c3!", 1)) == ["a1"]
        workers.gates["b2!"].open()
        run = await run.resume()
        assert await stop_after(run, "b2!", ("c3!", 2)) == ["a1", "b2!"]
        workers.gates["c3!"].open()
        result = await (run := await run.resume()).result()
    assert result.output == ["a1", "b2!", "c3!"]
    assert workers.replies == {"a1": 1, "b2!": 3, "c3!": 5}
    assert all(it.id.startswith(("run-", "resumed-")) for it in await run.child_results())
    await workers.replay(env, run)


async def test_the_plugin_registers_a_pipelines_activities(env):
    async with env.worker(Workers().plugin) as belay:
        assert (await (await belay.start("fetching", "a")).result()).output == ["a1", "a2"]
    with pytest.raises(InvalidRequestError, match="not under @activity"):
        BelayPlugin(activities=[print])
