"""Real worker processes that are killed, frozen and drained, and a server that restarts."""

import asyncio
import hashlib
import re
import signal

import pytest

from strands_belay import Limits
from strands_belay.testing import Environment, Gate, ToolUse
from tests.apps.tools import pids_in
from tests.processes import Fleet
from tests.support import (
    PNG,
    Counted,
    all_events,
    assert_valid,
    eventually,
    is_gone,
    next_event,
    result_texts,
    scripted,
    sized,
    unique,
    watched_text,
)


@pytest.fixture
async def fleet(env):
    async with Fleet(env, "tests.apps.crashes") as fleet:
        yield fleet


async def held(fleet, agent, points, prompt="go", variables=None, **options):
    """A worker, and a run that it holds at each of `points`."""
    worker = await fleet.start(HOLD=points, **(variables or {}))
    run = await fleet.belay.start(agent, prompt, **options)
    for point in points.split(","):
        await worker.logged(f"<{point}>")
    return worker, run


async def finished(run, calls):
    cursor = None
    for _ in range(calls):
        cursor = (await next_event(run, "tool_finished", after=cursor)).cursor


async def test_a_kill_among_three_parallel_tools_keeps_the_finished_one(fleet):
    name = unique()
    worker, run = await held(fleet, "parallel", "slow1,slow2", conversation=name)
    await finished(run, 1)
    await worker.kill()
    await fleet.start()
    result = await run.result()
    kept, *lost = result_texts(await run.messages())
    assert (result.text, kept, len(lost), len(result.unknown_calls)) == ("Done.", "did quick", 2, 2)
    assert all("outcome is unknown" in text for text in lost)
    assert [fleet.count(f"<{it}>") for it in ("reply", "quick", "slow1", "slow2")] == [1] * 4
    later = await fleet.belay.start("parallel", "more", conversation=name)
    assert (await later.result()).text == "Again."
    assert_valid(await later.messages())


async def test_a_call_that_may_be_retried_runs_again_with_the_same_key(fleet):
    worker, run = await held(fleet, "retrier", "step2")
    await worker.kill()
    await fleet.start()
    assert (await run.result()).unknown_calls == []
    keys = re.findall(r"key step(\d) (\w+)", "".join(each.log for each in fleet.workers))
    assert [step for step, _ in keys] == list("122345678")
    assert len(set(keys)) == len({key for _, key in keys}) == 8


async def test_a_kill_in_mid_text_tells_watchers_to_drop_it(fleet):
    worker, run = await held(fleet, "talker", "mid")
    watching = asyncio.create_task(all_events(run))
    await next_event(run, "text", where=lambda event: "four" in event.text)
    await worker.kill()
    await (await fleet.start(HOLD="end")).logged("<end>")
    await run.stop()
    events = await watching
    assert [event.attempt for event in events if event.type == "retrying"] == [2]
    assert watched_text(events) == events[-1].result.text == "First. \n\none two three four five "


@pytest.mark.parametrize("point", ["reply3", "step3"])
async def test_a_frozen_worker_that_thaws_starts_no_tool_and_writes_nothing(fleet, point):
    worker, run = await held(fleet, "steps", point)
    await finished(run, 2)
    worker.signal(signal.SIGSTOP)
    successor = await fleet.start(HOLD="step6")
    await successor.logged("<step6>")
    before = await all_events(run, follow=False)
    worker.signal(signal.SIGUSR1)
    worker.signal(signal.SIGCONT)
    await worker.logged("leaves this worker: fenced")
    assert await all_events(run, follow=False) == before
    successor.signal(signal.SIGUSR1)
    assert (await run.result()).steps == 9
    assert [fleet.count(f"<step{n}>") for n in range(1, 9)] == [1] * 8


@pytest.mark.slow
async def test_many_kills_with_progress_between_them_do_not_use_up_three_attempts(fleet):
    count = sized(4, 12)
    worker, run = await held(fleet, "dying", "progressed", str(count + 1))
    for kills in range(1, count + 1):
        await finished(run, kills)
        await worker.kill()
        worker = await fleet.start(HOLD="progressed")
        if kills < count:
            await worker.logged("<progressed>")
    assert ((await run.result()).text, (await run.progress()).attempt) == ("Done.", count + 1)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["poison", "fatal"])
async def test_a_run_that_kills_every_worker_fails(fleet, agent):
    run = await fleet.belay.start(agent, "go")
    for _ in range(3):
        assert await (await fleet.start()).exited() == -signal.SIGKILL
    await fleet.start()
    result = await run.result()
    assert result.error.startswith(
        "Gave up after 3 attempts with no progress. The worker was lost."
    )
    assert "This run may be what kills its workers" in result.error


