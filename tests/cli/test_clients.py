"""The commands that talk to runs on other processes' workers."""

import json
import re
import signal

from strands_belay import Belay
from strands_belay.cli.runtime.queues import script_queue
from tests.cli.app import HOSTILE
from tests.cli.shell import APP
from tests.support import next_event, unique


async def holding(belay, latch, **options):
    run = await belay.start("holder", "go", context=latch.path, **options)
    await next_event(run, "tool_progress")
    return run


async def test_start_status_steer_watch_and_result(served, latch):
    started = await served("start", "holder", "go", *latch.flag)
    run = served.belay.get(started.out.strip())
    watching = await served.start("watch", run.id, "--json")
    await next_event(run, "tool_progress")
    status = await served("status", run.id)
    assert (started.err, status.err) == ("", "")
    assert re.search(r"status +running\n(.*\n)*tool +hold holding 1/2\n", status.out)

    assert (await served("steer", run.id, "faster")).code == 0
    latch.open()
    result = await served("result", run.id)
    assert (result.code, result.out) == (0, "Done: go | faster\n")
    events = [json.loads(line) for line in (await watching.ended()).out.splitlines()]
    assert [event["cursor"] for event in events] == [it.cursor async for it in run.events()]


async def test_stop_then_resume(served, latch):
    run = await holding(served.belay, latch)
    stopped = await served("stop", run.id, "--reason", "enough", "--wait")
    assert (stopped.code, stopped.out) == (0, "One.\n\nTwo.\n")
    assert "stopped (request: enough)" in stopped.err
    assert (await served("stop", run.id, "--json")).json == {"id": run.id, "stopping": False}
    resumed = await served("resume", run.id, "--watch")
    assert (resumed.code, resumed.out) == (0, "Done: go\n")
    first = await run.resumed_as()
    assert (await served("resume", run.id)).out == f"{first}\n"
    (await served("resume", run.id, "more")).assert_one_line(2, "resumed already", first)
    assert re.search(rf"resumed as +{first}\n", (await served("status", run.id)).out)
    assert (await served("resume", run.id, "--fork", "--watch")).out == "Done: go\n"


async def test_ctrl_c_in_watch_leaves_the_run_alone(served, latch):
    run = await holding(served.belay, latch)
    watching = await served.start("watch", run.id)
    await watching.logged("> hold")
    assert (await watching.ended(signal.SIGINT)).code == 130
    latch.open()
    assert (await run.result()).status == "completed"


async def test_a_deadline_and_a_budget_have_their_exit_codes(served, latch):
    late = await served("start", "holder", "go", "--watch", "--timeout", "0.5", *latch.flag)
    assert (late.code, "timed out" in late.err) == (4, True)
    spent = await served("start", "holder", "go", "--watch", "--max-steps", "1", *latch.flag)
    assert (spent.code, spent.out, "(budget" in spent.err) == (3, "One.\n", True)


async def test_respond_refuses_a_wrong_id(served):
    run = await served.belay.start("payer", "go")
    watching, waiting = [await served.start(name, run.id) for name in ("watch", "result")]
    for command in (watching, waiting):
        await command.logged(f"belay respond {run.id} q1 ANSWER")
    (await served("respond", run.id, "q7", "yes")).assert_one_line(2, "'q7'", "q1")
    assert (await served("respond", run.id, "q1", "yes", "--json")).json["unanswered"] == []
    assert (await watching.ended()).out == (await waiting.ended()).out == "Got 'yes'\n"


async def test_a_conversation_is_joined_listed_read_and_closed(served):
    name = unique("talk")
    first = await served.belay.start("echo", "hang", conversation=name)
    await next_event(first, "text")
    turn = ("start", "echo", "two", "--conversation", name)
    second = await served(*turn, "--if-busy", "interrupt", "--watch")
    assert second.out == "Heard: hang | two\n"
    assert (await first.result()).stop.cause == "superseded"

    await served.listed(first.id, status="stopped")
    listing = await served("list", "--conversation", name, "--status", "stopped")
    assert [line.split()[:3] for line in listing.out.splitlines()] == [
        ["ID", "AGENT", "STATUS"],
        [first.id, "echo", "stopped"],
    ]
    assert (await served("conversation", "show", name)).out.splitlines() == [
        *("user: hang", "assistant: Heard: hang", "user: two", "assistant: Heard: hang | two")
    ]
    assert (await served("conversation", "close", name)).code == 0
    late = await served(*turn, "--watch")
    assert (late.code != 0, "closed" in late.err) == (True, True)


