"""A worker of the released version, on the same task queue, leaves alone what it cannot do."""

import pytest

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