@pytest.mark.slow
async def test_a_run_that_kills_its_worker_costs_its_neighbours_only_time(fleet):
    """Each neighbour needs two seconds for its reply, which is longer than a worker lives."""
    runs = [await fleet.belay.start("thinker", "go") for _ in range(5)]
    poison = await fleet.belay.start("slow_poison", "go")
    ending = asyncio.gather(*(run.result() for run in [poison, *runs]))
    while not ending.done():
        exited = asyncio.ensure_future((await fleet.start()).exited())
        await asyncio.wait([exited, ending], return_when=asyncio.FIRST_COMPLETED)
        exited.cancel()
    assert [result.status for result in ending.result()] == ["failed", *["completed"] * 5]
    assert fleet.count(f"Run {poison.id!r} has lost 2 workers in a row") == 1


async def test_a_stop_of_a_run_whose_worker_has_just_died_starts_no_attempt(fleet):
    worker, run = await held(fleet, "talker", "mid")
    await next_event(run, "text", where=lambda event: "four" in event.text)
    await worker.kill()
    await run.stop()
    successor = await fleet.start()
    result = await run.result()
    assert (result.status, result.text) == ("stopped", "First. \n\none two three four ")
    assert "<" not in successor.log and (await run.progress()).attempt == 1


@pytest.mark.parametrize(
    ("number", "point"), [(signal.SIGTERM, "step5"), (signal.SIGINT, "reply5")]
)
async def test_a_signal_drains_the_worker_and_the_next_step_runs_elsewhere(fleet, number, point):
    worker, run = await held(fleet, "steps", point)
    successor = await fleet.start()
    worker.signal(number)
    await worker.logged("is finishing its step")
    worker.signal(signal.SIGUSR1)
    assert await worker.exited() == 0
    events = await all_events(run)
    result = events[-1].result
    assert (result.status, result.unknown_calls, result.stop) == ("completed", [], None)
    assert not {"retrying", "stopping"} & {event.type for event in events}
    assert "<reply6>" in successor.log and (await run.progress()).attempt == 1
    assert {fleet.count(f"<{kind}{n}>") for kind in ("reply", "step") for n in range(1, 9)} == {1}


async def test_a_step_that_outlasts_the_drain_is_reported_as_unknown(fleet):
    worker, run = await held(fleet, "steps", "step2", variables={"DRAIN": "0.2"})
    worker.signal(signal.SIGTERM)
    assert await worker.exited() == 0
    await fleet.start()
    assert [call.name for call in (await run.result()).unknown_calls] == ["work"]
    assert (fleet.count("<step2>"), (await run.progress()).attempt) == (1, 1)


async def test_a_drain_waits_for_a_call_that_cannot_be_repeated_and_for_no_other(fleet):
    worker, run = await held(fleet, "steps", "step2", variables={"DEFAULT_DRAIN": "0.1"})
    repeatable = await fleet.belay.start("retrier", "go")
    await eventually(lambda: fleet.count("<step2>") == 2)
    worker.signal(signal.SIGTERM)
    await worker.logged(f"Run {run.id!r} waits for ['work'], which cannot be repeated")
    await worker.logged(f"Run {repeatable.id!r} leaves this worker")
    worker.signal(signal.SIGUSR1)
    assert await worker.exited() == 0
    await fleet.start()
    for each in (run, repeatable):
        result = await each.result()
        assert (result.status, result.unknown_calls) == ("completed", [])
    assert fleet.count("<step2>") == 3


async def test_a_drain_finishes_the_step_of_a_run_that_came_by_the_workers_own_queue(fleet):
    worker = await fleet.start(HOLD="approved")
    run = await fleet.belay.start("approving", "go")
    await next_event(run, "waiting")
    await run.respond({"q1": "yes"})
    await worker.logged("<approved>")
    worker.signal(signal.SIGTERM)
    await worker.logged("is finishing its step")
    worker.signal(signal.SIGUSR1)
    assert await worker.exited() == 0
    await fleet.start()
    result = await run.result()
    assert (result.text, result.unknown_calls, fleet.count("<approved>")) == ("Done.", [], 1)


async def test_a_second_signal_exits_at_once(fleet):
    worker, run = await held(fleet, "steps", "step2")
    worker.signal(signal.SIGTERM)
    await worker.logged("Draining")
    worker.signal(signal.SIGTERM)
    assert await worker.exited() == 128 + signal.SIGTERM
    await fleet.start()
    assert ((await run.result()).status, (await run.progress()).attempt) == ("completed", 1)


