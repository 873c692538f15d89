"""`belay run`, and the other commands that bring a worker of their own."""

import shlex
import signal
from subprocess import PIPE

from tests.cli.shell import APP
from tests.support import unique


async def test_the_text_goes_to_stdout_and_all_else_to_stderr(sh, latch):
    latch.open()
    done = await sh("run", APP, "holder", *latch.flag, stdin=b"from stdin\n")
    assert (done.code, done.out) == (0, "One.\nTwo.\nDone: from stdin\n")
    assert "> tally" in done.err
    assert "a tool's print" in done.err
    assert "completed after 3 steps and 45 tokens" in done.err
    assert not sh.data.exists()


async def test_ctrl_c_stops_the_run_and_resume_carries_it_on(sh, latch):
    id = unique()
    running = await sh.start("run", APP, "holder", "go", "--id", id, "--json", *latch.flag)
    await running.logged("> hold")
    await running.ended(signal.SIGINT)
    assert (running.code, running.json["text"]) == (3, "One.\n\nTwo.")
    stop = {"cause": "request", "reason": "Ctrl-C", "still_running": [], "by": "operator"}
    assert running.json["stop"] == stop
    assert f"belay resume {id} --worker {APP}" in running.err

    resumed = await sh("resume", id, "and more", "--worker", APP)
    assert (resumed.code, resumed.out, latch.tally()) == (0, "Done: go | and more\n", "x")


async def test_sigterm_is_not_a_stop_and_a_second_costs_no_attempt(sh, latch):
    id = unique()
    running = await sh.start("run", APP, "holder", "go", "--id", id, *latch.flag)
    await running.logged("> hold")
    running.process.terminate()
    await running.logged("the run carries on")
    assert (await running.ended(signal.SIGTERM)).code == 128 + signal.SIGTERM
    latch.open()
    again = await sh("run", APP, "holder", "go", "--id", id, *latch.flag)
    assert (again.code, latch.tally()) == (0, "x")
    assert (await sh.belay.get(id).progress()).attempt == 1


async def test_a_question_with_nobody_to_ask_leaves_the_run_waiting(sh):
    id = unique()
    left = await sh("run", APP, "payer", "go", "--id", id, "--json")
    assert (left.code, left.json["status"]) == (5, "waiting")
    assert f"belay respond {id} q1 ANSWER --worker {APP}" in left.err

    done = await sh("respond", id, "q1", '{"ok": true}', "--as-json", "--worker", APP)
    assert (done.code, done.out) == (0, "Got {'ok': True}\n")


async def test_a_question_that_is_answered_elsewhere_is_withdrawn(sh):
    id = unique()
    running = await sh.start("run", APP, "payer", "go", "--id", id, stdin=PIPE)
    await running.logged("Question q1")
    await sh.belay.get(id).respond({"q1": "elsewhere"})
    await running.ended()
    assert (running.code, running.out) == (0, "Got 'elsewhere'\n")


async def test_a_factory_that_raises_fails_the_run_and_shows_the_traceback_only_on_request(sh):
    failed = await sh("run", APP, "broken", "go")
    assert (failed.code, failed.out, failed.err.count("\n")) == (1, "", 3)
    assert "factory raised RuntimeError: no key" in failed.err
    suggested = shlex.split(failed.err.rpartition("See the traceback with: belay ")[2])
    assert 'raise RuntimeError("no key")' in (await sh(*suggested)).err


async def test_it_will_not_take_and_fail_another_apps_run(sh):
    other = await sh.belay.start("stranger", "go")
    await sh.listed(other.id)
    refused = await sh("run", APP, "echo", "hi")
    refused.assert_one_line(2, other.id, "'stranger'", "--task-queue")
    assert (await other.progress()).status == "queued"


async def test_chat_takes_piped_lines_as_turns(sh):
    done = await sh("chat", APP, "echo", stdin="\ufeffone\r\n\r\ntwo\r\n".encode())
    assert (done.code, done.out) == (0, "Heard: one\nHeard: one | two\n")


async def test_a_stuck_thread_pool_does_not_keep_the_command_alive(sh):
    (sh.folder / "stuck.py").write_text(
        "import concurrent.futures, time\n"
        "from strands_belay.demo import plugin\n"
        "concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 3600)\n"
    )
    assert (await sh("run", "stuck.py", "researcher", "go", "--max-steps", "1")).code == 3
