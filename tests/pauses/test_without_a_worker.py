"""Answers and steers while no worker is up, and runs that wait for a worker with their agent."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.worker import Replayer, Worker

from strands_belay import Belay, BelayPlugin, ConflictError, InvalidRequestError
from strands_belay.client.sending import Sender
from strands_belay.contract.journal import fold
from strands_belay.contract.journal.entries import Answer, Ask, Wait
from strands_belay.contract.journal.state import State
from tests.pauses.reasons import Approval
from tests.pauses.support import calling, paused
from tests.support import (
    all_events,
    eventually,
    next_event,
    own_worker,
    said,
    scripted,
    segments,
    unique,
)

AGENTS = {"a": lambda: Approval().prepare(calling("send", tools=Approval.tools))}


async def test_of_two_answers_one_is_taken_and_the_next_worker_acts_on_it(env):
    async with env.worker(AGENTS, task_queue=(queue := unique())) as belay:
        await paused(run := await belay.start("a", "go"))
    sent = [run.respond({"q1": it}) for it in ("yes", "no")] + [run.respond({"q7": "yes"})]
    yes, no, wrong, _ = await asyncio.gather(*sent, run.steer("quickly"), return_exceptions=True)
    assert {type(yes), type(no)} == {type(None), ConflictError}
    assert isinstance(wrong, InvalidRequestError | ConflictError)
    assert (await run.progress()).interrupts == []
    async with env.worker(plugin := BelayPlugin(AGENTS), task_queue=queue):
        result = await run.result()
    assert result.text == ("sent" if yes is None else "Refused.")
    assert said(await run.messages()) == ["go", "quickly"]
    kinds = [it.type for it in await all_events(run)]
    assert (kinds.count("answered"), kinds.count("steered")) == (1, 1)
    for history in await segments(env, run.id):
        await Replayer(workflows=[], plugins=[plugin]).replay_workflow(history)


async def test_a_run_that_no_worker_has_seen_takes_a_steer_and_no_answer(env):
    run = await Belay(env.client, task_queue=(queue := unique())).start("a", "go")
    _, refusal = await asyncio.gather(
        run.steer("briefly"), run.respond({"q1": "yes"}), return_exceptions=True
    )
    assert "not waiting for an answer" in str(refusal)
    async with env.worker({"a": scripted("Done.")}, task_queue=queue):
        await run.result()
    assert said(await run.messages()) == ["go", "briefly"]


async def test_a_steer_that_the_run_took_is_not_refused_because_it_has_ended(env, monkeypatch):
    run = await Belay(env.client, task_queue=(queue := unique())).start("a", "go")
    send = Sender._signal

    async def arrives_twice(*arguments):
        await send(*arguments)
        async with env.worker({"a": scripted("Done.")}, task_queue=queue):
            await run.result()
        await send(*arguments)

    monkeypatch.setattr(Sender, "_signal", arrives_twice)
    await run.steer("briefly")
    assert said(await run.messages()) == ["go", "briefly"]


@workflow.defn(name="BelayRun", sandboxed=False)
class Broken:
    @workflow.run
    async def run(self, *args):
        raise RuntimeError("A bad deploy.")


@pytest.mark.slow
async def test_a_steer_is_taken_while_the_workflows_tasks_keep_failing(env):
    run = await Belay(env.client, task_queue=(queue := unique())).start("a", "go")

    async def keeps_failing():
        description = await env.client.get_workflow_handle(run.id).describe()
        return description.raw_description.pending_workflow_task.attempt >= 3

    async with Worker(env.client, task_queue=queue, workflows=[Broken]):
        await eventually(keeps_failing, seconds=60)
    await run.steer("briefly")
    async with env.worker({"a": scripted("Done.")}, task_queue=queue):
        await run.result()
    assert said(await run.messages()) == ["go", "briefly"]


def test_an_answer_that_overtakes_its_question_has_the_same_effect():
    ask = Ask(questions=[{"id": "s", "name": "approve", "reason": None}])
    answer, states = Answer(id="mine", answers={"q1": "yes"}), []
    for entries in ([ask, Wait(on=["q1"]), answer], [answer, ask, Wait(on=["q1"])]):
        states.append(state := State(id="run", format=2))
        for entry in entries:
            fold.apply(state, entry)
    outcomes = [(it.waiting, it.answer_ids, it.checkpoint.questions["q1"].answer) for it in states]
    assert outcomes == [(False, ["mine"], "yes")] * 2


async def test_a_run_waits_through_a_rolling_deploy_for_a_worker_with_its_agent(env):
    old = BelayPlugin({"old": scripted("Old.")}, max_attempts=1)
    async with env.worker(old, task_queue=(queue := unique())) as belay:
        run = await belay.start("new", "go")
        await next_event(run, "retrying", where=lambda event: event.attempt == 3)
        assert "No agent named 'new'" in (await run.progress()).error
        async with own_worker(
            env, BelayPlugin({"new": scripted("New.")}, max_attempts=1), {}, queue
        ):
            assert (await run.result()).text == "New."


async def test_that_wait_has_a_bound(env):
    plugin = BelayPlugin({"old": scripted("Old.")}, missing_agent_timeout=timedelta(seconds=1))
    async with env.worker(plugin) as belay:
        result = await (await belay.start("new", "go")).result()
    assert (result.error_type, result.error) == (
        "NotFoundError",
        "No agent named 'new'. This worker has: old.",
    )