async def test_a_second_signal_that_comes_before_the_drain_begins_costs_no_attempt(fleet):
    worker, run = await held(fleet, "steps", "step2")
    for number in (signal.SIGSTOP, signal.SIGTERM, signal.SIGINT, signal.SIGCONT):
        worker.signal(number)
    assert await worker.exited() in (128 + signal.SIGTERM, 128 + signal.SIGINT)
    await fleet.start()
    assert ((await run.result()).status, (await run.progress()).attempt) == ("completed", 1)


async def test_bytes_and_agent_state_are_the_same_after_a_crash(fleet):
    prompt = [{"text": "look"}, {"image": {"format": "png", "source": {"bytes": PNG}}}]
    worker, run = await held(fleet, "pictures", "look", prompt)
    await finished(run, 1)
    await worker.kill()
    await fleet.start()
    digests = [hashlib.sha256(PNG).hexdigest()] * 2
    assert (await run.result()).text == f"{digests} {{'drawn': {{'count': 1}}}}"
    assert (await run.messages())[0]["content"] == prompt


async def test_what_is_left_of_a_budget_survives_a_crash(fleet):
    worker, run = await held(fleet, "spender", "spent", limits=Limits(tokens=1000))
    await finished(run, 4)
    assert (await run.progress()).usage.total_tokens == 700
    await worker.kill()
    await fleet.start()
    result = await run.result()
    assert (result.stop.cause, result.usage.total_tokens) == ("budget", 1000)


async def test_a_graph_carries_on_inside_the_sub_agent_of_the_node_that_was_running(fleet):
    worker, run = await held(fleet, "team", "inner2")
    await finished(run, 1)
    await worker.kill()
    await fleet.start()
    result = await run.result()
    assert (result.text, result.unknown_calls) == ("C.", [])
    points = ("a", "b", "inner1", "x", "inner2", "c")
    assert [fleet.count(f"<{point}>") for point in points] == [1, 1, 1, 1, 2, 1]


@pytest.mark.parametrize("point", ["a", "heard"])
async def test_a_steer_is_heard_once_through_a_crash(fleet, point):
    worker, run = await held(fleet, "steered", "a")
    await run.steer("left")
    await worker.kill()
    if point == "heard":
        worker = await fleet.start(HOLD="heard")
        await worker.logged("<heard>")
        await worker.kill()
    await fleet.start()
    assert (await run.result()).text == "go left"


async def test_a_crash_does_not_start_a_background_run_twice(fleet):
    worker, run = await held(fleet, "starter", "started")
    await worker.kill()
    await fleet.start()
    assert (await run.result()).unknown_calls == []
    [child] = (await run.progress()).children
    assert (await fleet.belay.get(child.id).result()).text == "background"
    assert [row.id async for row in fleet.belay.list(agent="leaf")] == [child.id]


async def test_an_isolated_tool_dies_with_its_worker(fleet, tmp_path):
    worker = await fleet.start()
    await fleet.belay.start("isolated", "go", context=str(tmp_path))
    pids = await eventually(lambda: pids_in(tmp_path))
    worker.signal(signal.SIGKILL)
    await eventually(lambda: all(map(is_gone, pids)))


@pytest.mark.slow
async def test_a_tool_that_blocks_the_loop_is_named_and_causes_no_retry_in_any_run(fleet):
    worker, other = await held(fleet, "steps", "step1")
    run = await fleet.belay.start("blocker", "go")
    await worker.logged(f"The tool 'nap' of the run {run.id!r} is blocking")
    worker.signal(signal.SIGUSR1)
    for each in (run, other):
        assert ((await each.result()).text, (await each.progress()).attempt) == ("Done.", 1)


@pytest.mark.slow
async def test_a_fan_out_over_two_workers_survives_the_loss_of_one(fleet):
    count = sized(40, 200)
    workers = [await fleet.start(HOLD="leaf", HEARTBEAT="10") for _ in range(2)]
    run = await fleet.belay.start("fan", str(count))
    await eventually(lambda: fleet.count("<leaf>") >= count, seconds=120)
    assert all("<leaf>" in worker.log for worker in workers)
    await workers[0].kill()
    workers[1].signal(signal.SIGUSR1)
    assert (await run.result()).output == {"texts": [str(n) for n in range(count)]}


async def test_a_run_and_its_watcher_outlast_a_restart_of_the_server():
    work, gate = Counted(gate=Gate()), Gate()
    factory = scripted(ToolUse("work"), ["Still here ", gate], tools=[work.tool])
    async with Environment() as env, env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        watching = asyncio.create_task(all_events(run))
        await work.gate.entered()
        await env.server.kill()
        work.gate.open()
        await gate.entered()
        await env.server.start()
        await next_event(run, "text", where=lambda event: "here" in event.text)
        await run.stop()
        events = await watching
        assert events == await all_events(run)
    assert (watched_text(events), work.calls) == ("Still here ", 1)