async def test_structured_output_is_the_answer(served):
    assert (await served("start", "judge", "go", "--watch")).json == {"score": 7}


async def test_an_unknown_agent_or_run_is_one_line(served):
    (await served("start", "ecko", "go")).assert_one_line(2, "'ecko'", "echo, holder")
    (await served("watch", "nothing")).assert_one_line(2, "No run with the id 'nothing'")


async def test_a_missing_worker_is_said_while_waiting(sh):
    started = await sh("start", "echo", "go", "--json")
    assert (started.code, "No worker" in started.err) == (0, True)
    waiting = await sh.start("result", started.json["id"])
    await waiting.logged(f"No worker is taking work from the task queue {sh.belay.task_queue!r}")

    worker = await sh.start("worker", APP)
    assert (await waiting.ended()).out == "Heard: go\n"

    # Temporal goes on listing a worker that was killed.
    await worker.ended(signal.SIGKILL)
    watching = await sh.start("watch", (await sh.belay.start("echo", "go")).id)
    await watching.logged("No worker")


async def test_status_of_an_owners_run_or_a_scripts_says_what_to_do(sh):
    owned = await sh.belay.as_owner("Ann Lee").start("holder", "go")
    await sh.listed(owned.workflow_id)
    (await sh("status", owned.id)).assert_one_line(2, "Add --owner 'Ann Lee'")
    queue = script_queue(sh.belay.task_queue, "script.py")
    left = await Belay(sh.belay.client, task_queue=queue).start("script", "script.py")
    advice = (await sh("status", left.id)).err
    assert "`belay exec`" in advice and "belay worker" not in advice


async def test_a_full_worker_is_not_called_missing(sh, latch):
    (sh.folder / "small.py").write_text(
        f"import runpy, strands_belay\napp = runpy.run_path({str(APP)!r})\n"
        "plugin = strands_belay.BelayPlugin({'holder': app['holder']})\n"
        "worker_options = {'max_concurrent_activities': 1}"
    )
    await sh.start("worker", "small.py")
    await holding(sh.belay, latch)
    queued = await sh.belay.start("holder", "go", context=latch.path)
    doctor = await sh("doctor")
    status = await sh("status", queued.id)
    for said in (doctor.out, status.err):
        assert "is full" in said and "No worker" not in said, said


async def test_a_guardrail_does_not_look_like_a_plain_completion(served):
    run = await served.belay.start("guarded", "go")
    result = await served("result", run.id)
    assert "completed with the stop reason guardrail_intervened" in result.err
    assert re.search("stop reason +guardrail_intervened", (await served("status", run.id)).out)


async def test_no_command_lets_a_models_text_act_on_the_terminal(served):
    run = await served.belay.start("hostile", HOSTILE)
    await next_event(run, "waiting")
    status = await served("status", run.id)
    await run.respond({"q1": "yes"})
    others = [await served(name, run.id) for name in ("watch", "result", "messages")]
    for command in (status, await served("agents"), *others):
        assert r"\x1b[2J\x9b31m[bold red]markup[/nope] :smile:" in command.out
        assert (command.out + command.err).replace("\n", "").isprintable(), command
    assert (await served("result", run.id, "--json")).json["text"] == HOSTILE


async def test_a_client_command_loads_nothing_that_it_does_not_need(served):
    run = await served.belay.start("echo", "go")
    status = await served("status", run.id, PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip() for line in status.err.splitlines()}
    assert (status.code, "temporalio.client" in loaded) == (0, True)
    assert not loaded & {"strands", "fastapi", "prompt_toolkit", "rattler", "temporalio.worker"}
