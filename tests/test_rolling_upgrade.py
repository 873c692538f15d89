"""A worker of the released version, on the same task queue, leaves alone what it cannot do."""

import pytest
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.exceptions import ApplicationError

from strands_belay import BelayPlugin
from strands_belay.contract import names
from tests.apps.both_versions import echo
from tests.chaos import release
from tests.processes import Fleet
from tests.support import eventually, next_event, segments

pytestmark = pytest.mark.slow


@pytest.fixture
async def released(env, tmp_path):
    try:
        source = release.unpack(tmp_path)
    except release.MissingReleaseError as error:
        pytest.skip(str(error))
    async with Fleet(env, "tests.apps.both_versions", PYTHONPATH=source) as fleet:
        yield fleet


def upgraded(env, released, **options):
    plugin = BelayPlugin({"echo": echo})
    return env.worker(plugin, task_queue=released.belay.task_queue, **options)


async def has_events(env, id, kind, count=1):
    async def enough():
        events = (await segments(env, id))[-1].events
        return sum(it.HasField(f"{kind}_event_attributes") for it in events) >= count

    await eventually(enough, seconds=90)


async def finished(belay, prompt, **options):
    run = await belay.start("echo", prompt, **options)
    assert (await run.result()).status == "completed"
    return run


async def test_an_older_workflow_leaves_the_resume_of_a_newer_run_open(env, released):
    async with upgraded(env, released) as belay:
        first = await finished(belay, "one")
    await released.start()
    second = await first.resume("two")
    await has_events(env, second.id, "workflow_task_failed")
    await released.workers[0].kill()
    async with upgraded(env, released):
        assert (await second.result()).text == "one two"


async def test_an_older_worker_still_resumes_a_run_of_its_own(released):
    await released.start()
    first = await finished(released.belay, "one")
    assert (await (await first.resume("two")).result()).text == "one two"


async def test_runs_and_turns_outwait_activities_that_only_older_workers_take(env, released):
    async with upgraded(env, released) as belay:
        first = await finished(belay, "one")
    old = await released.start(ACTIVITIES_ONLY="1")
    async with upgraded(env, released, no_remote_activities=True) as belay:
        fresh, resumed = await belay.start("echo", "fresh"), await first.resume("two")
        await belay.start("echo", "first", conversation="chat")
        conversation = names.conversation_workflow_id(belay.task_queue, "chat")
        await has_events(env, fresh.id, "activity_task_completed", count=4)
        assert "older Belay" in (await next_event(resumed, "retrying")).reason
        later = await belay.start("echo", "second", conversation="chat")
        await has_events(env, conversation, "activity_task_failed")
        assert (await fresh.progress()).attempt == 1
        await old.kill()
    async with upgraded(env, released):
        texts = [(await run.result()).text for run in (fresh, resumed, later)]
    assert texts == ["fresh", "one two", "first second"]


async def fail_next_activity(env, task_queue, id):
    service, namespace = env.client.workflow_service, env.client.namespace
    poll = PollActivityTaskQueueRequest(namespace=namespace, task_queue={"name": task_queue})
    while True:
        if not (task := await service.poll_activity_task_queue(poll)).task_token:
            continue
        activity = env.client.get_async_activity_handle(task_token=task.task_token)
        await activity.fail(ApplicationError("The worker is shutting down."))
        if task.workflow_execution.workflow_id == id:
            return


@pytest.mark.parametrize("kind", ["resume", "turn"])
async def test_an_older_workflow_leaves_a_newer_one_to_retry_its_preparation(env, released, kind):
    old = await released.start()
    first = await finished(released.belay, "one", conversation="chat" if kind == "turn" else None)
    await old.kill()
    async with upgraded(env, released, no_remote_activities=True, max_cached_workflows=0) as belay:
        after = {"conversation": "chat"} if kind == "turn" else {"resume": first.id}
        request = {"agent": "echo", "prompt": "two", **after}
        id = f"{first.id}-second"
        await env.client.start_workflow("BelayRun", request, id=id, task_queue=belay.task_queue)
        await has_events(env, id, "activity_task_scheduled")
    await fail_next_activity(env, belay.task_queue, id)
    old = await released.start()
    await has_events(env, id, "workflow_task_failed")
    await old.kill()
    async with upgraded(env, released) as belay:
        assert (await belay.get(id).result()).text == "one two"
